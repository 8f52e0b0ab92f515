"""The tables on a job that has stopped: where its threads were, and what its memory held."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from opscope.analysis.endings.live import live_in
from opscope.analysis.endings.places import Places
from opscope.analysis.endings.post_mortem import LiveSummary
from opscope.analysis.endings.process import Process
from opscope.analysis.explain.verdicts import HANG, Verdicts
from opscope.analysis.ranks.wording import as_ranges
from opscope.formats.section import Column, Section
from opscope.formats.table import one_line
from opscope.trace.trace import Trace
from opscope.units import format_count, format_fraction, format_memory

_MOST_ROWS = 10
_THREADS = Section(
    name="threads",
    title="Threads",
    columns=(
        Column("thread", "Thread", is_text=True),
        Column("where", "Line", is_text=True),
        Column("op", "Op", is_optional=True, is_text=True),
        Column("stack"),
    ),
    rows=(),
    when_empty="The profile has no stacks of threads. opscope run saves them when a job stalls or fails.",
)
_LIVE = Section(
    name="live",
    title="Live memory",
    columns=(
        Column("where", "Line", is_text=True),
        Column("role", "Role", is_text=True),
        Column("module", "Module", is_text=True),
        Column("bytes", "Live", format_memory, has_bars=True),
        Column("blocks", "Blocks", format_count),
    ),
    rows=(),
    sorted_by="bytes",
    when_empty="The profile has no list of live memory. opscope run saves one when memory runs out.",
)


def thread_section(trace: Trace) -> Section:
    status = trace.info.status
    if status is None:
        return _THREADS
    places = Places(status)
    stacks = []
    if status.ending and status.ending.stack:
        stacks.append((f"the one that raised {status.ending.error}", places.of_error, ""))
    for thread in sorted(status.threads, key=lambda thread: (thread.process != status.pid, thread.id)):
        name = f"thread {thread.id}" if thread.process == status.pid else f"worker {thread.process}"
        stacks.append(("main" if thread.id == status.pid else name, thread.line, thread.op))
    rows = [
        {"thread": name, "where": places.name(line), "op": op, "stack": "\n".join(places.stack(line)[::-1])}
        for name, line, op in stacks
        if places.stack(line)
    ]
    texts = (
        "\n  ".join(
            map(one_line, [row["thread"] + (row["op"] and f", in {row['op']}"), *row["stack"].split("\n")])
        )
        for row in rows
    )
    return replace(
        _THREADS, rows=rows, conclusion="\n".join(["", "Each stack has its innermost call first.", *texts])
    )


def live_section(trace: Trace) -> Section:
    status = trace.info.status
    if status is None or status.shortage is None:
        return _LIVE
    rows: dict[tuple[str, str, str], list[int]] = defaultdict(lambda: [0, 0])
    for part in live_in(status, status.shortage, Places(status)):
        sums = rows[part.place, part.role, part.module]
        sums[0] += part.holding.bytes
        sums[1] += part.holding.blocks
    keys = [column.key for column in _LIVE.columns]
    largest_first = sorted(rows.items(), key=lambda row: -row[1][0])
    moment = "its peak" if status.shortage.kind == "peak" else "the moment at which memory ran short"
    total = format_memory(sum(size for size, _ in rows.values()))
    return replace(
        _LIVE,
        rows=[dict(zip(keys, (*names, *sums), strict=True)) for names, sums in largest_first],
        conclusion=f"Tensors held {total} on {status.shortage.device} at {moment}.",
    )


def _live_parts(live: LiveSummary) -> list[Section]:
    sections = []
    for kind, parts in {"role": live.by_role, "module": live.by_module, "line": live.by_line}.items():
        title = f"{'At the peak' if live.is_at_peak else 'Live'} on {live.device}, by {kind}"
        columns = (
            Column("name", title, is_text=True),
            Column("bytes", "Size", format_memory, has_bars=True),
            Column("share", "Share", format_fraction),
        )
        rows = [{"name": name, "bytes": size, "share": size / max(live.total, 1)} for name, size in parts]
        conclusion = f"In all, {format_memory(live.total)}." if kind == "role" else ""
        sections.append(
            Section(name=f"live_{kind}", title=title, columns=columns, rows=rows, conclusion=conclusion)
        )
    return [section for section in sections if section.rows]


def _positions(processes: Sequence[Process]) -> Section:
    """Ranks that stand at the same place share a row."""
    ranks = defaultdict(list)
    for process in [process for process in processes if process.rank is not None] or processes:
        groups = [group for _, group in sorted(process.groups.items())]
        counts = (
            f"{group.entered:,}" + (f" with {as_ranges(sorted(group.ranks))}" if groups[1:] else "")
            for group in groups
        )
        entered = "; ".join(counts)
        ranks[process.place, process.op, entered].append(process.rank or 0)
    columns = (
        Column("ranks", "Ranks", is_text=True),
        Column("where", "Line", is_text=True),
        Column("op", "Op", is_optional=True, is_text=True),
        Column("collectives", "Collectives entered", is_optional=True, is_text=True),
    )
    rows = [
        {"ranks": as_ranges(sorted(alike)), "where": place, "op": op, "collectives": entered}
        for (place, op, entered), alike in sorted(ranks.items(), key=lambda row: len(row[1]))
    ]
    return Section(name="positions", title="Where each process stood", columns=columns, rows=rows).limited(
        _MOST_ROWS
    )


def evidence_of(verdicts: Verdicts, has_room: bool = False) -> list[Section]:
    """Return the tables that go with the findings. With room, one process gets a table too."""
    if verdicts.of_memory and verdicts.of_memory.live:
        return _live_parts(verdicts.of_memory.live)
    has_hung = any(found.finding.cause == HANG for found in verdicts.found())
    return [_positions(verdicts.processes)] if has_hung and (has_room or len(verdicts.processes) > 1) else []
