"""Where profilers and their results go, and what follows from it."""

import textwrap

import pytest

START = (
    "import torch\nwith torch.autograd.profiler.profile() as prof:\n    pass\nrows = prof.key_averages()\n"
)


def after_start(code):
    return START + textwrap.dedent(code).lstrip("\n")


@pytest.mark.parametrize(
    "code",
    [
        "max(rows, key=lambda r: r.cuda_time).cuda_time_total",
        "for i, (a, b) in enumerate(zip(rows, rows)): b.cuda_time",
        "{r.key: r for r in rows}['a'].cuda_time",
        "for key, row in dict((r.key, r) for r in rows).items(): row.cuda_time",
        "import collections\nby = collections.defaultdict(list)\nby[0].append(rows[0])\n[r.cuda_time for r in by[0]]",
        "def gen():\n    yield from prof.function_events\nnext(gen()).cpu_parent.cpu_children[0].cuda_time",
        "def f(*found, **named): return found[0].cuda_time + named['a'].cuda_time\nf(rows[0], a=rows[1])",
        "class A:\n    def __init__(s, r): s._r = r\n    @property\n    def r(s): return s._r\nA(rows[0]).r.cuda_time",
        "class A:\n    def keep(s, r): s.r = r\nclass B(A):\n    def use(s): return s.r.cuda_time\nb = B(); b.keep(rows[0]); b.use()",
        "@dataclass\nclass A:\n    n: int\n    row: object\nA(1, rows[0]).row.cuda_time",
        "import operator\nsorted(rows, key=operator.attrgetter('cuda_time'))",
        "hasattr(rows[0], 'cuda_time') and getattr(rows[0], \"self_cuda_memory_usage\", 0)",
        "item = object()\nfor item in rows: item.cuda_time",
        "print(f'{rows[0].cuda_time:.1f} é {rows[1].cuda_time_str}')",
        "def ready(p): p.key_averages()[0].cuda_time\ntorch.profiler.profile(on_trace_ready=ready)",
        "def f(p: torch.profiler.profile): return p.events()[0].cuda_time",
        "import contextlib\n@contextlib.contextmanager\ndef c():\n    yield prof\nwith c() as p: p.total_average().cuda_time",
        "import contextlib\nwith (prof if a else contextlib.nullcontext()) as p: p.total_average().cuda_time",
    ],
)
def test_followed(code, migrate):
    outcome = migrate(after_start(code))
    assert "cuda" not in outcome.code
    assert outcome.statuses == {"rewritten"}


def test_followed_across_files_that_never_mention_the_profiler(migrate):
    outcome = migrate(
        {
            "src/app/__init__.py": "",
            "src/app/make.py": "import torch\ndef make():\n    return torch.autograd.profiler.profile()\n",
            "src/app/pick.py": "def first(items):\n    return items[0]\n",
            "src/app/show.py": "def show(row):\n    print(row.cuda_time)\n",
            "src/app/glue.py": "from . import make\ndef run(f):\n    with make.make() as p:\n        f(p)\n",
            "main.py": "from app import glue, pick, show\nglue.run(lambda p: show.show(pick.first(p.function_events)))\n",
        }
    )
    assert "row.device_time" in outcome.files["src/app/show.py"]
    assert "p.events()" in outcome.code
    assert outcome.statuses == {"rewritten"}


@pytest.mark.parametrize(
    "code",
    [
        "class Stats:\n    def __init__(self): self.cuda_time = 0\nStats().cuda_time",
        "import types\nfor row in rows: pass\nfor row in [types.SimpleNamespace(cuda_time=1)]: row.cuda_time",
        "import collections\nT = collections.namedtuple('T', 'cuda_time')\nT(1).cuda_time",
        "args.use_cuda, window.handle, timer.interval, span.duration_us",
    ],
)
def test_look_alikes_are_not_touched(code, migrate):
    outcome = migrate(after_start(code))
    assert outcome.code.endswith(code)
    assert outcome.statuses == {"rewritten"}


@pytest.mark.parametrize(
    "code",
    [
        "def f(row): return row.cuda_time",
        "import pickle\npickle.loads(b)[0].cuda_time",
        "def f(e): return e.duration_us()",
    ],
)
def test_the_unprovable_is_reported(code, migrate):
    outcome = migrate(code)
    assert (outcome.code, outcome.statuses) == (code, {"manual"})


@pytest.mark.parametrize(
    ("code", "reason"),
    [
        ("rows.table().splitlines()", "text is parsed"),
        ("import re\nre.findall('x', f'{prof}')", "text is parsed"),
        ("'Kb' in rows.table()", "old spelling"),
        ("prof.export_chrome_trace(path)\nopen(path).read()", "read back"),
        ("prof.export_chrome_trace('a.json.gz')", "compress"),
        ("import theirs\ntheirs.report([prof])", "passed to report()"),
        ("def for_others(): return rows", "returned by for_others"),
        ("prof.kineto_results", "kineto_results"),
        ("prof.function_events.pop()", "pop"),
        ("prof.function_events = []", "assigned"),
        ("events = prof.function_events\nevents is None", "None until"),
        ("if prof.function_events: pass", "tested"),
        ("rows[0].stack[0]", "stack"),
        ("f'{rows[0].cpu_time_total:d}'", "integer"),
        ("f'{rows[0].cuda_time=}'", "cannot be renamed"),
        ("for name in ('cuda_time',): getattr(rows[0], name)", "computed"),
        ("class S:\n    cuda_time = 0\nfor r in [rows[0], S()]: r.cuda_time", "cannot be renamed"),
        ("rows[0].cuda_time  # opscope: ignore", "kept as it is"),
    ],
)
def test_shimmed_with_the_reason(code, reason, migrate):
    outcome = migrate(after_start(code))
    assert outcome.code.endswith(code)
    assert "with profiler.profile()" in outcome.code
    assert outcome.statuses <= {"shimmed", "kept"}
    assert reason in outcome.findings[0].message


def test_profilers_that_meet_share_a_fate(migrate):
    outcome = migrate("""
        from torch.autograd import profiler
        def count(prof):
            return len(prof.function_events)
        count(profiler.profile()), count(profiler.profile(**options))
    """)
    assert outcome.statuses == {"shimmed"}
    assert "prof.function_events" in outcome.code


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("x = prof.function_events is None", "x = not prof.has_result"),
        ("x = 1 + ((prof.function_events) is not None)", "x = 1 + ((prof.has_result))"),
        ("x = not prof.use_cuda", 'x = not (prof.use_device == "cuda")'),
        ('f"{prof.use_cuda}"', "f\"{prof.use_device == 'cuda'}\""),
        (
            "x = 2 ** e.duration_us() - -e.start_us()",
            "x = 2 ** (e.duration_ns() // 1000) - -(e.start_ns() // 1000)",
        ),
        ("x = e.start_us().bit_length()", "x = (e.start_ns() // 1000).bit_length()"),
        (
            "with torch.profiler.record_function('a') as r: r.handle",
            "with torch.profiler.record_function('a') as r: r.record",
        ),
    ],
)
def test_expressions_keep_their_precedence(before, after, migrate):
    event = "e = torch.profiler.profile().profiler.kineto_results.events()[0]\n"
    assert migrate(after_start(event + before)).code.endswith("\n" + after)
