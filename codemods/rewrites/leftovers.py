"""Reports what may be the old API, where no import leads to it: nothing here is edited."""

import ast

from codemods.editing.plan import Plan
from codemods.findings import Status
from codemods.flow import old_api
from codemods.flow.values import EMPTY, External, is_unknown
from codemods.names.references import PROFILE, fails_today
from codemods.rewrites.fates import rule_of
from codemods.source import Source, last_name, string_value
from opscope_compat.moves import OLD_MODULES

_UNPROVEN = "cannot prove that this is {}, which has changed; if it is, import it directly and migrate again"


def report(plan: Plan) -> None:
    handled = {node for one in plan.references.all for node in (one.node, one.expression)}
    using_torch = {
        one.source
        for one in plan.references.all
        for meaning in one.meanings
        if meaning.origin_target == "torch"
    }
    for scopes in plan.project.loaded.values():
        source = scopes.source
        for node in source.nodes:
            if node in handled:
                continue
            if isinstance(node, ast.Constant):
                found = _in_string(source, node) or _in_patch_of_torch(plan, source, node, using_torch)
            else:
                found = _in_code(plan, source, node)
            if found and not plan.why_kept(source, node, rule_of(found[0]), fails_today=True):
                plan.report(source, node, rule_of(found[0]), Status.MANUAL, found[1])


def _in_string(source: Source, node: ast.Constant) -> tuple[str, str] | None:
    """A string that is exactly a broken name may be looked up at run time."""
    text, parent = string_value(node) or "", source.parents[node]
    if not text.startswith("torch.") or node in source.quoted or isinstance(parent, ast.Expr | ast.JoinedStr):
        return None
    user = last_name(getattr(parent, "func", None) or getattr(parent, "value", parent))
    is_member = text.startswith(f"{PROFILE}.") and user in ("patch", "setattr")
    is_module = text in OLD_MODULES and user in ("modules", "multiple", "__import__")
    if not (fails_today(text) or text == PROFILE or is_member or is_module):
        return None
    advice = f"if this string is used to look up {text}, which has changed, update it by hand"
    return PROFILE if is_member else text, advice


def _in_patch_of_torch(
    plan: Plan, source: Source, node: ast.Constant, using_torch: set[Source]
) -> tuple[str, str] | None:
    """`mock.patch("module.torch")` no longer covers what that module used to reach through `torch`."""
    module, _, name = (string_value(node) or "").rpartition(".")
    if name != "torch" or not module or last_name(getattr(source.parents[node], "func", node)) != "patch":
        return None
    found = plan.project.find(module, source.path)
    scopes = None if isinstance(found, str) else plan.project.scopes_of(found)
    if scopes is None or scopes.source not in using_torch or not plan.edits.get(scopes.source):
        return None
    return "torch", f"{module} reached the old profiler through this mock; patch the names that it now uses"


def _in_code(plan: Plan, source: Source, node: ast.AST) -> tuple[str, str] | None:
    if isinstance(node, ast.Attribute) and (old := old_api.looks_like_old_name(node)):
        if all(meaning.target in (None, old) for meaning in plan.references.of_expression(source, node)):
            return old, _UNPROVEN.format(old)
    elif isinstance(node, ast.Call) and not old_api.looks_like_old_name(node.func):
        callees = plan.flow.values.get(node.func, EMPTY)
        is_suspect = old_api.looks_like_old_call(node) and any(map(is_unknown, callees))
        if (is_suspect and node.func not in plan.flow.sites) or External(PROFILE) in callees:
            return PROFILE, _UNPROVEN.format(PROFILE)
    return None
