"""Runs a test session under the shim when asked to, and lists the old uses at the end."""

import os
import tempfile
from typing import Any

import pytest

import opscope_compat
from opscope_compat import run, startup_hook, usage

_RECORD = pytest.StashKey[tuple[str, int]]()


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("opscope")
    group.addoption(
        "--opscope-compat", action="store_true", help="restore the old torch.autograd.profiler API"
    )
    group.addoption(
        "--opscope-compat-record", metavar="FILE", help="also append each old use that runs to FILE"
    )
    fast = "also record torch.profiler.profile on opscope's core"
    group.addoption("--opscope-compat-fast", "--opscope-fast", action="store_true", help=fast)
    parser.addini("opscope_compat_fast", fast, type="bool", default=False)
    parser.addini("opscope_compat", "restore the old torch.autograd.profiler API", type="bool", default=False)


@pytest.hookimpl(tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> None:
    """A conftest.py may itself import old names."""
    options = early_config.known_args_namespace
    record = options.opscope_compat_record
    fast = options.opscope_compat_fast or early_config.getini("opscope_compat_fast")
    if not (record or fast or options.opscope_compat or early_config.getini("opscope_compat")):
        return
    opscope_compat.install(fast)
    early_config.add_cleanup(opscope_compat.uninstall)
    environment = pytest.MonkeyPatch()
    early_config.add_cleanup(environment.undo)
    # Inherited by xdist workers, and from `opscope-compat --record FILE -m pytest`.
    record = record or os.environ.get(usage.RECORD_VARIABLE)
    if not record:
        scratch = tempfile.TemporaryDirectory()
        early_config.add_cleanup(scratch.cleanup)
        record = os.path.join(scratch.name, "usage.jsonl")
    for name in ("PYTHONPATH", usage.RECORD_VARIABLE, startup_hook.FAST_VARIABLE):
        environment.setenv(name, os.environ.get(name, ""))
    try:
        usage.begin_record(record)
    except OSError as error:
        raise pytest.UsageError(f"cannot write the record: {error}") from None
    run.shim_children(fast)
    early_config.stash[_RECORD] = os.path.abspath(record), os.path.getsize(record)


def pytest_terminal_summary(terminalreporter: Any, config: pytest.Config) -> None:
    if _RECORD not in config.stash:
        return
    uses = sorted({(use.path, use.line, use.old) for use in usage.read_record(*config.stash[_RECORD])})
    terminalreporter.section("old profiler API")
    for path, line, old in uses:
        terminalreporter.line(f"{os.path.relpath(path, config.rootpath)}:{line}: {old}")
    terminalreporter.line("To fix these, run: python -m compat.migrate ." if uses else "No old use ran.")
