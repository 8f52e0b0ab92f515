"""What `opscope run` tells the program's interpreter, through the environment."""

import json
import os
from dataclasses import asdict, dataclass, field

from opscope.startup.python_path import HOOK_NAME, hooks_in, with_hooks

VARIABLE = "OPSCOPE_RUN"
STARTUP_HOOK = os.path.join(os.path.dirname(os.path.abspath(__file__)), HOOK_NAME)

Window = tuple[float, float]
"""A start and an end. The end is not included, and may be infinite."""


@dataclass(frozen=True, kw_only=True)
class Settings:
    output: str
    programs_folder: str
    """The folder that Python puts first on the program's `sys.path`."""
    is_folder: bool = False
    options: dict[str, bool] = field(default_factory=dict)
    """The keyword arguments for `opscope.profile`."""
    limit: int = 10
    steps: Window | None = None
    seconds: Window | None = None
    step_on: str | None = None
    keep_last: int | None = None
    save_every: float | None = None
    stall: float | None = None
    """The seconds without a step after which the status is saved. 0 means never, and None goes by the steps."""
    children: bool = False
    internals: bool = False
    started: float = 0
    """The Unix time at which the program started."""
    is_root: bool = True
    """Whether this is the program's first process, and not one of its children."""
    root_has_rank: bool = False

    @property
    def counts_steps(self) -> bool:
        return bool(self.steps or self.keep_last or self.step_on)

    def to_text(self) -> str:
        return json.dumps(asdict(self))

    @classmethod
    def from_text(cls, text: str) -> "Settings":
        return cls(**json.loads(text))


def python_path_with_hook() -> str:
    """Return the PYTHONPATH under which a new process is recorded."""
    python_path = os.environ.get("PYTHONPATH", "")
    return with_hooks(python_path, [*hooks_in(python_path), STARTUP_HOOK])


def leave_python_path() -> None:
    """Keep this process's children from being recorded."""
    python_path = os.environ.pop("PYTHONPATH", "")
    other_hooks = [hook for hook in hooks_in(python_path) if hook != STARTUP_HOOK]
    if rest := with_hooks(python_path, other_hooks):
        os.environ["PYTHONPATH"] = rest
