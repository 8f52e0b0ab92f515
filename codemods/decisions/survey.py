"""Collects the ways in which code depends on what its profilers did."""

import ast
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from enum import Enum, IntEnum
from functools import cache
from pathlib import PurePath
from typing import NamedTuple

from codemods import known
from codemods.decisions.patches import patched_modules
from codemods.findings import Options
from codemods.flow import old_api
from codemods.flow.origins import Origins
from codemods.flow.reach import Analysis
from codemods.flow.values import Place, Site, Value, sites_in
from codemods.names.references import PROFILE
from codemods.source import Source, is_suppressed
from opscope_compat.moves import KEYWORDS

AllFiles = Callable[[], Iterator[tuple[PurePath, bytes]]]


class Need(IntEnum):
    """What code needs of its profiler. Each includes those before it."""

    NOTHING = 0
    NOT_TORCH_PROFILER = 1
    """opscope serves it, and torch's autograd profiler, but not torch.profiler."""
    TORCH_CLASSES = 2
    """It needs real autograd profiler objects."""
    OLD_BEHAVIOUR = 3
    """Only the shim serves it."""


class Dependence(NamedTuple):
    need: Need
    reason: str
    only_on_torch: bool = False
    """opscope serves it all the same."""


class Difference(NamedTuple):
    """A use that gives another result on today's torch, whichever of its profilers is used."""

    rule: str
    reason: str
    advice: str
    changed_in: str | None = None
    """No torch from this one on behaved the old way. With None, the use is wrong whatever the floor."""
    only_on_torch: bool = False


class Kept(Enum):
    """Why the user wants a use left as it is."""

    SWITCHED_OFF = "its rule is switched off"
    SUPPRESSED = "it has a suppression comment"
    FALLBACK = "it is a fallback for older torch versions"


class Survey:
    def __init__(self, analysis: Analysis, options: Options, all_files: AllFiles) -> None:
        self.project, self.fallbacks, self.references, self.flow, _, self.cut_off = analysis
        self.origins = Origins(self.flow)
        self.all_files = all_files
        """Those of other source trees too, which a profiler reaches only through the files that it exports."""
        self.options = options
        self.options_at: Callable[[Source], Options] = cache(lambda source: options.at(source.path))
        self.dependences: dict[Site, list[Dependence]] = defaultdict(list)
        self.differences: dict[Source, dict[tuple[ast.AST, Difference], set[Site]]] = defaultdict(dict)
        self.groups: dict[frozenset[Site], None] = {}
        """Sites whose objects meet, and so must end up as the same class."""
        self.staying: dict[Site, str] = {}
        """Sites that must go on naming torch's own class, and why."""
        self.patched = patched_modules(self.project, self.references)
        """Files whose imports of the old API a test replaces, so that they must stay, each with such a place."""
        self.escaped: set[Site] = set()
        self.assertions: dict[Site, dict[ast.Call, Source]] = defaultdict(dict)
        """For each patch of an old class, the calls that say what its mock was called with."""
        self.sites_by_file: dict[Source, list[Site]] = defaultdict(list)
        for site in (*self.flow.sites.values(), *self.flow.new_sites.values()):
            self.sites_by_file[site.source].append(site)
        self.old_profiles = {site for site in self.flow.sites.values() if site.name == PROFILE}
        self.torch_profiles = {
            site for site in self.flow.new_sites.values() if site.name in old_api.TORCH_PROFILE_NAMES
        }

    def where(self, source: Source, node: ast.AST) -> str:
        cell, line = source.file.locate(getattr(node, "lineno", 1))
        return f"{self.options.shown(source.path)}:{f'cell {cell}:' if cell else ''}{line}"

    def note(
        self, values: Iterable[Value], need: Need, place: Place, reason: str, only_on_torch: bool = False
    ) -> None:
        for site in sites_in(values):
            self.dependences[site].append(Dependence(need, f"{reason} ({self.where(*place)})", only_on_torch))

    def note_difference(self, values: Iterable[Value], place: Place, difference: Difference) -> None:
        """An old profiler needs the shim for this. For one of today's, the use is reported."""
        sites = sites_in(values)
        if sites:
            self.note(sites, Need.OLD_BEHAVIOUR, place, difference.reason, difference.only_on_torch)
            self.differences[place.source].setdefault((place.node, difference), set()).update(sites)

    def group(self, sites: Iterable[Site]) -> None:
        self.groups[frozenset(site for site in sites if site.is_old)] = None

    def keep_class(self, sites: Iterable[Site], place: Place, reason: str) -> None:
        for site in sites:
            self.staying.setdefault(site, f"{reason} ({self.where(*place)})")

    def near(self, source: Source, sites: Iterable[Site]) -> set[Site]:
        """Those that code in `source` may meet: in its own source tree, or in one that it imports from."""
        roots_used_by = self.project.roots_used_by
        return {site for site in sites if not roots_used_by(source).isdisjoint(roots_used_by(site.source))}

    def why_kept(self, source: Source, node: ast.AST, rule: str, fails_today: bool = False) -> Kept | None:
        return self.why_left_alone(source, node, rule) or (
            Kept.FALLBACK if self.fallbacks.covers(source, node, fails_today) else None
        )

    def why_left_alone(self, source: Source, node: ast.AST, rule: str) -> Kept | None:
        """Whether the user has said so."""
        if rule in self.options.skipped_rules:
            return Kept.SWITCHED_OFF
        lines = range(getattr(node, "lineno", 1), getattr(node, "end_lineno", 1) + 1)
        return Kept.SUPPRESSED if any(is_suppressed(source.line(line), rule) for line in lines) else None

    def why_keyword_is_kept(self, source: Source, node: ast.AST, rule: str, keyword: str) -> Kept | None:
        """As `why_kept`, for a keyword that now raises: code may also ask whether the callee takes it."""
        return self.why_kept(source, node, rule, fails_today=True) or self.keyword_fallback(
            source, node, keyword
        )

    def keyword_fallback(self, source: Source, node: ast.AST, keyword: str) -> Kept | None:
        """Code that names the same device the new way in its other branch must be choosing between versions."""
        move = KEYWORDS.get((PROFILE, keyword))
        is_opposite = move is not None and self.fallbacks.is_opposite_of(
            source, node, str(move.torch), move.device
        )
        return Kept.FALLBACK if is_opposite or self.fallbacks.asks_first(source, node, keyword) else None


def known_keywords(site: Site) -> known.Since | None:
    """Those that the site's class still takes, if we keep a list of them."""
    return known.KEYWORDS.get(old_api.callee_in_table(site.name))
