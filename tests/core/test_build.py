"""Building and caching the observer. Real compiles are at -O0, to keep them short."""

import os
import select
import signal
import subprocess
import sys
import sysconfig
import time
from pathlib import Path

import pytest

from support import python, run_code

pytestmark = [pytest.mark.xdist_group("build"), pytest.mark.usefixtures("quick_start")]
ONLY_THE_RECORDER = 'case "$*" in *csrc/module.cpp*) ;; *) exit 1;; esac'
CACHING_COMPILER = f"""#!/bin/sh
{ONLY_THE_RECORDER}
[ -e "{{result}}" ] || c++ "$@" || exit
while [ "$1" != -o ]; do shift; done
if [ -e "{{result}}" ]; then cp "{{result}}" "$2"; else cp "$2" "{{result}}"; fi
"""
PROFILE_TWICE = """
    import torch, opscope
    for _ in range(2):
        with opscope.profile() as prof:
            torch.ones(1)
    print(prof.trace.profiler, prof.events()[0].name)
"""


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("OPSCOPE_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setenv("OPSCOPE_CXXFLAGS", "-O0")
    monkeypatch.delenv("OPSCOPE_PROFILER", raising=False)


@pytest.fixture(scope="module")
def compiles_once(tmp_path_factory):
    """The real compiler, which hands out its first result again, as ccache would."""
    folder = tmp_path_factory.mktemp("compiler")
    (folder / "cxx").write_text(CACHING_COMPILER.format(result=folder / "result"))
    (folder / "cxx").chmod(0o755)
    return folder / "cxx"


@pytest.mark.slow
def test_without_a_compiler_kineto_is_used_with_one_warning():
    done = run_code(PROFILE_TWICE, CXX="no-such-compiler", PYTHONWARNINGS="always")
    assert done.stdout == "kineto aten::ones\n"
    assert done.stderr.count("No C++ compiler was found") == 1


@pytest.mark.slow
def test_asking_for_native_raises_instead():
    assert (
        "BuildError: The compiler false exited"
        in run_code(PROFILE_TWICE, CXX="false", OPSCOPE_PROFILER="native", status=1).stderr
    )
    assert "must be native or kineto" in run_code(PROFILE_TWICE, OPSCOPE_PROFILER="fast", status=1).stderr


def test_importing_builds_nothing_and_needs_no_torch(tmp_path):
    run_code("import sys, opscope, opscope_compat.moves; assert not {'torch', 'libcst'} & set(sys.modules)")
    assert not (tmp_path / "cache").exists()


@pytest.mark.slow
def test_racing_builders_a_killed_one_and_a_damaged_cache(tmp_path, compiles_once):
    cache, log = tmp_path / "cache", tmp_path / "compiles"
    wrapper = tmp_path / "cxx"
    wrapper.write_text(
        f'#!/bin/sh\n{ONLY_THE_RECORDER}\necho >> "{log}"\nsleep 1\nexec "{compiles_once}" "$@"\n'
    )
    wrapper.chmod(0o755)

    def builder():
        command = [sys.executable, "-m", "opscope", "build"]
        return subprocess.Popen(
            command, env=os.environ | {"CXX": str(wrapper)}, stdout=subprocess.PIPE, start_new_session=True
        )

    victim = builder()
    while not log.exists():
        assert victim.poll() is None
        time.sleep(0.05)
    others = [builder(), builder()]
    os.killpg(victim.pid, signal.SIGKILL)
    victim.communicate()
    (path,) = {other.communicate()[0].decode().strip() for other in others}
    assert [other.returncode for other in others] == [0, 0]
    assert len(log.read_text()) == 2
    assert not list(cache.glob("*.draft*"))

    for entry in (cache, *cache.iterdir()):
        entry.chmod(0o555)
    assert run_code(PROFILE_TWICE, CXX="no-such-compiler").stdout == "native aten::ones\n"

    for entry in (cache, *cache.iterdir()):
        entry.chmod(0o755)
    os.truncate(path, 20_000)
    assert run_code(PROFILE_TWICE, CXX=compiles_once).stdout == "native aten::ones\n"


@pytest.mark.slow
def test_a_cache_that_cannot_be_written(tmp_path, compiles_once):
    (tmp_path / "cache").write_text("a file, which stops root too")
    assert run_code(PROFILE_TWICE, CXX=compiles_once).stdout == "native aten::ones\n"
    assert "opscope: error:" in python("-m", "opscope", "build", status=2).stderr


@pytest.mark.slow
def test_a_thread_that_outlives_the_main_one_can_profile(compiles_once):
    done = run_code(
        """
        import threading, torch

        def serve():
            threading.main_thread().join()
            import opscope

            with opscope.profile() as prof:
                torch.ones(1)
            print(prof.events()[0].name)

        threading.Thread(target=serve).start()
        """,
        CXX=compiles_once,
    )
    assert done.stdout == "aten::ones\n"


# Stands in for a machine's compiler: in a moment, it makes a module that needs that machine's runtime.
MACHINE_COMPILER = """#!/bin/sh
{only_the_recorder}
echo >> "{folder}/compiles"
while [ -e "{folder}/hold" ]; do sleep 0.05; done
while [ "$1" != -o ]; do shift; done
cc -shared -fPIC -I"{include}" "{folder}/module.c" -o "$2" -L"{folder}" -l{name}
"""
TINY_MODULE = """
#include <Python.h>
int runtime(void);
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "opscope_native", NULL, -1};
PyMODINIT_FUNC PyInit_opscope_native(void) { return runtime() ? NULL : PyModule_Create(&definition); }
"""


class Machine:
    def __init__(self, folder, status=0):
        self.folder, compiler = folder, folder / "cxx"
        folder.mkdir()
        (folder / "module.c").write_text(TINY_MODULE)
        (folder / "runtime.c").write_text(f"int runtime(void) {{ return {status}; }}")
        subprocess.run(
            ["cc", "-shared", "-fPIC", "runtime.c", "-o", f"lib{folder.name}.so"], cwd=folder, check=True
        )
        include = sysconfig.get_path("include")
        compiler.write_text(
            MACHINE_COMPILER.format(
                only_the_recorder=ONLY_THE_RECORDER, folder=folder, name=folder.name, include=include
            )
        )
        compiler.chmod(0o755)
        (folder / "compiles").touch()
        self.without_runtime = {"CXX": str(compiler)}
        self.environment = {"CXX": str(compiler), "LD_LIBRARY_PATH": str(folder)}

    def compiles(self):
        return len((self.folder / "compiles").read_text())

    def build(self):
        return python("-m", "opscope", "build", **self.environment).stdout.strip()


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline, "it hangs"
        time.sleep(0.05)


@pytest.mark.slow
def test_first_use_replaces_a_binary_that_does_not_load(tmp_path, compiles_once):
    Machine(tmp_path / "elsewhere").build()
    assert run_code(PROFILE_TWICE, CXX=compiles_once).stdout == "native aten::ones\n"


@pytest.mark.slow
def test_two_machines_with_one_cache_build_once_each(tmp_path):
    one, other = Machine(tmp_path / "one"), Machine(tmp_path / "other")
    paths = [machine.build() for machine in (one, other, one, other)]
    assert paths[0] != paths[1]
    assert paths[:2] == paths[2:]
    assert (one.compiles(), other.compiles()) == (1, 1)

    # The same compiler without the runtime makes the same file, which must stay for those who can load it.
    python("-m", "opscope", "build", status=2, **one.without_runtime)
    assert Path(paths[0]).exists()


@pytest.mark.slow
def test_a_new_binary_that_does_not_load_is_an_error_with_its_cause(tmp_path):
    machine = Machine(tmp_path / "absent")
    done = python("-m", "opscope", "build", status=2, **machine.without_runtime)
    assert (done.stdout, "libabsent.so" in done.stderr) == ("", True)
    done = run_code(PROFILE_TWICE, PYTHONWARNINGS="always", **machine.without_runtime)
    assert (done.stdout, done.stderr.count("libabsent.so")) == ("kineto aten::ones\n", 1)
    assert machine.compiles() == 1
    assert not list((tmp_path / "cache").glob("*.so"))


@pytest.mark.slow
def test_a_process_that_has_opened_a_bad_binary_can_load_the_next(tmp_path):
    bad, good = Machine(tmp_path / "bad", status=1), Machine(tmp_path / "good")
    code = f"""
        import os, pytest
        from opscope.activity_profilers.native import build
        with pytest.raises(build.BuildError, match="cannot be loaded: initialization"):
            build.build(build.cache_folder())
        os.environ["CXX"] = {good.environment["CXX"]!r}
        build.build(build.cache_folder())
    """
    run_code(code, **bad.without_runtime, LD_LIBRARY_PATH=f"{bad.folder}:{good.folder}")


@pytest.mark.slow
def test_ranks_that_wait_for_a_failing_build_do_not_repeat_it(tmp_path):
    machine = Machine(tmp_path / "absent")
    (machine.folder / "hold").touch()
    code = (
        "import logging, sys; from opscope.activity_profilers.native import build;"
        "log = logging.getLogger('filelock'); log.setLevel('DEBUG'); log.addHandler(logging.FileHandler(sys.argv[1]));"
        "build.load()"
    )
    logs = [tmp_path / f"rank{rank}" for rank in range(3)]
    environment = os.environ | machine.without_runtime
    ranks = [
        subprocess.Popen(
            [sys.executable, "-c", code, log], env=environment, stderr=subprocess.PIPE, text=True
        )
        for log in logs
    ]
    try:
        wait_until(lambda: all(log.exists() and "acquire" in log.read_text() for log in logs))
    finally:
        (machine.folder / "hold").unlink()
    assert all("libabsent.so" in rank.communicate()[1] for rank in ranks)
    assert machine.compiles() == 1


@pytest.mark.slow
@pytest.mark.parametrize("sent", [signal.SIGINT, signal.SIGKILL])
def test_an_interrupted_build_leaves_nothing_running_or_in_the_way(tmp_path, sent):
    machine, pipe, stuck = Machine(tmp_path / "machine"), tmp_path / "pipe", tmp_path / "stuck"
    os.mkfifo(pipe)
    # As with cc1plus, the work is done by a child of the compiler. It holds the pipe open while it lives.
    stuck.write_text(f'#!/bin/sh\nsleep 600 > "{pipe}" &\nwait\n')
    stuck.chmod(0o755)
    code = f"""if True:
        import os, signal, opscope
        from opscope.activity_profilers.native import build
        signal.signal(signal.SIGINT, signal.default_int_handler)
        try:
            opscope.profile(activities=["cpu"]).start()
        except KeyboardInterrupt:
            print(input(), list(build.cache_folder().glob("*.draft*")))
            os.environ["CXX"] = {machine.environment["CXX"]!r}
            print(build.load().__name__)
    """
    environment = os.environ | machine.environment | {"CXX": str(stuck)}
    with subprocess.Popen(
        [sys.executable, "-c", code],
        env=environment,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    ) as builder:
        with open(pipe) as held:
            builder.send_signal(sent)
            assert select.select([held], [], [], 120)[0], "the compiler still runs"
        output, _ = builder.communicate("interrupted\n")
    if sent == signal.SIGINT:
        assert output == "interrupted []\nopscope_native\n"
    machine.build()
    assert machine.compiles() == 1
    assert not list((tmp_path / "cache").glob("*.draft*"))


@pytest.mark.slow
def test_a_failed_build_is_repeated_only_by_the_command(tmp_path):
    compiler = tmp_path / "cxx"
    compiler.write_text(f"#!/bin/sh\necho >> {tmp_path}/calls\nexit 1\n")
    compiler.chmod(0o755)
    for _ in range(2):
        done = run_code(PROFILE_TWICE, CXX=compiler)
    assert "run `opscope build`" in done.stderr and (tmp_path / "calls").read_text() == "\n"
    python("-m", "opscope", "build", CXX=compiler, status=2)
    assert (tmp_path / "calls").read_text() == "\n\n"
