"""Arguments that other callees lost or reordered.

`torch.profiler.profile(use_cuda=)` went in 2.14, `table`'s header stopped being fourth in 1.13,
`ProfilerConfig` gained two parameters by 1.12, and `_ExperimentalConfig` lost its first two in 2.15.
"""

import ast
from collections.abc import Callable
from typing import Any

from codemods.editing.calls import Arguments, edit_call, truth_of
from codemods.editing.plan import Plan
from codemods.editing.spelling import Spelling
from codemods.findings import Status
from codemods.flow import old_api
from codemods.flow.engine import Flow
from codemods.flow.values import (
    EMPTY,
    NONE,
    USE_CUDA,
    Class,
    External,
    Method,
    Partial,
    Thing,
    tracked,
    union,
)
from codemods.rewrites.constructors import set_activities
from codemods.source import Source, has_unpacking, keyword_value, last_name, string_value

RULE = "arguments"
_METRICS = ("profiler_metrics", "profiler_measure_per_kernel")
Repair = tuple[str, Callable[[], Callable[[Arguments], None]] | None]
"""A message, and what makes the edit; None if it has to be done by hand."""


def rewrite(plan: Plan, spelling: Spelling) -> None:
    for source in plan.flow.files:
        for call in (node for node in source.nodes if isinstance(node, ast.Call)):
            repair = _repair(plan, spelling, source, call)
            if repair is None:
                continue
            message, make_edit = repair
            if kept := plan.why_kept(source, call, RULE, fails_today=True):
                plan.report(source, call, RULE, Status.KEPT, kept)
            elif make_edit is None or not source.is_editable(call):
                plan.report(source, call, RULE, Status.MANUAL, message)
            else:
                edit_call(plan, source, call, make_edit())
                plan.report(source, call, RULE, Status.REWRITTEN, message)


def _repair(plan: Plan, spelling: Spelling, source: Source, call: ast.Call) -> Repair | None:
    values = plan.flow.values
    is_partial = last_name(call.func) == "partial" and bool(call.args)
    callees = values.get(call.args[0] if is_partial else call.func, EMPTY)
    names = {
        callee.name for callee in callees if isinstance(callee, External) and callee.name.startswith("torch.")
    }
    short = {name.rpartition(".")[2] for name in names}
    if any(_is_torch_profile(plan.flow, callee) for callee in callees):
        is_alone = len(callees - NONE) == 1 and not any(isinstance(callee, Partial) for callee in callees)
        return _torch_profile(plan, spelling, source, call, certain=is_alone)
    if short == {"ProfilerConfig"} and len(call.args) in (5, 6) and not has_unpacking(call):
        return _short_config(plan, spelling, source, call)
    if short == {"_ExperimentalConfig"}:
        return _metrics(call)
    if isinstance(call.func, ast.Attribute) and call.func.attr == "table" and len(call.args) > 3:
        owners = values.get(call.func.value, EMPTY)
        if tracked(owners, Thing.PROFILE, Thing.EVENTS, Thing.ROWS):
            return _positional_header(call, from_old=all(owner.site for owner in tracked(owners)))
    return None


def _is_torch_profile(flow: Flow, callee: Any) -> bool:
    """Whether calling this hands the arguments to `torch.profiler.profile`."""
    if isinstance(callee, Partial):
        return any(
            _is_torch_profile(flow, one) for one in flow.peek((0, callee)) if not isinstance(one, Partial)
        )
    if isinstance(callee, Method):
        return callee.name == "__init__" and getattr(callee.owner, "thing", None) is Thing.TORCH_PROFILE
    if isinstance(callee, Class):
        for member in flow.objects.lineage(callee):
            if not isinstance(member, Class):
                return _is_torch_profile(flow, member)
            if "__init__" in flow.files[member.source].opened_by[member.node].bindings:
                return False
    return isinstance(callee, External) and callee.name in old_api.TORCH_PROFILE_NAMES


def _torch_profile(
    plan: Plan, spelling: Spelling, source: Source, call: ast.Call, certain: bool
) -> Repair | None:
    flow, flag = plan.flow, keyword_value(call, "use_cuda")
    by_hand = "torch.profiler.profile has no use_cuda from torch 2.14: say it with activities="
    if flag is None:
        unpacked = union(
            flow.values.get(keyword.value, EMPTY) for keyword in call.keywords if not keyword.arg
        )
        return (by_hand, None) if flow.objects.contents(unpacked) & USE_CUDA else None
    if isinstance(flag, ast.Constant) and flag.value is None:
        return (
            "use_cuda=None is dropped",
            lambda: lambda arguments: arguments.remove(arguments.position("use_cuda")),
        )
    if (
        not certain
        or has_unpacking(call)
        or keyword_value(call, "activities")
        or flow.values.get(flag, EMPTY) & NONE
    ):
        return by_hand, None

    def make_edit() -> Callable[[Arguments], None]:
        activity = spelling.spell("torch.profiler.ProfilerActivity", source, call)
        return lambda arguments: set_activities(arguments, f"{activity}.CPU", f"{activity}.CUDA")

    return "use_cuda= is now activities=", make_edit


def _short_config(plan: Plan, spelling: Spelling, source: Source, call: ast.Call) -> Repair:
    if not plan.options.allows("1.13"):
        return plan.options.too_new("ProfilerConfig's longer argument list", "1.13"), None

    def make_edit() -> Callable[[Arguments], None]:
        experimental = spelling.spell("torch._C._profiler._ExperimentalConfig", source, call)

        def edit(arguments: Arguments) -> None:
            for code in ["False", f"{experimental}()"][len(call.args) - 5 :]:
                arguments.insert(len(arguments.items), None, code)

        return edit

    return "ProfilerConfig also needs with_modules and an _ExperimentalConfig", make_edit


def _metrics(call: ast.Call) -> Repair | None:
    positional = call.args if call.args and truth_of(call.args[0]) is None else []
    old = [*positional[:2], *filter(None, (keyword_value(call, name) for name in _METRICS))]
    if not old:
        return None
    if len(positional) > 2 or any(ast.unparse(value) not in ("[]", "()", "False") for value in old):
        return "CUPTI range metrics are gone from torch 2.15: drop them, and pass the rest by keyword", None

    def edit(arguments: Arguments) -> None:
        for name in _METRICS:
            arguments.remove(arguments.position(name))
        for _ in positional:
            arguments.remove(0)

    return "the empty metrics arguments are dropped", lambda: edit


def _positional_header(call: ast.Call, from_old: bool) -> Repair | None:
    fourth = call.args[3]
    is_text = string_value(fourth) is not None or isinstance(fourth, ast.JoinedStr)
    is_number = isinstance(fourth, ast.Constant) and isinstance(fourth.value, int)
    if is_number or not (is_text or from_old):
        return None
    message = "the header is no longer table()'s fourth parameter: pass header="
    if has_unpacking(call) or len(call.args) > 5:
        return message, None

    def edit(arguments: Arguments) -> None:
        for at, name in zip(range(3, len(call.args)), ("header", "top_level_events_only"), strict=False):
            arguments.name(at, name)

    return message, lambda: edit
