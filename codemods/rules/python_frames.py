"""By torch 2.13, `with_stack=True` also makes an event of each Python frame, between the ops and their parents."""

import ast

from codemods.decisions.stack_option import StackOption
from codemods.decisions.survey import Difference, Survey
from codemods.decisions.targets import ON_TORCH
from codemods.editing.plan import Plan
from codemods.editing.spelling import Spelling
from codemods.findings import Status
from codemods.flow.lookups import Access
from codemods.flow.values import Kind, Place, Tracked, sites_in, tracked
from codemods.rules.registry import Rewriter, Rule, register
from codemods.source import Source, last_name, string_value

_NAME = "python-frames"
_FRAMES_SINCE = "2.13"
_FRAME_MARK = "is_python_function"
_WALKING = ("sorted", "list", "tuple", "len", "max", "min", "enumerate", "reversed", "iter", "map", "filter")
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


class _Frames(Rewriter):
    def __init__(self, survey: Survey) -> None:
        super().__init__(survey)
        self._asked = StackOption(survey)
        accesses = (access for found in self.flow.accesses.values() for access in found)
        self._with_chosen_rows = sites_in(
            one for access in accesses if _chooses(access) for one in access.owners
        )

    def inspect(self, source: Source) -> None:
        survey = self.survey
        for access in self.flow.accesses[source]:
            place, owners = Place(source, access.node), tracked(access.owners)
            if access.name in ("cpu_parent", "cpu_children", "self_cpu_time_total"):
                survey.note_difference(self._asked.among(tracked(owners, Kind.EVENT, Kind.ROW)), place, _TREE)
            elif access.name in ("key", "count"):
                self._note_all_rows(tracked(owners, Kind.ROW), place)
        for node in self.flow.holding_tracked[source]:
            parent, values = source.parents[node], self.flow.of(node)
            is_indexed = isinstance(parent, ast.Subscript) and parent.value is node
            if is_indexed or last_name(getattr(parent, "func", parent)) == "len":
                survey.note_difference(
                    self._asked.among(tracked(values, Kind.ROWS)), Place(source, parent), _ROWS
                )

    def _note_all_rows(self, rows: list[Tracked], place: Place) -> None:
        listed = [row for row in self._asked.among(rows) if row.site not in self._with_chosen_rows]
        self.survey.note_difference(listed, place, _ROWS)

    def rewrite(self, plan: Plan, spelling: Spelling, source: Source) -> None:
        if not self.survey.options_at(source).has_floor(_FRAMES_SINCE):
            for node in self.flow.holding_tracked.get(source, ()):
                events = self._asked.among(tracked(self.flow.of(node), Kind.EVENTS))
                if any(plan.targets.of(one.site) in ON_TORCH for one in events):
                    _leave_out_frames(plan, source, node)
        plan.report_differences(source, _NAME)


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
        summary="With stacks on, torch now lists Python frames among the events. Where those are walked, the frames "
        "are left out. Code that reads the op tree, self times or all rows is reported.",
        triggers=("with_stack profile",),
        before="""\
import torch

with torch.profiler.profile(with_stack=True) as prof:
    step()
print(len(prof.events()))
""",
        after="""\
import torch

with torch.profiler.profile(with_stack=True) as prof:
    step()
print(len([event for event in prof.events() if not getattr(event, "is_python_function", False)]))
""",
        rewriter=_Frames,
    )
)
