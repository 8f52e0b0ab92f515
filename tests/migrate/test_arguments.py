import pytest

CPU, EVENTS = 'activities=["cpu"]', 'state="cuda_events"'
TORCH_CPU = "activities=[torch.profiler.ProfilerActivity.CPU]"


def migrated_call(migrate, arguments, **options):
    code = migrate(f"import torch\nx = torch.autograd.profiler.profile({arguments})\n", **options).code
    return code.partition("x = ")[2].rstrip("\n")


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("on(), record_shapes=s()", f"enabled=on(), {CPU}, record_shapes=s()"),
        ("use_cuda=True, use_kineto=True", 'activities=["cpu", "cuda"]'),
        ("use_cuda=a if b else c", f'activities=["cpu", "cuda"] if (a if b else c) else ["cpu"], {EVENTS}'),
        (
            "use_kineto=k(), use_cuda=True",
            'state="trace" if k() else "cuda_events", activities=["cpu", "cuda"]',
        ),
        ("use_cuda=(g := f())", f'activities=["cpu", "cuda"] if (g := f()) else ["cpu"], {EVENTS}'),
        ("on := f()", f"enabled=(on := f()), {CPU}"),
        ("with_modules=False, use_cpu=True, use_cuda = False", 'activities = ["cpu"]'),
        (
            "\n    record_shapes=True,  # shapes\n    use_cuda=gpu,  # if any\n",
            "\n    record_shapes=True,  # shapes\n"
            f'    activities=["cpu", "cuda"] if gpu else ["cpu"],  # if any\n    {EVENTS},\n',
        ),
        (
            "\n    use_cuda=False,  # one\n    use_kineto=True,  # two\n    with_flops=True\n",
            f"\n    {CPU},  # one\n    # two\n    with_flops=True\n",
        ),
        ("\r\n\tuse_cuda=True,\r\n", f'\r\n\tactivities=["cpu", "cuda"],\r\n\t{EVENTS},\r\n'),
    ],
)
def test_to_opscope(before, after, migrate):
    assert migrated_call(migrate, before) == f"opscope.profile({after})"


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("record_shapes=True", f"torch.profiler.profile({TORCH_CPU}, record_shapes=True)"),
        ("use_cuda=gpu", 'torch.autograd.profiler.profile(use_device="cuda" if gpu else None)'),
        ("flag, use_cuda=False", "torch.autograd.profiler.profile(flag)"),
        ("with_stack=True", "torch.autograd.profiler.profile(with_stack=True)"),
    ],
)
def test_to_torch(before, after, migrate):
    assert migrated_call(migrate, before, target="torch") == after


@pytest.mark.parametrize(
    "use",
    [
        "class Mine(profile): ...",
        "profile().export_chrome_trace(folder / 'a.json')",
        "try:\n    profile().table()\nexcept RuntimeError: ...",
    ],
)
def test_to_torch_never_shims(use, migrate):
    code = f"from torch.autograd.profiler import profile\n{use}\n"
    outcome = migrate(code, target="torch")
    assert (outcome.code, outcome.statuses) == (code, {"manual"})


@pytest.mark.parametrize("use", ["print(p, len(p.function_events))", "map(str, [p])", "'{x}'.format(x=p)"])
def test_to_torch_keeps_a_profile_that_is_printed(use, migrate):
    code = f"import torch\nwith torch.autograd.profiler.profile() as p:\n    pass\n{use}\n"
    assert migrate(code, target="torch").code == code


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (
            "torch.profiler.profile().events().table(None, 5, 75, 'title', True)",
            "75, header='title', top_level_events_only=True)",
        ),
        (
            "torch.autograd.ProfilerConfig(state, a, b, c, d)",
            "d, False, torch._C._profiler._ExperimentalConfig())",
        ),
        (f"torch.profiler.profile({TORCH_CPU}, use_cuda=False)", f"({TORCH_CPU})"),
        (
            "torch._C._profiler._ExperimentalConfig(verbose=True, adjust_profiler_step=False)",
            "torch._C._profiler._ExperimentalConfig(verbose=True)",
        ),
        ("torch._C._autograd._ExperimentalConfig([], False)", "torch._C._profiler._ExperimentalConfig()"),
        (
            "torch.autograd.profiler.EventList([], use_cuda=gpu)",
            'EventList([], use_device="cuda" if gpu else None)',
        ),
    ],
)
def test_other_callees(before, after, migrate):
    assert migrate(f"import torch\n{before}\n").code.endswith(after + "\n")


@pytest.mark.parametrize(
    "files",
    [
        {"main.py": "from torch.profiler import profile as make\nmake(use_cuda=False)\n"},
        {"main.py": "import torch\nclass Mine(torch.profiler.profile): ...\nMine(use_cuda=False)\n"},
        {
            "main.py": "import torch\nclass A(torch.profiler.profile):\n    def f(s): super().__init__(use_cuda=0)\n"
        },
        {
            "main.py": "import lib\nlib.profile(use_cuda=False)\n",
            "lib.py": "from torch.profiler import profile\n",
        },
    ],
)
def test_every_way_to_call_the_new_profile(files, migrate):
    outcome = migrate(files)
    assert "use_cuda" not in outcome.code
    assert outcome.statuses == {"rewritten"}


def test_an_experimental_option_that_is_on_and_gone_is_reported(migrate):
    outcome = migrate("import torch\ntorch._C._profiler._ExperimentalConfig(adjust_profiler_step=True)\n")
    assert [(one.status.value, "adjust_profiler_step" in one.message) for one in outcome.findings] == [
        ("manual", True)
    ]
