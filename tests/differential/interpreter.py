"""Runs programs on another Python and its torch, through a long-lived `worker.py`."""

import json
import os
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Run:
    printed: str
    error: str | None
    traceback: str


class Interpreter:
    """`preloaded` is "torch" where opscope is absent, "opscope", or "shim" to install the shim as well."""

    def __init__(self, python, preloaded):
        environment = os.environ | {"CUDA_VISIBLE_DEVICES": "", "OMP_NUM_THREADS": "1"}
        if preloaded == "torch":
            environment.pop("PYTHONPATH", None)
        self._log = tempfile.TemporaryFile("w+")  # noqa: SIM115
        self._worker = subprocess.Popen(
            [python, Path(__file__).with_name("worker.py"), preloaded],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
            env=environment,
            text=True,
        )

    def run(self, files):
        print(json.dumps(files), file=self._worker.stdin, flush=True)
        answer = self._worker.stdout.readline()
        if not answer:
            self._log.seek(0)
            raise RuntimeError(f"the worker on {self._worker.args[0]} stopped:\n{self._log.read()[-2000:]}")
        return Run(**json.loads(answer))

    def close(self):
        self._worker.communicate()
        self._log.close()
