"""`with_stack=True`, which on torch 1.12 filled each event's stack and changed nothing else.

From torch 2.0 the stacks stay empty unless the profiler is told to be verbose. By 2.13 each Python frame has also
become an event, between the ops and their parents.
"""

import ast
from collections import defaultdict
from collections.abc import Callable
from enum import Enum, auto

from codemods.decisions.survey import Difference, Need, Survey
from codemods.decisions.targets import ON_TORCH
from codemods.editing.calls import Arguments, edit_call
from codemods.editing.plan import Plan
from codemods.editing.probes import has_verbose_option, torch_name
from codemods.editing.spelling import Spelling
from codemods.findings import Status
from codemods.flow.lookups import Access
from codemods.flow.values import UNKNOWN, Kind, Option, Place, Site, Tracked, of_type, sites_in, tracked
from codemods.rules.registry import Rewriter, Rule, register
from codemods.source import Source, keyword_value, last_name, string_value
from codemods.source.syntax import truth_of

_NAME = "stacks"
_CONFIG = "experimental_config"
_CONFIG_CLASS = "torch._C._profiler._ExperimentalConfig"
_VERBOSE = f"{_CONFIG}=_ExperimentalConfig(verbose=True)"
_VERBOSE_SINCE = "1.13"
_FRAMES_SINCE = "2.13"
_FRAME_MARK = "is_python_function"
_WALKING = ("sorted", "list", "tuple", "len", "max", "min", "enumerate", "reversed", "iter", "map", "filter")
_ORDER = Difference(_NAME, "a stack is indexed", "it now begins with the innermost frame", _VERBOSE_SINCE)
_WITHOUT_STACKS = "record this without with_stack, or with opscope.profile"
_TREE = Difference(
    _NAME,
    "the op tree or self time is read, which Python frames now take part in",
    _WITHOUT_STACKS,
    _FRAMES_SINCE,
    True,
)
_ROWS = Difference(
    _NAME,
    "all rows are listed or counted, and torch 2.13 adds one per Python function",
    _WITHOUT_STACKS,
    "2.14",
    True,
)


class _Asked(Enum):
    """Whether a profiler is made with `with_stack`."""

    NO = auto()
    PERHAPS = auto()
    """Its options come from code that we cannot see."""
    YES = auto()


class _Stacks(Rewriter):
    def __init__(self, survey: Survey) -> None:
        super().__init__(survey)
        self._asked = {site: self._asks(site) for site in (*survey.old_profiles, *survey.torch_profiles)}
        self._readers: dict[Site, Place] = {}
        self._unseen_readers: dict[Source, list[ast.AST]] = defaultdict(list)
        self._done: set[ast.Call] = set()
        accesses = (access for accesses in self.flow.accesses.values() for access in accesses)
        self._with_chosen_rows = sites_in(
            one for access in accesses if _chooses(access) for one in access.owners
        )

    def _asks(self, site: Site) -> _Asked:
        calls = site.calls | site.partials
        options = [option for call in calls for option in self.flow.options_in(call)]
        values = [option.value for option in of_type(Option, options) if option.name == "with_stack"]
        values += filter(None, (keyword_value(call, "with_stack") for call in calls))
        if any(truth_of(value, default=True) is not False for value in values):
            return _Asked.YES
        return _Asked.PERHAPS if UNKNOWN.intersection(options) else _Asked.NO

    def _with_stacks(self, values: list[Tracked]) -> list[Tracked]:
        return [value for value in values if self._asked.get(value.site) is _Asked.YES]

    def inspect(self, source: Source) -> None:
        survey = self.survey
        for site in survey.sites_by_file[source]:
            if self._asked.get(site) is _Asked.YES:
                survey.note([site], Need.NOT_TORCH_PROFILER, Place(source, site.node), "it records stacks")
        for access in self.flow.accesses[source]:
            place, owners = Place(source, access.node), tracked(access.owners)
            if self._reads_stacks(access):
                self._note_reader(owners, place)
            if access.name in ("cpu_parent", "cpu_children", "self_cpu_time_total"):
                survey.note_difference(self._with_stacks(tracked(owners, Kind.EVENT, Kind.ROW)), place, _TREE)
            elif access.name in ("key", "count"):
                self._note_all_rows(tracked(owners, Kind.ROW), place)
        for node in self.flow.holding_tracked[source]:
            parent, values = source.parents[node], self.flow.of(node)
            is_indexed = isinstance(parent, ast.Subscript) and parent.value is node
            if is_indexed:
                survey.note_difference(
                    self._with_stacks(tracked(values, Kind.STACK)), Place(source, parent), _ORDER
                )
            if is_indexed or last_name(getattr(parent, "func", parent)) == "len":
                survey.note_difference(
                    self._with_stacks(tracked(values, Kind.ROWS)), Place(source, parent), _ROWS
                )

    def _note_all_rows(self, rows: list[Tracked], place: Place) -> None:
        listed = [row for row in self._with_stacks(rows) if row.site not in self._with_chosen_rows]
        self.survey.note_difference(listed, place, _ROWS)

    def _reads_stacks(self, access: Access) -> bool:
        call = access.source.parents[access.node]
        if access.name == "key_averages" and isinstance(call, ast.Call):
            depths = [
                *call.args[1:2],
                *(one.value for one in call.keywords if one.arg in ("group_by_stack_n", None)),
            ]
            return any(truth_of(depth) is not False for depth in depths)
        if access.name == "table":  # of single events, which has a column for them
            return bool(self._with_stacks(tracked(access.owners, Kind.PROFILE, Kind.EVENTS)))
        return access.name in ("stack", "export_stacks")

    def _note_reader(self, owners: list[Tracked], place: Place) -> None:
        sites = sites_in(owners)
        if any(not site.calls and not site.is_old and not site.name.startswith("opscope") for site in sites):
            near = self.survey.near(
                place.source, (one for one in self._asked if self._asked[one] is not _Asked.NO)
            )
            sites |= near
            if not near:
                self._unseen_readers[place.source].append(place.node)
        for site in sites:
            self._readers.setdefault(site, place)

    def rewrite(self, plan: Plan, spelling: Spelling, source: Source) -> None:
        for site in self.survey.sites_by_file[source]:
            is_asked = self._asked.get(site, _Asked.NO) is not _Asked.NO
            if is_asked and site in self._readers and plan.targets.of(site) in ON_TORCH:
                for call, caller in site.calls.items():
                    if call not in self._done:
                        self._done.add(call)
                        self._make_verbose(plan, spelling, site, Place(caller, call))
            elif (
                self._asked.get(site) is _Asked.YES
                and site in self.survey.escaped
                and plan.targets.of(site) in ON_TORCH
            ):
                self._warn_of_unseen_readers(plan, site)
        for node in self._unseen_readers[source]:
            message = f"stacks are empty unless the caller's profiler has {_VERBOSE}"
            plan.report(source, node, _NAME, Status.KEPT, message)
        if not self.survey.options_at(source).has_floor(_FRAMES_SINCE):
            for node in self.flow.holding_tracked.get(source, ()):
                events = self._with_stacks(tracked(self.flow.of(node), Kind.EVENTS))
                if any(plan.targets.of(one.site) in ON_TORCH for one in events):
                    _leave_out_frames(plan, source, node)
        plan.report_differences(source, _NAME)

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


def _passing(
    is_open: bool, as_item: str, keyword: str | None, as_argument: str
) -> Callable[[Arguments], None]:
    """Where callers may pass a config of their own through `**`, theirs must win."""
    if is_open:
        return lambda arguments: arguments.give_defaults(as_item)
    return lambda arguments: arguments.insert(len(arguments.items), keyword, as_argument)


def _chooses(access: Access) -> bool:
    """Whether rows are picked by their key or their stack, so that further rows change nothing."""
    parent = access.source.parents[access.node]
    is_key = access.node is getattr(parent, "key", None) or access.node is getattr(parent, "slice", None)
    is_tested = isinstance(parent, ast.Compare | ast.Attribute)
    return access.name == "stack" or (access.name == "key" and (is_key or is_tested))


def _leave_out_frames(plan: Plan, source: Source, events: ast.AST) -> None:
    """Wherever the events are walked or counted, other than in search of one name."""
    parent = source.parents[events]
    if isinstance(parent, ast.For | ast.comprehension) and parent.iter is events:
        tests = parent.ifs if isinstance(parent, ast.comprehension) else _tests_of_loop(parent)
        words = {last_name(node) or string_value(node) for test in tests for node in ast.walk(test)}
        if _FRAME_MARK in words:
            plan.report(source, events, _NAME, Status.KEPT, "Python frames are told from ops here")
        if _FRAME_MARK in words or any(map(_asks_for_one_name, tests[:1])):
            return
    elif not _is_walked(parent, events):
        return
    flood = "with stacks, today's torch lists Python frames among the events"
    has_walrus = any(isinstance(node, ast.NamedExpr) for node in ast.walk(events))
    if has_walrus or source.enclosing_string(events) or plan.why_kept(source, events, _NAME):
        plan.report_unless_kept(source, events, _NAME, f"{flood}: skip those with `{_FRAME_MARK}`")
        return
    template = f'[event for event in {{}} if not getattr(event, "{_FRAME_MARK}", False)]'
    plan.wrap(source, events, template.replace("{}", "({})") if isinstance(events, ast.IfExp) else template)
    plan.report(source, events, _NAME, Status.REWRITTEN, f"{flood}, so they are left out")


def _is_walked(parent: ast.AST, events: ast.AST) -> bool:
    if isinstance(parent, ast.Call):
        return last_name(parent.func) in _WALKING and events in parent.args
    is_indexed = (
        isinstance(parent, ast.Subscript) and parent.value is events and isinstance(parent.ctx, ast.Load)
    )
    return is_indexed or isinstance(parent, ast.Starred | ast.YieldFrom)


def _tests_of_loop(loop: ast.For) -> list[ast.expr]:
    """The test of a first `if` that decides whether the body does anything."""
    first = loop.body[0]
    if not isinstance(first, ast.If) or first.orelse:
        return []
    return [first.test] if len(loop.body) == 1 or _FRAME_MARK in ast.unparse(first.test) else []


def _asks_for_one_name(test: ast.expr) -> bool:
    test = test.values[0] if isinstance(test, ast.BoolOp) and isinstance(test.op, ast.And) else test
    if isinstance(test, ast.Call) and last_name(test.func) == "startswith" and test.args:
        return (string_value(test.args[0]) or "").startswith("aten::")
    is_match = isinstance(test, ast.Compare) and isinstance(test.ops[0], ast.Eq | ast.In)
    return is_match and last_name(getattr(test, "left", test)) in ("name", "key")


register(
    Rule(
        name=_NAME,
        summary="A profiler of torch's whose stacks are read is made verbose, or they would be empty. "
        "Where its events are walked, the Python frames that are now among them are left out.",
        triggers=("export_stacks", "group_by_stack_n", "with_stack profile"),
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
