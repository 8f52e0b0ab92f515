"""Start-up hooks run in order, around the user's own sitecustomize, and leave no trace on `sys.path`."""

import os

import pytest

from opscope.startup.python_path import hooks_in, with_hooks
from support import python, run_code, write


def run_with_hooks(folder, *names):
    hooks = [str(folder / name / "opscope_hook") for name in names]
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
            "a/opscope_hook/__init__.py": "def main(): print('a')",
            "b/opscope_hook/__init__.py": "def main(): print('b')",
        },
    )
    assert run_with_hooks(tmp_path, "b", "a") == ["b", "a", "theirs"]


def test_a_hook_waits_for_a_sitecustomize_that_provides_its_imports(tmp_path):
    write(
        tmp_path,
        {
            "site/sitecustomize.py": "import sys; sys.modules['provided'] = sys; print('theirs')",
            "a/opscope_hook/__init__.py": "import provided\ndef main(): print('a')",
            "b/opscope_hook/__init__.py": "def main(): print('b')",
            "c/opscope_hook/__init__.py": "import not_installed\ndef main(): print('c')",
        },
    )
    assert run_with_hooks(tmp_path, "a", "b", "c", "deleted") == ["theirs", "a", "b"]


@pytest.mark.parametrize("folders", [[], ["one"], ["", "one", "", "two"]])
def test_removing_the_hooks_restores_the_python_path(folders):
    original = os.pathsep.join(folders)
    hooked = with_hooks(original, ["/a/opscope_hook", "/a/opscope_hook"])
    assert hooks_in(hooked) == ["/a/opscope_hook"]
    assert with_hooks(hooked, []) == original


def test_a_child_keeps_the_shim_if_its_launcher_keeps_only_folders():
    launcher = (
        "import os, subprocess, sys\n"
        "folders = filter(os.path.isdir, os.environ['PYTHONPATH'].split(os.pathsep))\n"
        "os.environ['PYTHONPATH'] = os.pathsep.join(folders)\n"
        "subprocess.run([sys.executable, '-c', 'import sys; print(sys.argv[1] in sys.modules)', sys.argv[1]])"
    )
    assert python("-m", "compat.run", "-c", launcher, "opscope_compat.installer").stdout == "True\n"
