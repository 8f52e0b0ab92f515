"""Looks through the program's objects when memory runs short. It runs none of the program's code."""

import gc
import linecache
import re
import sys
import threading
import traceback
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain, islice
from types import FrameType
from typing import Any

import numpy as np
import torch

from opscope import torch_internals
from opscope.activity_profilers.common.frame_names import FrameNames, library_files
from opscope.job.ending import chain_of
from opscope.trace.status import Keeper, Module

_LEAST_ITEMS = 3
_MOST_PARTS_READ = 100
_DEEPEST_ITEM = 3
_LEAST_SUMS = 5
_SUMS = ("AddBackward", "CatBackward")
_MOST_NODES_READ = 50_000
_BYTES_OF_A_NODE = 500
_CONTAINERS = (list, dict, deque, tuple)
_ADDS_TO = (
    r"{0}(\[.*\])?\.(append|appendleft|extend|insert|update|setdefault)\(",
    r"{0}(\[.*\])? *\+=",
    r"{0}\[.*\] *=[^=]",
    r"{0} *=[^=].*{0}",
)


def _frames(error: BaseException | None) -> list[FrameType]:
    """Return the frames of the error's stack, or else those of the main thread."""
    if error is not None:
        calls = [call for link in chain_of(error) for call in traceback.walk_tb(link.__traceback__)]
    else:
        innermost = sys._current_frames().get(threading.main_thread().ident or 0)  # noqa: SLF001
        calls = list(traceback.walk_stack(innermost)) if innermost else []
    return list({frame.f_code: frame for frame, _ in calls}.values())


def modules_and_optimizer(error: BaseException | None) -> tuple[tuple[Module, ...], bool]:
    """Return each module with its path inside its model, and whether there is an optimizer."""
    # The collector does not list what the program has put aside with gc.freeze().
    named = (value for frame in _frames(error) for _, value in _variables(frame, has_ended=error is not None))
    kinds = (torch.nn.Module, torch.optim.Optimizer)
    things = [thing for thing in chain(gc.get_objects(), named) if issubclass(type(thing), kinds)]
    modules = [thing for thing in things if issubclass(type(thing), torch.nn.Module)]
    has_optimizer = len(modules) < len(things)
    children: dict[int, dict[str, Any]] = {}
    for module in modules:  # The list grows meanwhile.
        if id(module) not in children:
            children[id(module)] = torch_internals.named_children_of(module)
            modules += children[id(module)].values()
    has_parent = {id(child) for inside in children.values() for child in inside.values()}
    found: dict[int, Module] = {}
    queue = deque(("", module) for module in modules if id(module) not in has_parent)
    while queue:
        path, module = queue.popleft()
        if id(module) not in found:
            found[id(module)] = Module(id(module), path, type(module).__name__)
            queue += ((f"{path}.{name}".lstrip("."), child) for name, child in children[id(module)].items())
    return tuple(found.values()), has_optimizer


def _last_items(container: Any, count: int) -> list[Any]:
    kind = next(kind for kind in _CONTAINERS if issubclass(type(container), kind))
    if kind is tuple:
        return list(islice(tuple.__iter__(container), count))
    items: Any = reversed(dict.values(container)) if kind is dict else kind.__reversed__(container)
    return list(islice(items, count))


def _leaves(item: Any, depth: int = 0) -> Iterator[Any]:
    if not issubclass(type(item), _CONTAINERS):
        yield item
    elif depth < _DEEPEST_ITEM:
        for part in _last_items(item, _MOST_PARTS_READ):
            yield from _leaves(part, depth + 1)


def _bytes_of(leaf: Any) -> int:
    if type(leaf) is np.ndarray:
        return leaf.nbytes
    if type(leaf) in (bytes, bytearray, str):
        return len(leaf)
    facts = torch_internals.tensor_facts(leaf, {}) if issubclass(type(leaf), torch.Tensor) else None
    return facts[2] if facts else 0


def _graph_of(leaf: Any) -> Any:
    return leaf.grad_fn if issubclass(type(leaf), torch.Tensor) else None


def _nodes_up_to(last: Any) -> set[Any]:
    seen = {last} - {None}
    waiting = list(seen)
    while waiting and len(seen) < _MOST_NODES_READ:
        earlier = {node for node, _ in waiting.pop().next_functions} - {None} - seen
        seen |= earlier
        waiting += earlier
    return seen


def _bytes_of_a_running_total(value: Any) -> int:
    """Estimate the size of the graph of a sum such as `total += loss`, without its tensors. Return 0 for no sum."""
    node = last = _graph_of(value)
    terms = 0
    while node is not None and node.name().startswith(_SUMS) and terms < _MOST_NODES_READ:
        terms += 1
        node = node.next_functions[0][0]
    if terms < _LEAST_SUMS:
        return 0
    of_last_term = _nodes_up_to(last.next_functions[-1][0])
    if last.next_functions[0][0] in of_last_term:  # As in a residual network, it includes the earlier terms.
        terms = 1
    return terms * max(len(of_last_term), 1) * _BYTES_OF_A_NODE


def _what_it_keeps(value: Any) -> tuple[int, bool]:
    """Return about how many bytes a variable has collected, and whether it holds autograd's graphs."""
    kind = next((kind for kind in _CONTAINERS if issubclass(type(value), kind)), None)
    if kind is None:
        size = _bytes_of_a_running_total(value)
        return size, size > 0
    length = kind.__len__(value)
    if length < _LEAST_ITEMS:
        parts = [_what_it_keeps(part) for part in _last_items(value, length) if type(part) is list]
        return sum(size for size, _ in parts), any(has_graph for _, has_graph in parts)
    leaves = list(_leaves(_last_items(value, 1)))
    return length * sum(map(_bytes_of, leaves)), any(_graph_of(leaf) is not None for leaf in leaves)


def _variables(frame: FrameType, has_ended: bool) -> Iterator[tuple[str, Any]]:
    # Before Python 3.13, to read a running function's locals would keep their values alive.
    reads_locals = has_ended or sys.version_info >= (3, 13)
    variables = frame.f_globals | (dict(frame.f_locals) if reads_locals else {})
    yield from variables.items()
    with suppress(AttributeError):
        members = object.__getattribute__(variables.get("self"), "__dict__")
        yield from ((f"self.{name}", value) for name, value in list(members.items()))


def _lines_that_add(frame: FrameType, name: str) -> tuple[str, ...]:
    """Return the lines of the frame's function. One in the innermost loop is the most likely, and comes first."""
    code = frame.f_code
    source = linecache.getlines(code.co_filename)
    adds = re.compile("|".join(_ADDS_TO).format(rf"(?<![\w.]){re.escape(name)}\b"))
    numbers = {number for *_, number in code.co_lines() if number and number <= len(source)}
    found = [number for number in sorted(numbers) if adds.search(source[number - 1].partition("#")[0])]
    found.sort(key=lambda number: len(source[number - 1].lstrip()) - len(source[number - 1]))
    return tuple(FrameNames().of_code(code, number) for number in found)


def keepers(error: BaseException | None) -> tuple[Keeper, ...]:
    """Return the variables of the user's code that collect tensors."""
    found = []
    with (
        torch_internals.unobserved(),
        suppress(RuntimeError),
    ):  # The program may change a container meanwhile.
        for frame in _frames(error):
            if frame.f_code.co_filename.startswith(library_files()):
                continue
            for name, value in _variables(frame, has_ended=error is not None):
                size, has_graph = _what_it_keeps(value)
                if (size or has_graph) and (places := _lines_that_add(frame, str(name))):
                    found.append(Keeper(name, places, size, has_graph))
    return tuple(found)
