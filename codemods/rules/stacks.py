"""Stacks, which `with_stack=True` filled on torch 1.12, outermost frame first.

From torch 1.13 they begin with the innermost, and from 2.0 they stay empty unless the profiler is told to be verbose.
"""

import ast
from collections import defaultdict
from collections.abc import Callable

from codemods.decisions.stack_option import Asked, StackOption
from codemods.decisions.survey import Need, Survey
from codemods.decisions.targets import ON_TORCH
from codemods.editing.calls import Arguments, edit_call
from codemods.editing.plan import Plan
from codemods.editing.probes import has_verbose_option, torch_name
from codemods.editing.spelling import Spelling
from codemods.findings import Status
from codemods.flow.lookups import Access, Form
from codemods.flow.values import NONE, UNKNOWN, Kind, Option, Place, Site, Tracked, of_type, sites_in, tracked
from codemods.rules.registry import Rewriter, Rule, register
from codemods.source import Source, keyword_value, last_name
from codemods.source.syntax import truth_of

_NAME = "stacks"
_CONFIG = "experimental_config"
_CONFIG_CLASS = "torch._C._profiler._ExperimentalConfig"
_VERBOSE = f"{_CONFIG}=_ExperimentalConfig(verbose=True)"
_VERBOSE_SINCE = "1.13"
_ANY_ORDER = ("any", "all", "len", "bool", "set", "frozenset", "sum", "sorted")


class _Stacks(Rewriter):
    def __init__(self, survey: Survey) -> None:
        super().__init__(survey)
        self._asked = StackOption(survey)
        self._readers: dict[Site, Place] = {}
        self._unseen_readers: dict[Source, list[ast.AST]] = defaultdict(list)
        self._ordered_reads: dict[Site, list[Access]] = defaultdict(list)
        self._reversed: set[Access] = set()
        self._done: set[ast.Call] = set()

    def inspect(self, source: Source) -> None:
        survey = self.survey
        for site in survey.sites_by_file[source]:
            if self._asked.get(site) is Asked.YES:
                survey.note([site], Need.NOT_TORCH_PROFILER, Place(source, site.node), "it records stacks")
        for access in self.flow.accesses[source]:
            place, owners = Place(source, access.node), tracked(access.owners)
            if self._reads_stacks(access):
                self._note_reader(owners, place)
            if access.name == "stack" and self._depends_on_order(access):
                for site in sites_in(tracked(owners, Kind.EVENT, Kind.ROW)):
                    self._ordered_reads[site].append(access)

    def _reads_stacks(self, access: Access) -> bool:
        call = access.source.parents[access.node]
        if access.name == "key_averages" and isinstance(call, ast.Call):
            depths = [
                *call.args[1:2],
                *(one.value for one in call.keywords if one.arg in ("group_by_stack_n", None)),
            ]
            return any(truth_of(depth) is not False for depth in depths)
        if access.name == "table":  # of single events, which has a column for them
            return bool(self._asked.among(tracked(access.owners, Kind.PROFILE, Kind.EVENTS)))
        return access.name in ("stack", "export_stacks")

    def _depends_on_order(self, access: Access) -> bool:
        source = access.source
        value = access.node if access.form is Form.ATTRIBUTE else source.parents[access.node]
        return access.is_reading and not _ignores_order(source, value)

    def _note_reader(self, owners: list[Tracked], place: Place) -> None:
        sites = sites_in(owners)
        if any(not site.calls and not site.is_old and not site.name.startswith("opscope") for site in sites):
            near = self.survey.near(
                place.source, (one for one in self._asked if self._asked[one] is not Asked.NO)
            )
            sites |= near
            if not near:
                self._unseen_readers[place.source].append(place.node)
        for site in sites:
            self._readers.setdefault(site, place)

    def rewrite(self, plan: Plan, spelling: Spelling, source: Source) -> None:
        for site in self.survey.sites_by_file[source]:
            is_asked = self._asked.get(site, Asked.NO) is not Asked.NO
            if is_asked and site in self._readers and plan.targets.of(site) in ON_TORCH:
                for call, caller in site.calls.items():
                    if call not in self._done:
                        self._done.add(call)
                        self._make_verbose(plan, spelling, site, Place(caller, call))
            elif (
                self._asked.get(site) is Asked.YES
                and site in self.survey.escaped
                and plan.targets.of(site) in ON_TORCH
            ):
                self._warn_of_unseen_readers(plan, site)
        for node in self._unseen_readers[source]:
            message = f"stacks are empty unless the caller's profiler has {_VERBOSE}"
            plan.report(source, node, _NAME, Status.KEPT, message)

    def _warn_of_unseen_readers(self, plan: Plan, site: Site) -> None:
        for call, source in site.calls.items():
            if not keyword_value(call, _CONFIG) and not self.survey.options_at(source).has_floor("2.0"):
                message = f"if code that we cannot see reads its stacks, they are empty: pass {_VERBOSE}"
                plan.report(source, call, _NAME, Status.KEPT, message)

    def _make_verbose(self, plan: Plan, spelling: Spelling, site: Site, place: Place) -> None:
        source, call = place
        assert isinstance(call, ast.Call)
        empty = (
            f"the stacks that are read at {self.survey.where(*self._readers[site])} are empty from torch 2.0"
        )
        written = [Place(source, value) for value in [keyword_value(call, _CONFIG)] if value]
        configs = [*written, *self._configs_from_elsewhere(site, call)]
        if any(self._is_verbose(config) for config in configs):
            if not written:
                plan.report(
                    source, call, _NAME, Status.KEPT, "its options ask for stacks, where torch needs that"
                )
            return
        unpacked = [keyword for keyword in call.keywords if keyword.arg is None]
        is_open = len(unpacked) == 1 or bool(self.flow.options_in(call) & UNKNOWN)
        is_editable = (
            source.is_editable(call) and source.takes_string(call) and not (is_open and len(unpacked) > 1)
        )
        is_sure = self.flow.is_only_of(call, self._asked) and is_editable
        if unordered := next(
            (one for one in self._ordered_reads[site] if not self._may_reverse(plan, one)), None
        ):
            place_of_order = self.survey.where(unordered.source, unordered.node)
            order = f"they now begin with the innermost frame, which matters at {place_of_order}"
            plan.report_unless_kept(source, call, _NAME, f"{empty}: pass {_VERBOSE}, and mind that {order}")
            return
        if configs or not is_sure or plan.why_kept(source, call, _NAME):
            plan.report_unless_kept(source, call, _NAME, f"{empty}: pass {_VERBOSE}")
            return
        if self.survey.options_at(source).allows(_VERBOSE_SINCE):
            plan.require(source, _VERBOSE_SINCE)
            config = f"{spelling.spell(_CONFIG_CLASS, source, call, site.reference)}(verbose=True)"
            edit = _passing(is_open, f'"{_CONFIG}": {config}', _CONFIG, config)
        else:
            torch = torch_name(plan, spelling, source, call, site.reference)
            config = f"{torch}{_CONFIG_CLASS.removeprefix('torch')}(verbose=True)"
            choice = f'**({{"{_CONFIG}": {config}}} if {has_verbose_option(torch)} else {{}})'
            edit = _passing(is_open, choice, None, choice)
        edit_call(plan, source, call, edit)
        plan.report(source, call, _NAME, Status.REWRITTEN, f"{empty}, so the profiler is now verbose")
        for access in (one for one in self._ordered_reads[site] if one not in self._reversed):
            self._reversed.add(access)
            self._reverse(plan, spelling, access)

    def _may_reverse(self, plan: Plan, access: Access) -> bool:
        """A row's stack is cut to its first frames, which are now others."""
        events = tracked(access.owners, Kind.EVENT)
        is_proven = len(events) == len(access.owners - NONE)
        is_plain = access.form is Form.ATTRIBUTE and access.source.enclosing_string(access.node) is None
        return is_proven and is_plain and all(plan.targets.of(event.site) in ON_TORCH for event in events)

    def _reverse(self, plan: Plan, spelling: Spelling, access: Access) -> None:
        source, node = access.source, access.node
        if self.survey.options_at(source).allows(_VERBOSE_SINCE):
            plan.wrap(source, node, "{}[::-1]")
        else:
            plan.wrap(
                source,
                node,
                f"{{}}[:: -1 if {has_verbose_option(torch_name(plan, spelling, source, node))} else 1]",
            )
        plan.report(
            source,
            node,
            _NAME,
            Status.REWRITTEN,
            "a stack now begins with the innermost frame, so it is reversed",
        )

    def _configs_from_elsewhere(self, site: Site, call: ast.Call) -> list[Place]:
        options = (
            one for holder in (call, *site.partials) for one in of_type(Option, self.flow.options_in(holder))
        )
        configs = [Place(one.source, one.value or one.node) for one in options if one.name == _CONFIG]
        in_partials = ((source, keyword_value(partial, _CONFIG)) for partial, source in site.partials.items())
        return configs + [Place(source, value) for source, value in in_partials if value]

    def _is_verbose(self, config: Place) -> bool:
        keywords = of_type(ast.keyword, (place.node for place in self.survey.origins.of(*config)))
        return any(keyword.arg == "verbose" and truth_of(keyword.value) is not False for keyword in keywords)


def _ignores_order(source: Source, frames: ast.AST) -> bool:
    """Whether a list is only tested, counted or searched."""
    user = source.parents[frames]
    if isinstance(user, ast.comprehension) and user.iter is frames:
        result = source.parents[user]
        return isinstance(result, ast.SetComp) or _ignores_order(source, result)
    if isinstance(user, ast.Call) and last_name(user.func) in ("join", "str"):
        return isinstance(source.parents[user], ast.Compare)
    if isinstance(user, ast.BoolOp):
        return (frames is not user.values[-1] and isinstance(user.op, ast.And)) or _ignores_order(
            source, user
        )
    if isinstance(user, ast.Call):
        return user.func is frames or last_name(user.func) in _ANY_ORDER
    is_test = frames is getattr(user, "test", None) or frames in getattr(user, "ifs", ())
    return is_test or isinstance(user, ast.Compare | ast.UnaryOp) or _is_item_of_any(source, frames)


def _is_item_of_any(source: Source, value: ast.AST) -> bool:
    """As in `any(event.stack for event in events)`."""
    generator = source.parents[value]
    user = source.parents.get(generator)
    return value is getattr(generator, "elt", None) and last_name(getattr(user, "func", generator)) in (
        "any",
        "all",
    )


def _passing(
    is_open: bool, as_item: str, keyword: str | None, as_argument: str
) -> Callable[[Arguments], None]:
    """Where callers may pass a config of their own through `**`, theirs must win."""
    if is_open:
        return lambda arguments: arguments.give_defaults(as_item)
    return lambda arguments: arguments.insert(len(arguments.items), keyword, as_argument)


register(
    Rule(
        name=_NAME,
        summary="A profiler of torch's whose stacks are read is made verbose, or they would be empty. "
        "A stack whose order counts is then reversed, to begin with the outermost frame as on torch 1.12.",
        triggers=("export_stacks", "group_by_stack_n"),
        before="""\
import torch

with torch.profiler.profile(
    with_stack=True,
) as prof:
    step()
prof.export_stacks("flame.txt")
""",
        after="""\
import torch

with torch.profiler.profile(
    with_stack=True,
    experimental_config=torch._C._profiler._ExperimentalConfig(verbose=True),
) as prof:
    step()
prof.export_stacks("flame.txt")
""",
        rewriter=_Stacks,
    )
)
