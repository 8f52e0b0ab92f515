"""Edits and reports the uses of renamed members."""

import ast

from codemods import known
from codemods.decisions.renames import Action, Rename, is_plain, is_simple, replacement
from codemods.decisions.targets import ON_TORCH, Target
from codemods.editing.plan import Plan
from codemods.editing.probes import has_device_names
from codemods.editing.spelling import Spelling
from codemods.findings import Status, unchanged
from codemods.flow import old_api
from codemods.flow.values import is_unproven, tracked


def carry_out(plan: Plan, spelling: Spelling, rule: str, rename: Rename) -> None:
    plan.report(*rename.access.place, rule, *_edit(plan, spelling, rename))


def _edit(plan: Plan, spelling: Spelling, rename: Rename) -> tuple[Status, str]:
    access, move, action, reason = rename
    if action is Action.RENAME:
        _rename(plan, rename)
        return Status.REWRITTEN, f"`{move.old}` was replaced with {replacement(move)}."
    if action is Action.CHOOSE:
        _choose(plan, spelling, rename)
        message = f"The code now uses `{move.torch}` if torch has it, and `{move.old}` otherwise."
        return Status.REWRITTEN, message
    if action is Action.SOFTEN:
        quote = access.source.quote_at(access.node)
        plan.change(*access.place, lambda old: f"getattr({_receiver(old)}, {quote}{move.old}{quote}, 0)")
        return Status.REWRITTEN, f"`{move.old}` now defaults to 0, because today's torch can reach this line."
    if action is Action.LEAVE and _is_served_by_shim(plan, rename):
        return Status.SHIMMED, f"`{move.old}` still works here, because the profiler comes from the shim."
    if action is Action.LEAVE:
        return Status.MANUAL, reason
    if action is Action.CHECK_SUM and _may_have_both(plan, rename):
        problem = f"The object has both `{move.old}` and `{move.torch}`, so this sum counts the value twice"
        return Status.MANUAL, f"{problem}. Read only one of them."
    return Status.KEPT, unchanged(f"`{move.old}`", reason or "it adds 0 to the sum on today's torch")


def _is_served_by_shim(plan: Plan, rename: Rename) -> bool:
    owners = rename.access.owners
    targets = {plan.targets.of(owner.site) for owner in tracked(owners)}
    return rename.move.restorable and not is_unproven(owners) and targets == {Target.SHIM}


def _may_have_both(plan: Plan, rename: Rename) -> bool:
    for owner in tracked(rename.access.owners, *old_api.OWNERS):
        target = plan.targets.of(owner.site)
        lingers = (
            rename.move.old in known.LINGERING.get(old_api.OWNERS[owner.kind], ())
            and not rename.access.is_key
        )
        if target is Target.SHIM or (target in ON_TORCH and lingers):
            return True
    return False


def _receiver(attribute: str) -> str:
    """`a.b` for `a.b.c`."""
    return attribute[: attribute.rindex(".")].rstrip().removesuffix("\\").rstrip()


def _rename(plan: Plan, rename: Rename) -> None:
    source, node, move = rename.access.source, rename.access.node, rename.move
    new, _, compared_to = str(move.torch).partition(" ")
    plan.require(source, move.since)
    if isinstance(node, ast.Constant):
        plan.rewrite_string(source, node, new)
    elif isinstance(node, ast.Attribute):
        plan.rename_attribute(source, node, new)
    if compared_to:
        plan.add_operation(source, node, after=" " + compared_to.replace('"', source.quote_at(node)))
    if move.divisor > 1:
        plan.add_operation(source, source.parents[node], after=f" // {move.divisor}")


def _choose(plan: Plan, spelling: Spelling, rename: Rename) -> None:
    access, move = rename.access, rename.move
    source, node = access.source, access.node
    quote = source.quote_at(node)
    asks_object = access.receiver is not None and _is_unchanged(plan, rename) and not access.is_key
    if access.receiver is not None and asks_object and str(move.torch).isidentifier():
        test = f"hasattr({source.segment(access.receiver)}, {quote}{move.torch}{quote})"
    else:
        test = has_device_names(plan, spelling, source, node).replace('"', quote)
    name = f"{quote}{move.torch}{quote} if {test} else {quote}{move.old}{quote}"
    new = str(move.torch).replace('"', quote)
    if isinstance(node, ast.Constant):
        plan.choose(source, node, lambda _: name)
    elif move.divisor > 1:
        new = f"{new}() // {move.divisor}"
        plan.choose(source, source.parents[node], lambda old: f"{_receiver(old)}.{new} if {test} else {old}")
    elif is_plain(move) and not asks_object:
        plan.change(source, node, lambda old: f"getattr({_receiver(old)}, {name})")
    else:
        plan.choose(source, node, lambda old: f"{_receiver(old)}.{new} if {test} else {old}")


def _is_unchanged(plan: Plan, rename: Rename) -> bool:
    """Whether the receiver's text can be written a second time: it is cheap, and no other edit is inside it."""
    receiver = rename.access.receiver
    parts = ast.walk(receiver) if receiver is not None else ()
    has_old_member = any(getattr(part, "attr", None) in old_api.WATCHED_MEMBERS for part in parts)
    return is_simple(receiver) and not has_old_member
