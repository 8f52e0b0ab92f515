"""What an editable install would hide."""

import shutil
import subprocess
import sys
import zipfile

import pytest

from support import ROOT, python


def pip(*arguments):
    python("-m", "pip", "--quiet", *arguments)


@pytest.fixture(scope="module")
def checkout(tmp_path_factory):
    """A git repository of the working tree."""
    copy = tmp_path_factory.mktemp("packaging") / "checkout"
    shutil.copytree(ROOT, copy, ignore=shutil.ignore_patterns(".*", "__pycache__", "dist", "node_modules"))
    for command in ("init -q", "add -A", "-c user.name=test -c user.email=test@example.com commit -qm all"):
        subprocess.run(["git", *command.split()], cwd=copy, check=True)
    return copy


@pytest.mark.slow
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_installed_without_torch_it_migrates_the_example(source, checkout, tmp_path):
    requirement = f"git+{checkout.as_uri()}"
    if source == "wheel":
        pip("wheel", "--no-deps", "--no-build-isolation", "--wheel-dir", tmp_path, checkout)
        (requirement,) = tmp_path.glob("opscope-*.whl")
        shipped = set(zipfile.ZipFile(requirement).namelist())
        for package in (
            checkout / "src/opscope",
            checkout / "src/opscope_compat",
            checkout / "src/opscope_migrate",
            checkout / "compat",
            checkout / "codemods",
        ):
            assert {
                str(path.relative_to(package.parent)) for path in package.rglob("*") if path.is_file()
            } <= shipped
            assert f"{package.name}/py.typed" in shipped
    venv = tmp_path / "venv"
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", venv], check=True)
    pip("--python", venv / "bin/python", "install", "--no-compile", requirement)
    project = shutil.copytree(ROOT / "examples/old_project", tmp_path / "project")
    assert subprocess.run([venv / "bin/python", "-c", "import torch"], capture_output=True).returncode == 1
    subprocess.run([venv / "bin/python", "-m", "compat.migrate", "."], cwd=project, check=True)
    (project / "codemods.py").write_text("raise SystemExit(7)")
    script = [venv / "bin/opscope-migrate", "--check", "."]
    subprocess.run(script, cwd=project, env={"PYTHONPATH": "."}, check=True)
    assert "device_time_total" in (project / "report.py").read_text()
