import inspect
import pickle
import warnings

import pytest
import torch

import compat
from compat.autograd import profiler as drop_in
from opscope_compat.moves import OLD_MODULES
from support import run_code


def snapshot():
    import torch.autograd.profiler_legacy

    modules = [torch.autograd, torch._C._autograd, torch.profiler, *(eval(name) for name in OLD_MODULES)]
    classes = [value for module in modules for value in vars(module).values() if inspect.isclass(value)]
    return [
        {name: value for name, value in vars(owner).items() if name != "__new__"}
        for owner in modules + classes
    ]


def test_uninstall_puts_everything_back():
    before = snapshot()
    compat.install()
    compat.install()
    assert all(
        after[name] is value
        for was, after in zip(before[:6], snapshot(), strict=False)
        for name, value in was.items()
        if name not in ("__all__", "_disable_profiler", "_build_table", "_format_memory")
    )
    compat.uninstall()
    compat.uninstall()
    assert snapshot() == before
    assert type(torch.autograd.profiler.profile()) is torch.autograd.profiler.profile
    assert not hasattr(torch.autograd.profiler, "format_time")


@pytest.mark.filterwarnings("ignore::compat.ProfilerDeprecationWarning")
def test_cycles_of_install_and_uninstall(x):
    theirs = torch.autograd.profiler.profile
    keywords = list(inspect.signature(theirs).parameters)
    for _ in range(3):
        compat.install()
        with theirs(use_cuda=False) as prof:
            x.neg()
        compat.uninstall()
        assert prof.key_averages()[0].cuda_time_total == prof.function_events[0].cuda_memory_usage == 0
        assert list(inspect.signature(theirs).parameters) == keywords


def test_the_label_compiles_and_is_recorded(old, x):
    def forward(batch):
        with old.profiler.record_function("inside"):
            return batch.neg()

    compiled = torch.compile(forward, fullgraph=True, backend="eager")
    compiled(x)
    with old.profiler.profile() as prof:
        compiled(x)
    assert "aten::neg" in [row.key for row in prof.key_averages()]


def test_callers_written_for_todays_torch(old, x):
    with old.profiler.profile(use_kineto=True, record_shapes=True) as prof:
        with old.profiler.record_function("label"):
            x.sum(1)
        prof.toggle_collection_dynamic(False, [torch.profiler.ProfilerActivity.CPU])
        x.neg()
    fast = prof.key_averages(group_by_overload_name=True)
    label, op = prof.function_events[:2]
    assert (label.is_user_annotation, op.is_user_annotation, op.concrete_inputs[1]) == (True, False, [1])
    assert fast.table() == prof.key_averages(group_by_overload_name=True).table()
    assert fast[0].is_user_annotation
    assert "aten::neg" not in prof.table(max_name_column_width=30)


@pytest.mark.filterwarnings("ignore::compat.ProfilerDeprecationWarning")
def test_old_and_new_keywords_together(installed, x):
    with torch.autograd.profiler.profile(use_cuda=False, use_device=None) as prof:
        x.neg()
    prof._check_finish()
    assert (prof.use_cuda, prof.key_averages()[0].cuda_time_total) == (False, 0)


def test_torch_behaves_as_before_and_triggers_no_warning(installed, x):
    model = torch.nn.Linear(8, 2)
    optimizer = torch.optim.Adam(model.parameters())

    def forward(batch):
        with torch.autograd.profiler.record_function("forward"):
            return model(batch).sum()

    compiled = torch.compile(forward, fullgraph=True, backend="eager")
    with warnings.catch_warnings():
        warnings.simplefilter("error", compat.ProfilerDeprecationWarning)
        with torch.profiler.profile(profile_memory=True) as prof:
            for batch in torch.utils.data.DataLoader(x, batch_size=4):
                compiled(batch).backward()
                optimizer.step()
        rows = prof.key_averages()
        assert pickle.loads(pickle.dumps(rows)).table(sort_by="cuda_time_total") == rows.table(
            sort_by="cuda_time_total"
        )
        assert type(pickle.loads(pickle.dumps(rows))) is type(rows) is torch.autograd.profiler_util.EventList
        assert (
            type(prof.profiler)
            is type(torch.autograd.profiler.profile(use_device=None))
            is torch.autograd.profiler.profile
        )


@pytest.mark.filterwarnings("ignore")
@pytest.mark.skipif(not hasattr(torch.jit, "script"), reason="this torch has no TorchScript")
def test_labels_still_script(tmp_path):
    (tmp_path / "scripted.py").write_text(
        "import compat, torch\ncompat.install()\n@torch.jit.script\ndef f(x):\n"
        "    with torch.autograd.profiler.record_function('a'):\n        return x + 1\nprint(int(f(torch.ones(1))))"
    )
    assert run_code("import scripted", cwd=tmp_path).stdout == "2\n"


@pytest.mark.slow
def test_before_torch_is_imported():
    run_code("""
        import importlib.util, os, sys, compat
        compat.install()
        assert importlib.util.find_spec("torch") and "torch" not in sys.modules and "numpy" not in sys.modules
        os.environ["OMP_NUM_THREADS"] = "1"
        import torch
        assert torch.get_num_threads() == 1 and type(torch.__loader__).__name__ == "SourceFileLoader"
        assert torch.autograd.profiler.format_time(1) == "1.000us"
    """)


@pytest.mark.slow
def test_when_torch_has_deleted_more():
    done = run_code("""
        import sys, torch, torch.autograd.profiler as P
        del P.load_nvprof, P.parse_nvprof_trace, P.EnforceUnique
        P.__all__[:] = [name for name in P.__all__ if hasattr(P, name)]
        vars(torch.autograd).pop("profiler_legacy", None)
        sys.modules["torch.autograd.profiler_legacy"] = None
        for module in (torch.autograd, torch._C._autograd):
            for name in ("_enable_profiler_legacy", "_disable_profiler_legacy", "ProfilerEvent"):
                delattr(module, name)

        import compat
        compat.install()
        from torch.autograd.profiler import *
        import torch.autograd.profiler_legacy as legacy
        from torch._C._autograd import ProfilerConfig, ProfilerState

        x = torch.ones(4, 4)
        with legacy.profile(use_cuda=False, record_shapes=True, profile_memory=True) as prof, record_function("a"):
            y = torch.mm(x, x)
        event = prof.function_events[1]
        print(callable(load_nvprof), event.name, event.cpu_parent.name, end=" ")
        print(event.input_shapes, event.cpu_memory_usage, event.is_legacy)
        torch.autograd._enable_profiler_legacy(ProfilerConfig(ProfilerState.CPU, False, False, False, False))
        x.neg()
        print([event.name for event in parse_legacy_records(torch.autograd._disable_profiler_legacy())])
    """)
    assert done.stdout == "True aten::mm a [[4, 4], [4, 4]] 64 True\n['aten::neg']\n"


def test_the_legacy_profiler_agrees_with_torchs(x):
    from torch.autograd import profiler_legacy as theirs

    from compat.autograd import profiler_legacy as ours

    def rows(module):
        weight = x.clone().requires_grad_()
        with (
            warnings.catch_warnings(),
            module.profile(record_shapes=True, profile_memory=True, with_flops=True) as prof,
        ):
            (weight @ weight).mean().backward()
            weight.grad = None
        return [(row.key, row.count, row.flops, row.self_cpu_memory_usage) for row in prof.key_averages(True)]

    with pytest.warns(compat.ProfilerDeprecationWarning, match="profiler_legacy"):
        assert rows(ours) == rows(theirs)


class TestWarnings:
    @pytest.fixture
    def row(self, x):
        with pytest.warns(compat.ProfilerDeprecationWarning), drop_in.profile() as prof:
            x.neg()
        return prof.key_averages()[0]

    def test_once_per_call_site_with_all_that_is_needed(self, row):
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            for index in range(50):
                warnings.filterwarnings("ignore", f"some library's filter {index}")
                assert row.cuda_time_total == 0
            assert row.cuda_time_total == 0
        line = inspect.currentframe().f_lineno
        assert [(one.filename, one.lineno) for one in caught] == [(__file__, line - 2), (__file__, line - 1)]
        for part in ("cuda_time_total", "device_time_total", "2.4", "python -m compat.migrate"):
            assert part in str(caught[0].message)
        assert issubclass(caught[0].category, DeprecationWarning)

    def test_filters_are_obeyed_each_time(self, row):
        def read():
            return row.cuda_time

        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            read()
            warnings.simplefilter("error")
            for _ in range(2):
                with pytest.raises(compat.ProfilerDeprecationWarning):
                    read()

    def test_a_module_is_not_taken_for_one_whose_name_starts_alike(self, row):
        with pytest.warns(compat.ProfilerDeprecationWarning) as caught:
            exec(compile("row.cuda_time", "mine.py", "exec"), {"__name__": "functools_extras", "row": row})
        assert caught[0].filename == "mine.py"

    def test_constructors_warn_at_their_caller(self, installed, monkeypatch):
        monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
        with pytest.warns(Warning) as caught:
            torch.autograd.profiler.profile(use_cuda=True)
        assert [one.filename for one in caught] == [__file__] * 2
        assert str(caught[1].message) == "CUDA is not available, disabling CUDA profiling"

    def test_type_checkers_can_mark_the_drop_in(self):
        assert "opscope.profile" in drop_in.profile.__deprecated__
