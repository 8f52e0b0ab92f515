"""Compiles the native recorder for the installed torch, caches the binary, and loads it.

A binary's name ends with its checksum. So machines with different runtimes can share a cache. And a rebuilt binary
gets a new path, which matters because dlopen returns the old library for a path that it has already loaded.
"""

import hashlib
import importlib.util
import os
import platform
import shlex
import shutil
import sys
import sysconfig
import tempfile
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from contextvars import ContextVar
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import NamedTuple

import torch
from packaging.version import Version

from opscope import torch_internals
from opscope.activity_profilers.native import process_group
from opscope.errors import BuildError
from opscope.utils import files

_SOURCES = Path(__file__).parents[2] / "csrc"
_HEADERS = Path(__file__).parents[2] / "include"
SECONDS_TO_REMEMBER_A_FAILURE = 24 * 3600
_may_compile = ContextVar("may_compile", default=True)


class Part(NamedTuple):
    """An extension module. Each part is built separately, so that one still works if the other fails."""

    module: str
    source: str


OBSERVER = Part("opscope_native", "module.cpp")
DEVICE_TRACER = Part("opscope_device", "device_module.cpp")
SAMPLER = Part("opscope_sampler", "sampler_module.cpp")
WATCHDOG = Part("opscope_watchdog", "watchdog.cpp")
MONITOR = Part("opscope_monitor", "monitor_module.cpp")


def cache_folder() -> Path:
    chosen = os.environ.get("OPSCOPE_CACHE_DIR")
    return Path(chosen or Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "opscope"))


def torch_compile_flags() -> list[str]:
    """Return the flags that C++ code needs to compile against the installed torch."""
    release = Version(torch.__version__).release
    return [
        "-std=c++20" if release >= (2, 12) else "-std=c++17",
        f"-D_GLIBCXX_USE_CXX11_ABI={int(torch_internals.uses_cxx11_abi())}",
        *(flag for folder in _torch_headers() for flag in ("-isystem", str(folder))),
    ]


def _torch_headers() -> list[Path]:
    """A wheel has all its headers in the package. conda has some or all of them in the environment's prefix."""
    package = Path(torch.__file__).parent
    prefix = package.parent.parent.parent.parent  # above lib/python3.N/site-packages
    return [package / "include", *([prefix / "include"] if (prefix / "conda-meta").is_dir() else [])]


def torch_link_flags() -> list[str]:
    libraries = Path(torch.__file__).parent / "lib"
    return [f"-L{libraries}", f"-Wl,-rpath,{libraries}", "-lc10", "-ltorch_cpu"]


def _extra_flags() -> list[str]:
    return shlex.split(os.environ.get("OPSCOPE_CXXFLAGS", ""))


def _binary_stem(part: Part) -> str:
    """Return a name that changes with everything that the binary depends on."""
    facts = [torch.version.git_version, torch_internals.uses_cxx11_abi(), platform.libc_ver(), _extra_flags()]
    digest = hashlib.sha256(repr([part, *facts]).encode())
    for source in [*sorted(_SOURCES.iterdir()), *sorted(_HEADERS.rglob("*.h"))]:
        digest.update(source.read_bytes())
    python = f"{sys.implementation.cache_tag}{sys.abiflags}"
    return f"torch{torch.__version__}-{python}-{platform.machine()}-{digest.hexdigest()[:16]}"


def _binary_name(stem: str, content: bytes) -> str:
    return f"{stem}.{hashlib.sha256(content).hexdigest()[:16]}.so"


def _compiler() -> list[str]:
    chosen = shlex.split(os.environ.get("CXX", ""))
    candidates = [chosen] if chosen else [["c++"], ["g++"], ["clang++"]]
    for command in candidates:
        if shutil.which(command[0]):
            return command
    tried = ", ".join(command[0] for command in candidates)
    raise BuildError(f"No C++ compiler was found (tried {tried}). Install one, or name one in CXX.")


def _compile(part: Part, scratch: Path) -> bytes:
    compiler = _compiler()
    output = scratch / f"{part.module}.so"
    flags = ["-O2", "-fno-tree-vectorize"]  # the hot loops run only two or three iterations
    flags += ["-DNDEBUG", "-shared", "-fPIC", "-fvisibility=hidden", "-fno-plt"]
    if sys.platform == "darwin":
        flags += ["-undefined", "dynamic_lookup"]
    flags += [*torch_compile_flags(), f"-I{_HEADERS}", f"-I{sysconfig.get_path('include')}"]
    flags += [*(f"-isystem{folder}/kineto" for folder in _torch_headers()), *_extra_flags()]
    command = [*compiler, *flags, str(_SOURCES / part.source), "-o", str(output), *torch_link_flags()]
    # A compiler that is killed cannot remove its temporary files, so they go into our scratch folder.
    status, messages = process_group.run(command, os.environ | {"TMPDIR": str(scratch)})
    if status or not output.exists():
        errors = [line for line in messages.splitlines() if "error" in line] or messages.splitlines()
        raise BuildError("\n".join([f"The compiler {compiler[0]} exited with status {status}.", *errors[:5]]))
    return output.read_bytes()


def _import(part: Part, binary: Path) -> ModuleType:
    spec = importlib.util.spec_from_file_location(part.module, binary)
    assert spec is not None
    try:
        return importlib.util.module_from_spec(spec)
    except (ImportError, SystemError) as error:
        raise BuildError(f"The native recorder was built, but cannot be loaded: {error}") from error


def _from_cache(part: Part, folder: Path, stem: str) -> ModuleType | None:
    """Load a cached binary. One that does not load is kept, because it may suit another machine."""
    for binary in sorted(folder.glob(f"{stem}.*.so")):
        with suppress(OSError, BuildError):
            # Loading a damaged library can kill the process, so its checksum is compared first.
            if binary.name == _binary_name(stem, binary.read_bytes()):
                return _import(part, binary)
    return None


def _add_to_cache(part: Part, folder: Path, stem: str) -> ModuleType:
    """Compile, store and load a binary. The caller must hold the lock."""
    for leftover in folder.glob(f"{stem}.draft*"):
        shutil.rmtree(leftover, ignore_errors=True)
    prefix = f"{stem}.draft"
    with tempfile.TemporaryDirectory(dir=folder, prefix=prefix, ignore_cleanup_errors=True) as scratch:
        content = _compile(part, Path(scratch).absolute())
    binary = folder / _binary_name(stem, content)
    is_new = not binary.exists()
    with files.replacing(binary) as file:
        file.write(content)
    try:
        return _import(part, binary)
    except BuildError:
        if is_new:  # otherwise another machine built the same file and can load it
            binary.unlink()
        raise


class _LastFailure:
    """Remembers a failed build for a while, so that each rank, worker and later run does not repeat it.

    A process on another machine, compiler or runtime still tries to build, and so does `opscope build`.
    """

    def __init__(self, folder: Path, stem: str) -> None:
        variables = [os.environ.get(name) for name in ("CXX", "PATH", "LD_LIBRARY_PATH", "LD_PRELOAD")]
        compiler = os.stat(str(shutil.which(_compiler()[0]))).st_mtime_ns
        facts = [platform.node(), sys.prefix, variables, compiler]
        self._path = folder / f"{stem}.{hashlib.sha256(repr(facts).encode()).hexdigest()[:16]}.failed"
        self._before_waiting = self._read()

    def _read(self) -> str:
        try:
            return self._path.read_text("utf-8", errors="replace")
        except OSError:
            return ""

    def raise_if_recent(self, retries: bool) -> None:
        if not (failure := self._read()):
            return
        message = failure.partition("\n")[2]
        if failure != self._before_waiting:
            raise BuildError(message)
        if not retries and time.time() - self._path.stat().st_mtime < SECONDS_TO_REMEMBER_A_FAILURE:
            raise BuildError(f"{message}\nThis was an earlier build. To try again, run `opscope build`.")

    def record(self, error: BuildError) -> None:
        with suppress(OSError):  # the build's error is the one to report
            files.write_text(self._path, f"{uuid.uuid4()}\n{error}")


def lock(path: Path) -> AbstractContextManager[object]:
    """Return a file lock. The system releases it when its holder dies, so a killed rank blocks nobody."""
    try:
        from filelock import FileLock  # imported late: its thread pools fail after the main thread ends
    except RuntimeError as error:
        raise BuildError(
            "Nothing can be compiled after the main thread ends. Run `opscope build`."
        ) from error
    return FileLock(path)


def _load_or_build(part: Part, folder: Path, retries: bool = False) -> ModuleType:
    if sys.platform not in ("linux", "darwin") or sysconfig.get_config_var("Py_GIL_DISABLED"):
        raise BuildError("The native recorder needs Linux or macOS, and a Python with the GIL.")
    stem = _binary_stem(part)
    if loaded := _from_cache(part, folder, stem):
        return loaded
    folder.mkdir(parents=True, exist_ok=True)
    last_failure = _LastFailure(folder, stem)
    with lock(folder / f"{stem}.lock"):
        if loaded := _from_cache(part, folder, stem):
            return loaded
        last_failure.raise_if_recent(retries)
        try:
            return _add_to_cache(part, folder, stem)
        except BuildError as error:
            last_failure.record(error)
            raise


def build(folder: Path, part: Part = OBSERVER) -> Path:
    """Load a binary from `folder` and return its path. Compile it first if no binary there loads."""
    return Path(str(_load_or_build(part, folder, retries=True).__file__))


@cache
def _load_once(part: Part) -> ModuleType | BuildError:
    try:
        try:
            return _load_or_build(part, cache_folder())
        except OSError:  # the cache cannot be written: build for this process alone
            with tempfile.TemporaryDirectory(prefix="opscope", ignore_cleanup_errors=True) as scratch:
                return _load_or_build(part, Path(scratch))
    except OSError as error:
        return BuildError(f"There is no writable folder to build in. Set OPSCOPE_CACHE_DIR. {error}")
    except BuildError as error:
        return error


def is_cached(part: Part) -> bool:
    return any(cache_folder().glob(f"{_binary_stem(part)}.*.so"))


def load_in_background(part: Part) -> None:
    """Compile a part beside the one that the caller needs first. A later `load` waits for it."""
    if not is_cached(part):
        threading.Thread(target=_load_once, args=(part,), name="opscope build", daemon=True).start()


@contextmanager
def without_compiling() -> Iterator[None]:
    """Make `load` refuse a part that is not in the cache, in this thread."""
    token = _may_compile.set(False)
    try:
        yield
    finally:
        _may_compile.reset(token)


def load(part: Part = OBSERVER) -> ModuleType:
    if not (_may_compile.get() or is_cached(part)):
        raise BuildError("It has not been compiled.")
    outcome = _load_once(part)
    if isinstance(outcome, BuildError):
        raise BuildError(str(outcome))
    return outcome
