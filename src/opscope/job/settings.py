"""What `opscope run` tells the program's interpreter, through the environment."""

import json
import os
from dataclasses import asdict, dataclass, field

VARIABLE = "OPSCOPE_RUN"
BOOTSTRAP = os.path.join(os.path.dirname(os.path.abspath(__file__)), "bootstrap")

Window = tuple[float, float]
"""From the first, and to just before the second, which may be infinite."""


@dataclass(frozen=True, kw_only=True)
class Settings:
    output: str
    is_folder: bool = False
    options: dict[str, bool] = field(default_factory=dict)
    """Keywords of `opscope.profile`."""
    limit: int = 20
    steps: Window | None = None
    seconds: Window | None = None
    step_on: str | None = None
    keep_last: int | None = None
    save_every: float | None = None
    children: bool = False
    internals: bool = False
    started: float = 0
    """When the program was, as Unix time."""
    is_root: bool = True
    """False in the environment that the program's children inherit."""
    root_has_rank: bool = False

    @property
    def counts_steps(self) -> bool:
        return bool(self.steps or self.keep_last or self.step_on)

    def to_text(self) -> str:
        return json.dumps(asdict(self))

    @classmethod
    def from_text(cls, text: str) -> "Settings":
        return cls(**json.loads(text))


def leave_python_path() -> None:
    folders = [folder for folder in os.environ.pop("PYTHONPATH", "").split(os.pathsep) if folder != BOOTSTRAP]
    if any(folders):
        os.environ["PYTHONPATH"] = os.pathsep.join(folders)
