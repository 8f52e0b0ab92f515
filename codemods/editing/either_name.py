"""A moved name, for a project whose oldest torch lacks its new home."""

import ast

from codemods.editing.plan import Edit, Plan
from codemods.editing.probes import torch_name
from codemods.editing.spelling import Spelling
from codemods.names.references import Reference
from codemods.names.scopes import Binding


def import_either(plan: Plan, binding: Binding, newer: str) -> bool:
    """Writes a `try` above the import, which the caller takes the name out of. False if there is no room."""
    source, statement, alias = binding.source, binding.statement, binding.node
    start = source.span(statement)[0]
    line_start = source.line_start(start)
    indent = source.text[line_start:start]
    if not isinstance(statement, ast.ImportFrom) or indent.strip():
        return False
    step = "\t" if "\n\t" in source.text else "    "
    module, _, name = newer.rpartition(".")
    lines = [
        "try:",
        f"{step}from {module} import {_bound_as(name, binding.name)}",
        "except ImportError:",
        f"{step}from {statement.module} import {_bound_as(alias.name, binding.name)}",
    ]
    text = "".join(indent + line + source.newline for line in lines)
    plan.edits[source].append(Edit(line_start, line_start, lambda _: text))
    return True


def _bound_as(name: str, bound: str) -> str:
    return name if name == bound else f"{name} as {bound}"


def write_either(plan: Plan, spelling: Spelling, reference: Reference, newer: str) -> bool:
    """False if the reference is no plain dotted name."""
    source, node = reference.source, reference.node
    is_plain = isinstance(node, ast.Attribute) and not (reference.is_assigned or reference.name_string)
    if not is_plain or reference.pinned or source.enclosing_string(node) or node in _decorators(reference):
        return False
    new = torch_name(plan, spelling, source, node, reference) + newer.removeprefix("torch")
    test = f'hasattr({ast.unparse(node.value)}, "{node.attr}")'
    plan.choose(source, node, lambda old: f"{old} if {test} else {new}")
    return True


def _decorators(reference: Reference) -> list[ast.expr]:
    """Before Python 3.9, these had to be dotted names."""
    return getattr(reference.source.parents[reference.node], "decorator_list", [])
