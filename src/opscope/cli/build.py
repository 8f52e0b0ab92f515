"""Compile the native recorder now, check that it loads, and print its path."""

import argparse
import sys

from opscope.cli.output import waiting
from opscope.errors import BuildError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """It has none: OPSCOPE_CACHE_DIR and CXX apply here as they do on first use."""


def run(arguments: argparse.Namespace) -> int:
    with waiting("Building"):
        from opscope.activity_profilers.native import build, cuda

        binary = build.build(build.cache_folder())
    print(binary)
    if cuda.is_supported():  # with no GPU too: an image is often built where there is none
        try:
            with waiting("Building the part for CUDA"):
                build.build(build.cache_folder(), build.DEVICE_TRACER)
        except BuildError as error:
            print(f"opscope: CUDA will be recorded by the slower kineto profiler: {error}", file=sys.stderr)
    return 0
