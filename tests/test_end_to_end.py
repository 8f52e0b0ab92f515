"""Old programs fail, run under the shim, and run after migration."""

import re
import shutil
import subprocess
import sys

import pytest

from support import ROOT, SAMPLES, python, samples, torch_is_at_least, write

pytestmark = pytest.mark.usefixtures("native", "quick_start")


def without_times(output):
    return re.sub(r" +[\d.]+ ms", "", output)


def test_the_example_takes_all_three_steps(tmp_path):
    project = shutil.copytree(ROOT / "examples/old_project", tmp_path / "project")
    broken = python("train.py", cwd=project, status=1).stderr
    assert ("use_cuda" if torch_is_at_least("2.14") else "cuda_time_total") in broken.splitlines()[-1]

    shimmed = python("-m", "compat.run", "train.py", cwd=project)
    assert "aten::mm        60 calls" in shimmed.stdout
    assert re.search(r"train.py:13: ProfilerDeprecationWarning: .*use_cuda.*opscope\.profile", shimmed.stderr)
    assert re.search(r"report.py:4: ProfilerDeprecationWarning: .*device_time_total", shimmed.stderr)

    assert (
        "+with opscope.profile("
        in python("-m", "compat.migrate", "--diff", ".", cwd=project, status=1).stdout
    )
    python("-m", "compat.migrate", ".", cwd=project)
    migrated = python("-W", "error::DeprecationWarning:__main__", "train.py", cwd=project)
    assert without_times(migrated.stdout) == without_times(shimmed.stdout)
    assert "Warning" not in migrated.stderr
    assert "opscope_compat" not in (project / "train.py").read_text()


@pytest.mark.slow
@pytest.mark.parametrize("program", samples("legacy-programs/*.py"))
def test_sample_programs(program, tmp_path):
    expected = program.with_suffix(".expected").read_text()
    assert python("-m", "compat.run", program).stdout == expected
    copy = write(tmp_path, {program.name: program.read_bytes()}) / program.name
    python("-m", "compat.migrate", copy)
    done = python("-W", "always", copy)
    assert done.stdout == expected
    assert "opscope_compat" in copy.read_text() or "ProfilerDeprecationWarning" not in done.stderr


@pytest.mark.skipif(not (SAMPLES / "legacy-programs").is_dir(), reason="there are no sample programs")
def test_most_sample_programs_lose_the_shim(tmp_path):
    programs = sorted(SAMPLES.glob("legacy-programs/*.py"))
    python(
        "-m", "compat.migrate", write(tmp_path, {program.name: program.read_bytes() for program in programs})
    )
    assert sum("opscope_compat" not in path.read_text() for path in tmp_path.iterdir()) >= 8


@pytest.mark.slow
@pytest.mark.parametrize("client", samples("clients/torchprof_*.py"))
def test_torchprof_unedited_and_migrated(client, tmp_path):
    install = [
        "-m",
        "pip",
        "install",
        "--quiet",
        "--no-deps",
        "--no-compile",
        "--target",
        tmp_path,
        "torchprof==1.4.0",
    ]
    if subprocess.run([sys.executable, *install], capture_output=True).returncode:
        pytest.skip("torchprof cannot be downloaded")
    expected = client.with_suffix(".expected").read_text()
    assert python("-m", "compat.run", client, PYTHONPATH=tmp_path).stdout == expected
    # Its metadata allows torch 1.1, where the shim, which `format_memory` needs, does not run.
    python("-m", "compat.migrate", "--min-torch", "2.4", tmp_path)
    assert python(client, PYTHONPATH=tmp_path).stdout == expected
