"""Reads declarations from each kind of file, and from the files that it includes."""

import codecs
import configparser
import json
import os
import re
import sys
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import replace
from email.parser import HeaderParser
from pathlib import Path
from typing import Any, NamedTuple

from codemods.project.requirements.setup_script import SetupScript
from codemods.project.requirements.specifiers import (
    PYTHON,
    TORCH,
    Declaration,
    from_conda,
    from_conda_list,
    from_pip,
    from_poetry,
    specifier_set,
)

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

_TORCH_WORD = re.compile(r"(?<![\w.-])(?:py)?torch(?![\w.]|-\D)", re.I)
_MAY_DECLARE = re.compile(
    r"""torch|python["']?\s*[=<>~\d]|python_requires|requires-python|python_(?:full_)?version|requirements""",
    re.I,
)
_COMMENT = re.compile(r"(?:^|\s)#.*")
_INCLUDE = re.compile(r"(?:-[rc]\s*|--(?:requirement|constraint)[\s=]+)(.+)")
_OPTIONS = re.compile(r"\s--?[a-zA-Z].*")
_LOCKED_TORCH = re.compile(r'^\[\[package\]\]\n(name = "torch"\nversion = .*)', re.M)
_SCRIPT_METADATA = re.compile(r"^# /// script\n((?:#(?: .*)?\n)+?)# ///$", re.M)
_INSTALL = re.compile(r"^[ \t]*[!%]?(?:[^#\s]+ -m |uv )?(?:pip3?|conda|mamba) install (.*)", re.M)
_SHELL_WORD = re.compile(r"""(?:"[^"]*"|'[^']*'|[^\s"';&|])+""")
_PYTHON_RANGE = re.compile(r"\s*[<>=~!]=?\s*\d")
# A table of the wrong shape shows as one of the last two.
_MALFORMED = (ValueError, SyntaxError, configparser.Error, RecursionError, TypeError, AttributeError)


class Problem(NamedTuple):
    """A file that may hold a bound, and that could not be read in full."""

    file: Path
    reason: str
    names_torch: bool = False

    def __str__(self) -> str:
        return f"cannot read the requirements in {self.file}: {self.reason}"


def _decode(data: bytes) -> str:
    # `pip freeze > requirements.txt` writes UTF-16 under PowerShell.
    is_wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    return re.sub(r"\r\n?", "\n", data.decode("utf-16" if is_wide else "utf-8-sig", errors="replace"))


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


class Reader:
    """Each public method but `read` takes the text of one kind of file."""

    def __init__(self) -> None:
        self.declarations: list[Declaration] = []
        self.problems: list[Problem] = []
        self._seen: set[str] = set()

    def read(self, file: Path, kind: "Kind") -> None:
        file = Path(os.path.normpath(file))
        if (real := os.path.realpath(file)) in self._seen:
            return
        self._seen.add(real)
        if not os.path.isfile(file):
            self.problems.append(Problem(file, "there is no such file"))
            return
        try:
            text = _decode(file.read_bytes())
        except OSError as error:
            self.problems.append(Problem(file, error.strerror or str(error)))
            return
        try:
            kind(self, file, text)
        except _MALFORMED as error:
            if _MAY_DECLARE.search(text):
                reason = str(error).strip().partition("\n")[0]
                self.problems.append(Problem(file, reason, bool(_TORCH_WORD.search(text))))

    def _add_python(self, file: Path, versions: str | None) -> None:
        if versions:
            self.declarations.append(Declaration(PYTHON, specifier_set(versions), file))

    def _add_lines(self, file: Path, lines: Iterable[Any], is_conditional: bool = False) -> None:
        for written in lines:
            if not isinstance(written, str):  # a group that includes another, which is read anyway
                continue
            line = _COMMENT.sub("", written).strip()
            if include := _INCLUDE.match(line):
                self._include(file, include[1])
            else:
                wanted = _OPTIONS.sub("", line)
                self.declarations += from_pip(wanted, file, is_conditional) or from_conda_list(wanted, file)

    def _include(self, file: Path, name: str) -> None:
        if "://" in name:
            self.problems.append(Problem(file, f"it includes {name}, which is not fetched"))
        else:
            self.read(file.parent / name.strip(" \"'").removeprefix("file:"), Reader.pip)

    def pip(self, file: Path, text: str) -> None:
        uncommented = "\n".join(_COMMENT.sub("", line) for line in text.split("\n"))
        self._add_lines(file, uncommented.replace("\\\n", "").split("\n"))

    def pyproject(self, file: Path, text: str) -> None:
        document = tomllib.loads(text)
        project, tools = document.get("project", {}), document.get("tool", {})
        self._add_lines(file, _listed(project.get("dependencies", [])))
        for groups in (project.get("optional-dependencies", {}), document.get("dependency-groups", {})):
            for group in groups.values():
                self._add_lines(file, group, is_conditional=True)
        self._add_python(file, project.get("requires-python"))
        self._dynamic_files(file, tools)
        self._pixi_tables(file, tools.get("pixi", {}))
        poetry = tools.get("poetry", {})
        self._package_table(file, poetry.get("dependencies", {}))
        self._package_table(file, poetry.get("dev-dependencies", {}), is_conditional=True)
        for group in poetry.get("group", {}).values():
            self._package_table(file, group.get("dependencies", {}), is_conditional=True)

    def _dynamic_files(self, file: Path, tools: dict[str, Any]) -> None:
        setuptools = tools.get("setuptools", {}).get("dynamic", {})
        hatch = tools.get("hatch", {}).get("metadata", {}).get("hooks", {}).get("requirements_txt", {})
        tables = [setuptools.get("dependencies", {}), *setuptools.get("optional-dependencies", {}).values()]
        for names in [*(table.get("file", []) for table in tables), hatch.get("files", [])]:
            for name in _listed(names):
                self._include(file, name)

    def _package_table(self, file: Path, table: dict[str, Any], is_conditional: bool = False) -> None:
        """Poetry's and Pipenv's: a name, then a range, a table, or a list of tables."""
        for name, value in table.items():
            if name.lower() not in (TORCH, PYTHON):
                continue
            for choice in _listed(value):
                details = {"version": choice} if isinstance(choice, str) else choice
                is_choice = is_conditional or isinstance(value, list) or "markers" in details
                location = details.get("url") or details.get("file") or details.get("path") or ""
                self.declarations += from_pip(location, file, is_choice)
                self.declarations += from_poetry(name.lower(), details.get("version", "*"), file, is_choice)

    def pipfile(self, file: Path, text: str) -> None:
        document = tomllib.loads(text)
        self._package_table(file, document.get("packages", {}))
        self._package_table(file, document.get("dev-packages", {}), is_conditional=True)
        requires = document.get("requires", {})
        if version := requires.get("python_full_version") or requires.get("python_version"):
            self.declarations += from_poetry(PYTHON, version, file)

    def pixi(self, file: Path, text: str) -> None:
        self._pixi_tables(file, tomllib.loads(text))

    def _pixi_tables(self, file: Path, tables: dict[str, Any], is_conditional: bool = False) -> None:
        for name, value in tables.get("dependencies", {}).items():
            version = value if isinstance(value, str) else value.get("version", "*")
            found = from_conda(f"{name} {version}", file)
            self.declarations += [replace(one, is_conditional=is_conditional) for one in found]
        self._package_table(file, tables.get("pypi-dependencies", {}), is_conditional)
        for inner in (*tables.get("feature", {}).values(), *tables.get("target", {}).values()):
            self._pixi_tables(file, inner, is_conditional=True)

    def lock(self, file: Path, text: str) -> None:
        """Poetry's, uv's and PDM's. They run to megabytes, so only torch's entries are parsed."""
        for entry in _LOCKED_TORCH.findall(text):
            self._add_lines(file, [f"torch=={tomllib.loads(entry)['version']}"], is_conditional=True)

    def pipfile_lock(self, file: Path, text: str) -> None:
        document = json.loads(text)
        for group in ("default", "develop"):
            self._package_table(file, document.get(group, {}), is_conditional=True)

    def script(self, file: Path, text: str) -> None:
        """The inline metadata of PEP 723."""
        if block := _SCRIPT_METADATA.search(text):
            table = tomllib.loads(re.sub(r"(?m)^# ?", "", block[1]))
            self._add_lines(file, table.get("dependencies", []))
            self._add_python(file, table.get("requires-python"))

    def notebook(self, file: Path, text: str) -> None:
        """What its cells install. They are shell, so a word may be anything, such as `torch=={version}`."""
        for cell in json.loads(text).get("cells", []) if " install " in text else []:
            source = "".join(cell.get("source", "")) if cell.get("cell_type") == "code" else ""
            for arguments in _INSTALL.findall(source.replace("\\\n", " ")):
                for word in _SHELL_WORD.findall(_COMMENT.sub("", arguments)):
                    if not word.startswith("-"):
                        with suppress(ValueError):
                            self._add_lines(file, [word.strip("\"'")], is_conditional=True)

    def setup_cfg(self, file: Path, text: str) -> None:
        parser = configparser.ConfigParser(interpolation=None, strict=False, allow_no_value=True)
        parser.read_string(text, file.name)
        options = dict(parser["options"]) if "options" in parser else {}
        options = {key.replace("-", "_"): value or "" for key, value in options.items()}
        self._cfg_list(file, options.get("install_requires", ""), is_conditional=False)
        if "options.extras_require" in parser:
            for value in parser["options.extras_require"].values():
                self._cfg_list(file, value or "", is_conditional=True)
        self._add_python(file, _COMMENT.sub("", options.get("python_requires", "")).strip(" \n\"'"))

    def _cfg_list(self, file: Path, value: str, is_conditional: bool) -> None:
        if value.strip().startswith("file:"):
            for name in value.strip().removeprefix("file:").split(","):
                self._include(file, name.strip())
        else:
            self._add_lines(file, value.split("\n" if "\n" in value else ";"), is_conditional)

    def setup_py(self, file: Path, text: str) -> None:
        script = SetupScript(text)
        for argument in ("install_requires", "extras_require"):
            for string in script.strings(argument):
                if string.endswith((".txt", ".in")) and os.path.isfile(file.parent / string):
                    self._include(file, string)
                else:
                    # Any branch of the script may be the one that runs.
                    self._add_lines(file, string.split("\n"), is_conditional=True)
        for string in filter(_PYTHON_RANGE.match, script.strings("python_requires")):
            self._add_python(file, string)

    def conda(self, file: Path, text: str) -> None:
        if "dependencies" not in text:
            return
        import yaml

        try:
            # This loader builds only strings, lists and dicts.
            documents = list(yaml.load_all(text, yaml.BaseLoader))
        except yaml.YAMLError as error:
            raise ValueError(" ".join(str(error).split())) from None
        for document in documents:
            for entry in document.get("dependencies", []) if isinstance(document, dict) else []:
                if isinstance(entry, str):
                    self.declarations += from_conda(entry, file)
                else:
                    self._add_lines(file, entry.get("pip", []))

    def metadata(self, file: Path, text: str) -> None:
        headers = HeaderParser().parsestr(text)
        self._add_lines(file, headers.get_all("Requires-Dist", []))
        self._add_python(file, headers.get("Requires-Python"))


Kind = Callable[[Reader, Path, str], None]
