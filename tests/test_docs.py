"""The manual's examples run, its links work, and its reference pages are complete."""

import importlib
import re
import runpy
import shutil

import pytest

from manual import BLOCK, program_of, run_page
from released.record import PUBLIC_MODULES
from support import ROOT, python, quick_only, torch_is_at_least

pytestmark = pytest.mark.usefixtures("quick_start")
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), *ROOT.glob("benchmarks/*.md")])
PAGES_WITH_CODE = [page for page in PAGES if any(program_of(page.read_text("utf-8")))]


@pytest.mark.parametrize(
    "page", quick_only(lambda page: page.name == "api.md", PAGES_WITH_CODE), ids=lambda page: page.name
)
def test_a_pages_examples_run(page, tmp_path):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    run_page(page.read_text("utf-8"), tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("example", "expected"),
    [("modules", "layers.1.self_attn"), ("memory", "optimizer_state"), ("guards", "size mismatch")],
)
def test_the_example_programs(example, expected):
    if example == "guards" and not torch_is_at_least("2.13"):
        pytest.skip("the guard profiler needs torch 2.13")
    assert expected in python(ROOT / f"examples/{example}.py").stdout


def test_the_reference_equals_the_rules_and_the_moves_table():
    reference = runpy.run_path(ROOT / "docs/write_reference.py")["reference"]()
    assert (ROOT / "MIGRATION.md").read_text("utf-8").endswith(reference), "run docs/write_reference.py"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    without_code = re.sub(r"`[^`\n]*`", "", BLOCK.sub("", page.read_text("utf-8")))
    for target, anchor in re.findall(r"\]\(([^)#:]*)#?([^):]*)\)", without_code):
        linked = page.parent / target if target else page
        assert linked.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text("utf-8").lower(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", heading).replace(" ", "-") for heading in headings]


@pytest.mark.parametrize("module_name", PUBLIC_MODULES)
def test_each_public_name_is_on_the_api_page_and_has_a_docstring(module_name):
    module = importlib.import_module(module_name)
    names = PUBLIC_MODULES[module_name] or module.__all__
    page = (ROOT / "docs/api.md").read_text("utf-8").replace("```", "`")
    code = " ".join(re.findall("`[^`]+`", page))
    assert set(names) - set(re.findall(r"\w+", code)) == set()
    # A dataclass or a NamedTuple without a docstring gets its signature as one, which ends in a bracket.
    summaries = {name: (getattr(module, name).__doc__ or "").split("\n\n")[0].strip() for name in names}
    assert [name for name, summary in summaries.items() if not summary.endswith(".")] == []


def test_the_changelog_starts_with_this_version():
    versions = re.findall(r"^## (\S+)", (ROOT / "CHANGELOG.md").read_text("utf-8"), re.M)
    assert versions[0] == importlib.import_module("opscope").__version__
