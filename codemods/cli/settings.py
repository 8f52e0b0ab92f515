"""The command line and `[tool.opscope.migrate]`, turned into options."""

import argparse
import os
from pathlib import Path
from typing import Any

from packaging.version import Version

from codemods.findings import Options, Status
from codemods.project.bounds import Declared
from codemods.project.minimum_versions import Floors
from codemods.project.pyproject import VERSION_SETTINGS, read_settings, settings_in, version_of
from codemods.project.pyproject import UsageError as UsageError
from codemods.rules import RULES
from opscope_compat.usage import read_record

_PROJECT_FILES = ("pyproject.toml", "setup.py", "setup.cfg", "requirements.txt", ".git")
_LISTS = ("exclude", "select", "ignore", "fail-on", "usage")
_DEFAULTS: dict[str, Any] = {"to": "opscope", "format": "text", "min-torch": None, "fast-labels": False}
_DEFAULTS |= {"min-python": None, "show-kept": False, "fast-profiler": False}
_DEFAULTS |= {name: [] for name in _LISTS}
_CHOICES = {
    "to": ["opscope", "torch"],
    "format": ["text", "json", "github"],
    "select": RULES,
    "ignore": RULES,
    "fail-on": [status.value for status in Status],
}


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="opscope-migrate",
        description="Rewrite code that uses the old torch.autograd.profiler API. Files are changed in place.",
        epilog="Exit status: 2 for a usage error or a file that could not be processed; 1 for a manual finding, "
        "a status in --fail-on, or a pending change under --check or --diff; else 0. With --verify: 2 if COMMAND "
        "fails under the shim, and 1 if it fails after the rewrite; either way no file stays changed.",
    )
    add = parser.add_argument
    listed: dict[str, Any] = {"action": "extend", "type": lambda text: text.split(",")}
    add("paths", nargs="*", metavar="PATH", help="files and folders, or - for standard input")
    mode = parser.add_mutually_exclusive_group()
    mode.add_argument("--check", action="store_true", help="write nothing")
    mode.add_argument("--diff", action="store_true", help="write nothing, and print the changes as a patch")
    mode.add_argument(
        "--verify",
        metavar="COMMAND",
        help="run this shell command under the shim, migrate on that evidence, then run it without the shim; "
        "if it fails, put every file back",
    )
    add(
        "--to",
        metavar="opscope|torch",
        help="the API to move to (default: opscope); torch adds no dependency",
    )
    add("--format", metavar="text|json|github", help="how to print findings")
    add("--min-torch", metavar="VERSION", help="the oldest torch to run on (default: from the requirements)")
    add("--min-python", metavar="VERSION", help="the oldest Python to run on (default: from the project)")
    add("--show-kept", action="store_true", default=None, help="list kept findings, and not only count them")
    add(
        "--fast-profiler",
        action="store_true",
        default=None,
        help="also move torch.profiler.profile to opscope.profile, where that is provably equal",
    )
    add("--fast-labels", action="store_true", default=None, help="use opscope.record_function for labels")
    add(
        "--usage",
        action="append",
        metavar="FILE",
        help="a record from compat.run --record, as proof of what ran",
    )
    add("--exclude", action="append", metavar="PATTERN", help="skip paths, in .gitignore syntax")
    add("--select", **listed, metavar="RULES", help=f"run only these of: {', '.join(RULES)}")
    add("--ignore", **listed, metavar="RULES", help="skip these rules")
    add("--fail-on", **listed, metavar="STATUSES", help="also exit 1 for findings with these statuses")
    add("--explain", metavar="RULE", help="describe a rule, and exit")
    add("--stdin-filename", metavar="PATH", default="stdin.py", help="the name of the file on standard input")
    add(
        "-j",
        "--jobs",
        type=int,
        default=os.cpu_count() or 1,
        metavar="N",
        help="workers for reading large trees",
    )
    return parser


def project_root(path: Path) -> Path:
    """The nearest folder of the repository that has settings, so that they hold for any part of it.

    With none, the nearest project.
    """
    folders = [path, *path.parents] if path.is_dir() else list(path.parents)
    top = next((at for at, folder in enumerate(folders) if os.path.lexists(folder / ".git")), -1)
    return next(filter(settings_in, folders[: top + 1]), None) or next(
        (folder for folder in folders if any((folder / name).exists() for name in _PROJECT_FILES)), folders[0]
    )


def _configured(root: Path) -> dict[str, Any]:
    path = root / "pyproject.toml"
    if not path.is_file():
        return {}
    table = read_settings(path)
    for key, value in table.items():
        if key == "verify":
            raise UsageError(f"{path}: verify runs a command, so only the command line may give it")
        if key not in _DEFAULTS:
            raise UsageError(
                f"{path}: [tool.opscope.migrate] has no setting {key!r}; it has {', '.join(_DEFAULTS)}"
            )
        if key in VERSION_SETTINGS:
            version_of(key, value, path)
            continue
        wanted = type(_DEFAULTS[key])
        if not isinstance(value, wanted) or (
            isinstance(value, list) and not all(isinstance(v, str) for v in value)
        ):
            raise UsageError(
                f"{path}: {key} must be a {'list of strings' if wanted is list else wanted.__name__}"
            )
    return table | {"usage": [str(root / name) for name in table.get("usage", [])]}


def settle(arguments: argparse.Namespace, root: Path) -> None:
    """Fill in what the command line left out, from pyproject.toml, and check the values."""
    configured = _DEFAULTS | _configured(root)
    for key, fallback in configured.items():
        if key in VERSION_SETTINGS:  # these hold per file, since a nearer project may set its own
            continue
        given = getattr(arguments, key.replace("-", "_"))
        value = [*fallback, *(given or [])] if key == "exclude" else fallback if given is None else given
        setattr(arguments, key.replace("-", "_"), value)
        for one in (value if isinstance(value, list) else [value]) if key in _CHOICES else ():
            if one not in _CHOICES[key]:
                raise UsageError(f"{key} cannot be {one!r}; choose from {', '.join(_CHOICES[key])}")


def required_torch(root: Path) -> Version | None:
    """The oldest torch that the project's files allow. They are read and never run."""
    return Declared().of(root).torch.lowest


def options_of(arguments: argparse.Namespace, root: Path, floors: Floors | None = None) -> Options:
    try:
        usage = tuple(use for path in arguments.usage for use in read_record(path))
    except (OSError, ValueError) as error:
        raise UsageError(str(error)) from None
    if arguments.fast_labels and arguments.to == "torch":
        raise UsageError("--fast-labels needs opscope, which --to torch rules out")
    if arguments.fast_profiler and arguments.to == "torch":
        raise UsageError("--fast-profiler needs opscope, which --to torch rules out")
    skipped = {*arguments.ignore, *(RULES.keys() - arguments.select if arguments.select else ())}
    return Options(
        target=arguments.to,
        min_torch=version_of("min-torch", arguments.min_torch),
        min_python=version_of("min-python", arguments.min_python),
        fast_labels=arguments.fast_labels,
        fast_profiler=arguments.fast_profiler,
        skipped_rules=frozenset(skipped),
        usage=usage,
        floor_of=floors or Floors(root),
        root=Path.cwd(),
    )
