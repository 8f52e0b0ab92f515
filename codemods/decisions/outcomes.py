"""Decides what each old name, and each import of one, becomes. The table says where each went."""

import ast
from collections import Counter, defaultdict
from functools import cached_property
from typing import NamedTuple

from codemods import known
from codemods.decisions.survey import Kept, Survey
from codemods.decisions.targets import Decision, Target, rule_of, why_kept, without_shim
from codemods.findings import OLDEST_FOR_OPSCOPE, Options, Status
from codemods.names.project import Module, module_of
from codemods.names.references import PROFILE, SHIM, Reference, fails_today, move_of, shimmed, unshimmed
from codemods.names.scopes import Binding
from codemods.source import Source, last_name
from opscope_compat.moves import NAMES, OLD_MODULES


class Outcome(NamedTuple):
    status: Status
    message: str
    new: str | None = None
    """The dotted name to use instead."""
    since: str = "0"
    """The first torch that has it."""
    newer: str | None = None
    """The dotted name to use where torch has it, as the old one must stay for the project's oldest torch."""


def module_part(dotted: str) -> str:
    return dotted.rpartition(".")[0]


def _shimmed(old: str, reason: str) -> Outcome:
    return Outcome(
        Status.SHIMMED, f"{old} comes from the shim, since {reason}", shimmed(old), OLDEST_FOR_OPSCOPE
    )


def shim_or_manual(options: Options, old: str, reason: str) -> Outcome:
    if options.may_use_opscope:
        return _shimmed(old, reason)
    return Outcome(Status.MANUAL, f"{old} is left, as {reason}, {without_shim(options)}")


def of_decision(reference: Reference, decision: Decision, is_repaired: bool) -> Outcome | None:
    """For a reference to an old class. None if it is up to the table."""
    old, (target, reason) = reference.old, decision
    if target is Target.SHIM and reference.is_shimmed:
        why = (
            f"since {reason}"
            if reason
            else "for no reason that these files show: import torch's, and migrate again"
        )
        return Outcome(Status.SHIMMED, f"{old} comes from the shim, {why}")
    if target is Target.SHIM:
        return _shimmed(old, reason)
    if target is Target.MANUAL:
        return Outcome(Status.MANUAL, f"{old} is left, as {reason}")
    if target in (Target.KEPT, Target.TODAYS):
        return Outcome(Status.KEPT, f"{old} is left, as {reason}")
    if target is Target.OPSCOPE:
        new = NAMES[PROFILE].opscope
        return Outcome(Status.REWRITTEN, f"{old} is now {new}", new, OLDEST_FOR_OPSCOPE)
    if target is Target.TORCH_PROFILER:
        move = NAMES[PROFILE]
        return Outcome(Status.REWRITTEN, f"{old} is now {move.torch}", move.torch, move.since)
    if is_repaired and not fails_today(old):
        return Outcome(Status.REWRITTEN, f"the arguments of {old} are repaired in place")
    if old == PROFILE:
        return Outcome(Status.KEPT, f"{old} works as it is here{f'; {reason}' if reason else ''}")
    return None


def of_reference(survey: Survey, reference: Reference) -> Outcome:
    old, source = reference.old, reference.source
    if reference.is_shimmed:
        return _from_shim(old)
    if kept := why_kept(survey, reference):
        return Outcome(Status.KEPT, f"{old} is left, as {kept.value}")
    if source in survey.patched and not fails_today(old):
        return Outcome(
            Status.KEPT, f"{old} is left, as a test replaces it ({survey.where(*survey.patched[source])})"
        )
    if old in OLD_MODULES and reference.is_patch and reference.meanings[0].origin:
        return Outcome(Status.KEPT, f"{old} is still what the patched module imports")
    if old in OLD_MODULES:
        return _of_module(survey.options_at(source), reference)
    if fails_today(old) and move_of(old) is None and _expects_absence(survey, reference):
        return Outcome(Status.KEPT, f"{old} is left, as {Kept.FALLBACK.value}")
    outcome = by_table(survey.options_at(source), old)
    if (outcome.new or outcome.newer) and not source.is_editable(reference.node):
        return Outcome(
            Status.MANUAL, f"write {outcome.new or outcome.newer} here; the f-string cannot be edited"
        )
    return outcome


def _from_shim(old: str) -> Outcome:
    move = move_of(old)
    has_no_equal = move is not None and move.broken_in and (move.torch is None or not move.same_behaviour)
    why = f", since torch has no equal ({move.advice.rstrip('.')})" if move and has_no_equal else ""
    return Outcome(Status.SHIMMED, f"{old} comes from the shim{why}")


def _expects_absence(survey: Survey, reference: Reference) -> bool:
    call, name = reference.expression, reference.old.rpartition(".")[2]
    if reference.is_assigned or (
        reference.name_string and (len(call.args) > 2 or last_name(call.func) == "hasattr")
    ):
        return True
    origins = (meaning.origin for meaning in reference.meanings if meaning.origin_target == reference.spelled)
    places = [(reference.source, reference.node), *((one.source, one.node) for one in origins if one)]
    return any(survey.fallbacks.is_guarded(source, node, name) for source, node in places)


def by_table(options: Options, old: str) -> Outcome:
    move = move_of(old)
    if old in OLD_MODULES:
        return Outcome(Status.KEPT, f"{old} still imports")
    if move is None and fails_today(old):
        advice = "if it was only imported there, import it from its own home"
        return Outcome(Status.MANUAL, f"{old} is not known to exist in torch {known.NEWEST_TORCH}; {advice}")
    if move is None or (move.broken_in is None and move.torch is None):
        return Outcome(
            Status.KEPT,
            f"{old} is left. {move.advice if move else known.REMARKS.get(old, 'It still works.')}",
        )
    if old == PROFILE:
        return shim_or_manual(options, old, "its users are not among these files")
    if not move.restorable:
        return Outcome(Status.MANUAL, f"{old} is gone from torch {move.broken_in}. {move.advice}")
    if move.torch is None or not move.same_behaviour:
        return shim_or_manual(options, old, f"torch has no equal ({move.advice.rstrip('.')})")
    if options.allows(move.since):
        return Outcome(Status.REWRITTEN, f"{old} is now {move.torch}", move.torch, move.since)
    if move.portable:
        return Outcome(Status.REWRITTEN, f"{old} is now {move.portable}, on old torch too", move.portable)
    if move.broken_in:
        return Outcome(Status.REWRITTEN, f"{old} is now {move.torch}, where torch has that", newer=move.torch)
    return Outcome(Status.KEPT, options.too_new(move.torch, move.since))


def _of_module(options: Options, reference: Reference) -> Outcome:
    old = reference.old
    if last_name(getattr(reference.expression, "func", ast.Pass())) == "hasattr":
        return by_table(options, old)
    if reference.is_patch or reference.is_assigned:
        return Outcome(Status.MANUAL, f"{old} is replaced as a whole; patch the names that the code now uses")
    if reference.name_string:
        return Outcome(Status.MANUAL, f"{old} is looked up by name; import it, and migrate again")
    return shim_or_manual(options, old, "the module itself is passed around")


class Outcomes(dict[Reference, Outcome]):
    """The rules fill this in. From it follows what each import must become."""

    def __init__(self, survey: Survey) -> None:
        self._survey = survey
        self.users: dict[tuple[Binding, str], list[Reference]] = defaultdict(list)
        """The references that go through a binding, for each target that it gives."""
        for reference in survey.references.all:
            for meaning in reference.meanings:
                if meaning.origin is not None:
                    self.users[meaning.origin, meaning.origin_target].append(reference)

    def of_import(self, source: Source, alias: ast.AST, old: str) -> Outcome:
        """For an old name's import, whatever its uses."""
        survey = self._survey
        kept = survey.why_kept(source, alias, rule_of(old), fails_today(old))
        if not kept and fails_today(old) and move_of(old) is None:
            kept = (
                Kept.FALLBACK if survey.fallbacks.is_guarded(source, alias, old.rpartition(".")[2]) else None
            )
        if kept:
            return Outcome(Status.KEPT, f"{old} is left, as {kept.value}")
        return by_table(survey.options_at(source), old)

    def of_binding(self, binding: Binding, target: str) -> Outcome:
        """What a binding of an old name or module should be bound to, given what its uses need."""
        survey, source, old = self._survey, binding.source, unshimmed(target)
        users = self.users[binding, target]
        if old != target:
            reasons = (self[user] for user in users if self[user].status is Status.SHIMMED)
            return next(reasons, _from_shim(old))._replace(new=None)
        if survey.why_kept(source, binding.node, rule_of(old), fails_today(old)):
            return self.of_import(source, binding.node, old)
        if binding.is_class_member and old in (*OLD_MODULES, PROFILE):
            return shim_or_manual(survey.options_at(source), old, "it is a member of a class")
        if not users and old == PROFILE and not self.is_offered(binding):
            return Outcome(Status.KEPT, f"{old} is imported and never used")
        outcomes = [self._asked_by(user, target) for user in users]
        staying = next((one for one in outcomes if one.new is None), None)
        if not users or (staying and fails_today(old)):  # the import itself would raise
            outcome = self.of_import(source, binding.node, old)
            return staying if staying and staying.status is Status.MANUAL else outcome
        if staying:
            return Outcome(Status.KEPT, staying.message)
        votes = Counter(str(one.new) for one in outcomes)
        new = max(
            votes, key=lambda name: (name.startswith(SHIM), not name.startswith("opscope"), votes[name])
        )
        chosen = next(one for one in outcomes if one.new == new)
        if new.startswith(SHIM):
            return chosen._replace(status=Status.SHIMMED)
        return Outcome(Status.REWRITTEN, f"{old} is now {new}", new, chosen.since)

    def _asked_by(self, user: Reference, target: str) -> Outcome:
        """The user's outcome, with the name that the import of `target` should have for it."""
        outcome = self[user]
        if outcome.new is None:
            return outcome
        if outcome.new.startswith(SHIM) and target.startswith(OLD_MODULES):
            return outcome._replace(new=shimmed(target))
        has_other_meaning = not f"{user.spelled}.".startswith(f"{target}.")
        if has_other_meaning:
            return outcome._replace(new=None)
        return outcome if user.spelled == target else outcome._replace(new=module_part(outcome.new))

    def is_offered(self, binding: Binding) -> bool:
        """Whether an import is there for other files."""
        source = binding.source
        scopes = self._survey.project.scopes(source)
        if binding.scope is not scopes.module and not binding.is_for_outer_scope:
            return False
        return (
            source.path.stem == "__init__"
            or binding.name in (scopes.listed or ())
            or (binding.is_import and binding.node.asname == binding.node.name)
            or (module_of(source.path), binding.name) in self._taken_by_others
        )

    @cached_property
    def _taken_by_others(self) -> set[tuple[Module, str]]:
        """Names that files import from the project's modules, or may read off them."""
        project, references = self._survey.project, self._survey.references
        imported_names = {binding.name for binding, _ in self.users}
        taken: set[tuple[Module, str]] = set()
        for scopes in project.loaded.values():
            for binding in (one for one in scopes.binding_at.values() if one.is_import):
                module, name = project.imported(binding)
                if isinstance(module, Module) and name:
                    taken.update((module, one) for one in (scopes.uses if name == "*" else [name]))
            for node in scopes.source.nodes:
                if isinstance(node, ast.Attribute) and node.attr in imported_names:
                    owners = (one.target for one in references.of_expression(scopes.source, node.value))
                    taken.update((owner, node.attr) for owner in owners if isinstance(owner, Module))
        return taken
