import os
import shutil

import pytest

from opscope.cli import main
from simulated_gpu.build import cupti_headers
from support import MARKUP, ROOT, run_code, torch_is_at_least

TRAINING = f"""
import time, torch, opscope
from torch import nn

def decode():
    time.sleep(0.03)

model = nn.Sequential(nn.Linear(64, 256), nn.Sequential(nn.ReLU(), nn.Linear(256, 8)))
model.add_module({MARKUP!r}.replace(".", ""), nn.Linear(8, 512))
optimizer = torch.optim.SGD(model.parameters(), lr=1e-6, momentum=0.9)
with opscope.profile(with_stack=True, profile_memory=True, record_shapes=True, with_flops=True) as prof:
    for _ in range(6):
        decode()
        with opscope.record_function({MARKUP!r}):
            loss = model(torch.ones(32, 64)).sum()
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
prof.save("a.opscope")
"""
ON_A_GPU = """
from simulated_gpu import gpu
hooked = gpu.running_ops(), gpu.allocating()
for one in hooked:
    one.__enter__()
"""


@pytest.fixture(scope="session")
def cpu(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cpu")
    run_code(TRAINING, cwd=folder)
    return folder / "a.opscope"


@pytest.fixture(scope="session")
def gpu(tmp_path_factory):
    if not (cupti_headers() and torch_is_at_least("2.14")):
        pytest.skip("the simulated GPU needs a CUDA 13 build of torch 2.14 or later")
    folder = tmp_path_factory.mktemp("gpu")
    path = os.pathsep.join(filter(None, [str(ROOT / "tests"), os.environ.get("PYTHONPATH")]))
    run_code(ON_A_GPU + TRAINING, cwd=folder, PYTHONPATH=path, OPSCOPE_PROFILER="")
    return folder / "a.opscope"


@pytest.fixture(scope="session")
def ranks(four_ranks):
    return four_ranks / "late_in_ddp"


@pytest.fixture(scope="module")
def browser():
    if not shutil.which("chromium"):
        pytest.skip("needs Chromium")
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"))


@pytest.fixture
def open_report(browser, tmp_path):
    """The test fails if the page logs anything, raises, or asks for another file."""
    pages, problems = [], []

    def open_report(*arguments, width=1280, height=900, scheme="light"):
        path = tmp_path / f"report{len(pages)}.html"
        assert main(["report", *map(str, arguments), "--html", str(path)]) == 0
        pages.append(
            page := browser.new_page(viewport={"width": width, "height": height}, color_scheme=scheme)
        )
        page.set_default_timeout(20_000)
        for event in ("console", "pageerror", "dialog"):
            page.on(event, lambda problem: problems.append(str(problem)))
        page.on(
            "request", lambda request: request.url.startswith(path.as_uri()) or problems.append(request.url)
        )
        page.goto(path.as_uri())
        return page

    yield open_report
    for page in pages:
        assert page.locator("img, b").count() == 0
        page.close()
    assert problems == []
