"""Small questions about syntax nodes."""

import ast


def string_value(node: ast.AST | None) -> str | None:
    return node.value if isinstance(node, ast.Constant) and isinstance(node.value, str) else None


def last_name(node: ast.AST) -> str:
    """`c` for `a.b.c` or `c`."""
    return node.attr if isinstance(node, ast.Attribute) else node.id if isinstance(node, ast.Name) else ""


def keyword_value(call: ast.Call, name: str) -> ast.expr | None:
    return next((keyword.value for keyword in call.keywords if keyword.arg == name), None)


def has_unpacking(call: ast.Call) -> bool:
    return any(isinstance(value, ast.Starred) for value in call.args) or any(not k.arg for k in call.keywords)
