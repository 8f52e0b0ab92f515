"""Reports old uses inside a notebook's magic commands, which are not Python and so are never edited."""

import re

from codemods.editing.plan import Plan
from codemods.findings import Finding, Status
from codemods.flow import old_api
from codemods.names.references import PROFILE
from codemods.names.scopes import Scopes
from codemods.source import LINE_END, is_suppressed
from opscope_compat.moves import OLD_MODULES

RULE = "moved-name"
_OLD_WORDS = (r"autograd\.profiler", "function_events", *sorted(old_api.TELLING_ATTRIBUTES))


def report(plan: Plan) -> None:
    for scopes in plan.project.loaded.values():
        source = scopes.source
        if source.file.code == source.text or RULE in plan.options.skipped_rules:
            continue
        pattern = re.compile("|".join([*_OLD_WORDS, *_uses_of_imports(plan, scopes)]))
        lines = zip(LINE_END.split(source.text), LINE_END.split(source.file.code), strict=True)
        for number, (written, parsed) in enumerate(lines, 1):
            old = pattern.search(written)
            if old and not pattern.search(parsed) and not is_suppressed(written, RULE):
                message = f"`{old[0]}` is inside a magic command; update it by hand"
                cell, line = source.file.locate(number)
                plan.findings.add(
                    Finding(source.path, cell, line, old.start() + 1, RULE, Status.MANUAL, message)
                )


def _uses_of_imports(plan: Plan, scopes: Scopes) -> set[str]:
    """Patterns for uses of the names whose imports may be changed or removed."""
    return {
        rf"(?<![\w./]){name}(?=\.(?!py\b)\w|\()"
        for name, bindings in scopes.module.bindings.items()
        for binding in bindings
        for meaning in plan.references.of_binding(binding)
        if meaning.target in (*OLD_MODULES, PROFILE, "torch.autograd")
    }
