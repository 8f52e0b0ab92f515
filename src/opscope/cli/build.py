"""Compile the native observer now, check that it loads, and print its path."""

import argparse

from opscope.cli.output import waiting


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """It has none: OPSCOPE_CACHE_DIR and CXX apply here as they do on first use."""


def run(arguments: argparse.Namespace) -> int:
    with waiting("Building"):
        from opscope.activity_profilers import build

        binary = build.build(build.cache_folder())
    print(binary)
    return 0
