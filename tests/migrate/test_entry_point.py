import os
import re

import pytest

from support import ROOT, python, write

OLD = "from torch.autograd.profiler import record_function\n"
TELLS = "open('ran-' + __name__, 'w').close()\n"
MODULES = ["json", "ast", "libcst", "pkgutil", "typing", "pathlib", "dataclasses", "argparse", "socket"]
PACKAGES = ["packaging", "pathspec", "multiprocessing", "concurrent", "opscope_compat"]


def project(folder, *more_packages):
    files = {f"{name}.py": TELLS for name in MODULES}
    files |= {f"{name}/__init__.py": TELLS for name in [*PACKAGES, *more_packages]}
    return write(folder, files | {"a.py": OLD, ".gitignore": "build/"})


def with_first(folder):
    return os.pathsep.join(filter(None, [folder, os.environ.get("PYTHONPATH")]))


def assert_migrated_and_none_ran(folder):
    assert list(folder.glob("ran-*")) == []
    assert (folder / "a.py").read_text() == OLD.replace("autograd.", "")


@pytest.mark.parametrize("start", [["-m", "compat.migrate"], ["-Bmcompat.migrate"]])
@pytest.mark.parametrize("first", ["", "."])
def test_the_projects_modules_are_not_imported(start, first, tmp_path):
    python(*start, ".", cwd=project(tmp_path, "codemods"), PYTHONPATH=with_first(first))
    assert_migrated_and_none_ran(tmp_path)


def test_nor_from_its_src_folder_or_in_workers(tmp_path):
    project(tmp_path / "src", "codemods")
    write(project(tmp_path), {f"many/{number}.py": "" for number in range(2100)})
    python("-m", "compat.migrate", "-j2", ".", cwd=tmp_path, PYTHONPATH=with_first("src"))
    assert_migrated_and_none_ran(tmp_path)


def test_nor_by_the_script(tmp_path):
    module, function = re.search(
        r'opscope-migrate = "(.*):(.*)"', (ROOT / "pyproject.toml").read_text()
    ).groups()
    write(tmp_path, {"bin/script": f"from {module} import {function}\nraise SystemExit({function}())"})
    folder = project(tmp_path / "project", "codemods", "compat")
    python(str(tmp_path / "bin/script"), ".", cwd=folder, PYTHONPATH=with_first("."))
    assert_migrated_and_none_ran(folder)


def test_it_runs_from_a_checkout():
    assert "Before:" in python("-m", "compat.migrate", "--explain", "record-function", cwd=ROOT).stdout


def test_other_programs_keep_their_path(tmp_path):
    write(
        tmp_path, {"tool/__init__.py": "import compat", "tool/migrate.py": "import own", "own.py": "print(7)"}
    )
    assert python("-m", "tool.migrate", "compat.migrate", cwd=tmp_path).stdout == "7\n"
