"""No run destroys a profile, and no earlier profile passes for a new one."""

import pytest

import opscope
from opscope.cli import targets
from opscope.formats import journal
from opscope.job import profile_files, resources
from opscope.utils import control_groups
from support import python, write


def test_each_earlier_profile_gets_a_number_with_its_failed_step(tmp_path):
    path = tmp_path / "job.opscope"
    for run in ("first", "second"):
        write(tmp_path, {"job.opscope": run, "job.opscope.unfinished": f"end of {run}"})
        profile_files.set_aside(path)
    assert {file.name: file.read_text() for file in tmp_path.iterdir()} == {
        "job.opscope.1": "first",
        "job.opscope.1.unfinished": "end of first",
        "job.opscope.2": "second",
        "job.opscope.2.unfinished": "end of second",
    }


def test_a_name_that_a_killed_job_only_reserved_is_not_kept(tmp_path):
    path = profile_files.ProfileFile(tmp_path / "job.opscope").claim()
    assert profile_files.set_aside(path) is None
    assert not list(tmp_path.iterdir())


def test_two_jobs_with_one_name_each_keep_their_file(tmp_path):
    jobs = [profile_files.ProfileFile(tmp_path / "job.opscope") for _ in range(2)]
    for save in range(3):
        for number, job in enumerate(jobs):
            job.claim().write_text(f"job {number}, save {save}")
            job.note_written()
    assert [file.read_text() for file in sorted(tmp_path.iterdir())] == ["job 0, save 2", "job 1, save 2"]


def test_a_private_profile_is_followed_by_a_private_one(tmp_path):
    path = write(tmp_path, {"job.opscope": "earlier"}) / "job.opscope"
    path.chmod(0o600)
    profile_files.set_aside(path)
    assert profile_files.ProfileFile(path).claim().stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize(
    ("rank", "names"), [("0", "child-7 rank0 rank2"), ("1", "rank1"), ("", "child-7 rank0 rank1 rank2")]
)
def test_a_rank_sets_aside_no_file_of_another_that_is_running(rank, names, tmp_path, monkeypatch):
    write(tmp_path, {f"{name}.opscope": "x" for name in ("child-7", "rank0", "rank1", "rank2", "baseline")})
    monkeypatch.setenv("RANK", rank)
    monkeypatch.setenv("WORLD_SIZE", "2")
    assert [path.stem for path in profile_files.earlier_in(tmp_path)] == names.split()


def test_a_killed_run_leaves_the_earlier_profile_under_another_name(tmp_path):
    opscope.Profile(opscope.Trace()).save(tmp_path / "job.opscope")
    write(tmp_path, {"job.py": "import os; os.kill(os.getpid(), 9)"})
    done = python("-m", "opscope", "run", "job.py", cwd=tmp_path, status=-9)
    assert sorted(file.name for file in tmp_path.iterdir()) == ["job.opscope.1", "job.py"]
    assert "job.opscope.1" in done.stderr


def test_a_journal_has_its_complete_pieces_wherever_a_kill_cuts_it(x, tmp_path):
    with opscope.profile(activities=["cpu"]) as prof:
        x.neg()
    path = tmp_path / "job.opscope"
    journal.create([prof.trace], path)
    first_end = path.stat().st_size
    journal.append([prof.trace], path)
    targets.check_profile(path)
    content = path.read_bytes()
    assert opscope.load(path).key_averages()[0].count == 2
    for length in (first_end, first_end + 1, first_end + 8, len(content) - 1):
        path.write_bytes(content[:length])
        assert opscope.load(path).key_averages()[0].count == 1
    path.write_bytes(content[: first_end - 1])
    with pytest.raises(opscope.FormatError, match="no complete part"):
        opscope.load(path)


def test_the_tightest_limit_of_the_control_groups_counts(monkeypatch):
    files = {
        "/proc/meminfo": "MemAvailable:  900 kB\nSwapFree: 100 kB\n",
        "/proc/self/cgroup": "0::/pod/job\n",
        "/sys/fs/cgroup/pod/job/memory.max": "max\n",
        "/sys/fs/cgroup/pod/memory.max": "5000\n",
        "/sys/fs/cgroup/pod/memory.stat": "anon 3000\nfile 1900\nshmem 500\nanon_thp 7\n",
    }
    monkeypatch.setattr(control_groups, "text_of", lambda path: files.get(str(path), ""))
    assert resources.available_bytes() == 1500
    del files["/proc/self/cgroup"]
    assert resources.available_bytes() == 1_024_000
