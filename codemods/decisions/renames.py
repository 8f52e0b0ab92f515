"""Decides what happens to each use of a renamed member."""

import ast
from collections import defaultdict
from collections.abc import Callable
from enum import Enum, auto
from functools import cached_property
from typing import NamedTuple

from codemods import known
from codemods.decisions.both_versions import Pairing, pairing_of
from codemods.decisions.survey import Kept, Need, Survey
from codemods.flow import old_api
from codemods.flow.lookups import Access, Form
from codemods.flow.values import (
    NONE,
    Class,
    External,
    Instance,
    Kind,
    Place,
    Record,
    Simple,
    Site,
    Super,
    Tracked,
    Value,
    is_unknown,
    is_unproven,
    tracked,
)
from codemods.names.project import Module
from codemods.names.references import LEGACY_PROFILE
from codemods.source import Source, last_name
from opscope_compat.moves import ATTRIBUTES, Move, Owner
from opscope_compat.usage import Use, source_hash

DEVICE_RENAME = "2.4"
"""The release that one probe can detect without an object at hand."""


class Action(Enum):
    RENAME = auto()
    CHOOSE = auto()
    """Take the new name or the old one at run time."""
    SOFTEN = auto()
    """Read the old name with a default."""
    KEEP = auto()
    CHECK_SUM = auto()
    LEAVE = auto()


class Rename(NamedTuple):
    access: Access
    move: Move
    action: Action
    reason: str = ""


def is_plain(move: Move) -> bool:
    """Whether the successor is just another name."""
    return str(move.torch).isidentifier() and move.divisor == 1


def is_simple(node: ast.AST | None) -> bool:
    """Whether an expression can be evaluated twice for the price of once."""
    if isinstance(node, ast.Subscript):
        return is_simple(node.value) and isinstance(node.slice, ast.Constant | ast.Name)
    return is_simple(node.value) if isinstance(node, ast.Attribute) else isinstance(node, ast.Name)


def is_called(access: Access) -> bool:
    parent = access.source.parents[access.node]
    return isinstance(parent, ast.Call) and parent.func is access.node


class Renames:
    """The uses of those rows of the table that one rule takes."""

    def __init__(self, survey: Survey, rule: str, takes: Callable[[Move], bool]) -> None:
        self._survey = survey
        self._rule = rule
        self._moves = {old: move for old, move in ATTRIBUTES.items() if takes(move)}
        self._in_step: dict[str, bool] = {}

    def decide(self, source: Source) -> list[Rename]:
        accesses = self._survey.flow.accesses.get(source, [])
        found = (self._decide(one, self._moves[one.name]) for one in accesses if one.name in self._moves)
        return list(filter(None, found))

    def _decide(self, access: Access, move: Move) -> Rename | None:
        survey, place = self._survey, Place(access.source, access.node)
        owners = access.owners - NONE
        ours = [owner for owner in owners if _is_owner(owner, move)]
        unknown = is_unproven(owners) or not (ours or any(map(_may_have_members, owners)))
        if ours and all(_still_has(owner, move) for owner in ours):
            return None
        if unknown and self._ran_on_profiler(access, move):
            others = (owner for owner in owners if not is_unknown(owner) and not isinstance(owner, Tracked))
            owners, unknown = frozenset([*ours, *others]), False
        elif not ours and not (unknown and _is_telling(access, move)):
            return None
        if kept := survey.why_left_alone(*place, self._rule):
            survey.note(ours, Need.OLD_BEHAVIOUR, place, f"`{move.old}` is kept as it is")
            return Rename(access, move, Action.KEEP, kept.value)
        pairing = pairing_of(access, survey.flow.accesses[access.source], survey.fallbacks)
        if pairing is Pairing.HANDLED and self._is_chosen_by_something_else(access):
            pairing = Pairing.REACHABLE
        if pairing is Pairing.SUMMED:
            return Rename(access, move, Action.CHECK_SUM)
        successor = old_api.SUCCESSORS.get(move.old)
        is_covered = survey.fallbacks.covers(*place, pairing is None, successor, access.is_soft)
        if pairing is Pairing.HANDLED or is_covered:
            return Rename(access, move, Action.KEEP, Kept.FALLBACK.value)
        survey.note(
            tracked(ours, Kind.PROFILE), Need.NOT_TORCH_PROFILER, place, f"torch.profiler has no `{move.old}`"
        )
        action = self._action(access, move, pairing)
        if survey.fallbacks.covers_callers(*place):
            if _is_private(access):
                return Rename(access, move, Action.KEEP, Kept.FALLBACK.value)
            action = Action.CHOOSE  # other files may call it on any torch
        obstacle = _doubt(move, unknown, len(ours) < len(owners)) or _obstacle(access, move, action)
        if obstacle is None and self._must_stay_in_step(move):
            obstacle = f"`{move.old}` is assigned, and another use cannot be renamed; {_advice(move)} in all"
        if obstacle is None:
            self._note_successor(ours, move, place)
            return Rename(access, move, action)
        reason = f"`{move.old}` cannot be renamed"
        survey.note(
            ours,
            Need.OLD_BEHAVIOUR,
            place,
            f"{reason}, as its name is computed" if access.form is Form.COMPUTED else reason,
        )
        return Rename(access, move, Action.LEAVE, obstacle)

    def _note_successor(self, owners: list[Value], move: Move, place: Place) -> None:
        successor = old_api.SUCCESSORS[move.old]
        for owner in tracked(owners):
            if successor not in known.IN_OPSCOPE.get(old_api.OWNERS[owner.kind], [successor]):
                self._survey.note([owner], Need.TORCH_CLASSES, place, f"opscope has no `{successor}`")

    def _action(self, access: Access, move: Move, pairing: Pairing | None) -> Action:
        is_number = is_plain(move) and move.old in old_api.TELLING_ATTRIBUTES
        if pairing is Pairing.UNGUARDED and is_number and access.form is Form.ATTRIBUTE and access.is_reading:
            return Action.SOFTEN
        is_available = self._survey.options_at(access.source).allows(move.since)
        return Action.RENAME if is_available and pairing is None else Action.CHOOSE

    def _is_chosen_by_something_else(self, access: Access) -> bool:
        """Whether a computed name is the old or the new one depending on the hardware."""
        origins = self._survey.origins.of(access.source, access.node) if access.form is Form.COMPUTED else ()
        choices = (place.node for place in origins if isinstance(place.node, ast.IfExp))
        return any(
            "is_available" in ast.unparse(choice.test)
            and "device" in ast.unparse(choice.body) + ast.unparse(choice.orelse)
            for choice in choices
        )

    def _must_stay_in_step(self, move: Move) -> bool:
        """Whether the project assigns the member and cannot rename some use, which would then miss that value."""
        if move.old not in self._in_step:
            self._in_step[move.old] = False
            uses = [
                use for found in self._survey.flow.accesses.values() for use in found if use.name == move.old
            ]
            decided = (
                [self._decide(use, move) for use in uses] if any(not use.is_reading for use in uses) else []
            )
            renames = [one for one in decided if one and one.action is not Action.KEEP]
            is_assigned = any(not one.access.is_reading for one in renames)
            self._in_step[move.old] = is_assigned and any(one.action is Action.LEAVE for one in renames)
        return self._in_step[move.old]

    @cached_property
    def _recorded(self) -> dict[tuple[str, int], list[Use]]:
        """The usage record's entries, by the hash of their file and by line."""
        recorded = defaultdict(list)
        for use in self._survey.options.usage:
            if use.object:
                recorded[use.sha256, use.end_line or use.line].append(use)
        return recorded

    def _ran_on_profiler(self, access: Access, move: Move) -> bool:
        source, node = access.source, access.node
        whole = source.parents[node] if access.form is Form.STRING or move.divisor > 1 else node
        if not self._recorded or not isinstance(whole, ast.expr):
            return False
        for use in self._recorded.get((source_hash(source.file.data), whole.end_lineno or 0), ()):
            is_this_file = use.path.replace("\\", "/").endswith(f"/{source.path.name}")
            if not is_this_file or use.old.strip(".()") != move.old or Owner(use.object) not in move.owners:
                continue
            if use.end_column is None and source.line(use.line).count(move.old) == 1:
                return True
            if use.end_column is not None and use.end_column - 1 in (
                whole.end_col_offset,
                getattr(node, "end_col_offset", 0),
            ):
                return True
        return False


def _is_private(access: Access) -> bool:
    """Whether only its own file can call the function around it."""
    functions = [
        parent for _, parent in access.source.ancestry(access.node) if isinstance(parent, ast.FunctionDef)
    ]
    return len(functions) > 1 or functions[0].name.startswith("_")


def _advice(move: Move) -> str:
    return f"use `{move.torch}() // {move.divisor}`" if move.divisor > 1 else f"use `{move.torch}`"


def _doubt(move: Move, unknown: bool, mixed: bool) -> str | None:
    if move.torch is None:
        return f"`{move.old}` has no direct successor. {move.advice}"
    if not move.same_behaviour:
        return f"`{move.old}` has no direct successor but `{move.torch}`. {move.advice}"
    if unknown:
        return f"cannot prove that this is the profiler's `{move.old}`; if it is, {_advice(move)}, or pass --verify"
    if mixed:
        return f"`{move.old}` is read off the profiler's objects and others here; for the profiler's, {_advice(move)}"
    return None


def _obstacle(access: Access, move: Move, action: Action) -> str | None:
    source, node = access.source, access.node
    if access.form is Form.COMPUTED:
        return f"the name may be `{move.old}`, which is now `{move.torch}`"
    is_read_directly = access.form is Form.ATTRIBUTE and access.is_reading
    is_possible = is_plain(move) or (is_read_directly and (move.divisor == 1 or is_called(access)))
    if action is not Action.RENAME:
        has_probe = move.since == DEVICE_RENAME or (is_simple(access.receiver) and not access.is_key)
        is_possible &= has_probe and (access.form is Form.STRING or is_read_directly)
    if action is not Action.RENAME or '"' in str(move.torch):
        is_possible &= source.takes_string(node)
    if is_possible and source.is_editable(source.parents[node] if is_called(access) else node):
        return None
    where = "" if action is Action.RENAME else f" from torch {move.since}"
    return f"`{move.old}` cannot be rewritten in this form; {_advice(move)}{where}"


def _is_owner(value: Value, move: Move) -> bool:
    if isinstance(value, External):
        is_enum = value.name.startswith("torch") and value.name.endswith(".DeviceType")
        return is_enum and Owner.DEVICE_TYPE in move.owners
    return isinstance(value, Tracked) and old_api.OWNERS.get(value.kind) in move.owners


def _may_have_members(value: Value) -> bool:
    """If nothing that we see could have the member, then we do not see all."""
    return value is Simple.FOREIGN or isinstance(
        value, Site | Instance | Class | Super | Record | Module | External
    )


def _still_has(owner: Value, move: Move) -> bool:
    """The legacy profiler never changed, though its events did."""
    return (
        isinstance(owner, Tracked) and owner.site.name == LEGACY_PROFILE and move.owners == (Owner.PROFILE,)
    )


def _is_telling(access: Access, move: Move) -> bool:
    if move.divisor > 1 and access.form is Form.ATTRIBUTE:  # only the profiler's are methods
        return is_called(access)
    if Owner.PROFILE in move.owners:
        return access.receiver is not None and last_name(access.receiver).lstrip("_") in ("prof", "profiler")
    return move.divisor == 1 and move.old in old_api.TELLING_ATTRIBUTES and not is_called(access)
