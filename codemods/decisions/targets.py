"""Decides, for each old profiler object, what it becomes."""

import ast
from enum import Enum, auto
from typing import NamedTuple

from packaging.version import Version

from codemods.decisions.survey import Dependence, Kept, Need, Survey, known_keywords
from codemods.findings import Options, blaming
from codemods.flow import old_api
from codemods.flow.values import Kind, Option, Site, of_type
from codemods.names.references import LABEL, LEGACY_PROFILE, PROFILE, Reference, fails_today
from codemods.source import Source
from opscope_compat.moves import NAMES, keywords_of

_LAST_OLD_TORCH = Version("1.12")
_NO_NEED = Dependence(Need.NOTHING, "")


class Target(Enum):
    OPSCOPE = auto()
    TORCH_PROFILER = auto()
    IN_PLACE = auto()
    """It stays torch's class, with its arguments repaired."""
    TODAYS = auto()
    """It is written for today's torch already."""
    SHIM = auto()
    KEPT = auto()
    MANUAL = auto()


MOVED = (Target.OPSCOPE, Target.TORCH_PROFILER)
ON_TORCH = (Target.TORCH_PROFILER, Target.IN_PLACE, Target.TODAYS)


class Decision(NamedTuple):
    target: Target
    reason: str = ""


def rule_of(old: str) -> str:
    if old in (PROFILE, LEGACY_PROFILE):
        return "profile"
    return "record-function" if old == LABEL else "moved-name"


def why_kept(survey: Survey, reference: Reference, fails: bool = False) -> Kept | None:
    """A use is also kept if the import that it goes through is."""
    rule = rule_of(reference.old)
    kept = survey.why_kept(reference.source, reference.node, rule, fails or fails_today(reference.old))
    for _, origin, target in reference.meanings:
        if origin and target != "torch":
            kept = kept or survey.why_kept(origin.source, origin.node, rule, fails_today(target))
    return kept


def without_shim(options: Options) -> str:
    """What the user can do where only the shim would serve."""
    if options.target == "opscope":
        return f"and {options.why_not_opscope}"
    return "and torch has no equal: rework it by hand, or use --to opscope"


def argument_lists(survey: Survey, site: Site) -> dict[ast.Call, Source]:
    """The calls that hold the site's arguments: its partials if it has any, or the assertions on its mock."""
    if site.reference is not None and site.reference.is_patch:
        return survey.assertions[site]
    return site.partials or site.calls


def _must_name_torchs_class(site: Site, met: set[Target]) -> bool:
    """A class that is only named, as for `isinstance`. Objects that stay torch's are not of the shim's subclass."""
    is_patch = site.reference is not None and site.reference.is_patch
    return not (site.calls or site.partials or is_patch or met.isdisjoint((Target.TODAYS, Target.KEPT)))


class Targets(dict[Site, Decision]):
    def __init__(self, survey: Survey) -> None:
        self._survey = survey
        for site in survey.flow.sites.values():
            if site.kind is not Kind.LABEL:
                with blaming(site.source.path):
                    self[site] = self._alone(site)
        changed = True
        while changed:
            changed = False
            for group in survey.groups:
                changed |= self._unify(group)

    def of(self, site: Site) -> Target:
        if site in self:
            return self[site].target
        return Target.OPSCOPE if site.name.startswith("opscope") else Target.TODAYS

    def _strongest(self, site: Site, to_opscope: bool) -> Dependence:
        found = (one for one in self._survey.dependences[site] if not (to_opscope and one.only_on_torch))
        return min(found, key=lambda one: (-one.need, one.reason), default=_NO_NEED)

    def _alone(self, site: Site) -> Decision:
        survey, reference = self._survey, site.reference
        assert reference is not None
        if reference.is_shimmed:
            need, reason, _ = self._strongest(site, to_opscope=site.name == PROFILE)
            return Decision(Target.SHIM, reason if need >= Need.TORCH_CLASSES else "")
        if kept := self._why_kept(site, reference):
            return Decision(Target.KEPT, kept.value)
        if todays := self._why_todays(site):
            return Decision(Target.TODAYS, todays)
        if not site.source.is_editable(site.node):
            return Decision(Target.MANUAL, "it is in an f-string that cannot be edited")
        options = survey.options_at(site.source)
        may_move = site.name == PROFILE and site not in survey.staying
        to_opscope = may_move and options.may_use_opscope
        need, reason, _ = self._strongest(site, to_opscope)
        if need is Need.OLD_BEHAVIOUR or (to_opscope and need is Need.TORCH_CLASSES):
            return self._shim(site, reason)
        if to_opscope:
            return Decision(Target.OPSCOPE)
        if may_move and need is Need.NOTHING and site.calls and options.allows(NAMES[PROFILE].since):
            return Decision(Target.TORCH_PROFILER)
        return Decision(Target.IN_PLACE, survey.staying.get(site, reason))

    def _why_kept(self, site: Site, reference: Reference) -> Kept | None:
        survey, rule = self._survey, rule_of(site.name)
        lost = keywords_of(old_api.callee_in_table(site.name)).keys() - (known_keywords(site) or {})
        calls = site.calls | site.partials
        used = [keyword.arg for call in calls for keyword in call.keywords if keyword.arg in lost]
        kept = why_kept(survey, reference, fails=bool(used))
        for call, source in site.calls.items():
            kept = kept or survey.why_kept(source, call, rule)
        return kept or (survey.keyword_fallback(site.source, site.node, str(used[0])) if used else None)

    def _why_todays(self, site: Site) -> str | None:
        """Code may pass a keyword that only recent releases take, or an old one only to old releases."""
        survey, calls = self._survey, site.calls | site.partials | self._survey.assertions[site]
        still_taken = known_keywords(site) or {}
        lost = keywords_of(old_api.callee_in_table(site.name)).keys() - still_taken
        written = {keyword.arg for call in calls for keyword in call.keywords}
        options = [one for call in calls for one in of_type(Option, survey.flow.options_in(call))]
        old = [option for option in options if option.name in lost]
        rule = rule_of(site.name)
        if written & lost or not all(survey.why_keyword_is_kept(o.source, o.node, rule, o.name) for o in old):
            return None
        if old:
            return "it passes old keywords only to older torch versions"
        given = written | {option.name for option in options}
        is_recent = any(
            Version(since) > _LAST_OLD_TORCH for name, since in still_taken.items() if name in given
        )
        return "it is written for today's torch" if is_recent else None

    def _shim(self, site: Site, reason: str) -> Decision:
        survey = self._survey
        options = survey.options_at(site.source)
        if site in survey.staying:
            return Decision(
                Target.MANUAL, f"{reason}, and the shim cannot stand in, since {survey.staying[site]}"
            )
        if options.may_use_opscope:
            return Decision(Target.SHIM, reason)
        return Decision(Target.MANUAL, f"{reason}, {without_shim(options)}")

    def _unify(self, group: frozenset[Site]) -> bool:
        """Objects that meet get the most cautious target among them. Returns whether any changed."""
        members = {site: self[site] for site in group if site in self}
        targets = {target for target, _ in members.values()}
        causes = [reason for target, reason in members.values() if target is Target.SHIM and reason]
        for site in (site for site in members if causes and self[site] == Decision(Target.SHIM)):
            self[site] = Decision(Target.SHIM, min(causes))  # as an earlier run decided
        if len(targets) < 2:
            return False
        others = (
            self._survey.where(site.source, site.node) for site in members if self.of(site) not in MOVED
        )
        reason = min(
            causes or [f"it is used together with another that cannot move ({min(others, default='')})"]
        )
        patches = (site for site in members if site.reference and site.reference.is_patch)
        mock_reason = min(
            (self[site].reason for site in patches if self.of(site) is Target.MANUAL), default=""
        )
        for site, (target, _) in members.items():
            follows_shim = Target.SHIM in targets and site not in self._survey.staying
            if target in (Target.OPSCOPE, Target.IN_PLACE) and _must_name_torchs_class(site, targets):
                self[site] = Decision(Target.IN_PLACE, reason)
            elif target is Target.OPSCOPE or (target is Target.IN_PLACE and follows_shim):
                self[site] = self._shim(site, reason)
            elif mock_reason and target in (Target.IN_PLACE, Target.TORCH_PROFILER) and site.calls:
                self[site] = Decision(Target.MANUAL, mock_reason)
            elif target is Target.TORCH_PROFILER:
                self[site] = Decision(Target.IN_PLACE, reason)
        return any(self[site].target is not target for site, (target, _) in members.items())
