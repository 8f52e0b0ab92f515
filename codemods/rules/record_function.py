"""Labels."""

import ast

from codemods.decisions import outcomes
from codemods.editing.plan import Plan
from codemods.editing.spelling import Spelling
from codemods.findings import OLDEST_FOR_OPSCOPE
from codemods.names.references import LABEL, Reference
from codemods.rules.registry import Rewriter, Rule, register
from codemods.source import Source

_FAST_LABEL = "opscope.record_function"


class _Labels(Rewriter):
    def rewrite(self, plan: Plan, spelling: Spelling, source: Source) -> None:
        options = self.survey.options_at(source)
        for reference in plan.references.in_file[source]:
            if reference.old != LABEL:
                continue
            outcome = outcomes.of_reference(self.survey, reference)
            if (
                outcome.new
                and options.fast_labels
                and options.may_use_opscope
                and _takes_fast_label(reference)
            ):
                message = f"{LABEL} is now {_FAST_LABEL}"
                outcome = outcome._replace(message=message, new=_FAST_LABEL, since=OLDEST_FOR_OPSCOPE)
            plan.outcomes[reference] = outcome


def _takes_fast_label(reference: Reference) -> bool:
    """Ours is a function, so it serves only where the class is called, and no member of the label is read."""
    if reference.is_patch:
        return True
    call = reference.source.parents[reference.node]
    user = reference.source.parents.get(call)
    is_unnamed = isinstance(user, ast.withitem) and user.optional_vars is None
    is_called = isinstance(call, ast.Call) and call.func is reference.node
    return is_called and (is_unnamed or call in getattr(user, "decorator_list", ()))


register(
    Rule(
        name="record-function",
        summary="Labels come from `torch.profiler`, or with `--fast-labels` from `opscope`.",
        triggers=("profiler record_function autograd",),
        follows_values=False,
        before="from torch.autograd.profiler import record_function\n",
        after="from torch.profiler import record_function\n",
        rewriter=_Labels,
    )
)
