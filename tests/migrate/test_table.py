"""Every Python row of the table of moves gives a warning under the shim, and a rewrite or a finding."""

import json
import re
import shutil
import warnings

import pytest

import compat
from opscope_compat.moves import MOVES, PROFILER, Kind, Owner
from support import ROOT, python, torch_is_at_least, write

RECORDED = """\
with torch.profiler.profile() as new, torch.profiler.record_function("label") as label:
    torch.ones(1)
"""
OBJECTS = {
    Owner.PROFILE: "new.profiler",
    Owner.TORCH_PROFILE: "new",
    Owner.EVENTS: "new.events()",
    Owner.EVENT: "new.events()[0]",
    Owner.ROW: "new.key_averages()[0]",
    Owner.KERNEL: "new.events()[0].kernels[0]",
    Owner.LABEL: "label",
    Owner.KINETO_RESULT: "new.profiler.kineto_results",
    Owner.KINETO_EVENT: "new.profiler.kineto_results.events()[0]",
    Owner.DEVICE_TYPE: "torch.autograd.DeviceType",
}
A_KERNEL = "new.events()[0].kernels.extend([torch.autograd.profiler_util.Kernel('k', 0, 1)])\n"
FIRST_ARGUMENTS = {"FunctionEvent": "0, 'a', 0, 0, 1, "}


def uses():
    for move in MOVES:
        if move.kind is Kind.MODULE:
            yield pytest.param(move, f"import {move.old}\n", id=move.old)
        elif move.kind is Kind.NAME:
            call = "()" if move.old.endswith(".profile") else ""
            yield pytest.param(move, f"{move.old}{call}\n", id=move.old)
        elif move.kind is Kind.KEYWORD:
            first = FIRST_ARGUMENTS.get(move.callee.rpartition(".")[2], "")
            value = "[]" if move.old.endswith("metrics") else "False"
            yield pytest.param(
                move, f"{move.callee}({first}{move.old}={value})\n", id=f"{move.callee}({move.old})"
            )
        for owner in move.owners if move.kind is Kind.ATTRIBUTE else ():
            setup = RECORDED + (A_KERNEL if owner is Owner.KERNEL else "")
            call = "()" if owner in (Owner.KINETO_RESULT, Owner.KINETO_EVENT) else ""
            yield pytest.param(
                move, f"{setup}{OBJECTS[owner]}.{move.old}{call}\n", id=f"{owner.value}.{move.old}"
            )


@pytest.fixture
def shim():
    compat.install()
    yield
    compat.uninstall()


@pytest.mark.parametrize(("move", "code"), [use for use in uses() if use.values[0].broken_in])
def test_the_shim_warns_or_refuses(move, code, shim):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            exec(f"import torch\n{code}", {"__name__": "program"})
        except (ModuleNotFoundError, NotImplementedError) as error:
            assert not move.restorable
            assert move.advice in str(error)
            return
    ours = [str(one.message) for one in caught if one.category is compat.ProfilerDeprecationWarning]
    if not ours and not torch_is_at_least(move.broken_in):
        pytest.skip("this torch still has it")
    assert any(move.old in message and move.broken_in in message for message in ours)


@pytest.mark.parametrize("target", ["opscope", "torch"])
@pytest.mark.parametrize(("move", "code"), list(uses()))
def test_the_migrator_rewrites_or_reports(move, code, target, migrate):
    outcome = migrate(f"import torch\n{code}", target=target)
    statuses = {one.status.value for one in outcome.findings if one.line == code.count("\n") + 1}
    if move.same_behaviour and (move.torch or move.kind is Kind.KEYWORD):
        assert "rewritten" in statuses
        assert not re.search(rf"\b{re.escape(move.old)}\b", outcome.code)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            exec(outcome.code, {"__name__": "program"})
    else:
        assert statuses <= ({"manual", "shimmed"} if move.broken_in else {"kept"})
        assert statuses


@pytest.mark.slow
@pytest.mark.parametrize("callee", [f"{PROFILER}.profile", "torch.profiler.profile"])
def test_a_new_keyword_row_is_all_that_it_takes(callee, tmp_path):
    for package in ("src/opscope_compat", "codemods", "compat"):
        shutil.copytree(ROOT / package, tmp_path / "copy" / package.rpartition("/")[2])
    table = tmp_path / "copy/opscope_compat/moves.py"
    start = "MOVES: tuple[Move, ...] = (\n"
    row = f"    _keyword({callee!r}, 'shapes', 'record_shapes', '2.17'),\n"
    table.write_text(table.read_text().replace(start, start + row))
    project = write(
        tmp_path / "project", {"a.py": f"import torch\nprint({callee}(shapes=True).record_shapes)\n"}
    )
    environment = {"cwd": project, "PYTHONPATH": tmp_path / "copy"}

    shimmed = python("-m", "compat.run", "a.py", **environment)
    assert shimmed.stdout == "True\n"
    assert f"{callee}(shapes=) is broken from torch 2.17" in shimmed.stderr
    for target in ("opscope", "torch"):
        report = python(
            "-m", "compat.migrate", "--to", target, "-", stdin=(project / "a.py").read_text(), **environment
        )
        assert "record_shapes=True" in report.stdout
    report = python("-m", "compat.migrate", "--format", "json", ".", **environment)
    assert [finding["status"] for finding in json.loads(report.stdout)["findings"]] == ["rewritten"]
