"""Gives the live memory of a status a role, a module and a line, from the stacks that allocated it."""

import re
from collections import Counter
from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

from opscope.analysis.endings.places import Places
from opscope.trace.records import MODULE_PREFIX, Role
from opscope.trace.status import Holding, Module, Shortage, Status
from opscope.trace.tables import NONE, Array

NO_MODULE = "(no module)"
_ROLES = {
    Role.PARAMETER: r"torch/nn/.*: (__init__|_apply|reset_parameters|load_state_dict|__deepcopy__)$|: from_pretrained$",
    Role.GRADIENT: r"torch/autograd/.*: (backward|grad)$|: _ddp_init_helper$|nn/parallel/distributed.*: _pre_forward$",
    Role.OPTIMIZER_STATE: r"torch/optim/",
    Role.ACTIVATION: rf"^{MODULE_PREFIX}|torch/nn/(functional\.py|modules/module\.py.*: _call_impl$)",
    Role.INPUT: r"torch/utils/data/",
}


class Live(NamedTuple):
    holding: Holding
    role: str
    modules: tuple[Module, ...]
    """The modules whose calls allocated it, outermost first."""
    place: str

    @property
    def module(self) -> str:
        return name_of(self.modules[-1]) if self.modules else NO_MODULE


def name_of(module: Module) -> str:
    """Return a name that a model's repeated layers share, such as `layers.*.linear (Linear)`."""
    path = re.sub(r"(?<![^.])\d+(?=\.)", "*", module.path)
    return f"{path} ({module.cls_name})" if path else module.cls_name


def roles_of(places: Places, device: str) -> Array:
    """Return the role of what each line allocates. The innermost call that has a role decides."""
    functions = places.functions
    innermost = [functions.nearest(functions.marked(re.compile(marker).search)) for marker in _ROLES.values()]  # type: ignore[arg-type]
    values = np.array([role.value for role in _ROLES])
    roles = np.where(
        np.max(innermost, axis=0) == NONE, Role.UNKNOWN.value, values[np.argmax(innermost, axis=0)]
    )
    if device != "cpu" and places.lines:
        roles[NONE] = Role.GRADIENT.value  # A device's backward pass runs on a thread without Python.
    return roles


def live_in(status: Status, shortage: Shortage, places: Places) -> list[Live]:
    """Return the live memory, the largest first."""
    known = {module.address: module for module in status.modules}
    roles = roles_of(places, shortage.device)

    def modules_at(line: int) -> Iterable[Module]:
        for name, _, address in (places.lines[frame] for frame in places.functions.path(line)):
            if name.startswith(MODULE_PREFIX):
                cls_name = name.removeprefix(MODULE_PREFIX)
                module = known.get(address)
                yield module if module and module.cls_name == cls_name else Module(address, "", cls_name)

    return [
        Live(held, Role(roles[held.line]).name.lower(), tuple(modules_at(held.line)), places.name(held.line))
        for held in sorted(shortage.holdings, key=lambda held: -held.bytes)
    ]


def bytes_by(live: Iterable[Live], key: Callable[[Live], str]) -> list[tuple[str, int]]:
    sums: Counter[str] = Counter()
    for part in live:
        sums[key(part)] += part.holding.bytes
    return sums.most_common()
