"""Autograd's anomaly detection was left on."""

import numpy as np

from opscope.analysis.account.graphs import node_makers
from opscope.analysis.account.intervals import Intervals
from opscope.analysis.causes.case import Case
from opscope.analysis.causes.cause import Cause, Diagnosis
from opscope.trace.records import ENGINE_PREFIX

_CHECKS = ("aten::isnan", "aten::any", "aten::_is_any_true", "aten::item", "aten::is_nonzero")
_LEAST_SHARE = 0.02


class AnomalyDetection(Cause):
    name = "anomaly_detection"
    order = 20
    needs_steps = False
    example = """
        model = nn.Sequential(*(nn.Sequential(nn.Linear(64, 64), nn.GELU()) for _ in range(12)))
        optimizer = torch.optim.SGD(model.parameters(), lr=0.01)

        def run():
            with torch.autograd.set_detect_anomaly(SLOW):
                for _ in range(30):
                    optimizer.zero_grad()
                    model(torch.ones(256, 64)).mean().backward()
                    optimizer.step()
    """

    def find(self, case: Case) -> Diagnosis | None:
        """The mode saves a traceback for each node, and checks each node's results for NaN."""
        timetable = case.timetable
        nodes = timetable.named(*(name for name in timetable.names if name.startswith(ENGINE_PREFIX)))
        if len(timetable.named("aten::isnan")) * 4 < len(nodes) and not _is_switched_on(case):
            return None
        checks = timetable.named(*_CHECKS)
        checks = checks[np.isin(timetable.spans.parent[checks], nodes)]
        makers = node_makers(timetable)
        if not len(makers) or not (len(checks) or _is_switched_on(case)):
            return None
        # A traceback is made inside its op. The quickest ops do little else.
        traceback_ns = int(np.quantile(case.trace.tree.self_cpu_ns[makers], 0.25))
        ends = timetable.spans.end[makers]
        tracebacks = Intervals.covering(np.maximum(ends - traceback_ns, timetable.spans.start[makers]), ends)
        # After its first check, a node only checks the rest and frees its traceback.
        checking = Intervals.covering(
            timetable.spans.start[checks], timetable.spans.end[timetable.spans.parent[checks]]
        )
        cost = case.unclaimed(checking | tracebacks)
        if case.share(cost) < _LEAST_SHARE:
            return None
        return Diagnosis(
            cost=cost,
            saved_ns=cost.total,
            where="torch.autograd.set_detect_anomaly",
            detail="Autograd saves a traceback for each op, and checks each gradient for NaN.",
            advice="Remove set_detect_anomaly(True), detect_anomaly() or your trainer's detect_anomaly option.",
        )


def _is_switched_on(case: Case) -> bool:
    return case.machine is not None and "anomaly_detection" in case.machine.switches
