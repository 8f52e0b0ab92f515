"""Checks that are too slow for CI, run by hand: `nox --list`."""

import subprocess

import nox

nox.options.sessions = []


def install(session, torch):
    session.install(f"torch=={torch}", "-e", ".[test]")


@nox.session(python="3.10")
def oldest(session):
    """The tests on torch 2.4.1 and Python 3.10."""
    install(session, "2.4.1")
    session.run("pytest", "-n", "auto", *session.posargs)


@nox.session(python="3.14")
def newest(session):
    """The tests on torch 2.16.0 and Python 3.14."""
    install(session, "2.16.0")
    session.run("pytest", "-n", "auto", *session.posargs)


@nox.session(python="3.12", venv_backend="micromamba", venv_params=["--channel", "conda-forge"])
def conda(session):
    """The core's tests on conda-forge's PyTorch, whose headers are in the environment's prefix."""
    session.conda_install("pytorch-cpu", channel="conda-forge")
    session.install("-e", ".[test]")
    session.run("opscope", "build")
    session.run("pytest", "-n", "auto", "-m", "not slow", *(session.posargs or ["tests/core"]))


@nox.session(python="3.13")
@nox.parametrize("torch", ["2.14.0", "2.15.0"])
def simulated_gpu(session, torch):
    """The GPU tests on the supported releases that CI does not run."""
    install(session, torch)
    session.run("pytest", "-n", "auto", "tests/gpu", *session.posargs)


@nox.session
def asan(session):
    """The native recorder's tests under AddressSanitizer. Run it after every change to the C++."""
    install(session, "2.13.0")
    # libstdc++ must be loaded from the start too, or the sanitizer cannot intercept C++ exceptions.
    libraries = [
        subprocess.getoutput(f"c++ -print-file-name={name}") for name in ("libasan.so", "libstdc++.so")
    ]
    environment = {
        "OPSCOPE_CXXFLAGS": "-fsanitize=address -g -O1",
        "LD_PRELOAD": " ".join(libraries),
        "ASAN_OPTIONS": "detect_leaks=0:allocator_may_return_null=1:alloc_dealloc_mismatch=0",
    }
    # The sanitizer holds on to freed memory, so tests of memory use cannot pass.
    chosen = "not kineto and not test_build and not memory_flat and not forked_workers and not cpp"
    chosen += " and not failing_allocations"  # These preload an allocator of their own.
    session.run("pytest", "tests/core", "-k", chosen, *session.posargs, env=environment)


@nox.session(python="3.13")
@nox.parametrize("torch", ["2.13.0", "2.16.0"])
def frameworks(session, torch):
    """Lightning, accelerate, TensorBoard's plug-in and Hugging Face's Trainer and generate(), unedited."""
    install(session, torch)
    session.install("lightning", "accelerate", "transformers", "tensorboard", "torch-tb-profiler")
    session.run("pytest", "tests/frameworks", *session.posargs)


@nox.session(python="3.12")
def vllm(session):
    """vLLM's own profiler under --fast, on the simulated GPU."""
    session.install("vllm", "-e", ".[test]")
    session.run("pytest", "tests/frameworks/test_inference.py", *session.posargs)


@nox.session
def corpus(session):
    """Download real packages, migrate them, and time it beside grep and torchfix."""
    session.install("-e", ".")
    folder = session.cache_dir / "corpus"
    peer = folder / "torchfix"  # in a venv of its own, since it pins an old libcst
    session.run("python", "-m", "venv", peer)
    session.run(peer / "bin/pip", "install", "--quiet", "torchfix", external=True)
    session.run("python", "benchmarks/corpus.py", folder, "--torchfix", peer / "bin/torchfix")


@nox.session
def wild(session):
    """Download public projects that use a profiler, and migrate each one twice."""
    session.install("-e", ".", "pip")
    session.run("python", "benchmarks/wild.py", session.cache_dir / "wild")


@nox.session(python="3.13")
def differential(session):
    """Compare 5,000 generated programs on torch 1.12.1 with their migrations on 2.16.0."""
    install(session, "2.16.0")
    old = session.cache_dir / "torch-1.12.1"
    session.run("python3.10", "-m", "venv", old, external=True)
    session.run(old / "bin/pip", "install", "--quiet", "torch==1.12.1", "numpy<2", external=True)
    pythons = [old / "bin/python", f"{session.bin}/python"]
    session.run("python", "-m", "differential", *pythons, *session.posargs, env={"PYTHONPATH": "tests"})
