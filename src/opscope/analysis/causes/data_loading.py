"""The program waits for the batches of a DataLoader."""

from collections import Counter
from math import ceil
from typing import NamedTuple

import numpy as np

from opscope.analysis.account.functions import function_of
from opscope.analysis.account.intervals import Intervals
from opscope.analysis.account.segments import State
from opscope.analysis.account.vocabulary import Meaning
from opscope.analysis.causes.case import Case
from opscope.analysis.causes.cause import Cause, Diagnosis
from opscope.trace.tables import NONE, Array

_LEAST_SHARE = 0.25
_LEAST_DEVICE_SHARE = 0.1
"""A job on a device leaves the cores free for workers, so a smaller cost is worth a finding."""
_LEAST_NS_AT_A_TIME = 2_000_000
_HAND_OVER_NS = 500_000
"""What it costs to receive one batch from a worker."""
_MOST_WORKERS = 16
_MOST_OF_THE_WORK = 0.6
_PREPARING = 0.85
"""The part of loading that is not the picking and stacking of samples."""
_NO_FREE_CORE = "No core is free for another worker."
_RECEIVE = "): _try_get_data"
_FETCH = "torch/utils/data/_utils/fetch.py("


class _Work(NamedTuple):
    """What making the batches consists of."""

    where: str | None
    function: str | None
    """The function that takes the most time, and its part of the work."""
    part: float
    blocked_part: float
    total_ns: float


class DataLoading(Cause):
    name = "data_loading"
    order = 50
    example = """
        class Pictures(torch.utils.data.Dataset):
            def __len__(self):
                return 160

            def __getitem__(self, index):
                time.sleep(0.004)  # cause
                return torch.ones(64, 256)

        model = nn.Linear(256, 2048)
        options = {} if SLOW else {"num_workers": 3, "multiprocessing_context": "fork"}

        def run():
            for batch in torch.utils.data.DataLoader(Pictures(), batch_size=4, **options):
                model(batch).mean().backward()
    """

    def find(self, case: Case) -> Diagnosis | None:
        cost = case.host_cost(case.account.phases["data"] - case.account.core_waits)
        least_share = _LEAST_DEVICE_SHARE if case.uses_device else _LEAST_SHARE
        if not case.is_large(cost, least_share * case.tracing_slowdown(cost), _LEAST_NS_AT_A_TIME):
            return None
        # A cut to another thread's label drops the DataLoader's own label, but keeps its frames.
        receiving = case.account.at_frames(case.functions.inside(_RECEIVE) != NONE)
        has_workers = 2 * (cost & (case.timetable.waiting_for_workers | receiving)).total > cost.total
        counts = [loader.workers for loader in case.trace.info.context.loaders]
        workers = max([1, *counts]) if has_workers else 0
        work = _in_workers(case, cost) if has_workers else _in_this_process(case, cost)
        label = case.label_during(cost, Meaning.DATA) or "DataLoader"
        sentences = []
        if "SingleProcess" in label:
            sentences.append("The DataLoader has no workers.")
        elif has_workers and counts:
            sentences.append(f"The DataLoader has num_workers={workers}.")
        advice, saved_ns = _remedy(case, cost, workers, work)
        if has_workers and _are_workers_idle(case, cost, work):
            sentences.append(
                "The workers are mostly idle meanwhile, so the time goes into receiving their batches."
            )
            advice = "Use num_workers=0, or make each batch fewer and larger tensors."
            saved_ns = max(cost.total - _in_workers(case, case.time).total_ns, 0)
            work = _Work(None, None, 0, 0, 0)
        if work.function:
            verb = "waits" if work.blocked_part > 0.5 else "computes"
            sentences.append(
                f"Making a batch mostly {verb}, with {work.part:.0%} of the time in {work.function}."
            )
        where = work.where or case.account.top_line(cost) or label
        return Diagnosis(cost=cost, saved_ns=saved_ns, where=where, detail=" ".join(sentences), advice=advice)


def _work_from(case: Case, times: Array, blocked_ns: float) -> _Work:
    """Describe the time at each frame. The function is the user's, or an installed transform that the user's calls."""
    functions = case.functions
    times[NONE] = 0
    if not times.any():
        return _Work(None, None, 0, 0, 0)
    is_transform = functions.marked(lambda name: "transforms" in name.partition("(")[0])
    inner = np.maximum(functions.place, functions.nearest(is_transform))
    fetch = functions.inside(_FETCH)
    inner = np.where(inner > fetch, inner, functions.with_source)
    by_function = Counter[str]()
    for name, time in functions.by_name(inner, times).items():
        by_function[f"{function_of(name)} of {name.partition('(')[0]}"] += time
    function, time = by_function.most_common(1)[0]
    is_dataset = (fetch != NONE) & (functions.users > fetch)
    where = functions.largest(np.where(is_dataset, functions.users, NONE), times)
    return _Work(where, function, time / times.sum(), blocked_ns / times.sum(), times.sum())


def _in_this_process(case: Case, cost: Intervals) -> _Work:
    account = case.account
    return _work_from(case, account.by_frame(cost), (cost & account.states[State.WAITING]).total)


def _in_workers(case: Case, cost: Intervals) -> _Work:
    """Describe what the workers did while the program waited for them."""
    stacks = case.account.stacks
    frames = len(case.functions.names)
    is_fetching = case.functions.inside(_FETCH) != NONE
    times = np.zeros(frames)
    blocked_ns = 0.0
    for worker in stacks.sampled_threads(are_workers=True):
        glimpses = stacks.of_thread(worker, NONE)
        lengths = np.diff(cost.before(glimpses.time)) * is_fetching[glimpses.frame[:-1]]
        times += np.bincount(glimpses.frame[:-1] % frames, lengths, frames)
        blocked_ns += lengths[glimpses.is_blocked[:-1]].sum()
    return _work_from(case, times, blocked_ns)


def _are_workers_idle(case: Case, cost: Intervals, work: _Work) -> bool:
    return bool(case.account.stacks.sampled_threads(are_workers=True)) and 2 * work.total_ns < cost.total


def _remedy(case: Case, cost: Intervals, workers: int, work: _Work) -> tuple[str, float | None]:
    machine = case.machine
    if machine is None or work.function is None:
        verb = "more" if workers else "some"
        return (
            f"If cores are free, give the DataLoader {verb} workers. If not, make loading a sample cheaper.",
            None,
        )
    total_ns = case.time.total
    other_ns = max(total_ns - cost.total, 1)
    # With workers, loading is the bottleneck, so each of them is busy all the time.
    loading_ns = total_ns * workers or cost.total
    free_cores = machine.cores_per_rank - (1 if case.uses_device else machine.threads)
    if workers:  # The program's own threads leave their cores free while it waits.
        free_cores = max(free_cores, machine.cores_per_rank * cost.total / total_ns - 0.5)
    cores_per_worker = max(1 - work.blocked_part, 1 / _MOST_WORKERS)
    room = _MOST_WORKERS if work.blocked_part > 0.75 else int(free_cores / cores_per_worker)
    wanted = min(ceil(loading_ns / other_ns), room, _MOST_WORKERS)
    if wanted > workers:
        hand_over_ns = 0 if workers else _HAND_OVER_NS * len(case.timetable.data & case.time)
        saved_ns = total_ns - max(other_ns + hand_over_ns, loading_ns / wanted)
        return f"Give the DataLoader num_workers={wanted}.", max(saved_ns, 0)
    if work.part < _MOST_OF_THE_WORK:
        advice = "Prepare the samples once and keep them, as in a TensorDataset, or transform whole batches."
        return f"{_NO_FREE_CORE} {advice}", _PREPARING * cost.total
    advice = f"Make {work.function} cheaper, or store its results."
    return f"{_NO_FREE_CORE} {advice}", min(cost.total, work.part * (total_ns if workers else cost.total))
