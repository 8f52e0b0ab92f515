"""Old modules and names, in imports, dotted names and strings.

An import is pointed at the new home where that serves its uses. Uses that it cannot serve are respelled.
"""

import ast
from collections import defaultdict
from functools import cache

from codemods.editing.imports import Changes, Place, edit_imports
from codemods.editing.plan import Plan
from codemods.editing.spelling import Import, Spelling
from codemods.findings import Status
from codemods.flow import old_api
from codemods.names.references import LABEL, PROFILE, SHIM, Reference, fails_today, is_old, unshimmed
from codemods.names.scopes import Binding
from codemods.rewrites import dotted_imports
from codemods.rewrites.fates import rule_of
from codemods.rewrites.outcomes import Outcomes, module_part
from codemods.source import Source
from opscope_compat.moves import OLD_MODULES

_GONE = "gone"
"""In place of the new target of an import that is removed."""


class Names:
    def __init__(self, plan: Plan, outcomes: Outcomes, spelling: Spelling) -> None:
        self._plan = plan
        self._outcomes = outcomes
        self._spelling = spelling
        self._changes: dict[Place, Changes] = defaultdict(dict)
        self._respelled: dict[Source, set[ast.Name]] = defaultdict(set)
        self._uses_of = cache(self._find_uses)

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
        for source, respelled in self._respelled.items():
            self._drop_unused(source, respelled)
        dotted_imports.rewrite(plan, self._outcomes, self._changes)
        edit_imports(plan, self._changes, self._spelling.added)

    def _find_uses(self, source: Source, name: str) -> dict[Binding, set[ast.Name]]:
        scopes = self._plan.project.scopes(source)
        uses: dict[Binding, set[ast.Name]] = defaultdict(set)
        for use in scopes.uses.get(name, ()):
            for binding in scopes.reaching(name, use):
                uses[binding].add(use)
        return uses

    def _is_local(self, reference: Reference) -> bool:
        scopes, root = self._plan.project.scopes(reference.source), reference.root
        return root is not None and any(b.scope is not scopes.module for b in scopes.reaching(root.id, root))

    def _retarget(self, binding: Binding, target: str) -> str | None:
        plan, source = self._plan, binding.source
        status, message, new = self._outcomes.of_binding(binding, target)
        users = self._outcomes.users[binding, target]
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
        elif new == "opscope" and self._can_go(
            binding, users
        ):  # `opscope.profile` reads better than an alias
            self._changes[source, binding.statement][binding.node] = []
            return _GONE
        else:
            plain = (isinstance(binding.statement, ast.Import) and not new.startswith(SHIM)) or "." not in new
            module, _, name = (None, None, new) if plain else new.rpartition(".")
            self._changes[source, binding.statement][binding.node] = [Import(module, name, binding.name)]
        return new

    def _can_go(self, binding: Binding, users: list[Reference]) -> bool:
        """Whether every use of an import is one that can be respelled."""
        if binding.is_for_outer_scope or binding.is_class_member or self._outcomes.is_offered(binding):
            return False
        roots = {user.root for user in users if user.source is binding.source and not user.pinned}
        return len(roots) == len(users) and roots == self._uses_of(binding.source, binding.name)[binding]

    def _expand_star(self, star: Binding) -> dict[tuple[Binding, str], str | None]:
        """Today's modules leave names out of a star import, so the names that are used are spelled out."""
        module = self._plan.project.imported(star)[0]
        used = sorted(
            target for binding, target in self._outcomes.users if binding is star and is_old(target)
        )
        if not isinstance(module, str) or not used or unshimmed(module) != module:
            return {}
        if self._plan.why_kept(star.source, star.node, "moved-name") or "torch.profiler" in module:
            return {}
        outcomes = {target: self._outcomes.of_binding(star, target) for target in used}
        homes = {
            target: outcome.new or target
            for target, outcome in outcomes.items()
            if outcome.new or not fails_today(target)
        }
        imports = [
            Import(module_part(home), home.rpartition(".")[2], target.rpartition(".")[2])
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
                if {module_part(name) for name in now} != {module_part(new)}:
                    self._write(source, node, module_part(new), reference)
            elif reference.is_assigned:  # the module must stay, or this would bind a variable
                plan.rename_attribute(source, node, new.rpartition(".")[2])
                if {module_part(name) for name in now} != {module_part(new)}:
                    self._write(source, node.value, module_part(new), reference)
            elif isinstance(node, ast.Attribute) and {module_part(name) for name in now} == {
                module_part(new)
            }:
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
        self._respelled[source].update(part for part in ast.walk(node) if isinstance(part, ast.Name))

    def _drop_unused(self, source: Source, respelled: set[ast.Name]) -> None:
        """Imports that led to the old API, and whose every use was respelled."""
        for name in {node.id for node in respelled}:
            for binding, uses in self._uses_of(source, name).items():
                if not binding.is_import or binding.node.name == "torch" or binding.is_class_member:
                    continue
                is_needed = binding in self._spelling.relied_on or self._outcomes.is_offered(binding)
                if uses and uses <= respelled and not is_needed:
                    self._changes[source, binding.statement].setdefault(binding.node, [])
