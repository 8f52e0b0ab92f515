"""Renamed attributes: `cuda_*` became `device_*` in torch 2.4, and `*_us()` became `*_ns()`."""

import ast
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from codemods.editing.plan import Plan
from codemods.findings import Status
from codemods.flow import old_api
from codemods.flow.values import (
    EMPTY,
    NONE,
    External,
    Getter,
    Thing,
    Tracked,
    Values,
    is_unknown,
    tracked,
    union,
)
from codemods.names.references import LEGACY_PROFILE
from codemods.rewrites.concerns import Concerns, Need, none_test
from codemods.rewrites.fates import MOVED, Fate, Fates
from codemods.source import Source, last_name, string_value
from opscope_compat.moves import ATTRIBUTES, Move, Owner
from opscope_compat.usage import source_hash

_BY_NAME = ("getattr", "hasattr", "setattr")
_EVENTS = "function_events"
_TELLING = "|".join(sorted(old_api.TELLING_ATTRIBUTES))
_AS_NAME = re.compile(rf"(?:\w+\.)*({_TELLING})")
_AS_FIELD = re.compile(rf"{{[\w.\[\]]*\.({_TELLING})\b")
_AS_PIECE = re.compile(r"(self_)?cuda(_\w*|{.*)?")


class Access(NamedTuple):
    """`owner.name`, or the name as a string in `getattr`, `hasattr`, `setattr` or `attrgetter`."""

    source: Source
    node: Any
    name: str
    owners: Values
    reading: bool

    @property
    def is_string(self) -> bool:
        return isinstance(self.node, ast.Constant)


def _accesses(plan: Plan) -> Iterator[Access]:
    flow = plan.flow
    for source in flow.files:
        for node in source.nodes:
            if isinstance(node, ast.Attribute):
                yield Access(
                    source,
                    node,
                    node.attr,
                    flow.values.get(node.value, EMPTY),
                    isinstance(node.ctx, ast.Load),
                )
            elif (
                isinstance(node, ast.Call)
                and (function := last_name(node.func)) in _BY_NAME
                and len(node.args) > 1
            ):
                if name := string_value(node.args[1]):
                    yield Access(
                        source,
                        node.args[1],
                        name,
                        flow.values.get(node.args[0], EMPTY),
                        function != "setattr",
                    )
            elif isinstance(node, ast.Call) and Getter(node) in flow.values.get(node, EMPTY):
                for argument in node.args:
                    if name := string_value(argument):
                        yield Access(source, argument, name, flow.peek(("applied to", node)), True)


class Attributes:
    """Looks at each access before the profilers' fates are decided, and edits afterwards."""

    def __init__(self, plan: Plan, concerns: Concerns) -> None:
        self._plan = plan
        self._concerns = concerns
        self._renames: list[tuple[Access, Move]] = []
        self._left: list[tuple[Access, Move, str]] = []
        self._event_reads: list[Access] = []
        self._recorded = self._recorded_uses()
        for access in _accesses(plan):
            if access.is_string:
                concerns.of_member(access.source, access.node, access.owners, access.name, access.reading)
            if access.is_string and access.name in old_api.ONLY_IN_SUCCESSORS:
                reason = f"it is asked for `{access.name}`, which its successors have"
                concerns.note(
                    tracked(access.owners, Thing.PROFILE),
                    Need.TORCH_CLASSES,
                    access.source,
                    access.node,
                    reason,
                )
            if access.name == _EVENTS:
                self._consider_events(access)
            elif access.name in ATTRIBUTES:
                self._consider(access, ATTRIBUTES[access.name])
        for source in plan.flow.files:
            self._report_computed_names(source)

    def _recorded_uses(self) -> dict[tuple[Source, int], list[Any]]:
        """The usage record's entries by line, for files that have not changed since it was made."""
        recorded: dict[tuple[Source, int], list[Any]] = {}
        if self._plan.options.usage:
            sources: dict[str, list[Source]] = {}
            for source in self._plan.flow.files:
                sources.setdefault(source_hash(source.file.data), []).append(source)
            for use in self._plan.options.usage:
                for source in sources.get(use.sha256, ()):
                    if use.object and use.path.replace("\\", "/").endswith(f"/{source.path.name}"):
                        recorded.setdefault((source, use.end_line or use.line), []).append(use)
        return recorded

    def _ran_on_profiler(self, access: Access, move: Move) -> bool:
        source, node = access.source, access.node
        whole: Any = source.parents[node] if access.is_string or move.divisor > 1 else node
        for use in self._recorded.get((source, whole.end_lineno), ()):
            if use.old.strip(".()") == move.old and Owner(use.object) in move.owners:
                alone_on_line = source.line(use.line).count(move.old) == 1
                if alone_on_line if use.end_column is None else use.end_column == whole.end_col_offset + 1:
                    return True
        return False

    def _consider(self, access: Access, move: Move) -> None:
        plan, source, node = self._plan, access.source, access.node
        owners = access.owners - NONE
        ours = [owner for owner in owners if _is_owner(owner, move)]
        unknown = not owners or any(map(is_unknown, owners))
        if (
            move.old == "use_cuda"
            and ours
            and all(o.site and o.site.reference.old == LEGACY_PROFILE for o in ours)
        ):
            return  # it still has one
        if unknown and self._ran_on_profiler(access, move):
            owners, unknown = frozenset(o for o in owners if not is_unknown(o)), False
        elif not ours and not (unknown and _is_telling(access, move)):
            return
        if kept := plan.why_kept(source, node, _rule(move), fails_today=True):
            if "fallback" not in kept:
                self._concerns.note(ours, Need.OLD_BEHAVIOUR, source, node, f"`{move.old}` is kept as it is")
            plan.report(source, node, _rule(move), Status.KEPT, f"`{move.old}` is left, as {kept}")
            return
        obstacle = self._obstacle(access, move, unknown, mixed=len(ours) < len(owners))
        if obstacle is None:
            self._renames.append((access, move))
        else:
            self._concerns.note(ours, Need.OLD_BEHAVIOUR, source, node, f"`{move.old}` cannot be renamed")
            self._left.append((access, move, obstacle))

    def _obstacle(self, access: Access, move: Move, unknown: bool, mixed: bool) -> str | None:
        options, new = self._plan.options, move.torch
        if new is None or not move.same_behaviour:
            return f"`{move.old}` has no direct successor{f' but `{new}`' if new else ''}. {move.advice}"
        change = f"use `{new}() // {move.divisor}`" if move.divisor > 1 else f"use `{new}`"
        if unknown:
            return (
                f"cannot prove that this is the profiler's `{move.old}`; if it is, {change}, or pass --usage"
            )
        if mixed:
            return f"`{move.old}` is read off the profiler's objects and others here; for the profiler's, {change}"
        if not options.allows(move.since):
            return options.too_new(f"`{new}`", move.since)
        parent = access.source.parents[access.node]
        is_called = isinstance(parent, ast.Call) and parent.func is access.node
        is_plain = new.isidentifier() and move.divisor == 1
        needs_expression = not is_plain and (
            access.is_string or not access.reading or (move.divisor > 1 and not is_called)
        )
        lacks_quotes = '"' in new and not access.source.takes_string(access.node)
        if (
            needs_expression
            or lacks_quotes
            or not access.source.is_editable(parent if is_called else access.node)
        ):
            return f"`{move.old}` cannot be rewritten in this form; {change}"
        return None

    def _consider_events(self, access: Access) -> None:
        """`function_events` becomes `events()` only if every object here will have that."""
        ours = [owner for owner in tracked(access.owners, Thing.PROFILE) if owner.site]
        source, node = access.source, access.node
        plain = access.reading and not access.is_string and source.is_editable(node)
        if len(ours) < len(access.owners - NONE) or not plain or self._plan.why_kept(source, node, "profile"):
            self._concerns.note(ours, Need.TORCH_CLASSES, source, node, f"`{_EVENTS}` cannot be renamed")
        elif ours:
            self._event_reads.append(access)

    def _report_computed_names(self, source: Source) -> None:
        """`getattr(row, name)` and `template.format(row)`, in a file where the name may be an old one."""
        lookups = [found for node in source.nodes if (found := self._lookup(node))]
        strings = set(filter(None, map(string_value, source.nodes))) if lookups else set()
        named = min((match[1] for match in map(_AS_NAME.fullmatch, strings) if match), default=None)
        in_field = min((match[1] for match in map(_AS_FIELD.search, strings) if match), default=None)
        in_pieces = "cuda_time_total" if any(_AS_PIECE.fullmatch(text) for text in strings) else None
        for call, name, owners in lookups:
            is_built = isinstance(name, ast.JoinedStr | ast.BinOp | ast.Call)
            old = in_field if name is None else named or (in_pieces if is_built else None)
            if name is None and old is None:
                continue
            need = Need.OLD_BEHAVIOUR if old else Need.TORCH_CLASSES
            self._concerns.note(owners, need, source, call, "an attribute's name is computed")
            if old and not self._plan.why_kept(source, call, "attribute"):
                move = ATTRIBUTES[old]
                advice = f"the name may be `{old}`, which is now `{move.torch}`"
                self._left.append((Access(source, call, old, owners, True), move, advice))

    def _lookup(self, call: ast.AST) -> tuple[ast.Call, ast.expr | None, Values] | None:
        """A call that reads an attribute of events or rows, with the name's expression unless it is a template."""
        if not isinstance(call, ast.Call):
            return None
        flow, function = self._plan.flow, last_name(call.func)
        name: ast.expr | None = None
        if function in _BY_NAME and len(call.args) > 1 and string_value(call.args[1]) is None:
            name, values = call.args[1], flow.values.get(call.args[0], EMPTY)
        elif Getter(call) in flow.values.get(call, EMPTY):
            name = next((one for one in call.args if not (string_value(one) or "").isidentifier()), None)
            values = flow.peek(("applied to", call)) if name else EMPTY
        elif function == "format":
            given = (*call.args, *(keyword.value for keyword in call.keywords))
            values = union(flow.values.get(one, EMPTY) for one in given)
        else:
            return None
        owners = frozenset(tracked(values, Thing.EVENT, Thing.ROW))
        return (call, name, owners) if owners else None

    def rewrite(self, fates: Fates) -> None:
        plan = self._plan
        for access, move in self._renames:
            self._rename(access, move)
        for access, move, obstacle in self._left:
            unknown = not access.owners or any(map(is_unknown, access.owners))
            ours = [owner for owner in access.owners if isinstance(owner, Tracked)]
            if (
                ours
                and not unknown
                and move.restorable
                and all(fates.of(owner.site) is Fate.SHIM for owner in ours)
            ):
                plan.report(
                    access.source, access.node, _rule(move), Status.SHIMMED, f"the shim serves `{move.old}`"
                )
            else:
                plan.report(access.source, access.node, _rule(move), Status.MANUAL, obstacle)
        for access in self._event_reads:
            if all(fates.of(owner.site) in MOVED for owner in tracked(access.owners)):
                self._read_events(access)

    def _rename(self, access: Access, move: Move) -> None:
        plan, source, node = self._plan, access.source, access.node
        new, _, compared_to = str(move.torch).partition(" ")
        if access.is_string:
            plan.rewrite_string(source, node, new)
        else:
            plan.rename_attribute(source, node, new)
        if compared_to:
            plan.add_operation(source, node, after=" " + compared_to.replace('"', source.quote_at(node)))
        if move.divisor > 1:
            plan.add_operation(source, source.parents[node], after=f" // {move.divisor}")
        plan.report(source, node, _rule(move), Status.REWRITTEN, f"`{move.old}` is now `{move.torch}`")

    def _read_events(self, access: Access) -> None:
        plan, source, node = self._plan, access.source, access.node
        test = none_test(source, node)
        if test is None:
            plan.rename_attribute(source, node, new := "events()")
        else:
            opened = source.text[source.span(test)[0] : source.span(node)[0]].count("(")
            plan.change(source, test, lambda text: text[: text.rindex(_EVENTS)] + "has_result" + ")" * opened)
            if isinstance(test.ops[0], ast.Is | ast.Eq):
                plan.add_operation(source, test, before="not ")
            new = "has_result"
        plan.report(source, node, "profile", Status.REWRITTEN, f"`{_EVENTS}` is now `{new}`")


def _rule(move: Move) -> str:
    return "microseconds" if move.divisor > 1 else "attribute"


def _is_owner(value: Any, move: Move) -> bool:
    if isinstance(value, External):
        return (
            Owner.DEVICE_TYPE in move.owners
            and value.name.startswith("torch")
            and value.name.endswith(".DeviceType")
        )
    return isinstance(value, Tracked) and old_api.OWNERS.get(value.thing) in move.owners


def _is_telling(access: Access, move: Move) -> bool:
    if move.divisor > 1:  # only the profiler's are methods
        parent = access.source.parents[access.node]
        return isinstance(parent, ast.Call) and parent.func is access.node
    return move.old in old_api.TELLING_ATTRIBUTES
