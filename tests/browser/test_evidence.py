"""Follows findings to their evidence in Chromium."""

import json
import re
import subprocess
import zipfile

import pytest

from job_programs import PROGRAMS, running, wait_until
from kineto_file import KinetoFile, data_parallel
from opscope.analysis.causes import CAUSES
from opscope.cli import main
from opscope.units import MEMORY_UNITS
from support import MARKUP, SAMPLES, python, write

pytestmark = [pytest.mark.xdist_group("causes"), pytest.mark.usefixtures("quick_start")]
LOOKS = [{"width": width, "scheme": scheme} for width in (1280, 400) for scheme in ("light", "dark")]
LEAK = f"""\
import torch
kept = []
for _ in range(12):
    with torch.profiler.record_function("step"):
        kept.append(torch.ones(2**16))  # {MARKUP}
"""


def amount(text):
    number, unit = re.fullmatch(r"(-?[\d.]+) ?(\D+)", text).groups()
    return float(number) * (1024 ** MEMORY_UNITS.index(unit) if unit in MEMORY_UNITS else 0.01)


def is_in_view(locator):
    return locator.evaluate(
        "box => { const { top, bottom } = box.getBoundingClientRect(); return top >= 0 && bottom <= innerHeight + 1 }"
    )


def follow_links(page, item):
    for link in item.locator(".evidence button").all():
        link.scroll_into_view_if_needed()
        before = page.evaluate("scrollY")
        text = link.inner_text()
        link.click()
        assert page.evaluate("location.hash") and is_in_view(page.locator("nav"))
        if step := re.search(r"in (step \d+)", text):
            assert re.match(
                rf"The red bands mark where \w+ takes [\d.]+\w+ of {step[1]}\.",
                page.inner_text("#timeline .readout"),
            )
        if "in the memory" in text:
            assert "what has leaked" in page.inner_text("#memory .leak")
        page.go_back()
        page.wait_for_function("before => Math.abs(scrollY - before) < 2", arg=before)


def check_findings(page, paths, capsys):
    """Each finding's first table adds up to its figure in `opscope explain`. Return the findings' causes."""
    capsys.readouterr()
    assert main(["explain", *map(str, paths), "--format", "json"]) == 0
    findings = json.loads(capsys.readouterr().out)["findings"]
    for finding, item in zip(findings, page.locator(".findings > li").all(), strict=True):
        if item.locator("details").get_attribute("open") is None:
            item.locator("summary").press("Enter")
        figures = item.locator(".evidence table").first.locator("td:last-child")
        if expected := finding["bytes_per_step"] or finding["share"]:
            assert sum(map(amount, figures.all_inner_texts())) == pytest.approx(expected, rel=0.01, abs=0.001)
            assert figures.first.bounding_box()["x"] < page.viewport_size["width"] - 40
        else:
            assert figures.count()
        if place := re.match(r"example\.py\((\d+)\)", finding["where"]):
            assert item.locator(".source mark").get_attribute("data-line") == place[1]
        follow_links(page, item)
    assert page.evaluate("document.documentElement.scrollWidth") <= page.viewport_size["width"]
    return [finding["cause"] for finding in findings]


@pytest.mark.slow
@pytest.mark.parametrize("device", ["cpu", "gpu"])
def test_the_example_of_each_cause(device, request, open_report, capsys):
    folder, _ = request.getfixturevalue(f"{device}_causes")
    causes = [cause for cause in CAUSES if (cause.example_needs == "cuda") == (device == "gpu")]
    for position, cause in enumerate(causes):
        page = open_report(folder / cause.name, **LOOKS[position % len(LOOKS)])
        assert cause.name in check_findings(page, [folder / cause.name], capsys)


def server(folder):
    trace = KinetoFile()
    for step in range(12):
        at = 10_000 * step
        trace.label(f"execute_context_{int(not step)}(500)_generation_4(4)", at, 9990)
        for kernel in range(200):
            trace.kernel(at + 10 + 49 * kernel, at + 20 + 49 * kernel, 5)
    return [trace.save(folder / "server.json")]


def ranks(folder):
    def loading(rank, step):
        return 9000 if rank == 2 else 0

    return [
        data_parallel(rank, 4, lambda *_: 4000, loading).save(folder / f"{rank}.json") for rank in range(4)
    ]


def real_gpu(folder):
    return sorted(SAMPLES.glob("known-answers/v100-*")) or pytest.skip("there are no sample GPU traces")


@pytest.mark.parametrize(
    ("job", "cause"), [(server, "launch_bound"), (ranks, "straggler"), (real_gpu, "data_loading")]
)
def test_jobs_on_a_gpu(job, cause, tmp_path, open_report, capsys):
    paths = job(tmp_path)
    for look in LOOKS[::3] if job is real_gpu else LOOKS:
        assert cause in check_findings(open_report(*paths, **look), paths, capsys)


def test_a_finding_opens_its_own_file_and_back_returns(tmp_path, open_report):
    def without_rank(name, loading):
        trace = data_parallel(0, 1, lambda *_: 4000, lambda *_: loading)
        trace.head = {"host_name": name}
        return trace.save(tmp_path / f"{name}.json")

    page = open_report(without_rank("a", 0), without_rank("b", 9000))
    page.click("text=Show it in step")
    assert page.input_value("#chooser select") == "b.json" and "data 67%" in page.inner_text("#summary")
    page.go_back()
    page.wait_for_function("document.querySelector('#chooser select').value === 'a.json'")
    assert "data" not in page.inner_text("#summary")


def test_source_lines_stay_text_and_are_left_out_on_request_or_after_an_edit(tmp_path, open_report):
    write(tmp_path, {"code/job.py": LEAK.replace("\n", "\r\n").encode("utf-8-sig")})
    python("-m", "opscope", "run", "--all", "code/job.py", cwd=tmp_path)
    profile = tmp_path / "job.opscope"
    page = open_report(profile)
    assert page.locator(".source mark").first.text_content().endswith(MARKUP)
    assert "onerror" not in str(zipfile.ZipFile(profile).read("opscope.json"))
    assert "kept.append" not in open_report(profile, "--no-source").content()
    write(tmp_path, {"code/job.py": f"# edited\n{LEAK}"})
    assert "not at hand or had changed" in open_report(profile).text_content("#findings")


@pytest.mark.slow
def test_a_hang_and_a_lack_of_memory(tmp_path, open_report, capsys):
    start = "import time, torch\nkept = torch.ones(2**20)\n"
    write(
        tmp_path,
        {"hang/example.py": f"{start}time.sleep(600)", "full/example.py": f"{start}torch.empty(2**55)"},
    )
    run = ("-m", "opscope", "run", "-o", "job.opscope")
    python(*run, "example.py", cwd=tmp_path / "full", status=1)
    status = tmp_path / "hang/job.opscope"
    with running(*run, "--stall", "0.3", "example.py", cwd=status.parent, stderr=subprocess.DEVNULL):
        wait_until(
            lambda: (
                status.exists() and all(part in status.read_text() for part in ("example.py(3)", '"sources"'))
            )
        )
    assert open_report(tmp_path / "hang").locator("h2").all_inner_texts() == ["Findings", "Threads"]
    for name, cause, look in (("hang", "hang", LOOKS[1]), ("full", "out_of_memory", LOOKS[2])):
        assert check_findings(open_report(tmp_path / name, **look), [tmp_path / name], capsys)[0] == cause


@pytest.mark.slow
@pytest.mark.parametrize("fault", ["list", "arrays", "large_batch"])
def test_the_figures_of_a_leak_and_of_a_step_that_is_too_large(fault, native, tmp_path, open_report, capsys):
    python(
        "-m",
        "opscope",
        "run",
        "-o",
        "job.opscope",
        PROGRAMS / "memory.py",
        fault,
        220,
        cwd=tmp_path,
        status=1,
    )
    page = open_report(tmp_path / "job.opscope", **LOOKS[3])
    assert check_findings(page, [tmp_path / "job.opscope"], capsys)[0] == "out_of_memory"
    if fault == "large_batch":
        item = page.locator(".findings > li").first
        cited = re.search(
            r"([\d.]+ .B) in one pass.*lower the peak by about ([\d.]+ .B)", item.inner_text(), re.DOTALL
        )
        figures = item.locator(".evidence table").first.locator("td:last-child").all_inner_texts()
        assert figures[0] == cited[2]
        assert sum(map(amount, figures)) == pytest.approx(amount(cited[1]), rel=0.001)
