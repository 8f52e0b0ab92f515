"""One requirement on torch or Python, from the notations of pip, Poetry and conda."""

import re
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote

from packaging.requirements import Requirement
from packaging.specifiers import Specifier, SpecifierSet
from packaging.version import Version

TORCH = "torch"
PYTHON = "python"

_NAMES_TORCH = re.compile(r"torch\s*(?:$|[\[(<>=!~;@])", re.I)
_TORCH_DOWNLOAD = re.compile(r"(?:^|/)torch-(\d+(?:\.\d+)+)[^/]*\.(?:whl|tar\.gz|zip)\b", re.I)
_TORCH_GIT_TAG = re.compile(r"/pytorch(?:\.git)?@(?:v|release/)(\d+(?:\.\d+)+)")
# Old versions of pip took `>=1.9.*` and `>=1.9+cu111`, so projects still have them.
_OUTDATED_SUFFIX = re.compile(r"((?:[<>]=?|~=)\s*\d[\w.]*?)(?:\.\*|\+[\w.]+)")
_CLAUSE = re.compile(r"(\^|~=?|[<>!]=|[<>]|={1,3})?\s*v?(\d[\w.*+]*|\*)[\s,]*")
_CONDA = re.compile(r"(?:\S*::)?(python|pytorch(?:-cpu|-gpu)?)(?![\w.-])\s*(.*)", re.I)
_CONDA_BRACKETS = re.compile(r"""\[.*?version=(?:["']([^"']*)|([^,\]]*))""")
_CONDA_DOWNLOAD = re.compile(r"/(python|pytorch(?:-cpu|-gpu)?)-(\d+(?:\.\d+)+)-[^/]*\.(?:conda|tar\.bz2)\b")
_CONDA_BUILD = re.compile(r"(?<=[\w*])(?:=|\s+(?=[\w*])).*")


@dataclass(frozen=True)
class Declaration:
    package: str
    versions: SpecifierSet
    file: Path
    is_conditional: bool = False
    """In an extra or a group, behind a marker, or one of several alternatives."""

    @property
    def lowest(self) -> Version | None:
        lower = (one for one in self.versions if one.operator in (">=", ">", "==", "===", "~="))
        return max(map(_release, lower), default=None)

    @property
    def cap(self) -> Specifier | None:
        upper = (one for one in self.versions if one.operator in ("<=", "<", "==", "===", "~="))
        return min(upper, key=first_excluded, default=None)


def _release(specifier: Specifier) -> Version:
    return Version(Version(specifier.version.removesuffix(".*")).base_version)


def _next_after(release: tuple[int, ...]) -> Version:
    return Version(".".join(map(str, (*release[:-1], release[-1] + 1))))


def first_excluded(cap: Specifier) -> Version:
    version = _release(cap)
    if cap.operator == "<":
        return version
    if cap.operator == "~=":
        return _next_after(version.release[:-1])
    if cap.version.endswith(".*"):
        return _next_after(version.release)
    return _next_after((version.major, version.minor, version.micro))


def specifier_set(text: str) -> SpecifierSet:
    versions = SpecifierSet(_OUTDATED_SUFFIX.sub(r"\1", text))
    for one in versions:
        _release(one)  # `===` takes any text, and the error belongs to the file that is being read
    return versions


def from_pip(line: str, file: Path, is_conditional: bool = False) -> list[Declaration]:
    """Nothing for another package, however it is written. Raises ValueError for a malformed one on torch."""
    wanted, _, marker = line.strip().partition(";")
    is_conditional = is_conditional or bool(marker)
    if pinned := _TORCH_DOWNLOAD.search(unquote(wanted)) or _TORCH_GIT_TAG.search(wanted):
        return [Declaration(TORCH, SpecifierSet(f"=={pinned[1]}"), file, is_conditional)]
    if not _NAMES_TORCH.match(wanted) or "@" in wanted:
        return []
    requirement = Requirement(_OUTDATED_SUFFIX.sub(r"\1", wanted))
    return [Declaration(TORCH, specifier_set(str(requirement.specifier)), file, is_conditional)]


def from_poetry(package: str, text: str, file: Path, is_conditional: bool = False) -> list[Declaration]:
    return _alternatives(package, text, file, is_conditional, bare_is_prefix=package == PYTHON)


def from_conda(line: str, file: Path) -> list[Declaration]:
    match = _CONDA.match(line.strip())
    if match is None:
        return []
    brackets = _CONDA_BRACKETS.search(match[2])
    text = (brackets[1] or brackets[2] or "") if brackets else match[2].partition("[")[0]
    package = PYTHON if match[1].lower() == PYTHON else TORCH
    return _alternatives(package, _CONDA_BUILD.sub("", text), file, False, bare_is_prefix=True)


def from_conda_list(line: str, file: Path) -> list[Declaration]:
    """A line of `conda list --export` or `--explicit`, which people also save as requirements.txt."""
    if download := _CONDA_DOWNLOAD.search(line):
        line = f"{download[1]}=={download[2]}"
    try:
        return from_conda(line, file)
    except ValueError:  # prose, such as "Python 3.8 or newer", must not cost the lines after it
        return []


def _alternatives(
    package: str, text: str, file: Path, is_conditional: bool, bare_is_prefix: bool
) -> list[Declaration]:
    choices = [choice.strip() for choice in re.split(r"\|\|?", text)]
    declarations = []
    for choice in choices:
        if _CLAUSE.sub("", choice):
            raise ValueError(f"{text!r} is not a range of versions of {package}")
        clauses = [_standard(sign, version, bare_is_prefix) for sign, version in _CLAUSE.findall(choice)]
        versions = specifier_set(",".join(clauses))
        declarations.append(Declaration(package, versions, file, is_conditional or len(choices) > 1))
    return declarations


def _standard(operator: str, version: str, bare_is_prefix: bool) -> str:
    """A clause of Poetry's or conda's, as pip would write it."""
    number = version.rstrip(".*")
    if not number:
        return ""
    release = Version(number).release
    if operator == "^":
        significant = next((at for at, part in enumerate(release) if part), len(release) - 1)
        return f">={number},<{_next_after(release[: significant + 1])}"
    if operator == "~":
        return f">={number},<{_next_after(release[:2])}"
    is_bare = operator in ("", "=")
    is_prefix = number != version or (is_bare and bare_is_prefix and len(release) < 3)
    return f"{'==' if is_bare else operator}{number}{'.*' if is_prefix else ''}"
