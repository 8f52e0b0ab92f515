"""torch's CUDA memory snapshots, in the form that `torch.cuda.memory._snapshot` documents."""

import os
import pickle

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import opscope
from opscope.cli import main

MB = 2**20
FORWARD = [
    {"filename": "??", "line": 0, "name": "c10::cuda::malloc"},
    {"filename": "/env/site-packages/torch/nn/modules/module.py", "line": 7, "name": "_call_impl"},
    {"filename": "/work/train.py", "line": 12, "name": "main"},
]


def snapshot(sizes, lost=0, failure=0):
    """A positive size allocates, and 0 frees the oldest block. Return the snapshot and its peak."""
    live, entries, totals = {}, [], [0]
    for position, size in enumerate(sizes):
        if size:
            address = 1 + next(address for address in range(len(live) + 1) if address + 1 not in live)
            live[address] = size
            entries.append([{"action": "alloc", "addr": address, "size": size}])
        elif live:
            address = next(iter(live))
            facts = {"addr": address, "size": live.pop(address)}
            entries.append([{"action": action, **facts} for action in ("free_requested", "free_completed")])
        else:
            entries.append([])
        totals.append(sum(live.values()))
        entries[-1] = [
            entry | {"frames": FORWARD, "time_us": 10**15 + position // 3} for entry in entries[-1]
        ]
    history = [entry for group in entries[lost:] for entry in group]
    history += [{"action": "oom", "size": failure, "device_free": 0, "frames": FORWARD}] * bool(failure)
    blocks = [
        {
            "address": address,
            "size": size + 9,
            "requested_size": size,
            "state": "active_allocated",
            "frames": FORWARD,
        }
        for address, size in live.items()
    ]
    segment = {"device": 1, "address": 1, "total_size": 1000 * MB, "blocks": blocks}
    return {"segments": [segment], "device_traces": [[], history]}, max(totals[min(lost, len(sizes)) :])


def saved(content, folder):
    (folder / "snapshot.pickle").write_bytes(pickle.dumps(content))
    return folder / "snapshot.pickle"


@settings(derandomize=True, max_examples=60, deadline=None)
@given(st.lists(st.sampled_from([0, 0, 512, 1000, MB]), max_size=30), st.integers(0, 10))
def test_the_peak_is_the_sum_of_the_live_blocks_even_if_the_history_lost_its_start(
    tmp_path_factory, sizes, lost
):
    content, peak = snapshot([*sizes, 7], lost)
    profile = opscope.load(saved(content, tmp_path_factory.getbasetemp()))
    assert profile.memory().peak == profile.memory().peak_by_role()["activation"] == peak
    assert sum(holding.bytes for holding in profile.trace.info.status.shortage.holdings) == peak


def test_the_commands(tmp_path, capsys):
    path = str(saved(snapshot([300 * MB, 200 * MB, 0], failure=400 * MB)[0], tmp_path))
    for command in (
        ["explain", path],
        ["report", path],
        ["report", path, "--html", str(tmp_path / "page.html")],
    ):
        assert main(command) == 0
    printed = capsys.readouterr().out
    assert printed.startswith(
        "1. out_of_memory: /work/train.py(12): main\n   A request for 400.00 MB on cuda:1 failed"
    )
    assert "fragmentation: 800.00 MB is free" in printed and "Tensors held 200.00 MB" in printed


def test_a_pickle_that_names_a_function_is_refused_without_calling_it(tmp_path):
    class Call:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "called"),)

    with pytest.raises(opscope.FormatError, match=r"names \w+\.mkdir, so it is refused"):
        opscope.load(saved({"segments": [Call()]}, tmp_path))
    assert not (tmp_path / "called").exists()


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (pickle.dumps([1]), "not a CUDA memory snapshot"),
        (pickle.dumps(snapshot([5])[0])[:-20], "truncated"),
        (pickle.dumps({"segments": [], "device_traces": [[{"action": "alloc"}] * 999] * 99}), "repeats"),
        (pickle.dumps({"segments": []}), "no memory in use"),
    ],
    ids=["other", "cut", "repeats", "empty"],
)
def test_bad_snapshots(content, words, tmp_path):
    (tmp_path / "bad").write_bytes(content)
    with pytest.raises(opscope.FormatError, match=words):
        opscope.load(tmp_path / "bad")
