"""Old code that subclasses, hooks or mocks the old classes."""

from unittest import mock

import pytest


@pytest.fixture
def record(old, x):
    def record(cls=None):
        with (cls or old.profiler.profile)() as prof:
            x.neg()
            x.exp()
        return prof

    return record


def keys(rows):
    return [row.key for row in rows]


def test_subclasses_that_call_their_base_by_name(old, record):
    base = old.profiler.profile

    class Counting(base):
        def __init__(self):
            base.__init__(self, use_cuda=False)
            self._session = "mine"

        def __exit__(self, *exception):
            base.__exit__(self, *exception)
            self.total = len(self.function_events)

    prof = record(Counting)
    assert isinstance(prof, base)
    assert (prof.total, prof._session, prof.key_averages()[0].cuda_time_total) == (2, "mine", 0)


def test_overrides_of_config_and_parsing_take_effect(old, record):
    class Picky(old.profiler.profile):
        def config(self):
            return old.profiler.ProfilerConfig(self.profiler_kind, True, False, False, False)

        def _parse_kineto_results(self, result):
            return super()._parse_kineto_results(result)[1:]

    assert [(row.key, row.input_shapes) for row in record(Picky).key_averages(True)] == [
        ("aten::exp", [[8, 8]])
    ]


def test_an_override_of_a_cuda_attribute_reaches_sums_and_texts(old):
    class Slower(old.profiler.FunctionEvent):
        @property
        def cuda_time_total(self):
            return super().cuda_time_total * 2

    class Summary(old.profiler_util.FormattedTimesMixin):
        count, cuda_time_total = 2, 8

    event = Slower(1, "op", 0, 0, 10)
    event.append_kernel("kernel", 0, 3)
    row = old.profiler_util.FunctionEventAvg().add(event)
    assert (event.cuda_time_total, row.cuda_time_total, row.self_cuda_time_total) == (6, 6, 6)
    assert Summary().cuda_time_str == "4.000us"


def test_subclasses_of_lists_rows_and_labels(old, record):
    class Titled(old.profiler.EventList):
        def table(self):
            return super().table(None, 10, 75, "title")

    class Longest(old.profiler_util.FunctionEventAvg):
        def add(self, other):
            self.longest = max(vars(self).get("longest", 0), other.cpu_time_total)
            return super().add(other)

    class Prefixed(old.profiler.record_function):
        def __init__(self, name):
            super().__init__(f"my {name}")

    with old.profiler.profile() as prof, Prefixed("label"):
        pass
    row = Longest()
    row += prof.function_events[0]
    assert (row.key, row.longest, row.cuda_time) == ("my label", row.cpu_time_total, 0)
    assert str(Titled([row], use_cuda=False)).splitlines()[1] == "title"


def test_mocked_methods_are_called(old, record):
    with (
        mock.patch.object(old.profiler.profile, "export_chrome_trace") as export,
        mock.patch.object(old.profiler.EventList, "table", return_value="mocked"),
    ):
        prof = record()
        prof.export_chrome_trace("unwritten.json")
        assert prof.table() == prof.key_averages().table() == "mocked"
    export.assert_called_once_with("unwritten.json")
    assert "aten::neg" in prof.table()


def test_a_hook_on_the_class_sees_every_profile(old, record):
    seen, original = [], old.profiler.profile.__exit__

    def hook(self, *exception):
        original(self, *exception)
        seen.extend(keys(self.function_events))

    with mock.patch.object(old.profiler.profile, "__exit__", hook):
        record()
    assert seen == ["aten::neg", "aten::exp"]


def test_changed_summing_turns_the_fast_path_off(old, record):
    original = old.profiler.EventList.key_averages
    with mock.patch.object(old.profiler.EventList, "key_averages", lambda *args: original(*args)[1:]):
        assert keys(record().key_averages()) == ["aten::exp"]
    prof = record()
    assert keys(prof.key_averages()) == ["aten::neg", "aten::exp"]
    assert "events" not in vars(prof.kineto_results.view)


def test_a_patched_add_sees_every_event_in_order(old, x):
    with old.profiler.profile() as prof:
        x.neg().exp().neg()
    seen = []
    original = old.profiler_util.FunctionEventAvg.add

    def add(row, event):
        seen.append(event.key)
        return original(row, event)

    with mock.patch.object(old.profiler_util.FunctionEventAvg, "add", add):
        rows = prof.key_averages()
    assert seen == ["aten::neg", "aten::exp", "aten::neg"]
    assert [(row.key, row.count, row.input_shapes) for row in rows] == [
        ("aten::neg", 2, ""),
        ("aten::exp", 1, ""),
    ]


def test_a_mocked_field_and_a_mocked_class(old, record):
    with mock.patch.object(old.profiler, "profile", wraps=old.profiler.profile) as spy:
        row = record().key_averages()[0]
    with mock.patch.object(row, "cuda_time_total", 5):
        assert row.cuda_time == 5
    assert (spy.call_count, row.cuda_time) == (1, 0)


def test_events_and_raw_results_are_dropped_independently(record):
    prof = record()
    prof.kineto_results = None
    assert keys(prof.function_events) == ["aten::neg", "aten::exp"]
    prof = record()
    prof.function_events = None
    with pytest.raises(RuntimeError, match="didn't finish"):
        prof.key_averages()
