"""The whole migration of a set of files: bytes in, bytes and findings out."""

import gc
import re
import sys
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import product
from pathlib import PurePath

from packaging.version import Version

from codemods.decisions.survey import AllFiles, Survey
from codemods.decisions.targets import Targets
from codemods.editing.cpp import CppFile
from codemods.editing.links import linked_files
from codemods.editing.names import Names
from codemods.editing.plan import Plan, apply_edits
from codemods.editing.spelling import Spelling
from codemods.findings import Fault, Finding, Options, SourceError, blaming
from codemods.flow.reach import analyse
from codemods.names.project import Project, open_file, open_python
from codemods.names.trees import source_trees
from codemods.rules import RULES, needs_values
from codemods.source import MAX_DEPTH, Source, compile_error

Reader = Callable[[PurePath], bytes]
_OPENS_OLD_NAMESPACE = re.compile(rb"(using\s+namespace|namespace\s+\w+\s*=)[\s:]*torch::autograd\b")


@dataclass
class Migration:
    changed: dict[PurePath, tuple[bytes, bytes]] = field(default_factory=dict)
    """Each changed file's content before and after."""
    findings: list[Finding] = field(default_factory=list)
    errors: dict[PurePath, str] = field(default_factory=dict)
    linked: list[frozenset[PurePath]] = field(default_factory=list)
    """Sets of changed files that work only if all of them change. No file is in two."""
    torch_needed: dict[PurePath, Version] = field(default_factory=dict)
    """For a changed file, the oldest torch that has all that was written into it."""

    def absorb(self, other: "Migration") -> None:
        self.changed |= other.changed
        self.findings += other.findings
        self.errors |= other.errors
        self.linked += other.linked
        self.torch_needed |= other.torch_needed


@contextmanager
def _room_to_recurse() -> Iterator[None]:
    limit = sys.getrecursionlimit()
    sys.setrecursionlimit(limit + 10 * MAX_DEPTH)
    try:
        yield
    finally:
        sys.setrecursionlimit(limit)


@contextmanager
def _collecting_afterwards() -> Iterator[None]:
    """Syntax trees live until their analysis ends, and scanning them for cycles took a fifth of the time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
            gc.collect(0)


def migrate_python(
    paths: Iterable[PurePath], seeds: Iterable[PurePath], read: Reader, options: Options
) -> Migration:
    """`seeds` are the paths that passed `mentions_profiler`. `read` raises SourceError if it cannot."""
    seeds, result = list(seeds), Migration()
    if not seeds:
        return result
    whole = Project(dict.fromkeys([*paths, *seeds]), read)
    trees = source_trees(whole)
    seeds_by_tree: dict[PurePath, list[PurePath]] = defaultdict(list)
    for seed in seeds:
        seeds_by_tree[trees[seed][0]].append(seed)
    for first, its_seeds in seeds_by_tree.items():
        with _room_to_recurse(), _collecting_afterwards():
            result.absorb(_migrate_despite_faults(trees[first], its_seeds, read, options, whole.contents))
    result.findings.sort()
    return result


def _migrate_despite_faults(
    paths: list[PurePath], seeds: list[PurePath], read: Reader, options: Options, all_files: AllFiles
) -> Migration:
    """A file that the migrator goes wrong on is treated, in the next try, as one that does not parse."""
    faults: dict[PurePath, str] = {}
    while True:
        project = Project(paths, read)
        project.errors |= faults
        try:
            return _migrate_tree(project, seeds, options, all_files)
        except Exception as error:
            if not isinstance(error, Fault) or error.path in faults:
                return Migration(errors=dict.fromkeys(seeds, _our_fault("the analysis", error)))
            faults[error.path] = _our_fault("the analysis", error.__cause__ or error)


def _migrate_tree(
    project: Project, seeds: list[PurePath], options: Options, all_files: AllFiles
) -> Migration:
    project.followed.update(path for path, data in project.contents(seeds) if needs_values(data))
    analysis = analyse(project, seeds, follows_todays=options.fast_profiler)
    plan = _plan(Survey(analysis, options, all_files))
    result = Migration(errors=project.errors)
    for source, edits in plan.edits.items():
        try:
            new = source.file.encode(apply_edits(source.text, edits))
            _verify(source, new)
        except Exception as error:
            result.errors[source.path] = _our_fault("the rewrite", error)
        else:
            if new != source.file.data:
                result.changed[source.path] = source.file.data, new
    hindered = analysis.hindered | {path: path for path in result.errors}
    for files in linked_files(plan):
        cause = min((hindered[path] for path in files if path in hindered), default=None)
        changed = frozenset(files & result.changed.keys())
        for path in changed if cause else ():
            del result.changed[path]
            result.errors[path] = (
                f"left as it is, since it must change together with {options.shown(cause or path)}"
            )
        if cause is None and len(changed) > 1:
            result.linked.append(changed)
    result.findings = [finding for finding in plan.findings if finding.path not in result.errors]
    result.torch_needed = {
        one.path: torch for one, torch in plan.torch_needed.items() if one.path in result.changed
    }
    return result


def _plan(survey: Survey) -> Plan:
    rewriters = [rule.rewriter(survey) for rule in RULES.values()]
    sources = [scopes.source for scopes in survey.project.loaded.values()]
    for rewriter, source in product(rewriters, survey.flow.files):
        with blaming(source.path):
            rewriter.inspect(source)
    plan = Plan(survey, Targets(survey))
    spelling = Spelling(plan)
    for rewriter, source in product(rewriters, sources):
        with blaming(source.path):
            rewriter.rewrite(plan, spelling, source)
    Names(plan, spelling).rewrite()
    for rewriter, source in product(rewriters, sources):
        with blaming(source.path):
            rewriter.review(plan, source)
    return plan


def migrate_cpp(paths: Iterable[PurePath], read: Reader, options: Options) -> Migration:
    """`paths` are those that passed `mentions_cpp_profiler`."""
    result = Migration()
    opening: list[bytes] = []
    for path in sorted(paths, key=lambda path: not path.suffix.lower().endswith(("h", "hpp", "hxx"))):
        try:
            data = read(path)
            file = CppFile(
                path, data, options.at(path), opened_elsewhere=any(name in data for name in opening)
            )
            for rewrite in filter(None, (rule.rewrite_cpp for rule in RULES.values())):
                rewrite(file)
            if _OPENS_OLD_NAMESPACE.search(data):
                opening.append(path.name.encode())
            if (new := file.rewritten()) != data:
                result.changed[path] = data, new
                result.torch_needed[path] = file.torch_needed
            result.findings += file.findings
        except SourceError as error:
            result.errors[path] = str(error)
        except Exception as error:
            result.errors[path] = _our_fault("the rewrite", error)
    return result


def _verify(old: Source, new: bytes) -> None:
    """The parser alone accepts a repeated keyword, or an import in the way of a `__future__` one."""
    error = compile_error(open_file(old.path, new).code)
    if error is not None and compile_error(old.file.code) is None:
        raise error
    if error is not None:
        open_python(old.path, new)


def _our_fault(step: str, error: BaseException) -> str:
    detail = " ".join(f"{type(error).__name__}: {error}".split())
    return f"left as it is, since {step} went wrong ({detail}); please report this"
