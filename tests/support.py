"""Helpers for tests that start real processes."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
SAMPLES = ROOT.parent / "shared"
MARKUP = '</script><img src=x onerror="alert(1)"><b>é'


def samples(pattern):
    """Sample files from outside the repository, as parameters; one skipped parameter if there are none."""
    found = [pytest.param(path, id=path.name) for path in sorted(SAMPLES.glob(pattern))]
    return found or [pytest.param(None, marks=pytest.mark.skip(reason=f"no samples match {pattern}"))]


def python(*arguments, cwd=None, status=0, stdin=None, **environment):
    done = subprocess.run(
        [sys.executable, *map(str, arguments)],
        cwd=cwd,
        env=os.environ
        | {"PYTHONDONTWRITEBYTECODE": "1"}
        | {name: str(value) for name, value in environment.items()},
        input=stdin,
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert status is None or done.returncode == status, (
        f"status {done.returncode}\n{done.stdout}\n{done.stderr}"
    )
    return done


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(
            text if isinstance(text, bytes) else textwrap.dedent(text).lstrip("\n").encode()
        )
    return folder


def run_code(code, **options):
    return python("-c", textwrap.dedent(code), **options)


def torch_is_at_least(version):
    import torch
    from packaging.version import Version

    return Version(torch.__version__).release >= Version(version).release


def quick_only(quick, values):
    """Return the values as parameters, of which only those that `quick` accepts are in the quick run."""
    return [pytest.param(value, marks=() if quick(value) else pytest.mark.slow) for value in values]
