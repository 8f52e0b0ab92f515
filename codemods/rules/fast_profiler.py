"""With `--fast-profiler`, today's `torch.profiler.profile`."""

from functools import cached_property

from codemods.decisions.fast_profiler import Obstacles
from codemods.editing.plan import Plan
from codemods.editing.spelling import Spelling
from codemods.findings import OLDEST_FOR_OPSCOPE, Status
from codemods.flow.values import Site
from codemods.rules.registry import Rewriter, Rule, register
from codemods.source import Source

_NAME = "fast-profiler"
_OURS = "opscope.profile"


class _FastProfilers(Rewriter):
    @cached_property
    def _obstacles(self) -> Obstacles:
        return Obstacles(self.survey)

    def rewrite(self, plan: Plan, spelling: Spelling, source: Source) -> None:
        if not self.survey.options.fast_profiler:
            return
        sites = [site for site in self.survey.sites_by_file[source] if site in self.survey.torch_profiles]
        moved = [site for site in sites if (site.calls or site.partials) and self._move(plan, spelling, site)]
        for site in sites if moved else ():
            if source.in_annotation(site.node):
                message = f"for a type checker, write {_OURS} here if the profiler that has moved comes here"
                plan.report(source, site.node, _NAME, Status.KEPT, message)

    def _move(self, plan: Plan, spelling: Spelling, site: Site) -> bool:
        source, node = site.source, site.node
        kept = plan.why_kept(source, node, _NAME)
        if reason := kept.value if kept else self._obstacles.first(site):
            plan.report(source, node, _NAME, Status.KEPT, f"it stays torch's, as {reason}")
            return False
        spelling.write(_OURS, source, node)
        plan.require(source, OLDEST_FOR_OPSCOPE)
        plan.report(source, node, _NAME, Status.REWRITTEN, f"{site.name} is now {_OURS}")
        return True


register(
    Rule(
        name=_NAME,
        summary="With `--fast-profiler`, `torch.profiler.profile` becomes `opscope.profile` where every use of the "
        "profiler and its results is known to work alike. Each other one is `kept`, with the reason.",
        triggers=("profiler torch",),
        follows_values=False,
        before="""\
import torch

with torch.profiler.profile(record_shapes=True) as prof:
    step()
print(prof.key_averages().table())
""",
        after="""\
import opscope
import torch

with opscope.profile(record_shapes=True) as prof:
    step()
print(prof.key_averages().table())
""",
        rewriter=_FastProfilers,
    )
)
