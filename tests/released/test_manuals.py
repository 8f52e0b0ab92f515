"""The example programs and the manual's code blocks of each release run unchanged on today's package."""

import io
import subprocess
import tarfile
from pathlib import Path

import pytest

from manual import program_of, run_page
from support import ROOT, python, torch_is_at_least

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("quick_start")]
RELEASES = sorted(path.stem for path in Path(__file__).parent.glob("*.txt"))


def git(*arguments):
    return subprocess.run(["git", *arguments], cwd=ROOT, capture_output=True)


def released_files(is_wanted):
    """Return a parameter for each wanted file of each release. A shallow clone gives skipped ones."""
    parameters = []
    for release in RELEASES:
        listing = git("ls-tree", "-r", "--name-only", release)
        if listing.returncode:
            skip = pytest.mark.skip(reason=f"this checkout lacks commit {release}")
            parameters.append(pytest.param(release, None, marks=skip))
        names = listing.stdout.decode().splitlines()
        parameters += [pytest.param(release, name) for name in names if is_wanted(release, Path(name))]
    return parameters


def text_of(release, name):
    return git("show", f"{release}:{name}").stdout.decode()


def is_page_with_code(release, path):
    is_page = path.suffix == ".md" and path.parent.name in ("", "docs")
    return is_page and any(program_of(text_of(release, path)))


def is_example_program(release, path):
    return path.suffix == ".py" and path.parent == Path("examples")


def unpack_examples(release, folder):
    with tarfile.open(fileobj=io.BytesIO(git("archive", release, "examples").stdout)) as archive:
        for member in filter(tarfile.TarInfo.isfile, archive):
            (folder / member.name).parent.mkdir(parents=True, exist_ok=True)
            (folder / member.name).write_bytes(archive.extractfile(member).read())


@pytest.mark.parametrize(("release", "page"), released_files(is_page_with_code))
def test_a_released_page_runs(release, page, tmp_path):
    unpack_examples(release, tmp_path)
    run_page(text_of(release, page), tmp_path)


@pytest.mark.parametrize(("release", "example"), released_files(is_example_program))
def test_a_released_example_runs(release, example, tmp_path):
    if example.endswith("guards.py") and not torch_is_at_least("2.13"):
        pytest.skip("the guard profiler needs torch 2.13")
    unpack_examples(release, tmp_path)
    assert "Traceback" not in python(example, cwd=tmp_path).stderr
