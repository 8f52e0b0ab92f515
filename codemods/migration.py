"""The whole migration of a set of files: bytes in, bytes and findings out."""

import gc
import sys
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import PurePath

from packaging.version import Version

from codemods.editing.plan import Plan, apply_edits
from codemods.editing.spelling import Spelling
from codemods.findings import Finding, Options
from codemods.flow.reach import analyse
from codemods.names.project import Project, open_file, open_python
from codemods.names.trees import source_trees
from codemods.rewrites import arguments, constructors, leftovers, magics
from codemods.rewrites.attributes import Attributes
from codemods.rewrites.concerns import Concerns
from codemods.rewrites.fates import Fates
from codemods.rewrites.names import Names
from codemods.rewrites.outcomes import Outcomes
from codemods.source import MAX_DEPTH, Source, compile_error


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
    paths: Iterable[PurePath], seeds: Iterable[PurePath], read: Callable[[PurePath], bytes], options: Options
) -> Migration:
    """`seeds` are the paths that passed `mentions_profiler`. `read` raises SourceError if it cannot."""
    seeds = list(seeds)
    trees = source_trees(Project(dict.fromkeys([*paths, *seeds]), read)) if seeds else {}
    seeds_by_tree: dict[PurePath, list[PurePath]] = defaultdict(list)
    for seed in seeds:
        seeds_by_tree[trees[seed][0]].append(seed)
    # A file carries a trace from one tree to another, with no import between them.
    reads_traces = any(b"traceEvents" in data for _, data in Project(seeds, read).contents())
    result = Migration()
    for first, its_seeds in seeds_by_tree.items():
        try:
            with _room_to_recurse(), _collecting_afterwards():
                part = _migrate_tree(Project(trees[first], read), its_seeds, options, reads_traces)
        except Exception as error:
            part = Migration(errors=dict.fromkeys(its_seeds, _our_fault("the analysis", error)))
        result.changed |= part.changed
        result.findings += part.findings
        result.errors |= part.errors
    result.findings.sort()
    return result


def _migrate_tree(project: Project, seeds: list[PurePath], options: Options, reads_traces: bool) -> Migration:
    plan = Plan(analyse(project, seeds), options)
    concerns, spelling = Concerns(plan.flow, reads_traces), Spelling(plan)
    attributes = Attributes(plan, concerns)
    fates = Fates(plan, concerns)
    attributes.rewrite(fates)
    arguments.rewrite(plan, spelling)
    repaired = constructors.rewrite(plan, fates, spelling)
    Names(plan, Outcomes(plan, fates, repaired), spelling).rewrite()
    leftovers.report(plan)
    magics.report(plan)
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
    result.findings = [finding for finding in plan.findings if finding.path not in result.errors]
    return result


def _verify(old: Source, new: bytes) -> None:
    """The parser alone accepts a repeated keyword, or an import in the way of a `__future__` one."""
    error = compile_error(open_file(old.path, new).code)
    if error is not None and compile_error(old.file.code) is None:
        raise error
    if error is not None:
        open_python(old.path, new)


def _our_fault(step: str, error: Exception) -> str:
    detail = " ".join(f"{type(error).__name__}: {error}".split())
    return f"left as it is, since {step} went wrong ({detail}); please report this"
