"""Awkward jobs do the same under `opscope run` as under `python`: their output, files, exit status and end."""

import os
import subprocess
import sys
import textwrap
import time
from typing import NamedTuple

import pytest

import opscope
from opscope.formats import status_file
from opscope.job.signals import DEADLINE_SECONDS
from support import write

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("native")]
START = "import os, signal, sys, threading, time\n"
WORK = "import torch\ntorch.ones(2).sum()\n"
STOP_ME = 'print("stop me", flush=True)\n'
FAILED, SUCCEEDED, UNSAVED, ONLY_STATUS = "failed", "succeeded", "unsaved", "only status"


class Job(NamedTuple):
    code: str
    profile: str = SUCCEEDED
    before_torch: str = ""
    files: tuple[str, ...] = ()
    """The job's own modules, each of which defines OWN."""


JOBS = {
    "sys.exit with a text": Job("sys.exit('NaN')", FAILED),
    "raise SystemExit": Job("raise SystemExit(3)", FAILED),
    "the built-in exit": Job("exit(4)", FAILED),
    "a wrong option": Job("import argparse; argparse.ArgumentParser().parse_args(['-x'])", FAILED),
    "a caught exit": Job("try: sys.exit(5)\nexcept SystemExit as error: print(error.code, error.args)"),
    "an exit of one thread": Job("threading.Thread(target=sys.exit, args=[6]).start()"),
    "os._exit with unflushed output": Job("print('lost'); os._exit(7)", FAILED),
    "an uncaught error": Job("print('before'); 1 / 0", FAILED),
    "its own excepthook": Job("sys.excepthook = lambda kind, *_: print(kind); 1 / 0", FAILED),
    "Ctrl-C": Job(
        "signal.signal(2, signal.default_int_handler); os.kill(os.getpid(), 2); time.sleep(9)", FAILED
    ),
    "an abort": Job(
        "import resource; resource.setrlimit(resource.RLIMIT_CORE, (0, 0)); os.abort()", ONLY_STATUS
    ),
    "SIGTERM while asleep": Job(STOP_ME + "time.sleep(99)", FAILED),
    "SIGTERM with the GIL held": Job(STOP_ME + "sum(range(10**14))", UNSAVED),
    "SIGTERM in a collective": Job(
        """
        os.environ["GLOO_SOCKET_IFNAME"] = "lo"
        is_peer = not os.fork()
        store = torch.distributed.FileStore(os.environ["STORE"], 2)
        torch.distributed.init_process_group("gloo", store=store, rank=int(is_peer), world_size=2)
        if is_peer:
            parent = os.getppid()
            while os.getppid() == parent:
                time.sleep(0.05)
            os._exit(0)
        print("stop me", flush=True)
        torch.distributed.all_reduce(torch.ones(2))
        """,
        FAILED,
    ),
    "SIGTERM before torch": Job("", UNSAVED, before_torch=STOP_ME + "sum(range(10**14))\n"),
    "its own SIGTERM handler": Job(
        STOP_ME + "time.sleep(99)",
        before_torch="signal.signal(15, lambda *_: (open('checkpoint', 'w').write('saved'), sys.exit(0)))\n",
    ),
    "SIGTERM in asyncio": Job(
        """
        import asyncio
        async def serve():
            stop = asyncio.Event()
            asyncio.get_running_loop().add_signal_handler(15, stop.set)
            print("stop me", flush=True)
            await stop.wait()
        asyncio.run(serve())
        print(signal.getsignal(15))
        """
    ),
    "an alarm": Job("signal.signal(14, lambda *_: sys.exit('late')); signal.alarm(1); time.sleep(9)", FAILED),
    "closed descriptors": Job(
        "print(len({open('job.py', 'rb').read() for _ in range(8)}))", before_torch="os.closerange(3, 256)\n"
    ),
    "the numbers of its descriptors": Job("print(os.open('job.py', 0), len(os.listdir('/proc/self/fd')))"),
    "no descriptors left": Job(
        """
        import resource
        resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))
        shards = []
        while True:
            shards.append(open(os.devnull))
        """,
        FAILED,
    ),
    "redirected streams": Job("sys.stdout = sys.stderr = open('log', 'w'); print('mine')"),
    "redirected descriptors": Job(
        "log = open('log', 'w'); os.dup2(log.fileno(), 1); os.dup2(1, 2); print('mine')"
    ),
    "a data file as descriptor 2": Job("os.close(2); data = open('data', 'w'); print(data.fileno())"),
    "its own modules": Job(
        "import packaging, msgspec; print(packaging.OWN, msgspec.OWN)",
        files=("packaging", "msgspec"),
    ),
    "its own modules before torch": Job(
        "print(sys.modules['packaging'].OWN, filelock.OWN)",
        before_torch="import packaging, filelock\n",
        files=("packaging", "filelock"),
    ),
    "a count of threads": Job("time.sleep(0.7); print(threading.enumerate() == [threading.main_thread()])"),
    "torch on a thread": Job(
        "print('done')",
        before_torch="worker = threading.Thread(target=__import__, args=['torch']); worker.start(); worker.join()\n",
    ),
    "a pool of forks": Job(
        "import multiprocessing as mp\nwith mp.get_context('fork').Pool(2) as pool: print(pool.map(abs, [-1]))"
    ),
    "waiting for all children": Job("try: os.wait()\nexcept ChildProcessError: print('none')"),
    "its environment": Job("print(sorted(os.environ), sys.path[1:], sys.argv, sys.flags)"),
    "a limit on memory": Job(
        """
        import resource
        used = int(open("/proc/self/status").read().split("VmData:")[1].split()[0]) << 10
        resource.setrlimit(resource.RLIMIT_DATA, (used + (40 << 20), resource.RLIM_INFINITY))
        x = torch.ones(1)
        for _ in range(600_000):
            x.add_(1)
        print(x.item(), len(bytes(8 << 20)))
        """
    ),
}


class Outcome(NamedTuple):
    output: str
    status: int
    files: dict[str, bytes]


def start(job, folder, *runner):
    code = START + job.before_torch + WORK + textwrap.dedent(job.code)
    write(folder, {"job.py": code} | {f"{name}.py": "OWN = __name__" for name in job.files})
    # A folder below, so that `python -m opscope` itself does not see the job's modules.
    (folder / "cwd").mkdir()
    (folder / "cwd/job.py").write_text(code)
    environment = {"PYTHONDONTWRITEBYTECODE": "1", "STORE": f"{folder}.store", "PYTHONUNBUFFERED": ""}
    return subprocess.Popen(
        [sys.executable, *runner, "../job.py"],
        cwd=folder / "cwd",
        env=os.environ | environment,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        text=True,
    )


def finish(process, folder):
    """Return the outcome, and the seconds that the job took to end after SIGTERM, if it asked for that."""
    first_line = process.stdout.readline()
    seconds = 0
    if first_line == "stop me\n":
        time.sleep(0.3)
        process.terminate()
        sent = time.monotonic()
        process.wait(60)
        seconds = time.monotonic() - sent
    output = first_line + process.stdout.read()
    status = process.wait(60)
    files = {path.name: path.read_bytes() for path in (folder / "cwd").iterdir() if path.suffix != ".opscope"}
    return Outcome(output, status, files), seconds


@pytest.mark.parametrize("name", JOBS)
def test_a_job_does_the_same(name, tmp_path):
    job = JOBS[name]
    with start(job, tmp_path / "plain") as plain, start(job, tmp_path / "run", "-m", "opscope", "run") as run:
        try:
            expected, plain_seconds = finish(plain, tmp_path / "plain")
            outcome, seconds = finish(run, tmp_path / "run")
        finally:
            plain.kill()
            run.kill()
    assert outcome == expected
    assert seconds < plain_seconds + 2 * DEADLINE_SECONDS
    saved = tmp_path / "run/cwd/job.opscope"
    if job.profile == UNSAVED:
        assert not saved.exists()
    elif job.profile == ONLY_STATUS:
        assert saved.read_bytes().startswith(status_file.MAGIC)
    else:
        prof = opscope.load(saved)
        assert prof.trace.info.has_failed == (job.profile == FAILED)
        assert "aten::sum" in {row.key for row in prof.key_averages()}
