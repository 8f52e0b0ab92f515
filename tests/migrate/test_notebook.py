import ast
import json
import sys
from pathlib import PurePath

import IPython
import pytest
from IPython.core.inputtransformer2 import TransformerManager

from codemods.findings import SourceError
from codemods.source import PythonFile, Source, compile_error
from codemods.source.notebook import Notebook

OLD = "torch.autograd.profiler.profile()"
NEW = 'opscope.profile(activities=["cpu"])'


def notebook(*cells):
    return json.dumps({"cells": [{"cell_type": "code", "source": cell} for cell in cells]})


class CommandsAsPlaceholders(ast.NodeTransformer):
    def visit_Call(self, node):
        is_command = ast.unparse(node).startswith(("get_ipython()", "auto("))
        return ast.Name("_", ast.Load()) if is_command else self.generic_visit(node)


@pytest.mark.parametrize(
    "cell",
    [
        " for size in (2, 4):\n    print(size)",
        "\n\n\tx = 1\n\n\ty = '''a\n\tb'''",
        pytest.param(
            "  # a comment\nif x:\n  y",
            marks=pytest.mark.skipif(IPython.version_info < (9,), reason="an error before IPython 9"),
        ),
        "  !ls\n  x = 1",
        ">>> def f():\n...     return 1\n>>> f()",
        "  >>> x = 1\n  >>> %pwd",
        "In [1]: x = 1",
        "In [1]: if x:\n   ...:     y = !ls",
        "def f():\n    '''\n    >>> f()\n    %d\n    '''\n!ls",
        "!echo it's (\nx = 1\n!!ls ]\ny = 2",
        "for a in b:\n    !echo {a} \\\n  more\n    %cd ..\nz = 1",
        "a, b = %pwd\nc[0] = !ls é\nd.e: int = %env A\nf = 'é'",
        "x = (7\n  % 2)\ny = 7 \\\n % a\n%pwd\nz = x != y",
        "f(a=1)  # why?\n?f\n??f\nf?\nnp.*load*?\nx[0].y??\n%timeit?\n%%time?",
        "%%time?",
        ",auto a b\n;auto a b\n/auto 1",
        "%time for a in b: pass\nx = 1",
        "%timeit -n 3 not python at all\nx = 1",
        "await f()\nasync with a:\n    !ls",
        "x = 1\r\n!ls\r\ny = 2\r\n",
        "",
    ],
)
def test_a_cell_means_what_it_does_to_ipython(cell):
    expected = CommandsAsPlaceholders().visit(ast.parse(TransformerManager().transform_cell(cell)))
    file = Notebook(notebook(cell).encode())
    assert ast.dump(ast.parse(file.code)) == ast.dump(expected)
    assert (len(file.code), file.skipped_cells) == (len(file.text), {})


@pytest.mark.parametrize(
    ("cell", "python"),
    [
        ("%%time\n  x = 1\n  y = 2", "x = 1\ny = 2"),
        ("\n %%capture out\n %%timeit -n 1\n x = 1", "x = 1"),
        ("%%bash\nx = 1", ""),
        ("%%timed\nx = 1", ""),
        ("x = %time f(1)", "x = f(1)"),
        ("%prun -s cumulative f(1)", "0\nf(1)"),
        ("pip install torch", "_"),
        (" x = 1\ny = 2", "x = 1\ny = 2"),
    ],
)
def test_the_python_inside_magics(cell, python):
    file = Notebook(notebook(cell).encode())
    assert (ast.unparse(ast.parse(file.code)), file.skipped_cells) == (python, {})


@pytest.mark.parametrize(
    "cell", ["x = 1 + \\", "f(", "'''", "if x:", "@decorator", "print 'a'", "x\0", "\ud800"]
)
def test_a_broken_cell_costs_only_itself(cell, migrate):
    file = Notebook(notebook("a", cell, "b").encode())
    assert list(file.skipped_cells) == [2]
    assert cell in file.text and ast.unparse(ast.parse(file.code)) == "a\nb"
    after = migrate({"main.ipynb": notebook("import torch", cell, OLD)}).files["main.ipynb"]
    assert after == notebook("import opscope\nimport torch", cell, NEW)


def test_a_future_import_may_open_any_cell():
    file = Notebook(notebook("a", "from __future__ import (\n  annotations); b").encode())
    assert compile_error(file.code) is None
    assert PythonFile(b"a").skipped_cells == file.skipped_cells == {}


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (f"  import torch\n\n  if a:\n    {OLD}", f"  import opscope\n  import torch\n\n  if a:\n    {NEW}"),
        (
            f">>> import torch\n>>> if a:\n...   {OLD}",
            f">>> import opscope\n>>> import torch\n>>> if a:\n...   {NEW}",
        ),
        (f"%%time\n\timport torch\n\t{OLD}\n", f"%%time\n\timport opscope\n\timport torch\n\t{NEW}\n"),
        (
            f"import torch\n# <end of notebook cell>\n{OLD}",
            f"import opscope\nimport torch\n# <end of notebook cell>\n{NEW}",
        ),
    ],
)
def test_an_edit_keeps_the_margin(before, after, migrate):
    assert migrate({"main.ipynb": notebook(before)}).files["main.ipynb"] == notebook(after)
    ast.parse(TransformerManager().transform_cell(after))


def test_places_are_those_of_the_cell():
    file = Notebook(notebook("a\nb", ">>> c\n>>> d").encode())
    line = file.text.split("\n").index("d") + 1
    assert (file.locate(line), file.margin(line), file.margin(1)) == ((2, 2), 4, 0)


def test_an_edit_that_breaks_a_cell_is_refused():
    file = Notebook(notebook("a", "x = 1").encode())
    with pytest.raises(SourceError, match="would no longer run"):
        file.encode(file.text.replace("1", "("))


@pytest.mark.parametrize("code", ["print 'a'", "f() = 1", "f(", "(" * 5000], ids=lambda code: code[:30])
def test_a_syntax_error_names_the_python_that_read_it(code):
    python = f"Python 3.{sys.version_info.minor}"
    with pytest.raises(SourceError, match=f"{python} cannot parse line 1: .* with a newer Python"):
        Source(PurePath("a.py"), PythonFile(code.encode()))
    reason = Notebook(notebook(f"!ls\n{code}").encode()).skipped_cells[1]
    assert reason.startswith(f"{python} cannot parse line 2: ") and reason.endswith("a newer Python")


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"{", "not a version 4 notebook: Expecting property name"),
        (b'{"worksheets": []}', "missing required field `cells`"),
        (b'{"cells": [{"cell_type": "code", "source": [1]}]}', r"Expected `str`.*cells\[0\].source\[0\]"),
        (notebook("a").encode("utf-16"), "not UTF-8 text"),
    ],
)
def test_a_malformed_notebook_gets_its_cause(data, cause):
    with pytest.raises(SourceError, match=cause):
        Notebook(data)


def test_a_bom_and_nan_survive_an_edit():
    data = b'\xef\xbb\xbf{"cells": [{"cell_type": "code", "outputs": [NaN], "source": "old"}]}\r\n'
    assert Notebook(data).encode("new") == data.replace(b"old", b"new")


@pytest.mark.parametrize(
    ("metadata", "code"),
    [(None, "x"), ({"kernelspec": None}, "x"), ({"kernelspec": {}, "language_info": {"name": "julia"}}, "")],
)
def test_the_language_of_a_stripped_notebook(metadata, code):
    document = json.loads(notebook("x")) | {"metadata": metadata}
    assert Notebook(json.dumps(document).encode()).code == code
