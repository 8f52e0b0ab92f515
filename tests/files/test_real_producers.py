"""JSON traces as producers really write them: with defects, cut off, and in other dialects."""

import codecs
import gzip
import json
import random
import re
import zipfile

import pytest
import torch

import opscope
from support import samples


def event(name, ts, dur, cat="cpu_op", pid=1, tid=1, **args):
    return {"ph": "X", "cat": cat, "name": name, "pid": pid, "tid": tid, "ts": ts, "dur": dur, "args": args}


def document(count=300, indent=None):
    events = [event("mm", 100 * n, 40, note="plain") for n in range(count)]
    events[count // 2] = event("NAME", 100 * (count // 2), 40, note="VALUE", **{"Sequence number": 7})
    return json.dumps({"host_name": "HOST", "traceEvents": events, "after": 1}, indent=indent).encode()


@pytest.fixture
def load(tmp_path):
    def loaded(content, **options):
        (tmp_path / "trace").write_bytes(
            content if isinstance(content, bytes) else json.dumps(content).encode()
        )
        return opscope.load(tmp_path / "trace", **options)

    return loaded


def counts(prof):
    return {row.key: row.count for row in prof.key_averages()}


@pytest.mark.parametrize("indent", [None, 2])
@pytest.mark.parametrize(
    "name",
    [
        b'a "b" c',
        b'x", "y',
        b'odd"',
        b"C:\\dir\\u",
        b"a\tb\nc\x01",
        b"\xf3\x80",
        b"\xff}\xc3\xa9\xf3}\xef\xbf\xbd",
        b'{"a": {}}',
        b'a"}]',
        b'"},{"',
        b'{"name": "x", "pid": 1}',
    ],
)
def test_a_name_that_was_not_escaped_is_read_whole(name, indent, load):
    prof = load(document(indent=indent).replace(b"NAME", name))
    assert counts(prof) == {"mm": 299, name.decode(errors="replace"): 1}
    assert (prof.trace.info.repaired_events, prof.trace.info.gaps) == (1, ())


@pytest.mark.parametrize(
    ("old", "new", "kept", "note"),
    [
        (b'"VALUE"', b"", 1, None),
        (b'"VALUE"', b"NaN", 1, None),
        (b'"VALUE"', b'"a "b" c"', 1, "events that lost some arguments: 1"),
        (b'"VALUE"', b"nan", 1, "events that lost some arguments: 1"),
        (b'"ts": 15000', b'"ts": NaN', 0, "events left out: 1"),
        (b'"ts": 15000', b'"ts": \x00\x00', 0, "events left out: 1"),
        (b'"ts": 15000', b'"ts": "15000.000"', 1, None),
        (b'"HOST"', b'"a"b"', 1, "metadata entries left out: 1"),
    ],
)
def test_a_defect_costs_at_most_its_event(old, new, kept, note, load):
    prof = load(document().replace(old, new))
    assert (counts(prof)["mm"], counts(prof).get("NAME", 0), prof.trace.info.metadata["after"]) == (
        299,
        kept,
        1,
    )
    assert prof.trace.info.gaps == ((f"The file has invalid entries ({note}).",) if note else ())
    assert prof.trace.spans.sequence.max() == (7 if kept else -1)


@pytest.mark.parametrize("name", [b"NAME", b'a "b" c', b"\xff"])
@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_a_bom_and_crlf_change_nothing(name, pack, load):
    clean = document(indent=2).replace(b"NAME", name)
    expected = load(clean)
    prof = load(pack(codecs.BOM_UTF8 + clean.replace(b"\n", b"\r\n")))
    assert prof.table(row_limit=-1) == expected.table(row_limit=-1)
    assert prof.trace.info == expected.trace.info


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-le"])
@pytest.mark.parametrize(
    "text", [document().decode(), json.dumps([event("a", 0, 1)])], ids=["object", "array"]
)
def test_another_encoding_is_named_as_the_cause(text, encoding, load):
    with pytest.raises(opscope.FormatError, match="UTF-16, convert it to UTF-8"):
        load(text.encode(encoding), allow_truncated=True)


def test_metadata_that_has_lost_a_brace(load):
    prof = load(document(indent=2).replace(b'"HOST"', b'{"lr": 0.1, "opt": {"na'))
    assert counts(prof)["mm"] == 299
    assert "metadata entries left out" in prof.trace.info.gaps[0]


def test_valid_json_that_looks_like_the_end_of_an_event(load):
    tricky = {"list": [{"ph": "X"}, {"ph": "X"}] * 200, "text": '},{"ph": "X"}], "a": 1', 'odd"key': 1}
    events = [event("mm", 100 * n, 40, **tricky) for n in range(100)]
    prof = load({"config": {"traceEvents": [1]}, "traceEvents": events})
    assert (counts(prof), prof.trace.info.gaps) == ({"mm": 100}, ())
    assert prof.events()[99].args == tricky


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_a_cut_off_file_opens_only_on_request(pack, load):
    half = pack(document(3000))
    half = half[: len(half) // 3]
    with pytest.raises(opscope.FormatError, match=r"truncated.*--allow-truncated"):
        load(half)
    prof = load(half, allow_truncated=True)
    assert 500 < counts(prof)["mm"] < 1500
    assert "cut off" in prof.key_averages().table()


@pytest.mark.parametrize("ending", ["", ",", ",\n", ",]"])
def test_an_array_needs_no_closing_bracket(ending, load):
    prof = load((json.dumps([event("a", 0, 1), event("b", 5, 1)])[:-1] + ending).encode())
    assert (counts(prof), prof.trace.info.gaps) == ({"a": 1, "b": 1}, ())


def test_zstd_both_ways(load, tmp_path):
    load(document()).export_chrome_trace(tmp_path / "a.json.zst")
    packed = (tmp_path / "a.json.zst").read_bytes()
    assert packed.startswith(b"\x28\xb5\x2f\xfd")
    assert counts(load(packed))["mm"] == 299
    with pytest.raises(opscope.FormatError, match="truncated"):
        load(packed[:-5])


def test_begins_and_ends(load):
    marks = [("B", "outer", 0), ("B", "inner", 2), ("E", "", 5), ("E", "", 9), ("B", "open", 7)]
    prof = load([{"ph": phase, "name": name, "ts": ts} for phase, name, ts in marks])
    assert {row.key: row.cpu_time_total for row in prof.key_averages()} == {"outer": 9, "inner": 3, "open": 2}


def test_shapes_and_stacks_of_2021(load, tmp_path):
    args = {"Input dims": [[17, 5]], "Call stack": "net.py(12): forward;train.py(40): <module>"}
    load([event("aten::mm", 1, 5, "Operator", tid="3", **args)]).export_chrome_trace(tmp_path / "again.json")
    (op,) = opscope.load(tmp_path / "again.json").events()
    assert (op.input_shapes, op.stack) == ([[17, 5]], ["net.py(12): forward", "train.py(40): <module>"])


def times(prof):
    return {row.key: (row.self_cpu_time_total, row.self_device_time_total) for row in prof.key_averages()}


def test_the_old_arrays_cuda_lane_is_not_counted_twice(load):
    events = []
    for name, ts, dur, on_device in [("linear", 0, 30, 900), ("mm", 5, 20, 800)]:
        events += [
            event(name, ts, dur, None, "CPU functions"),
            event(name, ts + 50, on_device, None, "CUDA functions"),
        ]
    assert load(events).key_averages().table().endswith("total: 30.000us\nSelf CUDA time total: 900.000us\n")


def test_ascends_lanes_and_arrows(load, tmp_path):
    names = {1: "Python", 800: "Ascend Hardware", 900: "Overlap Analysis"}
    events = [
        event("aten::add", "1700000000000100.251", 12.5),
        event("Add", "1700000000000120.000", 300, None, 800),
        event("Free", "1700000000000420.000", 5000, None, 900),
        {"ph": "s", "cat": "async_npu", "id": "a", "pid": 1, "tid": 1, "ts": "1700000000000101"},
        {"ph": "f", "cat": "async_npu", "id": "a", "pid": 800, "tid": 1, "ts": "1700000000000120"},
        *(
            {"ph": "M", "name": "process_name", "pid": pid, "args": {"name": name}}
            for pid, name in names.items()
        ),
    ]
    prof = load(events)
    assert times(prof) == {"aten::add": (12.5, 300), "Add": (0, 300), "Free": (0, 0)}
    assert (prof.trace.info.start_ns, prof.trace.info.device) == (1700000000000100251, "npu")
    prof.export_chrome_trace(tmp_path / "again.json")
    assert times(opscope.load(tmp_path / "again.json")) == times(prof)


def test_nothing_on_a_devices_lane_is_cpu_time(load):
    events = [event("op", 0, 9), event("pe", 9, 5, "mtia_ccp_events", 0), event("new", 9, 7, None, 0, 2)]
    events += [event("Stream Sync", 20, 7, "cuda_sync", 3)]
    assert times(load(events)) == {"op": (9, 0), "pe": (0, 5), "new": (0, 0), "Stream Sync": (0, 0)}


def test_torchs_trace_gives_the_module_tree_and_backward_times(tmp_path, x):
    model = torch.nn.Sequential(
        torch.nn.Sequential(torch.nn.Linear(8, 8), torch.nn.Tanh()), torch.nn.Linear(8, 2)
    )
    with torch.profiler.profile(with_stack=True) as theirs:
        model(x).sum().backward()
    theirs.export_chrome_trace(str(tmp_path / "a.json"))
    with opscope.profile(with_stack=True) as ours:
        model(x).sum().backward()
    loaded = opscope.load(tmp_path / "a.json")
    for prof in (loaded, ours):
        shape = [(row.cls_name, row.depth, row.calls, row.backward_time > 0) for row in prof.modules()]
        expected = [("Sequential", 0), ("Sequential", 1), ("Linear", 2), ("Tanh", 2), ("Linear", 1)]
        assert shape == [(*row, 1, True) for row in expected]
    (node,) = [op for op in loaded.events() if op.name.endswith("function: TanhBackward0")]
    assert loaded.modules()[3].backward_time == pytest.approx(node.cpu_time_total)


@pytest.mark.parametrize("path", samples("other-traces/*.json.gz"))
def test_other_producers(path, tmp_path):
    stated = re.search(rf"`{path.name}`.*\| ([\d,.]+)[^|]*\|\n", path.with_name("README.md").read_text())[1]
    prof = opscope.load(path)
    work = sum(span.device_time_total for span in prof.events("device") if not span.is_user_annotation)
    assert work == pytest.approx(float(stated.replace(",", "")), abs=0.1)
    prof.export_chrome_trace(tmp_path / "again.json")
    assert opscope.load(tmp_path / "again.json").key_averages().table(
        row_limit=-1
    ) == prof.key_averages().table(row_limit=-1)


ODD_VALUES = [
    None,
    True,
    -1,
    2**63,
    2**70,
    1e300,
    "",
    "9" * 30,
    "\ud800",
    [],
    [[["a"]]],
    {},
    {"a": []},
    "X",
    "B",
    "M",
]


def seed_trace():
    shapes = {
        "Input Dims": [[2]],
        "Input type": ["float"],
        "Concrete Inputs": ["1"],
        "Call stack": "a;b",
        "flops": 2,
    }
    ids = {"External id": 1, "correlation": 3}
    return {
        "baseTimeNanoseconds": 5,
        "distributedInfo": {"rank": 0, "world_size": 2},
        "opscope": {"profiler": "native", "start_ns": 1, "end_ns": 99, "device": "cuda"},
        "traceEvents": [
            event("op", 1, 20, **shapes, **{"External id": 1, "Sequence number": 1, "Fwd thread id": 0}),
            event("launch", 2, 3, "cuda_runtime", **ids),
            event("kernel", 9, 3, "kernel", 0, 7, grid=[1], **ids),
            event("nn.Module: A_0", 0, 30, "python_function"),
            event("[memory]", 3, 0, Bytes=4, Addr=8, **{"Device Type": 0, "Device Id": -1}) | {"ph": "i"},
            event("ac2g", 2, 0, "ac2g") | {"ph": "s", "id": 3},
            {"ph": "M", "name": "thread_name", "pid": 1, "tid": 1, "args": {"name": "main", "thread": 1}},
        ],
    }


def with_an_odd_value(value, chance):
    holders, pending = [], [value]
    while pending:
        holder = pending.pop()
        keys = holder if isinstance(holder, dict) else range(len(holder))
        holders += [(holder, key) for key in keys]
        pending += [holder[key] for key in keys if isinstance(holder[key], dict | list)]
    holder, key = chance.choice(holders)
    holder[key] = json.loads(json.dumps(chance.choice(ODD_VALUES)))
    return value


def with_damaged_bytes(data, chance):
    for _ in range(chance.randint(1, 4)):
        at = chance.randrange(len(data))
        data = (
            data[:at]
            + bytes(chance.choices(b'"{}[],:\\\x00\xff9e-', k=chance.randrange(3)))
            + data[at + chance.randrange(3) :]
        )
    return data


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_any_json_gives_a_result_or_a_format_error(load, tmp_path):
    chance, opened = random.Random(15), 0
    for attempt in range(900):
        text = json.dumps(with_an_odd_value(seed_trace(), chance)).encode()
        try:
            prof = load(with_damaged_bytes(text, chance) if attempt % 2 else text, allow_truncated=True)
        except opscope.FormatError:
            continue
        prof.key_averages(True, 2).table()
        if attempt % 3 == 1:
            prof.export_html(tmp_path / "page.html")  # which takes every analysis
        if attempt % 3 == 0:
            prof.export_chrome_trace(tmp_path / "again.json")
            json.loads((tmp_path / "again.json").read_text(), parse_constant=pytest.fail)
            assert len(opscope.load(prof.save(tmp_path / "again.opscope")).trace) == len(prof.trace)
        opened += 1
    assert opened > 600


@pytest.mark.slow
def test_no_flipped_bit_of_a_saved_profile_gives_other_numbers(load, tmp_path):
    good = load(seed_trace()).save(tmp_path / "a.opscope").read_bytes()
    table, chance = load(good).key_averages().table(), random.Random(15)
    for at in range(len(good)):
        try:
            found = load(good[:at] + bytes([good[at] ^ 1 << chance.randrange(8)]) + good[at + 1 :])
        except opscope.FormatError:
            continue
        assert found.key_averages().table() == table, at


@pytest.mark.slow
def test_any_header_gives_a_result_or_a_format_error(load, tmp_path):
    with zipfile.ZipFile(load(seed_trace()).save(tmp_path / "a.opscope")) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    chance, refused = random.Random(15), 0
    for _ in range(600):
        header = json.dumps(with_an_odd_value(json.loads(members["opscope.json"]), chance))
        with zipfile.ZipFile(tmp_path / "b.opscope", "w") as archive:
            for name, data in (members | {"opscope.json": header}).items():
                archive.writestr(name, data)
        try:
            opscope.load(tmp_path / "b.opscope").key_averages().table()
        except opscope.FormatError:
            refused += 1
    assert refused > 300
