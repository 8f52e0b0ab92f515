"""Arguments that other callees lost or reordered.

The table has the keywords. Besides, `table`'s header stopped being fourth in 1.13, `ProfilerConfig` gained two
parameters by 1.12, and `_ExperimentalConfig` lost its first two in 2.15.
"""

import ast
from collections import defaultdict
from collections.abc import Callable

from codemods import known
from codemods.decisions.survey import Survey, known_keywords
from codemods.decisions.targets import Target
from codemods.editing import keywords
from codemods.editing.calls import Arguments, edit_call
from codemods.editing.plan import Plan
from codemods.editing.spelling import Spelling
from codemods.findings import Status
from codemods.flow import old_api
from codemods.flow.unseen import with_candidates
from codemods.flow.values import (
    NONE,
    UNKNOWN,
    External,
    Instance,
    Kind,
    Option,
    Site,
    Tracked,
    of_type,
    tracked,
)
from codemods.rules.registry import Rewriter, Rule, register
from codemods.source import Source, has_unpacking, keyword_value, last_name, string_value
from codemods.source.syntax import truth_of
from opscope_compat.moves import BINDINGS, NAMES, Move, keywords_of

_NAME = "arguments"
_EXPERIMENTAL = NAMES[f"{BINDINGS}._ExperimentalConfig"]
_LOST_OPTIONS = keywords_of(str(_EXPERIMENTAL.torch))
_METRICS = ("profiler_metrics", "profiler_measure_per_kernel")
_LOST = sorted(keywords_of(known.TORCH_PROFILE).keys() - known.KEYWORDS[known.TORCH_PROFILE])
_TO_DICT = ("vars", "asdict", "_asdict", "__dict__", "model_dump")
_HAVE_TABLES = (Kind.PROFILE, Kind.EVENTS, Kind.ROWS)
_SEVEN_PARAMETERS_SINCE = "1.12"


class _Arguments(Rewriter):
    def __init__(self, survey: Survey) -> None:
        super().__init__(survey)
        self._sites_of: dict[ast.AST, list[Site]] = defaultdict(list)
        for site in (*survey.torch_profiles, *survey.old_profiles):
            for call in site.calls | site.partials:
                self._sites_of[call].append(site)

    def rewrite(self, plan: Plan, spelling: Spelling, source: Source) -> None:
        for node in source.every(ast.Call) if source in self.flow.files else ():
            _Call(plan, spelling, source, node).repair(self._sites_of.get(node, []))


class _Call:
    def __init__(self, plan: Plan, spelling: Spelling, source: Source, node: ast.Call) -> None:
        self._plan = plan
        self._spelling = spelling
        self._source = source
        self._node = node
        self._options = plan.survey.options_at(source)

    def repair(self, sites: list[Site]) -> None:
        call, flow = self._node, self._plan.flow
        for site in sites:
            if self._plan.targets.of(site) is not Target.KEPT:
                self._report_unheard_of(site)
        if new_sites := [site for site in sites if not site.is_old]:
            self._torch_profile(new_sites)
        callees = (callee.name for callee in of_type(External, flow.of(call.func)))
        short = {name.rpartition(".")[2] for name in callees if name.startswith("torch.")}
        if short == {"ProfilerConfig"} and len(call.args) in (5, 6) and not has_unpacking(call):
            self._short_config()
        elif short == {"_ExperimentalConfig"}:
            self._metrics()
            self._other_lost_options()
        elif isinstance(call.func, ast.Attribute) and call.func.attr == "table":
            receivers = flow.of(call.func.value)
            if len(call.args) > 3 and tracked(with_candidates(receivers, "table"), *_HAVE_TABLES):
                self._positional_header(tracked(receivers, *_HAVE_TABLES))

    def _report(self, status: Status, message: str) -> None:
        self._plan.report(self._source, self._node, _NAME, status, message)

    def _settle(self, obstacle: str | None, repair: Callable[[], str], keyword: str = "") -> None:
        """`repair` makes the edit, and gives the message."""
        source, call = self._source, self._node
        if kept := self._plan.survey.why_keyword_is_kept(source, call, _NAME, keyword):
            self._report(Status.KEPT, f"the arguments are left, as {kept.value}")
        elif obstacle:
            self._report(Status.MANUAL, obstacle)
        elif not source.is_editable(call) or not source.takes_string(call):
            self._report(Status.MANUAL, "its arguments have changed, and the f-string cannot be edited")
        else:
            self._report(Status.REWRITTEN, repair())

    def _edit(self, edit: Callable[[Arguments], None], message: str) -> str:
        edit_call(self._plan, self._source, self._node, edit)
        return message

    def _report_unheard_of(self, site: Site) -> None:
        expected = {*(known_keywords(site) or ()), *keywords_of(old_api.callee_in_table(site.name)), None}
        for keyword in (one.arg for one in self._node.keywords if one.arg not in expected):
            if self._plan.flow.is_only_of(self._node, [site]):
                message = (
                    f"`{keyword}=` is not known to be a keyword of {site.name} in torch {known.NEWEST_TORCH}"
                )
                self._settle(message, str, str(keyword))

    def _torch_profile(self, sites: list[Site]) -> None:
        plan, call = self._plan, self._node
        options = plan.flow.options_in(call)
        for move in keywords_of(known.TORCH_PROFILE).values():
            if keyword_value(call, move.old) is not None:
                self._written_keyword(sites, move)
            elif move.old not in known.KEYWORDS[known.TORCH_PROFILE]:
                for option in (one for one in of_type(Option, options) if one.name == move.old):
                    self._unpacked_keyword(move, option)
        if options & UNKNOWN and (setting := self._lost_setting()):
            self._settle(
                f"its options are made from settings that have `{setting}`, which is gone", str, setting
            )
        elif options & UNKNOWN:
            lost = ", ".join(_LOST)
            self._report(
                Status.KEPT, f"some options come from code that we cannot see, which must not pass {lost}"
            )

    def _lost_setting(self) -> str | None:
        """A keyword that is gone, if `**` passes an object's fields and the files that make it have such a field."""
        unpacked = (keyword.value for keyword in self._node.keywords if keyword.arg is None)
        origins = [place for value in unpacked for place in self._plan.survey.origins.of(self._source, value)]
        words = {last_name(place.node) for place in origins}
        if words.isdisjoint(_TO_DICT) or words.intersection(old_api.INSPECTING):
            return None
        flow = self._plan.flow
        owners = of_type(Instance, (value for place in origins for value in flow.of(place.node)))
        sources = {place.source for place in origins} | {owner.cls.source for owner in owners}
        texts = (source.text.replace("-", "_") for source in sources)
        return next((name for text in texts for name in _LOST if name in text), None)

    def _written_keyword(self, sites: list[Site], move: Move) -> None:
        plan, call = self._plan, self._node
        if keywords.still_works(move, call):
            self._report(
                Status.KEPT, f"`{move.old}=` works, and warns from torch {move.broken_in}. {move.advice}"
            )
            return
        obstacle = keywords.obstacle_to(move, call, self._options)
        value = keyword_value(call, move.old)
        may_be_none = not isinstance(value, ast.Constant) and plan.flow.of(value) & NONE and move.device
        if not plan.flow.is_only_of(call, sites) or may_be_none or self._may_get_elsewhere(sites, move):
            advice = f"say it with `{move.torch}=`" if move.torch else "drop it"
            obstacle = f"torch.profiler.profile has no `{move.old}=` from torch {move.broken_in}: {advice}"
        self._settle(
            obstacle, lambda: keywords.repair(plan, self._spelling, self._source, call, move), move.old
        )

    def _may_get_elsewhere(self, sites: list[Site], move: Move) -> bool:
        """Whether the keyword or its successor may also come through `**`, or through a partial."""
        if move.torch is None:
            return False
        partials = [call for site in sites for call in site.partials]
        others = [call for site in sites for call in site.calls] if self._node in partials else partials
        options = [one for call in (self._node, *others) for one in self._plan.flow.options_in(call)]
        names = {option.name if isinstance(option, Option) else move.torch for option in options}
        return move.torch in names or any(
            keyword_value(call, move.torch) for call in others if call is not self._node
        )

    def _unpacked_keyword(self, move: Move, option: Option) -> None:
        survey = self._plan.survey
        given = f"`{move.old}` is among the options ({survey.where(option.source, option.node)})"
        if kept := survey.why_keyword_is_kept(option.source, option.node, _NAME, move.old):
            self._report(Status.KEPT, f"{given}, and is left, as {kept.value}")
        else:
            self._settle(
                f"{given}, and is gone from torch {move.broken_in}: say it with `{move.torch}`", str, move.old
            )

    def _short_config(self) -> None:
        def repair() -> str:
            is_moved = self._options.allows(_EXPERIMENTAL.since)
            self._plan.require(self._source, _EXPERIMENTAL.since if is_moved else _SEVEN_PARAMETERS_SINCE)
            home = _EXPERIMENTAL.torch if is_moved else _EXPERIMENTAL.portable
            missing = ["False", f"{self._spelling.spell(str(home), self._source, self._node)}()"]

            def edit(arguments: Arguments) -> None:
                for code in missing[len(self._node.args) - 5 :]:
                    arguments.insert(len(arguments.items), None, code)

            return self._edit(edit, "ProfilerConfig also needs with_modules and an _ExperimentalConfig")

        too_new = self._options.too_new("ProfilerConfig's longer argument list", _SEVEN_PARAMETERS_SINCE)
        self._settle(None if self._options.allows(_SEVEN_PARAMETERS_SINCE) else too_new, repair)

    def _metrics(self) -> None:
        call = self._node
        starts_with_flag = bool(call.args) and isinstance(call.args[0], ast.Constant)
        positional = [] if starts_with_flag else call.args
        old = [*positional[: len(_METRICS)], *filter(None, (keyword_value(call, name) for name in _METRICS))]
        if not old:
            return

        def edit(arguments: Arguments) -> None:
            for name in _METRICS:
                arguments.remove(arguments.position(name))
            for _ in positional:
                arguments.remove(0)

        is_empty = len(positional) <= len(_METRICS) and all(truth_of(value) is False for value in old)
        by_hand = "CUPTI range metrics are gone from torch 2.15: drop them, and pass the rest by keyword"
        self._settle(
            None if is_empty else by_hand, lambda: self._edit(edit, "the empty metrics arguments are dropped")
        )

    def _other_lost_options(self) -> None:
        for name, move in _LOST_OPTIONS.items():
            if name not in _METRICS and (value := keyword_value(self._node, name)) is not None:
                self._drop_if_false(move, value)

    def _drop_if_false(self, move: Move, value: ast.expr) -> None:
        def edit(arguments: Arguments) -> None:
            arguments.remove(arguments.position(move.old))

        by_hand = f"`{move.old}=` does nothing from torch {move.broken_in}. {move.advice}"
        obstacle = None if truth_of(value) is False else by_hand
        self._settle(obstacle, lambda: self._edit(edit, f"`{move.old}=`, which is off, is dropped"))

    def _positional_header(self, owners: list[Tracked]) -> None:
        """With no `owners`, the object only may be the profiler's."""
        call, from_old = self._node, all(owner.site.is_old for owner in owners)
        origins = [place.node for place in self._plan.survey.origins.of(self._source, call.args[3])]
        literals = [node.value for node in origins if isinstance(node, ast.Constant)]
        is_text = any(string_value(node) is not None for node in origins) or literals == [None]
        if literals and all(type(value) is int for value in literals):
            return

        def edit(arguments: Arguments) -> None:
            for at, name in zip(range(3, len(call.args)), ("header", "top_level_events_only"), strict=False):
                arguments.name(at, name)

        message = "the header is no longer table()'s fourth parameter: pass header="
        is_sure = owners and (is_text or from_old) and len(call.args) <= 5 and not has_unpacking(call)
        self._settle(None if is_sure else message, lambda: self._edit(edit, message))


register(
    Rule(
        name=_NAME,
        summary="Arguments that other callees lost or reordered: `torch.profiler.profile`, `table`, "
        "`ProfilerConfig` and `_ExperimentalConfig`. A keyword that is not known to exist today is reported.",
        triggers=("ProfilerConfig( torch", "_ExperimentalConfig"),
        before="""\
import torch

prof = torch.profiler.profile(use_cuda=False)
""",
        after="""\
import torch

prof = torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU])
""",
        rewriter=_Arguments,
    )
)
