"""Clicks and types through the HTML report in Chromium, and holds its figures against the commands'."""

import json
import re

import pytest

import opscope
from opscope.cli import main
from opscope.units import format_memory, format_time
from support import MARKUP, SAMPLES, quick_only

pytestmark = pytest.mark.xdist_group("ranks")
LOOKS = [(1280, "light"), (400, "dark"), (1280, "dark"), (400, "light")]
CELLS = "rows => rows.map(row => [...row.cells].map(cell => cell.lastChild?.textContent ?? ''))"


@pytest.fixture
def printed(capsys):
    def printed(*arguments):
        capsys.readouterr()
        assert main(list(map(str, arguments))) == 0
        return capsys.readouterr().out

    return printed


def rows_of(page, table):
    return page.locator(f"#table-{table} tbody tr").evaluate_all(CELLS)


def has_focus(locator):
    return locator.evaluate("element => element.contains(document.activeElement)")


def zoomed_to(canvas):
    return float(canvas.get_attribute("data-to")) - float(canvas.get_attribute("data-from"))


def check_tables(page, text_by):
    """Each title and each row's figures are in the command's output, in the same order."""
    for table in page.locator("#profile .table").all():
        text = re.sub(" +", " ", text_by(table.get_attribute("data-report")))
        assert " ".join(table.locator("th").all_text_contents()) in text
        for row in table.locator("tbody tr").evaluate_all(CELLS)[:15]:
            figures = [cell for cell in row[1:] if re.match(r"-?\d[\d.,]*( ?[a-zA-Z%]{0,2})$", cell)]
            assert re.search(".*".join(map(re.escape, figures)), text), row
        name, *figures = (
            cell.bounding_box()
            for cell in table.locator("tbody tr").first.locator("td:first-child, td:not(.text)").all()
        )
        left, right = name["x"] + name["width"] - 1, page.viewport_size["width"]
        assert any(left <= figure["x"] <= right - figure["width"] for figure in figures)


def check_steps(page, prof):
    page.locator("#steps .bars button").first.click()
    assert has_focus(page.locator("#timeline"))
    page.go_back()
    page.wait_for_function("document.activeElement.matches('#steps .bars button')")
    page.keyboard.press("ArrowRight")
    step = prof.steps()[1]
    assert has_focus(page.locator("#steps .bars button").nth(1))
    assert f"backward {format_time(step.backward_us)}" in page.inner_text("#steps .legend")
    assert page.locator("#timeline select").input_value().startswith(f"Step {step.step}")


def check_timeline(page, prof):
    canvas = page.locator("#timeline canvas")
    page.fill("#timeline input", "aten::addmm")
    lengths = {format_time(one.cpu_time_total) for one in prof.events() if one.name == "aten::addmm"}
    assert page.inner_text("#timeline .readout").split()[1] in lengths
    whole = zoomed_to(canvas)
    canvas.press("Enter")
    assert zoomed_to(canvas) < whole / 2
    canvas.press("ArrowUp")
    assert page.inner_text("#timeline .readout").startswith("aten::linear")
    page.click("#timeline >> text=Reset")
    assert zoomed_to(canvas) == pytest.approx(whole)


def check_flame(page, prof):
    (row,) = (row for row in prof.key_averages() if row.key == "aten::linear")
    page.select_option("#flame-graph select >> nth=1", "the whole profile")
    page.fill("#flame-graph input", " aten::linear ")
    assert page.get_attribute("#flame-graph .chosen", "title").startswith("aten::linear")
    assert f"match: {format_time(row.cpu_time_total)}, " in page.inner_text("#flame-graph .readout")
    page.fill("#flame-graph input", "")
    page.select_option("#flame-graph select", "Labels and ops")
    frames = page.locator("#flame-graph .frames")
    for key in ("ArrowDown", "ArrowRight", "Enter"):
        frames.press(key)
    chosen = frames.locator(".chosen")
    assert chosen.evaluate("frame => frame.style.width") == "100%" and has_focus(frames)
    page.click("#flame-graph >> text=Back")
    assert chosen.inner_text() == "all 100.00%"


def check_memory(page, prof):
    memory = prof.memory()
    owners = memory.peak_by_module()
    assert page.inner_text("#memory .moment").endswith(f"the peak: {format_memory(memory.peak)}")
    assert (
        f"activation {format_memory(sum(one['activation'] for one in owners.values()))}"
        in page.inner_text("#memory .roles")
    )
    module, sizes = next(iter(owners.items()))
    largest = page.locator("#memory .owners li").first.inner_text()
    assert largest.startswith(format_memory(sum(sizes.values()))) and (
        not module or module.cls_name in largest
    )
    page.locator("#memory canvas").press("Home")
    first = sum(sizes[0] for sizes in memory.timeline().bytes_by_role.values())
    assert page.inner_text("#memory .moment").endswith(format_memory(first))
    page.locator("#memory canvas").click(position={"x": 200, "y": 100})
    assert not page.inner_text("#memory .moment").startswith("At 0.000us")


@pytest.mark.parametrize("look", quick_only(lambda look: look == LOOKS[0], LOOKS), ids=str)
@pytest.mark.parametrize("source", quick_only(lambda source: source == "cpu", ["cpu", "gpu", "ranks"]))
def test_each_view_agrees_with_the_commands(source, look, request, open_report, printed):
    width, scheme = look
    path = request.getfixturevalue(source)
    page, shown = (
        open_report(path, width=width, scheme=scheme),
        path / "rank2.opscope" if path.is_dir() else path,
    )
    findings = json.loads(printed("explain", path, "--format", "json"))["findings"]
    assert page.locator(".findings code").all_inner_texts() == [one["where"] for one in findings] != []
    check_tables(page, lambda by: printed("report", shown, "--by", by, "--limit", -1))
    for check in (check_steps, check_timeline, check_flame, check_memory):
        check(page, opscope.load(shown))
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    lightness = page.evaluate("getComputedStyle(document.body).backgroundColor.match(/\\d+/)[0]")
    assert (int(lightness) < 128) == (scheme == "dark")


@pytest.mark.slow
def test_a_kernel_leads_to_its_op_on_the_gpu(gpu, open_report):
    page, kernels = open_report(gpu), json.loads(opscope.load(gpu).report("kernel", "json"))
    kernel = next(row for row in kernels if row["op"] == "aten::addmm")
    page.fill("#timeline input", kernel["name"])
    op = re.search(r"stream 7\. Launched by (\S+)\.", page.inner_text("#timeline .readout"))[1]
    page.locator("#timeline canvas").press("l")
    assert page.inner_text("#timeline .readout").startswith(op)
    page.select_option("#flame-graph select", "Kernels")
    page.select_option("#flame-graph select >> nth=1", "the whole profile")
    assert format_time(round(sum(row["total_us"] for row in kernels), 3)) in page.inner_text(
        "#flame-graph .readout"
    )
    assert page.inner_text("#memory h3") == "cuda"


@pytest.mark.slow
def test_any_rank_can_be_chosen_and_the_straggler_is_first(ranks, open_report):
    page = open_report(ranks)
    assert page.locator("#chooser option").all_inner_texts() == [
        "Rank 2, the straggler",
        "Rank 0",
        "Rank 1",
        "Rank 3",
    ]
    page.locator("#chooser select").press("End")
    assert has_focus(page.locator("#chooser select"))
    assert rows_of(page, "steps")[3][2] == format_time(
        opscope.load(ranks / "rank3.opscope").steps()[3].wall_us
    )
    page.locator("text=Go to Ranks").first.click()
    assert has_focus(page.locator("#table-ranks")) and "Straggler: rank 2" in page.inner_text("#ranks")


def test_tables_and_the_tree_sort_search_and_keep_the_focus(cpu, open_report):
    page = open_report(cpu)
    page.locator("#table-ops .scroll").evaluate("box => box.scrollTop = 500")
    page.locator("#table-ops >> text=# of Calls").press("Enter")
    assert page.locator("#table-ops .scroll").evaluate("box => box.scrollTop") == 0
    assert has_focus(page.locator("#table-ops th[aria-sort=descending]"))
    assert rows_of(page, "ops")[0][0] == max(opscope.load(cpu).key_averages(), key=lambda row: row.count).key
    page.fill("#table-ops input[type=search]", "ONERROR")
    assert [row[0] for row in rows_of(page, "ops")] == [MARKUP]

    page.click("#table-modules th >> text=FLOPs")
    assert [row[0].split()[0] for row in rows_of(page, "modules")] == [
        "Sequential",
        "0",
        "</script><img",
        "1",
        "1",
        "0",
    ]
    page.locator("#table-modules td button").first.press("Space")
    assert len(rows_of(page, "modules")) == 1 and has_focus(page.locator("#table-modules td button"))
    page.fill("#table-modules input[type=search]", "relu")
    assert [row[0].split()[0] for row in rows_of(page, "modules")] == ["Sequential", "1", "0"]
    page.fill("#table-modules input[type=search]", "")
    page.click("#table-modules >> text=Unfold all")
    assert len(rows_of(page, "modules")) == 6
    page.check("#table-modules >> text=Rank the innermost layers")
    assert [row[0].split()[0] for row in rows_of(page, "modules")] == ["0", "</script><img", "1.1", "1.0"]


def test_the_commands_options_are_honoured(cpu, open_report):
    page = open_report(cpu, "--by", "shape", "--sort", "count", "--limit", 3)
    assert has_focus(page.locator("#table-shapes"))
    assert len(rows_of(page, "shapes")) == len(rows_of(page, "ops")) == 3
    assert page.inner_text("#table-shapes th[aria-sort]") == "# of Calls"
    assert "--sort orders op rows" in open_report(cpu, "--by", "module", "--sort", "count").inner_text(
        ".warning"
    )


def event(name, start, length, category="cpu_op", **more):
    return {"ph": "X", "cat": category, "name": name, "ts": start, "dur": length, "pid": 1, "tid": 1} | more


def test_markup_stays_text_and_empty_parts_name_their_option(open_report, tmp_path):
    ids, long = {"args": {"External id": 1, "correlation": 1}}, "x" * 300
    events = [
        event(MARKUP, 0, 9, **ids),
        event("cudaLaunchKernel", 1, 1, "cuda_runtime", **ids),
        event(MARKUP + long, 5, 9, "kernel", pid=0, tid=MARKUP, **ids),
    ]
    head = {"traceEvents": events, "host_name": MARKUP, "distributedInfo": {"rank": 0, "world_size": 3}}
    (tmp_path / "job").mkdir()
    (tmp_path / "job/<b>0.json").write_text(json.dumps(head))
    (tmp_path / "job/<b>1.json").write_text("{")
    page = open_report(tmp_path / "job")
    assert rows_of(page, "kernels")[0][0] == MARKUP + long
    page.fill("#timeline input", long)
    assert f"Launched by {MARKUP}." in page.inner_text("#timeline .readout")
    assert re.search("<b>1.json.*missing ranks: 1-2", page.inner_text(".warning"), re.S)
    assert "with_stack=True" in page.inner_text("#modules") and "profile_memory=True" in page.inner_text(
        "#memory"
    )


def test_an_empty_profile(open_report, tmp_path):
    page = open_report(opscope.Profile(opscope.Trace()).save(tmp_path / "a.opscope"))
    assert "No ops were recorded" in page.inner_text("#ops")


def test_a_large_run_keeps_what_matters_and_says_what_it_leaves_out(open_report, tmp_path, monkeypatch):
    monkeypatch.setattr("opscope.results.page._BYTES_OF_A_SINGLE_PROFILE", 100_000)
    monkeypatch.setattr("opscope.results.page._BYTES_OF_THE_LATEST_RANK", 0)
    events = []
    for step in range(5):
        events.append(
            event(f"ProfilerStep#{step}", 10_000 * step, 9000 if step == 3 else 8000, "user_annotation")
        )
        for at in range(1500):
            events.append(
                event(
                    f"nn.Module: Layer_{at}",
                    10_000 * step + 4 * at,
                    900 if at == 1499 else 3,
                    "python_function",
                )
            )
    (tmp_path / "a.json").write_text(json.dumps(events))
    page = open_report(tmp_path / "a.json")
    assert (tmp_path / "report0.html").stat().st_size < 175_000
    page.fill("#table-modules input[type=search]", "Layer_1499")
    assert len(rows_of(page, "modules")) == 1
    assert "rows are not in this file" in page.inner_text("#table-modules")
    assert page.locator("#timeline option").all_inner_texts() == [
        "Step 0",
        "Step 1",
        "Step 2, typical",
        "Step 3, slowest",
        "Step 4",
    ]
    assert "of the shortest events are left out" in page.inner_text("#timeline")
    assert "small paths are not in this file" in page.inner_text("#flame-graph")


@pytest.mark.skipif(not (SAMPLES / "gpu-traces").is_dir(), reason="there are no sample GPU traces")
def test_a_real_traces_slowest_kernel(open_report):
    path = SAMPLES / "gpu-traces/cuda-alexnet.json.gz"
    text = open_report(path).inner_text("#devices")
    assert "ampere_sgemm_32x32_sliced1x4_tn: 2.621ms, mostly for aten::addmm" in text
    assert format_time(opscope.load(path).devices()[0].idle_us) in text
