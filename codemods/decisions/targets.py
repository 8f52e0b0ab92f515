"""Decides, for each old profiler object, what it becomes."""

import ast
from collections.abc import Callable
from enum import Enum, auto
from typing import NamedTuple

from codemods.editing.calls import truth_of
from codemods.editing.plan import Plan
from codemods.findings import OLDEST_FOR_OPSCOPE
from codemods.flow import old_api
from codemods.flow.values import Site, Thing
from codemods.names.references import LABEL, LEGACY_PROFILE, PROFILE, Reference, fails_today
from codemods.rewrites.concerns import Concerns, Need
from codemods.source import Source, has_unpacking, keyword_value

_SAME_KEYWORDS = {"enabled", "record_shapes", "with_flops", "profile_memory", "with_stack"}
_DEVICE_KEYWORDS = {"use_cuda", "use_kineto", "use_cpu"}
_OLD_KEYWORDS = {*_SAME_KEYWORDS, *_DEVICE_KEYWORDS, "with_modules", "experimental_config"}


class Fate(Enum):
    OPSCOPE = auto()
    TORCH_PROFILER = auto()
    IN_PLACE = auto()
    """It stays torch's class, with its arguments repaired."""
    SHIM = auto()
    KEPT = auto()
    MANUAL = auto()


MOVED = (Fate.OPSCOPE, Fate.TORCH_PROFILER)


class Decision(NamedTuple):
    fate: Fate
    reason: str = ""


def rule_of(old: str) -> str:
    return (
        "profile" if old in (PROFILE, LEGACY_PROFILE) else "record-function" if old == LABEL else "moved-name"
    )


def why_kept(plan: Plan, reference: Reference, fails: bool = False) -> str | None:
    """A use is also kept if the import that it goes through is."""
    rule, fails = rule_of(reference.old), fails or fails_today(reference.old)
    places = [(reference.source, reference.node, fails)]
    places += [
        (meaning.origin.source, meaning.origin.node, fails_today(meaning.origin_target))
        for meaning in reference.meanings
        if meaning.origin and meaning.origin_target != "torch"
    ]
    return next(
        filter(None, (plan.why_kept(source, node, rule, fails) for source, node, fails in places)), None
    )


class Fates(dict[Site, Decision]):
    def __init__(self, plan: Plan, concerns: Concerns) -> None:
        self._plan = plan
        self._concerns = concerns
        sites = [site for site in plan.flow.sites.values() if site.reference.old != LABEL]
        for site in sites:
            self._check_arguments(site)
        self.update({site: self._alone(site) for site in sites})
        while any([self._unify(group) for group in concerns.groups]):  # noqa: C419
            pass

    def of(self, site: Site | None) -> Fate:
        return self[site].fate if site is not None and site in self else Fate.KEPT

    def argument_lists(self, site: Site) -> dict[ast.Call, Source]:
        """The calls that hold the site's arguments: its partials if it has any, or the assertions on its mock."""
        return self._concerns.assertions[site] if site.reference.is_patch else site.partials or site.calls

    def _check_arguments(self, site: Site) -> None:
        thing = old_api.OLD_CLASSES[site.reference.old]
        holders = self.argument_lists(site)
        for call, source in {**site.calls, **holders}.items():
            positional = len(call.args) - (call in site.partials)
            keywords = {keyword.arg for keyword in call.keywords}

            def note(need: Need, reason: str, only_on_torch: bool = False) -> None:
                self._concerns.note([site], need, source, call, reason, only_on_torch)  # noqa: B023

            if not source.is_editable(call) or not source.takes_string(call):
                note(Need.OLD_BEHAVIOUR, "it is in an f-string that cannot be edited")
            if site.reference.old == LEGACY_PROFILE:
                continue
            if has_unpacking(call):
                note(Need.OLD_BEHAVIOUR, "its options are put together at run time")
            elif thing is Thing.EVENT and positional > 5:
                note(Need.OLD_BEHAVIOUR, "the positional parameters have shifted")
            elif thing is Thing.PROFILE:
                self._check_profile_arguments(call, positional, keywords, call in holders, note)

    @staticmethod
    def _check_profile_arguments(
        call: ast.Call, positional: int, keywords: set[str | None], is_holder: bool, note: Callable[..., None]
    ) -> None:
        def truth(keyword: str, default: bool = False) -> bool | None:
            return truth_of(keyword_value(call, keyword), default)

        if positional > 1 or (not is_holder and (positional or keywords - _SAME_KEYWORDS)):
            note(Need.OLD_BEHAVIOUR, "its arguments are spread over several calls")
        if truth("use_cpu", True) is not True or "experimental_config" in keywords:
            note(Need.TORCH_CLASSES, "it sets options of torch's own collector")
        if truth("with_stack") is not False:
            note(Need.OLD_BEHAVIOUR, "torch's stacks are now empty, or else take over the op tree", True)
        if truth("use_cuda") is not False and truth("use_kineto") is not True:
            note(Need.NOT_TORCH_PROFILER, "it times ops with CUDA events")
        if positional or "enabled" in keywords or None in (truth("use_kineto"), truth("with_modules")):
            note(Need.NOT_TORCH_PROFILER, "torch.profiler lacks one of its arguments")

    def _alone(self, site: Site) -> Decision:
        plan, reference = self._plan, site.reference
        options = plan.options
        if reference.is_shimmed:
            return Decision(Fate.SHIM, "it uses the shim")
        keywords = {keyword.arg for call in (*site.calls, *site.partials) for keyword in call.keywords}
        kept = why_kept(plan, reference, fails="use_cuda" in keywords)
        kept = kept or next(
            filter(None, (plan.why_kept(s, c, rule_of(reference.old)) for c, s in site.calls.items())), None
        )
        if kept:
            return Decision(Fate.KEPT, kept)
        if reference.old == PROFILE and keywords - _OLD_KEYWORDS - {None} and "use_cuda" not in keywords:
            return Decision(Fate.KEPT, "it is written for today's torch")
        if not reference.source.is_editable(reference.node):
            return Decision(Fate.MANUAL, "it is in an f-string that cannot be edited")
        to_opscope = options.may_use_opscope and reference.old == PROFILE
        concerns = [one for one in self._concerns.of_site[site] if not (to_opscope and one.only_on_torch)]
        need, reason, _ = min(
            concerns, key=lambda one: (-one.need, one.reason), default=(Need.NOTHING, "", False)
        )
        if need is Need.OLD_BEHAVIOUR or (to_opscope and need is Need.TORCH_CLASSES):
            return self._shim(reason)
        if to_opscope:
            return Decision(Fate.OPSCOPE)
        if _may_use_cuda(site) and not options.allows("2.4"):
            return Decision(Fate.MANUAL, options.too_new("the successor of use_cuda", "2.4"))
        if reference.old == PROFILE and need is Need.NOTHING and site.calls and options.allows("1.9"):
            return Decision(Fate.TORCH_PROFILER)
        return Decision(Fate.IN_PLACE, reason)

    def _shim(self, reason: str) -> Decision:
        options = self._plan.options
        if options.may_use_opscope:
            return Decision(Fate.SHIM, reason)
        if options.target == "opscope":
            return Decision(Fate.MANUAL, f"{reason}, and {options.too_new('the shim', OLDEST_FOR_OPSCOPE)}")
        return Decision(
            Fate.MANUAL, f"{reason}; torch has no equal, so rework it by hand or use --to opscope"
        )

    def _unify(self, group: frozenset[Site]) -> bool:
        """Objects that meet get the most cautious fate among them. Returns whether any changed."""
        members = {site: self[site] for site in group if site in self}
        fates = {fate for fate, _ in members.values()}
        if len(fates) < 2:
            return False
        causes = (reason for fate, reason in members.values() if fate is Fate.SHIM)
        reason = min(causes, default="its objects are used together with others that cannot move")
        for site, (fate, _) in members.items():
            if fate is Fate.OPSCOPE or (fate is Fate.IN_PLACE and Fate.SHIM in fates):
                self[site] = self._shim(reason)
            elif fate is Fate.TORCH_PROFILER:
                self[site] = Decision(Fate.IN_PLACE, reason)
        return any(self[site].fate is not fate for site, (fate, _) in members.items())


def _may_use_cuda(site: Site) -> bool:
    """Whether CUDA may be asked for, in a keyword that only torch 2.4 and later have a successor to."""
    calls = (*site.calls, *site.partials)
    uses = (truth_of(keyword_value(call, "use_cuda")) is not False for call in calls)
    return site.reference.old != LEGACY_PROFILE and any(uses)
