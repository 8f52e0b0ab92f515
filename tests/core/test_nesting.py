"""Seeded random traces against a reference that looks at every pair of events."""

import random

import pytest

from opscope import Profile
from opscope.trace.builder import TraceBuilder
from opscope.trace.contents import TraceInfo
from opscope.trace.records import Signature, Track
from opscope.trace.trace import concatenate


def random_spans(seed):
    """Short times, so that ties, instants and partial overlaps are common."""
    rng = random.Random(seed)
    spans = {}
    for _ in range(rng.randint(1, 120)):
        start = rng.randint(0, 60)
        place = (rng.randint(0, 2), start, start + rng.choice([0, 1, 2, 5, 20, 60]))
        spans[place] = {"name": rng.choice("abc"), "is_async": rng.random() < 0.1}
    return [dict(zip(("track", "start", "end"), place, strict=True), **rest) for place, rest in spans.items()]


def naive_tree(spans):
    spans = sorted(spans, key=lambda span: (span["track"], span["start"], -span["end"]))
    for at, span in enumerate(spans):
        around = [
            other
            for other in spans[:at]
            if other["track"] == span["track"] and not other["is_async"] and not span["is_async"]
            if other["end"] >= span["end"] and other["end"] > span["start"]
        ]
        span["parent"] = around[-1] if around else None

    def children(span):
        return [other for other in spans if other["parent"] is span]

    for span in spans[:]:
        parent = span["parent"]
        if parent and parent["name"] == span["name"] and len(children(parent)) == 1:
            for child in children(span):
                child["parent"] = parent
            spans = [other for other in spans if other is not span]
    for span in spans:
        inside = sum(child["end"] - child["start"] for child in children(span))
        span["self"] = 0 if span["is_async"] else span["end"] - span["start"] - inside
    return spans


def trace_of(spans):
    builder = TraceBuilder()
    for span in spans:
        signature = builder.signatures[Signature(span["name"])]
        track = builder.tracks[Track(0, span["track"], span["track"])]
        times = (span["start"] * 1000, span["end"] * 1000)
        builder.spans.append((*times, signature, track, -1, 0, span["is_async"], -1, -1, 0))
    return builder.build(TraceInfo())


@pytest.mark.parametrize("seed", range(150))
def test_parents_and_self_time(seed):
    spans = random_spans(seed)
    prof, expected = Profile(trace_of(spans)), naive_tree(spans)

    def place(span):
        return span and (span["track"], span["start"], span["end"])

    def where(event):
        return event and (event.thread, *event.time_range)

    assert {
        where(event): (where(event.cpu_parent), event.self_cpu_time_total) for event in prof.events()
    } == {place(span): (place(span["parent"]), span["self"]) for span in expected}
    twice = Profile(concatenate([prof.trace, prof.trace]))
    for factor, rows in ((1, prof.key_averages()), (2, twice.key_averages())):
        for row in rows:
            mine = [span for span in expected if span["name"] == row.key]
            assert row.count == factor * len(mine)
            assert row.self_cpu_time_total == factor * sum(span["self"] for span in mine)
            assert row.cpu_time_total == factor * sum(span["end"] - span["start"] for span in mine)


def test_a_deep_chain_and_a_wide_parent():
    chain = [{"name": "ab"[at % 2], "start": at, "end": 100_000 - at} for at in range(20_000)]
    wide = [{"name": "c", "start": 30_000 + at, "end": 30_001 + at} for at in range(40_000)]
    prof = Profile(trace_of([span | {"track": 0, "is_async": False} for span in chain + wide]))
    assert prof.self_cpu_time_total == 100_000
    assert len(prof.events()[19_999].cpu_children) == 40_000
