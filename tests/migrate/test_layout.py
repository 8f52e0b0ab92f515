"""A rule is one file, and the import paths of earlier releases work."""

import importlib
import pickle
import shutil

import pytest

from codemods.decisions.targets import Target
from support import ROOT, python, write

RELEASED = {
    "analysis.flow": "Escape Flow MAX_VALUES",
    "analysis.project": "Module Project open_python",
    "analysis.reach": "Analysis analyse mentions_profiler",
    "analysis.references": "Meaning Reference References",
    "analysis.values": "Thing Site Tracked External Box",
    "cli.files": "Finder read scan write",
    "cli.output": "print_patch print_report shown",
    "cli.settings": "UsageError make_parser options_of project_root required_torch settle",
    "cpp.lookup": "Scope walk",
    "cpp.migration": "mentions_cpp_profiler migrate_cpp",
    "notebook": "Notebook",
    "plan": "Edit Plan apply_edits",
    "rewrites.attributes": "Access Attributes",
    "rewrites.call_editing": "Arguments edit_call truth_of",
    "rewrites.concerns": "Concern Concerns Need none_test sites_in",
    "rewrites.fates": "Decision Fate Fates rule_of",
    "rewrites.outcomes": "Outcome Outcomes",
    "rewrites.spelling": "Import Spelling",
    "rules": "RULES Rule",
    "source": "PythonFile Source compile_error parse",
}
NEW_RULE = """
import ast

from codemods.findings import Status
from codemods.rules.registry import Rewriter, Rule, register


class _Greetings(Rewriter):
    def rewrite(self, plan, spelling, source):
        for node in source.nodes:
            if isinstance(node, ast.Name) and node.id == "hullo":
                plan.replace(source, node, "hello")
                plan.report(source, node, "greeting", Status.REWRITTEN, "spelled anew")


register(Rule("Greets.", "hullo", "hello", name="greeting", triggers=("hullo",), rewriter=_Greetings))
"""


@pytest.mark.parametrize("module", RELEASED)
def test_released_names_import(module):
    found = importlib.import_module(f"codemods.{module}")
    assert [name for name in RELEASED[module].split() if not hasattr(found, name)] == []


def test_a_pickle_that_names_an_old_path_loads():
    assert pickle.loads(b"ccodemods.rewrites.fates\nFate\n(I1\ntR.") is Target.OPSCOPE


def test_a_new_rule_is_one_file(tmp_path):
    shutil.copytree(ROOT / "codemods", tmp_path / "copy/codemods")
    write(tmp_path, {"copy/codemods/rules/greeting.py": NEW_RULE, "project/a.py": "hullo()\n"})
    code = "from codemods.cli import main; raise SystemExit(main(['.']))"
    done = python("-c", code, cwd=tmp_path / "project", PYTHONPATH=tmp_path / "copy")
    assert "a.py:1:1: rewritten [greeting]" in done.stdout
    assert (tmp_path / "project/a.py").read_text() == "hello()\n"
