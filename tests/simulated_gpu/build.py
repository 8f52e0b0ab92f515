"""Compiles the simulated GPU's two libraries, once for each torch."""

import hashlib
import importlib.metadata
import importlib.util
import os
import subprocess
import tempfile
from pathlib import Path

from filelock import FileLock

HERE = Path(__file__).parent


def cupti_headers():
    """None unless torch is a CUDA 13 build. torch is not imported."""
    packages = Path(importlib.util.find_spec("torch").origin).parents[1]
    headers = packages / "nvidia/cu13/include"
    return (
        headers
        if (packages / "torch/lib/libtorch_cuda.so").exists() and (headers / "cupti.h").exists()
        else None
    )


def library(source, flags):
    digest = hashlib.sha256(repr([importlib.metadata.version("torch"), flags]).encode())
    for path in sorted([*HERE.rglob("*.h"), HERE / source]):
        digest.update(path.read_bytes())
    folder = Path(
        os.environ.get("OPSCOPE_CACHE_DIR") or tempfile.gettempdir(), f"simulated-gpu-{os.getuid()}"
    )
    folder.mkdir(parents=True, exist_ok=True)
    binary = folder / f"{Path(source).stem}-{digest.hexdigest()[:16]}.so"
    with FileLock(f"{binary}.lock"):
        if not binary.exists():
            command = [
                "c++",
                "-O1",
                "-DNDEBUG",
                "-shared",
                "-fPIC",
                HERE / source,
                "-o",
                f"{binary}.draft",
                *flags,
            ]
            subprocess.run(command, check=True)
            os.replace(f"{binary}.draft", binary)
    return str(binary)
