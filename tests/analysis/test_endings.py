"""The verdicts on statuses that are written by hand, for cases that are slow or need a GPU to bring about."""

import json
from dataclasses import replace

import msgspec
import pytest

import opscope
from opscope.analysis.causes.cause import Found
from opscope.analysis.endings.post_mortem import post_mortem_of
from opscope.analysis.explain.digest import Digest
from opscope.analysis.explain.explainer import Explainer
from opscope.formats import status_file
from opscope.job.ending import shortage_in_message
from opscope.trace.records import Frame
from opscope.trace.status import (
    Collective,
    Ending,
    GroupLog,
    Holding,
    Keeper,
    Level,
    Progress,
    Shortage,
    Status,
    Thread,
)

SECOND = 10**9
MB = 2**20
STALLED = Progress(
    steps=9, thread=1, silent_ns=20 * SECOND, usual_ns=SECOND, limit_ns=5 * SECOND, without_ops_ns=20 * SECOND
)
WORKING = replace(STALLED, without_ops_ns=0, cpu_ns=20 * SECOND)
IN_A_COLLECTIVE = "torch/distributed/distributed_c10d.py(9): all_reduce"


def status(rank=None, *inner, progress=STALLED, groups=(), **facts):
    names = [f"job.py({10 + (rank or 0)}): train", *inner]
    lines = tuple(Frame(name, position - 1) for position, name in enumerate(names))
    facts = {
        "threads": (Thread(1, 1, len(lines) - 1, ""),),
        "world_size": None if rank is None else 3,
    } | facts
    return Status(pid=1, rank=rank, lines=lines, progress=progress, groups=groups, **facts)


def group(*sizes, name="0", ranks=(0, 1, 2)):
    return GroupLog(
        name, ranks, len(sizes), tuple(Collective("c10d::allreduce_", size, 0, 0) for size in sizes)
    )


def explained(*statuses, has_all_files=True):
    explainer = Explainer(has_all_files)
    for one in statuses:
        explainer.add(status_file.as_trace(one))
    return opscope.Explanation(explainer)


def waiting(rank, *groups, **facts):
    return status(rank, IN_A_COLLECTIVE, groups=groups or (group(4, 4),), **facts)


def test_the_rank_at_the_root_of_a_chain_of_groups_is_to_blame():
    pair = {"name": "1", "ranks": (1, 2)}
    ranks = [waiting(0), waiting(1, group(4), group(4, **pair)), status(2, groups=(group(4), group(**pair)))]
    assert (
        explained(*ranks)[0].where
        == "rank 2 never entered all_reduce 1 of the group of ranks 1-2; it is at job.py(12): train"
    )
    assert "only a pause" in explained(*ranks)[0].detail


def test_ranks_that_wait_in_different_groups_are_mismatched():
    pair = {"name": "1", "ranks": (1, 2)}
    ranks = [waiting(0), waiting(1, group(4, 4), group(**pair)), waiting(2, group(4), group(4, **pair))]
    [finding] = explained(*ranks)
    assert finding.where.startswith("rank 2 never entered all_reduce 2") and "mismatched" in finding.detail


def test_ranks_that_wait_for_each_other_in_a_receive():
    [finding] = explained(waiting(0), waiting(1, group(4)), waiting(2, group(4)))
    assert finding.where.startswith("ranks 1-2 waited in a send or a receive")


def test_sizes_that_differ():
    [finding] = explained(waiting(0), waiting(1, group(4, 8)), waiting(2))
    assert finding.where == "rank 1 entered all_reduce 2 of 8 B at job.py(11): train"


def test_a_mismatch_that_ends_a_rank_says_so():
    crashed = waiting(1, group(4, 8), ending=Ending(kind="crash", signal=6, thread=1))
    [finding] = explained(waiting(0), crashed, waiting(2))
    assert "mismatched" in finding.detail and "Rank 1 crashed with SIGABRT" in finding.detail


def test_a_rank_that_ran_out_of_batches():
    lost = Ending(kind="error", error="RuntimeError", is_from_peer=True)
    done = status(2, groups=(group(4),), threads=(), ending=Ending(kind="success"))
    [finding] = explained(waiting(0, ending=lost), waiting(1, ending=lost), done)
    assert (
        "rank 2 is dead: it had reached the end" in finding.where
        and "same number of batches" in finding.advice
    )


def test_one_file_of_a_job_does_not_make_the_other_ranks_dead():
    [finding] = explained(waiting(0), has_all_files=False)
    assert "rank 0 waited for other ranks" in finding.where and "files of all ranks" in finding.advice


@pytest.mark.parametrize(
    "job",
    [
        [status(progress=WORKING)],
        [status(None, "socketserver.py(2): serve_forever")],
        [status(None, "torch/_dynamo/convert_frame.py(5): _compile")],
        [status(progress=replace(STALLED, steps=0))],
        [status(progress=replace(STALLED, longest_ns=19 * SECOND))],
        [status(rank, progress=WORKING, groups=(group(*[4] * rank),)) for rank in range(3)],
        [
            waiting(
                rank, progress=replace(STALLED, silent_ns=SECOND), ending=Ending(kind="signal", signal=15)
            )
            for rank in range(3)
        ],
    ],
    ids=["evaluation", "server", "compiling", "no steps", "as before", "ranks evaluate", "preempted"],
)
def test_a_stall_that_may_be_healthy_is_described_but_is_no_hang(job):
    explanation = explained(*job)
    assert explanation == [] and " at job.py(10): train" in explanation.ending


def out_of_memory(**facts):
    shortage = Shortage(
        **{"device": "cuda:0", "kind": "failure", "request": 100 * MB, "line": 0, "used": 1000 * MB} | facts
    )
    ending = Ending(kind="error", is_out_of_memory=True) if shortage.kind == "failure" else None
    return explained(status(progress=Progress(), shortage=shortage, ending=ending, has_optimizer=True))


@pytest.mark.parametrize(
    ("facts", "words"),
    [
        ({"unused": 300 * MB}, "fragmentation"),
        ({"unused": 50 * MB}, "too large"),
        ({"request": 2000 * MB}, "this one request"),
        ({"levels": tuple(Level(step, step * 70 * MB, 0) for step in range(1, 11))}, "leak"),
        ({"levels": tuple(Level(step, min(step, 2) * 350 * MB, 0) for step in range(1, 11))}, "too large"),
        ({"holdings": ()}, "cannot tell what holds"),
        ({"device": "cpu", "kind": "near_limit", "limit": 1050 * MB}, "probably killed"),
    ],
)
def test_the_cases_of_a_lack_of_memory(facts, words):
    [finding] = out_of_memory(**{"holdings": (Holding(0, 700 * MB, 9, 600 * MB),)} | facts)
    assert finding.cause == "out_of_memory" and words in finding.detail


@pytest.mark.parametrize(
    ("recorded", "where", "doubt"),
    [
        ([3], 3, ""),
        ([2, 3], 2, " It may also grow at job.py(3): train."),
        ([], 2, " It may also grow at job.py(3): train."),
    ],
)
def test_of_the_lines_that_add_to_a_list_one_that_has_run_is_named(recorded, where, doubt):
    levels = tuple(Level(step, 0, step * 70 * MB) for step in range(1, 11))
    job = status(
        progress=Progress(),
        shortage=Shortage(device="cpu", kind="failure", request=MB, line=0, used=1000 * MB, levels=levels),
        ending=Ending(kind="error", is_out_of_memory=True),
        keepers=(Keeper("kept", ("job.py(2): train", "job.py(3): train"), 630 * MB, False),),
    )
    verdict = post_mortem_of(job, [Frame(f"job.py({line}): train", -1) for line in recorded]).out_of_memory
    assert verdict.where == f"job.py({where}): train" and verdict.detail.endswith(f"`kept` keeps it.{doubt}")


def test_among_several_jobs_a_verdict_names_its_file():
    shortage = Shortage(device="cpu", kind="failure", request=MB, line=0, used=MB)
    failed = status(shortage=shortage, ending=Ending(kind="error", is_out_of_memory=True))
    for stopped in (failed, status()):
        assert explained(status(progress=Progress()), stopped)[0].detail.endswith("This is in file 2.")
    assert explained(failed, failed)[0].detail.endswith(
        "also ran out in file 2 (job.py(10): train). Explain each alone."
    )
    assert "This is in" not in explained(failed)[0].detail


@pytest.mark.parametrize("is_the_same_file", [True, False])
def test_a_leak_that_ended_a_job_hides_no_leak_of_another(is_the_same_file):
    levels = tuple(Level(step, 0, step * 70 * MB) for step in range(1, 11))
    shortage = Shortage(device="cpu", kind="failure", request=MB, line=0, used=1000 * MB, levels=levels)
    failed = status(shortage=shortage, ending=Ending(kind="error", is_out_of_memory=True))
    ended = Digest(None, post_mortem=post_mortem_of(failed, []))
    leaking = Digest(None, findings=[Found(opscope.Finding("memory_leak", 0, "a.py(1): f", "", "", MB))])
    explainer = Explainer()
    for digests in [[ended, leaking]] if is_the_same_file else [[ended], [leaking]]:
        explainer.combine(digests)
    causes = [found.finding.cause for found in explainer.found()]
    assert causes == ["out_of_memory"] + ["memory_leak"] * (not is_the_same_file)


def test_a_job_that_only_lives_near_its_limit_has_not_run_out():
    explanation = out_of_memory(device="cpu", kind="near_limit", limit=1250 * MB)
    assert explanation == [] and str(explanation).startswith("The program was last seen at job.py(10)")


def test_a_worker_that_the_kernel_killed():
    ending = Ending(kind="error", is_out_of_memory=True, has_lost_a_worker=True)
    [finding] = explained(status(ending=ending, shortage=Shortage(device="cpu", kind="failure")))
    assert finding.cause == "out_of_memory" and "killed a worker" in finding.detail


def test_the_figures_in_cudas_error():
    error = RuntimeError(
        "CUDA out of memory. Tried to allocate 2.00 GiB. GPU 1 has a total capacity of 79.15 GiB of which 1.06 GiB is "
        "free. Of the allocated memory 60.00 GiB is allocated by PyTorch, and 512.00 MiB is reserved by PyTorch but "
        "unallocated."
    )
    found = shortage_in_message(error)
    assert (found.device, found.request, found.used, found.unused) == (
        "cuda:1",
        2048 * MB,
        61952 * MB,
        512 * MB,
    )


def test_a_status_file_opens_and_a_damaged_one_is_refused(tmp_path):
    members = {"opscope_status": 1} | msgspec.to_builtins(status())
    path = tmp_path / "job.opscope"
    path.write_text(text := json.dumps(members))
    assert opscope.load(path).explain()[0].where == "job.py(10): train"
    opscope.load(path).export_html(tmp_path / "page.html")
    for damaged in (
        text[:-9],
        json.dumps(members | {"lines": [["f", 0, -1]]}),
        json.dumps(members | {"opscope_status": 2}),
    ):
        path.write_text(damaged)
        with pytest.raises(opscope.FormatError, match=r"damaged|newer"):
            opscope.load(path)
