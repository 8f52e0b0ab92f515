import json

import pytest

import opscope
from opscope.cli import main

pytestmark = pytest.mark.xdist_group("ranks")


def findings_of(folder, capsys):
    assert main(["explain", str(folder), "--format", "json"]) == 0
    return json.loads(capsys.readouterr().out)["findings"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("job", "rank"), [("late_in_ddp", 2), ("late_in_a_pipeline", 1), ("late_in_one_pair", 3)]
)
def test_the_straggler_is_the_rank_that_is_late_step_after_step(four_ranks, capsys, job, rank):
    findings = findings_of(four_ranks / job, capsys)
    assert findings[0]["cause"] == "straggler", findings
    assert [one["where"].split()[1] for one in findings if one["cause"] == "straggler"] == [str(rank)]
    assert main(["report", str(four_ranks / job)]) == 0
    assert f"Straggler: rank {rank} " in capsys.readouterr().out


@pytest.mark.slow
def test_ranks_that_are_late_in_turns_have_no_straggler(four_ranks, capsys):
    assert "straggler" not in [one["cause"] for one in findings_of(four_ranks / "late_in_turns", capsys)]
    assert main(["report", str(four_ranks / "late_in_turns")]) == 0
    assert "No rank is later" in capsys.readouterr().out


@pytest.mark.slow
@pytest.mark.parametrize("job", ["average_everything", "large_gradients"])
def test_exposed_communication(four_ranks, capsys, job):
    first = findings_of(four_ranks / job, capsys)[0]
    assert (first["cause"], first["where"].rpartition(" ")[2]) == ("exposed_communication", job)


@pytest.mark.slow
def test_waiting_is_measured_within_a_group(four_ranks, capsys):
    assert main(["report", str(four_ranks / "late_in_one_pair"), "--by", "rank", "--format", "json"]) == 0
    rows = json.loads(capsys.readouterr().out)
    assert rows[2]["waiting"] == pytest.approx(rows[2]["collectives"] - rows[3]["collectives"], rel=0.2)


@pytest.mark.slow
def test_ddps_buckets_count_as_gradients(four_ranks):
    roles, weights = (
        opscope.load(four_ranks / "large_gradients/rank0.opscope").memory().peak_by_role(),
        8000 * 512 * 4,
    )
    assert roles["gradient"] >= 2 * weights > 100 * roles["input"]
