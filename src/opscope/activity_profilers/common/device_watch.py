"""Waits for a traced device to finish its work, and counts the lost records, for both recorders."""

from dataclasses import replace

from opscope import torch_internals
from opscope.config import ProfilerActivity
from opscope.trace.contents import TraceInfo


class DeviceWatch:
    def __init__(self, device: ProfilerActivity) -> None:
        self._device = device
        self._is_synchronized = False
        self.has_lost = False
        self._records_lost = 0

    def prepare(self) -> None:
        """Get ready. Call this before the tracer is turned on."""
        torch_internals.protect_cuda_graphs()
        if torch_internals.device_buffers_filled():
            torch_internals.take_dropped_record_count()  # reset the count of an earlier trace

    def synchronize(self) -> None:
        """Wait for unfinished work, only once: after a device error, a second stop must get past this."""
        if not self._is_synchronized:
            self._is_synchronized = True
            torch_internals.synchronize(self._device)

    def count_losses(self) -> None:
        """Add up the dropped records. Call this before the tracer is resumed or stopped."""
        self.note_full_buffers()
        if torch_internals.device_buffers_filled():
            self._records_lost += torch_internals.take_dropped_record_count()

    def note_full_buffers(self) -> None:
        """Check for full buffers. Call this after the stop too, because its flush can fill them."""
        self.has_lost |= torch_internals.device_buffers_filled()

    def described(self, info: TraceInfo) -> TraceInfo:
        return replace(info, device_is_partial=self.has_lost, device_records_lost=self._records_lost)
