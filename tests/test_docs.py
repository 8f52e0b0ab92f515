"""Runs each page's `python` and `sh` blocks in order, in a folder that has the examples.

Comments in a page steer this: `not run` and `file: NAME` for the next block, `in: EXAMPLE` and
`needs torch VERSION` for the page.
"""

import os
import re
import runpy
import shutil
import sys

import pytest

from support import ROOT, python, torch_is_at_least

pytestmark = pytest.mark.usefixtures("quick_start")
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])
BLOCK = re.compile(r"(?:<!-- ([^\n]*) -->\n\n)?^```(\w+)\n(.*?)^```$", re.S | re.M)


def program_of(text):
    for note, language, code in BLOCK.findall(text):
        if note.startswith("file: "):
            yield f"__import__('pathlib').Path({note.removeprefix('file: ')!r}).write_text({code!r})\n"
        elif note != "not run" and language == "python":
            yield code
        elif note != "not run" and language == "sh":
            yield f"__import__('subprocess').run(['bash', '-e', '-c', {code!r}], check=True)\n"


@pytest.mark.parametrize(
    "page", [page for page in PAGES if any(program_of(page.read_text("utf-8")))], ids=lambda page: page.name
)
def test_a_pages_examples_run(page, tmp_path):
    text = page.read_text("utf-8")
    if (needed := re.search(r"<!-- needs torch (\S+) -->", text)) and not torch_is_at_least(needed[1]):
        pytest.skip(f"the page needs torch {needed[1]}")
    examples = shutil.copytree(ROOT / "examples", tmp_path / "examples")
    folder = examples / inside[1] if (inside := re.search(r"<!-- in: (\S+) -->", text)) else tmp_path
    (tmp_path / "page.py").write_text("".join(program_of(text)), "utf-8")
    path = os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])
    python(tmp_path / "page.py", cwd=folder, PATH=path, GLOO_SOCKET_IFNAME="lo")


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
    for target, anchor in re.findall(r"\]\(([^)#:]*)#?([^):]*)\)", BLOCK.sub("", page.read_text("utf-8"))):
        linked = page.parent / target if target else page
        assert linked.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text("utf-8").lower(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", heading).replace(" ", "-") for heading in headings]
