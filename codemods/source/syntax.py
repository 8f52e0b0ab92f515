"""Small questions about syntax nodes."""

import ast
import sys

# An f-string or a t-string, and one `{field}` of either.
if sys.version_info >= (3, 14):
    StringWithFields = ast.JoinedStr | ast.TemplateStr
    StringField = ast.FormattedValue | ast.Interpolation
else:
    StringWithFields = ast.JoinedStr
    StringField = ast.FormattedValue


def string_value(node: ast.AST | None) -> str | None:
    return node.value if isinstance(node, ast.Constant) and isinstance(node.value, str) else None


def last_name(node: ast.AST) -> str:
    """`c` for `a.b.c` or `c`."""
    return node.attr if isinstance(node, ast.Attribute) else node.id if isinstance(node, ast.Name) else ""


def keyword_value(call: ast.Call, name: str) -> ast.expr | None:
    return next((keyword.value for keyword in call.keywords if keyword.arg == name), None)


def has_unpacking(call: ast.Call) -> bool:
    return any(isinstance(value, ast.Starred) for value in call.args) or any(not k.arg for k in call.keywords)


def truth_of(node: ast.expr | None, default: bool = False) -> bool | None:
    """The truth of a literal argument, `default` if it is absent, and None if it is computed."""
    if node is None:
        return default
    if isinstance(node, ast.List | ast.Tuple) and not node.elts:
        return False
    return bool(node.value) if isinstance(node, ast.Constant) else None


def none_test(parent: ast.AST, node: ast.AST) -> ast.Compare | None:
    """`parent`, if it is `node is None` or `node is not None`."""
    if isinstance(parent, ast.Compare) and parent.left is node and len(parent.ops) == 1:
        other = parent.comparators[0]
        if isinstance(other, ast.Constant) and other.value is None:
            return parent
    return None
