"""Start-up hooks run in order, around the user's own sitecustomize, and leave no trace on `sys.path`."""

import os

import pytest

from opscope.startup.python_path import hooks_in, with_hooks
from support import run_code, write


def run_with_hooks(folder, *names):
    hooks = [str(folder / name / "startup_hook.py") for name in names]
    code = "import sys; print(len(sys.path))"
    plain = run_code(code, PYTHONPATH=folder / "site").stdout.splitlines()
    *printed, path_length = run_code(
        code, PYTHONPATH=with_hooks(str(folder / "site"), hooks)
    ).stdout.splitlines()
    assert path_length == plain[-1]
    return printed


def test_hooks_run_before_the_users_sitecustomize(tmp_path):
    write(
        tmp_path,
        {
            "site/sitecustomize.py": "print('theirs')",
            "a/startup_hook.py": "def main(): print('a')",
            "b/startup_hook.py": "def main(): print('b')",
        },
    )
    assert run_with_hooks(tmp_path, "b", "a") == ["b", "a", "theirs"]


def test_a_hook_waits_for_a_sitecustomize_that_provides_its_imports(tmp_path):
    write(
        tmp_path,
        {
            "site/sitecustomize.py": "import sys; sys.modules['provided'] = sys; print('theirs')",
            "a/startup_hook.py": "import provided\ndef main(): print('a')",
            "b/startup_hook.py": "def main(): print('b')",
            "c/startup_hook.py": "import not_installed\ndef main(): print('c')",
        },
    )
    assert run_with_hooks(tmp_path, "a", "b", "c", "deleted") == ["theirs", "a", "b"]


@pytest.mark.parametrize("folders", [[], ["one"], ["", "one", "", "two"]])
def test_removing_the_hooks_restores_the_python_path(folders):
    original = os.pathsep.join(folders)
    hooked = with_hooks(original, ["/a/startup_hook.py", "/a/startup_hook.py"])
    assert hooks_in(hooked) == ["/a/startup_hook.py"]
    assert with_hooks(hooked, []) == original
