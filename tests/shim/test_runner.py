import importlib
import json
import pkgutil
import subprocess
import sys
from pathlib import Path

import pytest

import compat
import opscope_compat
from opscope_compat.usage import read_record
from support import python, write

OLD_USE = """
import torch

def use():
    with torch.autograd.profiler.profile(use_cuda=False) as prof:
        torch.ones(1)
    return prof.key_averages()[0].cuda_time_total
"""


@pytest.mark.parametrize("program", [["tools/show.py"], ["-m", "tools.show"]])
@pytest.mark.parametrize("ending", ["sys.exit(3)", "1 / 0", "raise KeyboardInterrupt", "def broken(:"])
def test_a_program_cannot_tell_the_difference(program, ending, tmp_path):
    show = "import sys\nprint(sys.argv, sys.path, __name__, __file__, __package__, sys.flags, 'torch' in sys.modules)\n"
    write(tmp_path, {"tools/show.py": show + ending})
    arguments = [*program, "--record", "-h", "a b"]
    plain = python("-O", *arguments, cwd=tmp_path, status=None)
    ours = python("-O", "-m", "compat.run", *arguments, cwd=tmp_path, status=None)
    assert (ours.returncode, ours.stdout, ours.stderr) == (plain.returncode, plain.stdout, plain.stderr)


def test_usage_errors(tmp_path):
    assert "Give a script" in python("-m", "compat.run", status=2).stderr
    assert (
        "Cannot write the usage record"
        in python("-m", "compat.run", "--record", tmp_path / "a/b", "x.py", status=2).stderr
    )


def test_an_existing_sitecustomize_still_runs(tmp_path):
    write(tmp_path, {"site/sitecustomize.py": "print('theirs')", "a.py": "print('script')"})
    assert python("-m", "compat.run", tmp_path / "a.py", PYTHONPATH=tmp_path / "site").stdout.endswith(
        "theirs\nscript\n"
    )


@pytest.mark.slow
@pytest.mark.usefixtures("quick_start")
def test_warnings_from_libraries_show_unless_the_user_decides(tmp_path):
    write(tmp_path, {"library.py": OLD_USE, "main.py": "import library\nlibrary.use()"})
    assert (
        "library.py:4: ProfilerDeprecationWarning"
        in python("-m", "compat.run", "main.py", cwd=tmp_path).stderr
    )
    strict = python(
        "-W", "error:torch.autograd.profiler", "-m", "compat.run", "main.py", cwd=tmp_path, status=1
    )
    assert "ProfilerDeprecationWarning" in strict.stderr.splitlines()[-1]


@pytest.mark.slow
@pytest.mark.usefixtures("quick_start")
def test_children_are_shimmed_and_recorded(tmp_path):
    main = """
        import multiprocessing, library
        if __name__ == "__main__":
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                print("child gave", pool.apply(library.use))
    """
    write(tmp_path, {"library.py": OLD_USE, "main.py": main})
    torchrun = [
        "-m",
        "torch.distributed.run",
        "--standalone",
        "--local-addr=127.0.0.1",
        "--nproc-per-node=2",
        "main.py",
    ]
    assert (
        python("-m", "compat.run", "--record", "uses.jsonl", *torchrun, cwd=tmp_path).stdout.count(
            "child gave"
        )
        == 2
    )
    lines = [json.loads(line) for line in (tmp_path / "uses.jsonl").read_text().splitlines()]
    assert sorted((line["line"], line["object"] or "") for line in lines) == [
        (4, ""),
        (4, ""),
        (6, "row"),
        (6, "row"),
    ]
    attribute = next(use for use in read_record(tmp_path / "uses.jsonl") if use.object)
    assert (Path(attribute.path).name, attribute.old) == ("library.py", ".cuda_time_total")
    assert attribute.column == (12 if sys.version_info >= (3, 11) else None)


@pytest.mark.slow
@pytest.mark.parametrize(
    "own", [{"compat.py": "shapes = 1"}, {"compat/__init__.py": "shapes = 1"}, {"compat/shapes.py": ""}]
)
def test_a_projects_own_compat(own, tmp_path):
    write(tmp_path, own | {"main.py": OLD_USE + "from compat import shapes\nprint(use(), bool(shapes))"})
    command = Path(sys.executable).with_name("opscope-compat")
    assert subprocess.run([command, "main.py"], cwd=tmp_path, capture_output=True).stdout == b"0 True\n"


@pytest.mark.slow
@pytest.mark.usefixtures("quick_start")
def test_the_pytest_plugin(tmp_path):
    write(
        tmp_path,
        {"test_old.py": OLD_USE + "def test_it():\n    assert use() == 0\n", "pytest.ini": "[pytest]\n"},
    )
    assert "old profiler API" not in python("-m", "pytest", cwd=tmp_path, status=1).stdout
    listed = python("-m", "pytest", "--opscope-compat-record", "uses.jsonl", "-n1", cwd=tmp_path).stdout
    assert "test_old.py:6: .cuda_time_total" in listed.partition("old profiler API")[2]
    assert len(read_record(tmp_path / "uses.jsonl")) == 2
    write(
        tmp_path,
        {
            "pytest.ini": "[pytest]\nopscope_compat = true\n",
            "conftest.py": "from torch._C._autograd import ProfilerState",
        },
    )
    assert "conftest.py:1: torch._C._autograd.ProfilerState" in python("-m", "pytest", cwd=tmp_path).stdout


def test_version_1_of_the_record_keeps_opening():
    (use,) = read_record(Path(__file__).parent / "data/usage-v1.jsonl")
    assert (use.line, use.end_column, use.old, use.object) == (6, 50, ".cuda_time_total", "row")


@pytest.mark.slow
@pytest.mark.parametrize("package", ["compat", "opscope_compat"])
def test_every_command_under_both_names(package, tmp_path):
    write(tmp_path, {"a.py": OLD_USE + "print(use())\nraise SystemExit(3)"})
    assert python("-m", f"{package}.run", "a.py", cwd=tmp_path, status=3).stdout == "0\n"
    python("-m", f"{package}.run", cwd=tmp_path, status=2)
    python("-m", package, cwd=tmp_path, status=1)
    include = python("-c", f"import {package}; print({package}.get_include())", cwd=tmp_path).stdout
    assert Path(include.strip(), "torch/csrc/autograd/profiler_legacy.h").is_file()

    shadowing = ["json", "typing", "dataclasses", "pathlib", "codemods"]
    shadowing += ["compat"] if package == "opscope_compat" else []
    write(tmp_path, {f"{name}.py": "raise SystemExit(0)" for name in shadowing})
    python("-m", f"{package}.migrate", "--check", "a.py", cwd=tmp_path, status=1)
    python("-m", f"{package}.migrate", "a.py", cwd=tmp_path)
    assert "device_time_total" in (tmp_path / "a.py").read_text()


def test_both_packages_have_the_same_modules_and_names():
    for found in pkgutil.walk_packages(compat.__path__, "compat."):
        importlib.import_module(f"opscope_{found.name}")
    assert [getattr(compat, name) for name in compat.__all__] == [
        getattr(opscope_compat, name) for name in opscope_compat.__all__
    ]
