"""Tests, for the new code to make at run time, of which torch it has."""

import ast

from codemods.editing.plan import Plan
from codemods.editing.spelling import Spelling
from codemods.names.references import Reference, fails_today
from codemods.source import Source


def torch_name(
    plan: Plan, spelling: Spelling, source: Source, at: ast.AST, reference: Reference | None = None
) -> str:
    """How to write `torch` where a profiler is at hand, so that even an optional import of it has worked."""
    bindings = plan.project.scopes(source).reaching("torch", at)
    imports = [
        binding for binding in bindings if binding.is_import and not _is_only_for_types(source, binding.node)
    ]
    if {meaning.target for name in imports for meaning in plan.references.of_binding(name)} == {"torch"}:
        spelling.relied_on.update(imports)
        return "torch"
    return spelling.spell("torch", source, at, reference)


def _is_only_for_types(source: Source, node: ast.AST) -> bool:
    tests = (parent.test for _, parent in source.ancestry(node) if isinstance(parent, ast.If))
    return any("TYPE_CHECKING" in ast.unparse(test) for test in tests)


def has_device_names(
    plan: Plan, spelling: Spelling, source: Source, at: ast.AST, reference: Reference | None = None
) -> str:
    """True from torch 2.4. Unlike a comparison of versions, it is right for builds between releases too."""
    callee = getattr(at, "func", None)
    if isinstance(callee, ast.Attribute) and reference and reference.node is callee and _stays(reference):
        module = ast.unparse(callee.value)
    else:
        module = f"{torch_name(plan, spelling, source, at, reference)}.autograd.profiler"
    return f'hasattr({module}.FunctionEvent, "device_time")'


def _stays(reference: Reference) -> bool:
    """Whether the module that it goes through is torch's, and still will be."""
    is_passed_on = any(meaning.origin_target == reference.spelled for meaning in reference.meanings)
    return (
        not is_passed_on
        and not reference.pinned
        and not reference.is_shimmed
        and not fails_today(reference.old)
    )


def has_verbose_option(torch: str) -> str:
    """True from torch 1.13."""
    return f'hasattr({torch}._C, "_profiler")'
