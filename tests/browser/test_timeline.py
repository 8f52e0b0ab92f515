"""The timeline reaches all of a run, and the page keeps the user's choices."""

import pytest

from kineto_file import KinetoFile, data_parallel

pytestmark = pytest.mark.xdist_group("ranks")


def readout(page):
    return page.inner_text("#timeline .readout")


@pytest.fixture
def checkpointing(tmp_path):
    """A long start-up and 49 more steps, of which each tenth saves. Other work comes before and after them."""
    trace = KinetoFile()
    trace.add("cpu_op", "aten::prefill", 0, 900)
    at = 1000
    for step in range(50):
        length = 90_000 if step == 0 else 30_000 if step % 10 == 0 else 4000
        trace.step(step, at, length)
        trace.add("cpu_op", "outer", at + 1, 500)
        for kernel in range(3):
            trace.kernel(at + 10 + 50 * kernel, at + 30 + 50 * kernel, 10 + kernel, f"kernel{kernel}")
        for op in range(100):
            trace.add("cpu_op", "aten::relu", at + 600 + 20 * op, 10, **{"Input Dims": [[8, 64]]})
        if step % 10 == 0:
            trace.add("cpu_op", "save", at + 3000, 20_000)
        at += length
    trace.add("cpu_op", "aten::evaluate", at + 10, 5000)
    return trace.save(tmp_path / "job.json")


@pytest.mark.parametrize("budget", [4_000_000, 120_000])
def test_each_step_and_the_work_around_the_steps(budget, checkpointing, open_report, monkeypatch):
    monkeypatch.setattr("opscope.results.page._BYTES_OF_A_SINGLE_PROFILE", budget)
    page = open_report(checkpointing)
    page.click("#steps .bars button[title^='Step 10,']")
    assert page.input_value("#timeline select") == "Step 10, slowest, slow"
    assert page.locator("#timeline canvas").bounding_box()["y"] < page.viewport_size["height"] / 2
    assert "left out" not in page.inner_text("#timeline")
    page.fill("#timeline input", "save")
    assert page.input_value("#timeline select").startswith("Step 10") and "20.000ms" in readout(page)
    for name, scene in (("prefill", "Before the first step"), (" evaluate ", "After the last step")):
        page.fill("#timeline input", name)
        assert page.input_value("#timeline select") == scene and readout(page).startswith(
            f"aten::{name.strip()}"
        )
    page.fill("#flame-graph input", "evaluate")
    assert "Some match in the whole profile" in page.inner_text("#flame-graph .readout")


def test_an_enclosing_op_reaches_each_of_its_kernels(checkpointing, open_report):
    page = open_report(checkpointing)
    page.fill("#timeline input", "outer")
    assert "Its kernels and copies (3) took 33.000us" in readout(page)
    for key, name in zip("lnnnl", ("kernel0", "kernel1", "kernel2", "kernel0", "outer"), strict=True):
        page.locator("#timeline canvas").press(key)
        assert readout(page).startswith(name)


def test_an_ops_details_are_in_view_in_a_small_window_and_on_hover(cpu, open_report):
    page = open_report(cpu, width=400, height=420, scheme="dark")
    page.fill("#timeline input", "aten::addmm")
    canvas = page.locator("#timeline canvas")
    canvas.press("Enter")
    assert all(part in readout(page) for part in ("Shapes: [", "Line: <string>(", "(Linear)"))
    box = page.locator("#timeline .readout").bounding_box()
    assert box["y"] >= 0 and box["y"] + box["height"] <= 421
    page.set_viewport_size({"width": 1280, "height": 900})
    page.locator("#timeline .lanes").evaluate("box => box.scrollTop = 0")
    canvas.hover(position={"x": 600, "y": 45})
    assert "Line: <string>(" in page.inner_text("#timeline .tooltip")


def test_another_rank_keeps_the_step_the_zoom_the_sort_and_the_search(tmp_path, open_report):
    page = open_report(
        *(data_parallel(rank, 2, lambda *_: 4000).save(tmp_path / f"{rank}.json") for rank in range(2))
    )
    page.click("#steps .bars button >> nth=3")
    page.click("#timeline >> text=Zoom in")
    page.click("#table-ops th >> text=# of Calls")
    page.fill("#table-ops input[type=search]", "mm")
    zoom = page.locator("#timeline canvas").evaluate("canvas => ({ ...canvas.dataset })")
    page.select_option("#chooser select", "Rank 1")
    assert page.input_value("#timeline select").startswith("Step 3")
    assert page.locator("#timeline canvas").evaluate("canvas => ({ ...canvas.dataset })") == zoom
    assert page.inner_text("#table-ops th[aria-sort]") == "# of Calls"
    assert page.input_value("#table-ops input[type=search]") == "mm"
    assert "Rank 1" in page.inner_text("#summary") and "cuda:0" not in page.inner_text("#summary")
