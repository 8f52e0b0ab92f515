"""Builds the native observer for the installed torch, once, and loads it."""

import hashlib
import importlib.util
import os
import platform
import shlex
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from functools import cache
from pathlib import Path
from types import ModuleType

import torch
from filelock import FileLock
from packaging.version import Version

from opscope import get_include, torch_internals
from opscope.errors import BuildError

_SOURCES = Path(__file__).parents[1] / "csrc"
_MODULE = "opscope_native"


def cache_folder() -> Path:
    chosen = os.environ.get("OPSCOPE_CACHE_DIR")
    return Path(chosen or Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "opscope"))


def torch_compile_flags() -> list[str]:
    """What C++ code needs to compile against the installed torch."""
    release = Version(torch.__version__).release
    return [
        "-std=c++20" if release >= (2, 12) else "-std=c++17",
        f"-D_GLIBCXX_USE_CXX11_ABI={int(torch_internals.uses_cxx11_abi())}",
        *("-isystem", str(Path(torch.__file__).parent / "include")),
    ]


def torch_link_flags() -> list[str]:
    libraries = Path(torch.__file__).parent / "lib"
    return [f"-L{libraries}", f"-Wl,-rpath,{libraries}", "-lc10", "-ltorch_cpu"]


def _extra_flags() -> list[str]:
    return shlex.split(os.environ.get("OPSCOPE_CXXFLAGS", ""))


def _binary_stem() -> str:
    """A name that changes with everything that the binary depends on."""
    facts = [torch.version.git_version, torch_internals.uses_cxx11_abi(), platform.libc_ver(), _extra_flags()]
    digest = hashlib.sha256(repr(facts).encode())
    for source in [*sorted(_SOURCES.iterdir()), *sorted(Path(get_include()).rglob("*.h"))]:
        digest.update(source.read_bytes())
    python = f"{sys.implementation.cache_tag}{sys.abiflags}"
    return f"torch{torch.__version__}-{python}-{platform.machine()}-{digest.hexdigest()[:16]}"


def _checksum(binary: Path) -> str:
    return hashlib.sha256(binary.read_bytes()).hexdigest()


def _is_intact(binary: Path) -> bool:
    """Loading a damaged library can kill the process, so its checksum is compared first."""
    try:
        return binary.with_suffix(".sha256").read_bytes() == _checksum(binary).encode()
    except OSError:
        return False


def _compiler() -> list[str]:
    chosen = shlex.split(os.environ.get("CXX", ""))
    for command in [chosen] if chosen else [["c++"], ["g++"], ["clang++"]]:
        if shutil.which(command[0]):
            return command
    raise BuildError(
        f"no C++ compiler was found (looked for {chosen[0] if chosen else 'c++, g++ and clang++'})"
    )


def _compile(binary: Path) -> None:
    with tempfile.TemporaryDirectory(dir=binary.parent, prefix=f"{binary.stem}.draft") as scratch:
        draft = Path(scratch, binary.name)
        command = [
            *_compiler(),
            *("-O2", "-fno-tree-vectorize"),  # the hot loops go round two or three times
            *("-DNDEBUG", "-shared", "-fPIC", "-fvisibility=hidden", "-fno-plt"),
            *(["-undefined", "dynamic_lookup"] if sys.platform == "darwin" else []),
            *torch_compile_flags(),
            *(f"-I{folder}" for folder in (get_include(), sysconfig.get_path("include"))),
            *_extra_flags(),
            *(str(_SOURCES / "module.cpp"), "-o", str(draft)),
            *torch_link_flags(),
        ]
        done = subprocess.run(command, capture_output=True, text=True, errors="replace")
        if done.returncode or not draft.exists():
            errors = [
                line for line in done.stderr.splitlines() if "error" in line
            ] or done.stderr.splitlines()
            raise BuildError("\n".join([f"{command[0]} exited with status {done.returncode}", *errors[:5]]))
        binary.with_suffix(".sha256").write_text(_checksum(draft))
        os.replace(draft, binary)


def build(folder: Path) -> Path:
    """The binary in `folder`, built first if it is missing or damaged."""
    if sys.platform not in ("linux", "darwin") or sysconfig.get_config_var("Py_GIL_DISABLED"):
        raise BuildError("it needs Linux or macOS, and a Python with the GIL")
    binary = folder / f"{_binary_stem()}.so"
    if not _is_intact(binary):
        folder.mkdir(parents=True, exist_ok=True)
        # The system releases this lock when its holder dies, so a killed rank blocks nobody.
        with FileLock(binary.with_suffix(".lock")):
            if not _is_intact(binary):
                for leftover in folder.glob(f"{binary.stem}.draft*"):
                    shutil.rmtree(leftover, ignore_errors=True)
                _compile(binary)
    return binary


def _import(binary: Path) -> ModuleType:
    spec = importlib.util.spec_from_file_location(_MODULE, binary)
    assert spec is not None
    try:
        return importlib.util.module_from_spec(spec)
    except ImportError as error:
        raise BuildError(f"cannot load {binary}: {error}") from error


@cache
def _load_once() -> ModuleType | BuildError:
    try:
        try:
            return _import(build(cache_folder()))
        except OSError:  # the cache cannot be written: build for this process alone
            with tempfile.TemporaryDirectory(prefix="opscope") as scratch:
                return _import(build(Path(scratch)))
    except OSError as error:
        return BuildError(f"there is nowhere to build it: {error}")
    except BuildError as error:
        return error


def load() -> ModuleType:
    outcome = _load_once()
    if isinstance(outcome, BuildError):
        raise BuildError(str(outcome))
    return outcome
