import subprocess

import pytest

from codemods.cli import main
from codemods.project.finder import Finder
from codemods.project.subprojects import Subprojects
from support import write


@pytest.fixture(autouse=True)
def repository(tmp_path, tmp_path_factory, monkeypatch):
    home = write(tmp_path_factory.mktemp("home"), {"git/ignore": "global.py"})
    for name in ("HOME", "XDG_CONFIG_HOME"):
        monkeypatch.setenv(name, str(home))
    monkeypatch.chdir(tmp_path)
    git("init")


def git(*words):
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.com"]
    return subprocess.run(["git", *identity, *words], check=True, capture_output=True, text=True).stdout


def found(root, *names):
    paths = Finder([root / name for name in names or ["."]], Subprojects(root), []).find().values()
    return sorted(path.relative_to(root).as_posix() for path in paths)


def touch(root, *names):
    write(root, dict.fromkeys(names, ""))


def test_tracked_files_and_every_source_of_rules(tmp_path):
    touch(tmp_path, "a.py", "lib/tracked.py", "lib/deep/loose.py", "global.py", "local.py", "src/global.py")
    git("add", "lib/tracked.py")
    write(tmp_path, {".gitignore": "lib/", ".git/info/exclude": "local.py"})
    assert found(tmp_path) == ["a.py", "lib/tracked.py"]
    assert found(tmp_path, "src") == []
    assert found(tmp_path, "lib/deep", "local.py") == ["lib/deep/loose.py", "local.py"]


def test_nested_repositories_submodules_and_worktrees(tmp_path):
    write(tmp_path, {".gitignore": "outer.py\nhidden/"})
    for name in ("nested", "module", "hidden"):
        write(tmp_path / name, {"outer.py": "", "inner.py": "", ".gitignore": "inner.py"})
        git("init", name)
    git("-C", "module", "add", ".")
    git("-C", "module", "commit", "-m", "first")
    git("submodule", "add", "./module", "module")
    git("submodule", "absorbgitdirs")
    git("-C", "module", "worktree", "add", "../tree")
    touch(tmp_path, "tree/inner.py")
    assert found(tmp_path) == ["module/outer.py", "nested/outer.py", "tree/outer.py"]


def test_the_repositorys_config_runs_nothing(tmp_path):
    touch(tmp_path, "sub/a.py")
    git("add", ".")
    git("config", "core.fsmonitor", f"touch {tmp_path}/ran #")
    assert found(tmp_path) == found(tmp_path, "sub") == ["sub/a.py"]
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    "rules",
    [
        "venv\\\n!\na.py",
        "[z-a].py\nlib",
        "lib/\n!lib/b.py",
        "lib/**\n!lib/b.py",
        "*\n!*/\n!b.py",
        "/a.py \r\nlib/*/",
    ],
)
def test_without_git_the_rules_mean_the_same(rules, tmp_path, monkeypatch):
    touch(tmp_path, "a.py", "b.py", "lib/a.py", "lib/b.py", "lib/deep/b.py", "venv/c.py", "local.py")
    write(tmp_path, {".gitignore": rules, ".git/info/exclude": "local.py"})
    expected = sorted(git("ls-files", "--others", "--exclude-standard", "*.py").split())
    assert found(tmp_path) == expected
    monkeypatch.setenv("PATH", "")
    assert found(tmp_path) == expected


def test_a_missing_git_and_a_bad_exclude_are_named(monkeypatch, capsys):
    monkeypatch.setenv("PATH", "")
    assert main(["."]) == 0
    assert "git cannot list the files in . (it is not installed)" in capsys.readouterr().err
    with pytest.raises(SystemExit):
        main([".", "--exclude", "venv\\"])
    assert "exclude takes patterns" in capsys.readouterr().err
