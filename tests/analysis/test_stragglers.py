"""Which rank is late, when, and why, in jobs on GPUs. Real jobs on the CPU are in test_ranks.py."""

import json

import pytest

from kineto_file import ORIGIN, SEND_RECV, data_parallel
from opscope.cli import main


@pytest.fixture
def explain(tmp_path, capsys):
    def findings(world_size, compute_of, *arguments, **options):
        for rank in range(world_size):
            data_parallel(rank, world_size, compute_of, *arguments, **options).save(tmp_path / f"{rank}.json")
        assert main(["explain", str(tmp_path), "--format", "json"]) == 0
        return json.loads(capsys.readouterr().out)["findings"]

    return findings


def verdicts(findings):
    return [(finding["cause"], finding["where"]) for finding in findings]


@pytest.mark.parametrize("world_size", [2, 3, 8])
@pytest.mark.parametrize(("steps", "every"), [(20, 2), (20, 5), (600, 10)])
def test_a_rank_that_alone_is_late_in_some_steps(explain, world_size, steps, every):
    def loading_of(rank, step):
        return 30_000 * (rank == 1 and step % every == 1)

    first, *others = explain(world_size, lambda rank, step: 9600, loading_of, steps=steps)
    assert verdicts([first]) == [("straggler", "rank 1")]
    assert first["share"] == pytest.approx(30_000 / (30_000 + every * 10_000), abs=0.02)
    assert "more than they do loading data" in first["detail"]
    assert [finding["cause"] for finding in others] == ["data_loading"]


def test_a_saving_above_the_share_says_why(tmp_path, capsys):
    for rank in range(4):
        trace = data_parallel(rank, 4, lambda *_: 100, lambda rank, step: 9000 * (rank == 1))
        trace.events = [event for event in trace.events if "DataLoader" not in event["name"]]
        for step in range(20 * (rank == 1)):
            for launch in range(180):
                trace.kernel(9500 * step + 50 * launch, 9500 * step + 50 * launch + 8, 3, device=1)
        trace.save(tmp_path / f"{rank}.json")
    assert main(["explain", str(tmp_path), "--format", "json"]) == 0
    _, on_that_rank = json.loads(capsys.readouterr().out)["findings"]
    assert on_that_rank["saving"] > on_that_rank["share"]
    assert on_that_rank["detail"].endswith("so a fix saves their time too.")


def test_a_rank_that_is_late_once_is_no_straggler(explain):
    assert explain(4, lambda rank, step: 900_000 if (rank, step) == (2, 9) else 10_000) == []


def test_a_slow_device_is_told_apart_from_a_slow_host(explain):
    (finding,) = explain(4, lambda rank, step: 15_000 if rank == 3 else 10_000)
    assert "it spends 5.000ms more than they do in kernels, mostly at aten::mm" in finding["detail"]


def test_ranks_that_are_late_together_are_all_named(explain):
    (finding,) = explain(8, lambda rank, step: 20_000 if rank >= 4 else 10_000)
    assert finding["where"] == "rank 4" and finding["detail"].endswith("These ranks are late too: 5-7.")


@pytest.mark.parametrize("world_size", [2, 4])
def test_ranks_that_take_turns_are_told_to_balance_and_not_to_overlap(explain, world_size):
    findings = explain(world_size, lambda rank, step: 30_000 if step % world_size == rank else 10_000)
    assert verdicts(findings) == [("imbalance", f"{world_size} ranks")]


def test_the_slowest_stage_of_a_pipeline(explain):
    (finding,) = explain(4, lambda rank, step: 18_000 if rank == 2 else 10_000, kernel=SEND_RECV)
    assert finding["where"] == "rank 2" and "this stage of the pipeline" in finding["advice"]


def test_a_slow_majority_is_an_imbalance(explain):
    (finding,) = explain(8, lambda rank, step: 60_000 if rank < 5 else 30_000)
    assert finding["cause"] == "imbalance" and finding["detail"].endswith("in nearly every step: 5-7.")


@pytest.mark.parametrize(
    "is_lost", [lambda event: "nccl" in event["name"], lambda event: event["ts"] > ORIGIN + 1e5]
)
def test_lost_kernels_are_not_a_short_wait(tmp_path, capsys, is_lost):
    for rank in range(4):
        trace = data_parallel(rank, 4, lambda rank, step: 18_000 if rank == 2 else 10_000)
        if rank == 1:
            trace.events = [event for event in trace.events if event["cat"] != "kernel" or not is_lost(event)]
        trace.save(tmp_path / f"{rank}.json")
    assert main(["explain", str(tmp_path), "--format", "json"]) == 0
    assert verdicts(json.loads(capsys.readouterr().out)["findings"]) == [("straggler", "rank 2")]
    assert main(["report", str(tmp_path), "--by", "rank", "--format", "json"]) == 0
    assert json.loads(capsys.readouterr().out)[0]["waiting"] == 20 * 8000
