"""Decides what each old name, and each import of one, becomes. The table says where each went."""

import ast
from collections import Counter, defaultdict
from functools import cached_property
from typing import NamedTuple

from codemods.editing.plan import Plan
from codemods.findings import OLDEST_FOR_OPSCOPE, Status
from codemods.flow.values import Site
from codemods.names.project import Module, module_of
from codemods.names.references import (
    LABEL,
    PROFILE,
    SHIM,
    Reference,
    fails_today,
    move_of,
    shimmed,
    unshimmed,
)
from codemods.names.scopes import Binding
from codemods.rewrites.fates import Fate, Fates, rule_of, why_kept
from codemods.source import last_name
from opscope_compat.moves import NAMES, OLD_MODULES


class Outcome(NamedTuple):
    status: Status
    message: str
    new: str | None = None
    """The dotted name to use instead."""


def module_part(dotted: str) -> str:
    return dotted.rpartition(".")[0]


def _shimmed(old: str, reason: str) -> Outcome:
    return Outcome(Status.SHIMMED, f"{old} comes from the shim, since {reason}", shimmed(old))


class Outcomes(dict[Reference, Outcome]):
    def __init__(self, plan: Plan, fates: Fates, repaired: set[Site]) -> None:
        self._plan = plan
        self._fates = fates
        self._repaired = repaired
        self.update({reference: self._outcome(reference) for reference in plan.references.all})
        self.users: dict[tuple[Binding, str], list[Reference]] = defaultdict(list)
        """The references that go through a binding, for each target that it gives."""
        for reference in self:
            for meaning in reference.meanings:
                if meaning.origin is not None:
                    self.users[meaning.origin, meaning.origin_target].append(reference)

    def _outcome(self, reference: Reference) -> Outcome:
        old, site = reference.old, self._plan.flow.sites.get(reference.expression)
        if reference.is_shimmed:
            return Outcome(Status.SHIMMED, f"{old} comes from the shim")
        if site is not None and site in self._fates:
            fate, reason = self._fates[site]
            if fate is Fate.SHIM:
                return _shimmed(old, reason)
            if fate in (Fate.KEPT, Fate.MANUAL):
                return Outcome(Status[fate.name], f"{old} is left, as {reason}")
            if fate is not Fate.IN_PLACE:
                new = str(NAMES[PROFILE].new("opscope" if fate is Fate.OPSCOPE else "torch"))
                return Outcome(Status.REWRITTEN, f"{old} is now {new}", new)
            if site in self._repaired and not fails_today(old):
                return Outcome(Status.REWRITTEN, f"the arguments of {old} are repaired in place")
            if old == PROFILE:
                return Outcome(Status.KEPT, f"{old} works as it is here{reason and f'; {reason}'}")
        if kept := why_kept(self._plan, reference):
            return Outcome(Status.KEPT, f"{old} is left, as {kept}")
        outcome = self.by_table(old, reference)
        if outcome.new and not reference.source.is_editable(reference.node):
            return Outcome(Status.MANUAL, f"write {outcome.new} here; the f-string cannot be edited")
        return outcome

    def by_table(self, old: str, reference: Reference | None) -> Outcome:
        options, move = self._plan.options, move_of(old)
        if old in OLD_MODULES:
            return self._of_module(old, reference)
        if move is None or (move.broken_in is None and move.torch is None):
            return Outcome(Status.KEPT, f"{old} is left. {move.advice if move else 'It still works.'}")
        if old == PROFILE:
            return self._shim_or_manual(old, "its users are not among these files")
        if not move.restorable:
            return Outcome(Status.MANUAL, f"{old} is gone from torch {move.broken_in}. {move.advice}")
        if move.torch is None or not move.same_behaviour:
            return self._shim_or_manual(old, f"torch has no equal ({move.advice.rstrip('.')})")
        if not options.allows(move.since):
            return Outcome(
                Status.MANUAL if move.broken_in else Status.KEPT, options.too_new(move.torch, move.since)
            )
        fast = (
            old == LABEL
            and options.fast_labels
            and options.may_use_opscope
            and self._takes_fast_label(reference)
        )
        new = "opscope.record_function" if fast else move.torch
        return Outcome(Status.REWRITTEN, f"{old} is now {new}", new)

    def _of_module(self, old: str, reference: Reference | None) -> Outcome:
        if reference is None or last_name(getattr(reference.expression, "func", ast.Pass())) == "hasattr":
            return Outcome(Status.KEPT, f"{old} still imports")
        if reference.is_patch or reference.is_assigned:
            return Outcome(
                Status.MANUAL, f"{old} is replaced as a whole; patch the names that the code now uses"
            )
        if reference.name_string:
            return Outcome(Status.MANUAL, f"{old} is looked up by name; import it, and migrate again")
        return self._shim_or_manual(old, "the module itself is passed around")

    def _takes_fast_label(self, reference: Reference | None) -> bool:
        """Ours is a function, so it serves only where the class is called, and no member of the label is read."""
        if reference is None or reference.is_patch:
            return True
        source, call = reference.source, reference.source.parents[reference.node]
        user = source.parents.get(call)
        is_unnamed = isinstance(user, ast.withitem) and user.optional_vars is None
        is_called = isinstance(call, ast.Call) and call.func is reference.node
        return is_called and (is_unnamed or call in getattr(user, "decorator_list", ()))

    def _shim_or_manual(self, old: str, reason: str) -> Outcome:
        options = self._plan.options
        if options.may_use_opscope:
            return _shimmed(old, reason)
        way_out = (
            options.too_new("the shim", OLDEST_FOR_OPSCOPE)
            if options.target == "opscope"
            else "use --to opscope, or rework it by hand"
        )
        return Outcome(Status.MANUAL, f"{old} is left, as {reason}; {way_out}")

    def of_binding(self, binding: Binding, target: str) -> Outcome:
        """What a binding of an old name or module should be bound to, given what its uses need."""
        plan, old = self._plan, unshimmed(target)
        users = self.users[binding, target]
        if old != target:
            return Outcome(Status.SHIMMED, f"{old} comes from the shim")
        if kept := plan.why_kept(binding.source, binding.node, rule_of(old), fails_today(old)):
            return Outcome(Status.KEPT, f"{old} is left, as {kept}")
        if binding.is_class_member and old in (*OLD_MODULES, PROFILE):
            return self._shim_or_manual(old, "it is a member of a class")
        if not users:
            if old == PROFILE and not self.is_offered(binding):
                return Outcome(Status.KEPT, f"{old} is imported and never used")
            return self.by_table(old, None)
        outcomes = [self._asked_by(user, target) for user in users]
        staying = next((one for one in outcomes if one.new is None), None)
        if staying:
            return staying._replace(
                status=Status.MANUAL if fails_today(old) and staying.status is Status.MANUAL else Status.KEPT
            )
        votes = Counter(str(one.new) for one in outcomes)
        new = max(
            votes, key=lambda name: (name.startswith(SHIM), not name.startswith("opscope"), votes[name])
        )
        status = Status.SHIMMED if new.startswith(SHIM) else Status.REWRITTEN
        return Outcome(status, f"{old} is now {new}", new)

    def _asked_by(self, user: Reference, target: str) -> Outcome:
        """The user's outcome, with the name that the import of `target` should have for it."""
        outcome = self[user]
        if outcome.new is None:
            return outcome
        if outcome.new.startswith(SHIM) and target.startswith(OLD_MODULES):
            return outcome._replace(new=shimmed(target))
        if not f"{user.spelled}.".startswith(
            f"{target}."
        ):  # the name has several meanings, and this is another
            return outcome._replace(new=None)
        return outcome if user.spelled == target else outcome._replace(new=module_part(outcome.new))

    def is_offered(self, binding: Binding) -> bool:
        """Whether an import is there for other files."""
        source = binding.source
        scopes = self._plan.project.scopes(source)
        if binding.scope is not scopes.module and not binding.is_for_outer_scope:
            return False
        return (
            source.path.stem == "__init__"
            or binding.name in (scopes.listed or ())
            or binding.node.asname == binding.node.name
            or (module_of(source.path), binding.name) in self._taken_by_others
        )

    @cached_property
    def _taken_by_others(self) -> set[tuple[Module, str]]:
        """Names that files import from the project's modules, or may read off them."""
        project, references = self._plan.project, self._plan.references
        taken: set[tuple[Module, str]] = set()
        for scopes in project.loaded.values():
            for binding in (one for one in scopes.binding_at.values() if one.is_import):
                module, name = project.imported(binding)
                if isinstance(module, Module) and name:
                    taken.update((module, one) for one in (scopes.uses if name == "*" else [name]))
            for node in scopes.source.nodes:
                if isinstance(node, ast.Attribute) and node.attr in self._imported_names:
                    owners = (one.target for one in references.of_expression(scopes.source, node.value))
                    taken.update((owner, node.attr) for owner in owners if isinstance(owner, Module))
        return taken

    @cached_property
    def _imported_names(self) -> set[str]:
        return {binding.name for binding, _ in self.users}
