"""Finds the files in a folder that may declare requirements."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from codemods.project.requirements.reader import Kind, Reader

_BY_NAME: dict[str, Kind] = {
    "pyproject.toml": Reader.pyproject,
    "setup.cfg": Reader.setup_cfg,
    "setup.py": Reader.setup_py,
    "Pipfile": Reader.pipfile,
    "PKG-INFO": Reader.metadata,
    "pixi.toml": Reader.pixi,
    "spec-file.txt": Reader.pip,
    "poetry.lock": Reader.lock,
    "uv.lock": Reader.lock,
    "pdm.lock": Reader.lock,
    "Pipfile.lock": Reader.pipfile_lock,
}
_PIP = re.compile(r".*(?:requirements?|constraints).*\.(?:txt|in)|(?!MANIFEST|Makefile)[^.]+\.in", re.I)
_CONDA = re.compile(r"(?:.*[-_.])?(?:env|environment|conda)(?:[-_.\d].*)?\.ya?ml", re.I)
_CONDA_FOLDERS = ("conda", "env", "envs", "environment", "environments")


def _names_in(folder: Path) -> list[str]:
    try:
        return sorted(os.listdir(folder))
    except OSError:
        return []


def _declaring_files(folder: Path) -> Iterator[tuple[Path, Kind]]:
    names = _names_in(folder)
    for name in names:
        is_compiled = name.endswith(".txt") and f"{name.removesuffix('.txt')}.in" in names
        if name in _BY_NAME:
            yield folder / name, _BY_NAME[name]
        elif _PIP.fullmatch(name) or is_compiled:
            yield folder / name, Reader.pip
        elif _CONDA.fullmatch(name):
            yield folder / name, Reader.conda
        elif name in ("requirements", "constraints"):
            for inner, _, files in sorted(os.walk(folder / name)):
                yield from ((Path(inner, one), Reader.pip) for one in sorted(files) if _is_list(one))
        if name in (*_CONDA_FOLDERS, "requirements"):
            yield from ((file, Reader.conda) for file in _environments_in(folder / name))


def _environments_in(folder: Path) -> list[Path]:
    """A folder with code of its own speaks only for itself. A recipe's meta.yaml is a template for a build."""
    names = _names_in(folder)
    if any(name.endswith((".py", ".ipynb")) for name in names):
        return []
    return [folder / name for name in names if name.endswith((".yml", ".yaml")) and name != "meta.yaml"]


def _is_list(name: str) -> bool:
    return name.endswith((".txt", ".in"))


def _top_level_names(wheel: Path) -> set[str]:
    try:
        record = (wheel / "RECORD").read_text("utf-8", errors="replace")
    except OSError:
        return set()
    return {line.partition("/")[0] for line in record.splitlines()}


class Folders:
    def __init__(self) -> None:
        self._wheels: dict[Path, list[Path]] = {}
        self._contents: dict[Path, set[str]] = {}

    def read(self, folder: Path) -> Reader:
        reader = Reader()
        for file, kind in _declaring_files(folder):
            if not os.path.isdir(file):
                reader.read(file, kind)
        for wheel in self._own_wheels(folder):
            reader.read(wheel / "METADATA", Reader.metadata)
        return reader

    def _own_wheels(self, folder: Path) -> list[Path]:
        """Where many are installed side by side, each speaks only for its own packages."""
        if len(inside := self._wheels_in(folder)) == 1:
            return inside
        beside = self._wheels_in(folder.parent)
        if len(beside) < 2:
            return []
        for wheel in beside:
            if wheel not in self._contents:
                self._contents[wheel] = _top_level_names(wheel)
        return [wheel for wheel in beside if folder.name in self._contents[wheel]]

    def _wheels_in(self, folder: Path) -> list[Path]:
        if folder not in self._wheels:
            self._wheels[folder] = [
                folder / name for name in _names_in(folder) if name.endswith(".dist-info")
            ]
        return self._wheels[folder]
