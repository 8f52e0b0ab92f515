"""Run a small model under opscope and torch.profiler on each device here, and exit 1 if they differ."""

import argparse
import platform

from opscope import __version__
from opscope.cli.output import waiting
from opscope.formats.table import one_line
from opscope.units import format_time


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """It has none: CUDA_VISIBLE_DEVICES and OPSCOPE_PROFILER apply here as they do to a job."""


def run(arguments: argparse.Namespace) -> int:
    import torch

    from opscope.cli import comparison

    print(
        f"opscope {__version__}, torch {torch.__version__}, Python {platform.python_version()}, {platform.system()}"
    )
    devices, status = comparison.devices(), 0
    for activity, device in devices:
        try:
            with waiting(f"Checking {device}"):
                outcome = comparison.compare(activity, device)
        except (
            RuntimeError,
            AssertionError,
        ) as error:  # torch raises either for a device that cannot be used
            print(one_line(f"{device}: NOT CHECKED: {error}"))
            status = status or 2
            continue
        found = f"{outcome.ops:,} ops"
        if outcome.kernels:
            ours, theirs = map(format_time, outcome.device_us)
            found += f", {outcome.kernels:,} kernels and copies in {ours} (torch.profiler: {theirs})"
        verdict = "DIFFERENT" if outcome.differences else "same as torch.profiler"
        print(f"{device} ({outcome.hardware}), {outcome.recorder} recorder: {found}: {verdict}")
        for difference in outcome.differences:
            print(f"  {one_line(difference)}")
        status = 1 if outcome.differences else status
    if len(devices) == 1:
        print("No GPU or other device is available to this torch, so only the CPU was checked.")
    return status
