"""Runs the `python` and `sh` blocks of a page of the manual in order, as one program.

Comments in a page steer this: `not run` and `file: NAME` for the next block, `in: EXAMPLE` and
`needs torch VERSION` for the page.
"""

import os
import re
import sys

import pytest

from support import python, torch_is_at_least

BLOCK = re.compile(r"(?:<!-- ([^\n]*) -->\n\n)?^```(\w+)\n(.*?)^```$", re.S | re.M)


def program_of(text):
    for note, language, code in BLOCK.findall(text):
        if note.startswith("file: "):
            yield f"__import__('pathlib').Path({note.removeprefix('file: ')!r}).write_text({code!r})\n"
        elif note != "not run" and language == "python":
            yield code
        elif note != "not run" and language == "sh":
            yield f"__import__('subprocess').run(['bash', '-e', '-c', {code!r}], check=True)\n"


def run_page(text, folder):
    """Fail unless the page's blocks succeed in `folder`, which must hold a copy of `examples`."""
    needed = re.search(r"<!-- needs torch (\S+) -->", text)
    if needed and not torch_is_at_least(needed[1]):
        pytest.skip(f"the page needs torch {needed[1]}")
    program = folder / "page.py"
    program.write_text("".join(program_of(text)), "utf-8")
    if example := re.search(r"<!-- in: (\S+) -->", text):
        folder = folder / "examples" / example[1]
    path = os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])
    python(program, cwd=folder, PATH=path, GLOO_SOCKET_IFNAME="lo")
