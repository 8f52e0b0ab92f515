"""Seeded programs over import forms, scopes, flows and file styles, run before and after migration."""

import contextlib
import io
import random
import re
import textwrap
import warnings

import pytest

import compat
from codemods.cli import main

IMPORTS = [
    ("import torch", "torch.autograd.profiler."),
    ("import torch as th", "th.autograd.profiler."),
    ("import torch.autograd.profiler", "torch.autograd.profiler."),
    ("import os, torch.autograd.profiler as P", "P."),
    ("from torch import autograd", "autograd.profiler."),
    ("from torch.autograd import Function, profiler", "profiler."),
    ("from torch.autograd.profiler import profile, record_function", ""),
    (
        "from torch.autograd.profiler import (\n    profile as old_profile,  # first\n"
        "    record_function as old_record_function,\n)",
        "old_",
    ),
    ("import torch\nalias = torch.autograd.profiler", "alias."),
]
GUARDS = ["{}", "if True:\n{indented}", "try:\n{indented}\nexcept ImportError:\n    raise"]
ARGUMENTS = [
    *("", "use_cuda=False", "note(True), use_cuda=note(False)", "**{'use_cuda': False}"),
    "\n    record_shapes=note(1),  # shapes\n    use_kineto=note(2),\n    use_cuda=note(0),  # device\n",
]
FLOWS = [
    "row = prof.key_averages()[0]",
    "row = [e for e in prof.function_events if e.cpu_parent is None][0]",
    "row = (lambda p: p.total_average())(prof)",
    "row = Holder(prof).first()",
    "row, _ = min(zip(prof.key_averages(), range(9)), key=lambda pair: pair[0].cuda_time + pair[1])",
]
PRELUDE = """
from torch import ones  # é
def note(value):
    print("evaluated", value)
    return value
class Holder:
    cuda_time_total = "mine"
    def __init__(self, prof):
        self.prof = prof
    def first(self):
        return self.prof.key_averages()[0]
"""


def block(rng, number):
    statement, prefix = rng.choice(IMPORTS)
    imports = rng.choice(GUARDS).format(statement, indented=textwrap.indent(statement, "    "))
    body = (
        f"with {prefix}profile({rng.choice(ARGUMENTS)}) as prof:  # block {number}\n"
        f"    with {prefix}record_function('label'):\n        ones(2)\n"
        f"{rng.choice(FLOWS)}\nprint(row.key, row.count, row.cuda_time_total == 0, Holder.cuda_time_total)\n"
    )
    clash = rng.choice(["", "opscope = 'mine'\n", "compat_profiler = torch_record_function = 1\n"])
    outside, inside = rng.choice(
        [(f"{imports}\n{clash}{body}", "pass"), (imports, clash + body), ("", f"{imports}\n{clash}{body}")]
    )
    return f"{outside}\ndef function{number}():\n{textwrap.indent(inside, '    ')}\nfunction{number}()\n"


def output_of(path):
    printed = io.StringIO()
    with contextlib.redirect_stdout(printed):
        exec(compile(path.read_bytes(), path, "exec"), {"__name__": "program"})
    return printed.getvalue()


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(120))
def test_behaviour_comments_and_style_survive(seed, tmp_path, capsys):
    rng = random.Random(seed)
    text = PRELUDE + "".join(block(rng, number) for number in range(rng.randint(1, 3)))
    newline, indent = rng.choice(["\n", "\r\n"]), rng.choice(["    ", "\t"])
    header, encoding = rng.choice([("", "utf-8"), ("", "utf-8-sig"), ("# coding: latin-1", "latin-1")])
    original = (header + text).replace("    ", indent).replace("\n", newline).encode(encoding)
    path = tmp_path / "program.py"
    path.write_bytes(original)
    compat.install()
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            expected = output_of(path)
    finally:
        compat.uninstall()

    target = rng.choice(["opscope", "opscope", "torch"])
    status = main([str(path), "--to", target])
    migrated = path.read_bytes()
    assert status == 0 or (target == "torch" and b"**{" in original), capsys.readouterr().out
    assert sorted(re.findall(rb"#(?! noqa: F401).*", migrated)) == sorted(re.findall(rb"#.*", original))
    assert migrated.startswith(f"{header}{newline}".encode(encoding))
    assert "import ones  # é".encode(encoding.removesuffix("-sig")) in migrated
    assert set(re.findall(rb"\r?\n", migrated)) == {newline.encode()}
    assert indent == "    " or b"    " not in migrated
    assert (main([str(path), "--to", target]), path.read_bytes()) == (status, migrated)
    if status == 0:
        with warnings.catch_warnings():
            warnings.simplefilter(
                "ignore" if b"opscope_compat" in migrated else "error", compat.ProfilerDeprecationWarning
            )
            assert output_of(path) == expected
