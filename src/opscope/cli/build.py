"""Compile the native recorder now, check that it loads, and print its path."""

import argparse
import sys

from opscope.cli.output import waiting
from opscope.errors import BuildError


def run(arguments: argparse.Namespace) -> int:
    with waiting("Building the recorder"):
        import torch

        from opscope.activity_profilers.native import build

        binary = build.build(build.cache_folder())
    print(binary)
    optional = [(build.WATCHDOG, "the watchdog", "SIGTERM will end `opscope run` without a save.")]
    if sys.platform == "linux":
        optional.append((build.SAMPLER, "the sampler", "The time between ops will have no lines."))
        optional.append((build.MONITOR, "the monitor", "A job that hangs or is killed will leave no status."))
    if torch.version.cuda:  # This needs no GPU, because an image is often built on a machine without one.
        optional.append(
            (build.DEVICE_TRACER, "the part for CUDA", "The slower kineto recorder will record CUDA.")
        )
    for part, name, if_missing in optional:
        try:
            with waiting(f"Building {name}"):
                build.build(build.cache_folder(), part)
        except BuildError as error:
            print(f"opscope: {if_missing} {error}", file=sys.stderr)
    return 0
