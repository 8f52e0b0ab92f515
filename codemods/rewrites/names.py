"""Old modules and names, in imports, dotted names and strings. The table says where each went.

An import is pointed at the new home where that serves its uses. Uses that it cannot serve are respelled.
"""

import ast
from collections import Counter, defaultdict
from itertools import takewhile
from typing import NamedTuple

from codemods.analysis import old_api
from codemods.analysis.references import LABEL, PROFILE, Reference, fails_today, is_old, move_of, unshimmed
from codemods.analysis.scopes import Binding
from codemods.analysis.values import Site
from codemods.findings import OLDEST_FOR_OPSCOPE, Status
from codemods.plan import Plan
from codemods.rewrites.fates import Fate, Fates, rule_of, why_kept
from codemods.rewrites.import_editing import Changes, Place, edit_imports
from codemods.rewrites.spelling import SHIM, Import, Spelling
from codemods.source import Source, string_value
from opscope_compat.moves import MODULES, NAMES, OLD_MODULES


class Outcome(NamedTuple):
    status: Status
    message: str
    new: str | None = None
    """The dotted name to use instead."""


def _module_of(dotted: str) -> str:
    return dotted.rpartition(".")[0]


def _shimmed(old: str, reason: str) -> Outcome:
    return Outcome(
        Status.SHIMMED, f"{old} comes from the shim, since {reason}", old.replace("torch.autograd", SHIM, 1)
    )


class Names:
    def __init__(self, plan: Plan, fates: Fates, spelling: Spelling, repaired: set[Site]) -> None:
        self._plan = plan
        self._fates = fates
        self._spelling = spelling
        self._repaired = repaired
        self._changes: dict[Place, Changes] = defaultdict(dict)
        self._respelled: set[ast.AST] = set()
        self._outcomes = {reference: self._outcome(reference) for reference in plan.references.all}
        self._users: dict[tuple[Binding, str], list[Reference]] = defaultdict(list)
        for reference in self._outcomes:
            for meaning in reference.meanings:
                if meaning.origin is not None:
                    self._users[meaning.origin, meaning.origin_target].append(reference)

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
        outcome = self._by_table(old, reference)
        if outcome.new and not reference.source.is_editable(reference.node):
            return Outcome(Status.MANUAL, f"write {outcome.new} here; the f-string cannot be edited")
        return outcome

    def _by_table(self, old: str, reference: Reference | None) -> Outcome:
        options, move = self._plan.options, move_of(old)
        if old in OLD_MODULES:
            return (
                self._shim_or_manual(old, "the module itself is passed around")
                if reference
                else Outcome(Status.KEPT, f"{old} still imports")
            )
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

    def rewrite(self) -> None:
        plan = self._plan
        served: dict[tuple[Binding, str], str | None] = {}
        for scopes in plan.project.loaded.values():
            for binding in scopes.binding_at.values():
                if binding.name == "*":
                    served |= self._expand_star(binding)
                elif binding.is_import or binding.assigned:
                    for _, origin, target in plan.references.of_binding(binding):
                        if origin is binding and is_old(target):
                            served[binding, target] = self._retarget(binding, target)
        # Names used at module level come first, so that functions can share their imports.
        for reference in sorted(self._outcomes, key=self._is_local):
            self._respell(reference, served)
        for scopes in plan.project.loaded.values():
            self._drop_unused(scopes.source)
            self._report_strings(scopes.source)
        edit_imports(plan, self._changes, self._spelling.added)

    def _is_local(self, reference: Reference) -> bool:
        scopes, root = self._plan.project.scopes(reference.source), reference.root
        return root is not None and any(b.scope is not scopes.module for b in scopes.reaching(root.id, root))

    def _choose(self, binding: Binding, target: str) -> Outcome:
        """What a binding of an old name or module should be bound to, given what its uses need."""
        plan, old = self._plan, unshimmed(target)
        users = self._users[binding, target]
        if old != target:
            return Outcome(Status.SHIMMED, f"{old} comes from the shim")
        if kept := plan.why_kept(binding.source, binding.node, rule_of(old), fails_today(old)):
            return Outcome(Status.KEPT, f"{old} is left, as {kept}")
        if not users:
            if old == PROFILE and not _is_offered(binding):
                return Outcome(Status.KEPT, f"{old} is imported and never used")
            return self._by_table(old, None)
        outcomes = [self._outcomes[user] for user in users]
        if old in OLD_MODULES:
            outcomes = [
                one._replace(new=one.new and (one.new if user.old == old else _module_of(one.new)))
                for user, one in zip(users, outcomes, strict=True)
            ]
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

    def _retarget(self, binding: Binding, target: str) -> str | None:
        plan, source = self._plan, binding.source
        status, message, new = self._choose(binding, target)
        users = self._users[binding, target]
        if new or not users or status is Status.SHIMMED or fails_today(target):
            rules = {rule_of(user.old) for user in users} or {rule_of(unshimmed(target))}
            plan.report(
                source, binding.node, min(rules - plan.options.skipped_rules or rules), status, message
            )
        if new is None:
            return None
        if not binding.is_import:
            value = binding.assigned
            if isinstance(value, ast.Call):
                plan.rewrite_string(source, value.args[0], new)  # type: ignore[arg-type]
            elif value is not None:
                self._write(source, value, new)
        elif (
            new == "opscope"
            and all(user.source is source and not user.pinned for user in users)
            and not _is_offered(binding)
        ):
            self._changes[source, binding.statement][
                binding.node
            ] = []  # `opscope.profile` reads better than an alias
            return "gone"
        else:
            plain = (isinstance(binding.statement, ast.Import) and not new.startswith(SHIM)) or "." not in new
            module, _, name = (None, None, new) if plain else new.rpartition(".")
            self._changes[source, binding.statement][binding.node] = [Import(module, name, binding.name)]
        return new

    def _expand_star(self, star: Binding) -> dict[tuple[Binding, str], str | None]:
        """Today's modules leave names out of a star import, so the names that are used are spelled out."""
        module = self._plan.project.imported(star)[0]
        used = sorted(target for binding, target in self._users if binding is star and is_old(target))
        if not isinstance(module, str) or not used or unshimmed(module) != module:
            return {}
        if self._plan.why_kept(star.source, star.node, "moved-name") or "torch.profiler" in module:
            return {}
        outcomes = {target: self._choose(star, target) for target in used}
        homes = {
            target: outcome.new or target
            for target, outcome in outcomes.items()
            if outcome.new or not fails_today(target)
        }
        imports = [
            Import(_module_of(home), home.rpartition(".")[2], target.rpartition(".")[2])
            for target, home in homes.items()
        ]
        scopes = self._plan.project.scopes(star.source)
        if "torch" in scopes.uses and not scopes.module.all_of("torch") and module in OLD_MODULES:
            imports.insert(0, Import(None, "torch", "torch"))
        if module in OLD_MODULES and len(homes) == len(used):
            self._changes[star.source, star.statement][star.node] = imports
        else:  # it may provide names that we know nothing of
            self._spelling.added[star.source, star.statement] += [
                new for new in imports if new.target not in used
            ]
        if imports and (module in OLD_MODULES or any(outcome.new for outcome in outcomes.values())):
            self._plan.report(
                star.source,
                star.node,
                "moved-name",
                Status.REWRITTEN,
                "the names in use are imported one by one",
            )
        return {(star, target): outcome.new for target, outcome in outcomes.items()}

    def _respell(self, reference: Reference, served: dict[tuple[Binding, str], str | None]) -> None:
        plan, source, node = self._plan, reference.source, reference.node
        status, message, new = self._outcomes[reference]
        now = {
            (served.get((meaning.origin, meaning.origin_target)) or meaning.origin_target)  # type: ignore[arg-type]
            + reference.spelled.removeprefix(meaning.origin_target)
            for meaning in reference.meanings
        } or {reference.spelled}
        if new is not None and now != {new}:
            if reference.pinned and all(name.startswith(SHIM) for name in now):
                status, message = Status.SHIMMED, f"{reference.old} comes from the shim, as its module does"
            elif reference.pinned:
                broken = fails_today(reference.old) or reference.old == PROFILE
                status, message = (
                    Status.MANUAL if broken else Status.KEPT,
                    f"use {new}; the name here may also mean something else",
                )
            elif isinstance(node, ast.Constant):
                plan.rewrite_string(source, node, new)
            elif reference.name_string is not None:
                plan.rewrite_string(source, reference.name_string, new.rpartition(".")[2])
                if {_module_of(name) for name in now} != {_module_of(new)}:
                    self._write(source, node, _module_of(new), reference)
            elif isinstance(node, ast.Attribute) and {_module_of(name) for name in now} == {_module_of(new)}:
                plan.rename_attribute(source, node, new.rpartition(".")[2])
            else:
                self._write(source, node, new, reference)
        is_told_at_import = (
            isinstance(node, ast.Name) and now == {new or reference.spelled} and not reference.name_string
        )
        if (
            not is_told_at_import
            or status is Status.MANUAL
            or reference.old in old_api.OLD_CLASSES.keys() - {LABEL}
            or (new is None and status is Status.KEPT)
        ):
            plan.report(source, node, rule_of(reference.old), status, message)

    def _write(self, source: Source, node: ast.AST, dotted: str, reference: Reference | None = None) -> None:
        self._plan.replace(source, node, self._spelling.spell(dotted, source, node, reference))
        self._respelled.update(ast.walk(node))

    def _drop_unused(self, source: Source) -> None:
        """Imports that led to the old API, and whose every use was respelled."""
        plan = self._plan
        scopes = plan.project.scopes(source)
        for name in {
            node.id for node in self._respelled if isinstance(node, ast.Name) and node in source.parents
        }:
            lost: set[Binding] = set()
            needed = set(self._spelling.relied_on)
            for use in scopes.uses[name]:
                (lost if use in self._respelled else needed).update(scopes.reaching(name, use))
            for binding in lost - needed:
                if (
                    binding.is_import
                    and not _is_offered(binding)
                    and binding.node.name != "torch"
                    and not self._is_used_elsewhere(binding)
                ):
                    self._changes[source, binding.statement].setdefault(binding.node, [])
        for binding in scopes.binding_at.values():
            self._of_dotted_import(binding)

    def _is_used_elsewhere(self, binding: Binding) -> bool:
        return any(
            user.source is not binding.source
            for meaning in self._plan.references.of_binding(binding)
            for user in self._users.get((binding, meaning.origin_target), ())
        )

    def _of_dotted_import(self, binding: Binding) -> None:
        """`import torch.autograd.profiler` binds `torch`, so it can go only where another import does too."""
        plan, source = self._plan, binding.source
        if not binding.is_import or not isinstance(binding.statement, ast.Import) or binding.node.asname:
            return
        old, place = binding.node.name, (source, binding.statement)
        if old in MODULES:
            kept = plan.why_kept(source, binding.node, "moved-name", fails_today=True)
            status, message, _ = Outcome(Status.KEPT, kept) if kept else self._by_table(old, None)
            plan.report(source, binding.node, "moved-name", status, message)
        if old not in OLD_MODULES:
            return
        users = [
            one for one in self._outcomes if one.source is source and f"{one.old}.".startswith(f"{old}.")
        ]
        if (
            not users
            or not all(self._outcomes[user].new for user in users)
            or plan.why_kept(source, binding.node, "moved-name")
        ):
            plan.report(source, binding.node, "moved-name", Status.KEPT, f"{old} still imports")
            return
        block = source.block_of(binding.statement)
        in_a_row = takewhile(
            lambda one: isinstance(one, ast.Import | ast.ImportFrom), block[block.index(binding.statement) :]
        )
        in_time = {*source.earlier_siblings(binding.statement), *in_a_row}
        rivals = (
            other
            for other in binding.scope.bindings["torch"]
            if other.is_import and other.node.name == "torch"
        )
        is_redundant = any(other.statement in in_time for other in rivals)
        self._changes[place].setdefault(
            binding.node, [] if is_redundant else [Import(None, "torch", "torch")]
        )
        plan.report(source, binding.node, "moved-name", Status.REWRITTEN, f"{old} is no longer needed")

    def _report_strings(self, source: Source) -> None:
        """A string that is exactly a broken name may be looked up at run time."""
        handled = {reference.node for reference in self._outcomes if reference.source is source}
        for node in source.nodes:
            old = string_value(node)
            if (
                old
                and (fails_today(old) or old == PROFILE)
                and node not in handled
                and node not in source.quoted
            ):
                parent = source.parents[node]
                if not isinstance(parent, ast.Expr | ast.JoinedStr) and not self._plan.why_kept(
                    source, node, rule_of(old)
                ):
                    advice = f"if this string is used to look up {old}, which has changed, update it by hand"
                    self._plan.report(source, node, rule_of(old), Status.MANUAL, advice)


def _is_offered(binding: Binding) -> bool:
    """Whether a module-level import is there for other files."""
    source = binding.source
    if binding.scope.node is not source.tree:
        return False
    listed = (
        node for node in source.tree.body if isinstance(node, ast.Assign | ast.AugAssign | ast.AnnAssign)
    )
    in_all = any(
        "__all__" in (text := ast.unparse(node))[:8] and repr(binding.name) in text for node in listed
    )
    return source.path.stem == "__init__" or in_all or binding.node.asname == binding.node.name
