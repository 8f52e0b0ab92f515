"""Check that opscope and torch.profiler agree on each device of this machine. Exit with 1 if they differ."""

import argparse
import platform

from opscope import __version__
from opscope.cli.output import waiting
from opscope.formats.table import one_line
from opscope.units import format_time


def run(arguments: argparse.Namespace) -> int:
    import torch

    from opscope.cli import comparison

    versions = f"opscope {__version__}, torch {torch.__version__}, Python {platform.python_version()}"
    print(f"{versions}, {platform.system()}")
    devices = comparison.devices()
    status = 0
    for activity, device in devices:
        try:
            with waiting(f"Checking {device}"):
                outcome = comparison.compare(activity, device)
        except (RuntimeError, AssertionError) as error:  # torch raises either one for an unusable device.
            print(one_line(f"{device}: NOT CHECKED: {error}"))
            status = status or 2
            continue
        counts = f"{outcome.ops:,} ops"
        if outcome.kernels:
            ours, theirs = map(format_time, outcome.device_us)
            counts += f", {outcome.kernels:,} kernels and copies in {ours} (torch.profiler: {theirs})"
        verdict = "DIFFERENT" if outcome.differences else "same as torch.profiler"
        print(f"{device} ({outcome.hardware}), {outcome.recorder} recorder: {counts}: {verdict}")
        for difference in outcome.differences:
            print(f"  {one_line(difference)}")
            status = 1
    if len(devices) == 1:
        print("No GPU or other device is available to this torch, so only the CPU was checked.")
    return status
