"""Reads `[tool.opscope.migrate]`."""

import os
import sys
from pathlib import Path
from typing import Any

from packaging.version import InvalidVersion, Version

from codemods.findings import OLDEST_FOR_OPSCOPE, OLDEST_PYTHON_FOR_OPSCOPE

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

VERSION_SETTINGS = {"min-torch": OLDEST_FOR_OPSCOPE, "min-python": OLDEST_PYTHON_FOR_OPSCOPE}
"""With an example of each."""


class UsageError(Exception):
    pass


class UnreadableSettings(UsageError):
    pass


def read_settings(path: Path) -> dict[str, Any]:
    try:
        table = tomllib.loads(path.read_text("utf-8-sig"))
    except (OSError, ValueError) as error:
        raise UnreadableSettings(f"cannot read {path}: {error}") from None
    for name in ("tool", "opscope", "migrate"):
        table = table.get(name, {})
        if not isinstance(table, dict):
            raise UnreadableSettings(f"{path}: {name} must be a table")
    return table


def settings_in(folder: Path) -> dict[str, Any]:
    """Of a project other than the run's own, whose pyproject.toml may be missing, or only a template."""
    path = folder / "pyproject.toml"
    try:
        return read_settings(path) if os.path.isfile(path) else {}
    except UnreadableSettings:
        return {}


def version_of(setting: str, value: object, file: Path | None = None) -> Version | None:
    if value is None:
        return None
    where, example = f"{file}: " if file else "", VERSION_SETTINGS[setting]
    if not isinstance(value, str):
        raise UsageError(f'{where}{setting} must be a str, such as "{example}"')
    try:
        return Version(value)
    except InvalidVersion:
        raise UsageError(f"{where}{setting} must be a version such as {example}, not {value!r}") from None
