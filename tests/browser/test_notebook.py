"""`%%opscope` and the display of results, in a real kernel."""

import os

import pytest

from support import MARKUP

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("ranks")]
CELL = """%%opscope {name}
for _ in range(20):
    with torch.profiler.record_function({label!r}):
        sum(number * number for number in range(100_000))  # slow in {name}
        torch.ones(4).exp()
6 * 7"""


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """Return a function that runs a cell, and gives its status and what it displayed."""
    manager = pytest.importorskip("jupyter_client.manager")
    folder = tmp_path_factory.mktemp("notebook")
    kernel = manager.KernelManager(transport="ipc", ip=str(folder / "kernel"))
    kernel.start_kernel(cwd=folder, env=os.environ | {"IPYTHONDIR": str(folder)})
    client = kernel.client()
    client.start_channels()
    client.wait_for_ready(120)

    def run(cell):
        messages = []
        reply = client.execute_interactive(cell, output_hook=messages.append, timeout=300)
        return reply["content"]["status"], [
            message["content"]["data"] for message in messages if "data" in message["content"]
        ]

    assert run("import torch\n%load_ext opscope")[0] == "ok"
    yield run
    client.stop_channels()
    kernel.shutdown_kernel(now=True)


def test_two_reports_in_one_notebook(run, browser):
    reports = []
    for name in ("first", "second"):
        status, (report, value) = run(CELL.format(name=name, label=f"{name} {MARKUP}"))
        assert (status, value["text/plain"]) == ("ok", "42")
        reports.append(report["text/html"])
    page = browser.new_page()
    problems = []
    for event in ("console", "pageerror", "dialog"):
        page.on(event, lambda problem: problems.append(str(problem)))
    page.set_content("".join(reports))
    first, second = (page.frame_locator("iframe").nth(position) for position in range(2))
    first.locator("nav >> text=Ops").click()
    first.locator("#table-ops input[type=search]").fill("first")
    assert first.locator("#table-ops tbody tr").count() == 1 < second.locator("#table-ops tbody tr").count()
    assert second.locator(".source mark").first.text_content().endswith("# slow in second")
    assert (problems, page.url, page.evaluate("history.length")) == ([], "about:blank", 1)


def test_a_cell_that_fails_gets_its_report_and_still_fails(run):
    status, [report] = run("%%opscope --all\ntorch.ones(4).tanh()\n1 / 0")
    assert status == "error" and "aten::tanh" in report["text/html"]


def test_results_display_as_tables_and_text(run):
    run(CELL.format(name="prof", label=MARKUP))
    for call in ("explain()", "steps()", "steps()[:2]", "lines()", "report()"):
        _, [shown] = run(f"prof.{call}")
        assert shown["text/html"].startswith(("<table>", "<pre>")) and "<img" not in shown["text/html"]
        assert "-----" in shown["text/plain"] and "\\n" not in shown["text/plain"]


def test_a_place_is_a_line_of_a_cell(run):
    run("def count():\n    return sum(number * number for number in range(3_000_000))")
    _, [number] = run("len(In) - 2")
    _, [report] = run("%%opscope prof\ntorch.ones(1)\ncount();")
    _, [where] = run("prof.lines()[0].where")
    assert where["text/plain"] == f"'In[{number['text/plain']}](2): count'"
    assert "range(3_000_000)" in report["text/html"]


def test_a_semicolon_hides_the_value_and_a_bad_name_is_refused(run):
    status, shown = run("%%opscope\ntorch.ones(3);")
    assert (status, len(shown)) == ("ok", 1)
    assert run("%%opscope m.x\n1") == run("%%opscope\nawait other()") == ("error", [])
