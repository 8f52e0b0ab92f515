"""What both built-in recorders do around a device's tracing: wait for its work, and count what was lost."""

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
        """Before the tracer is turned on."""
        torch_internals.protect_cuda_graphs()
        if torch_internals.device_buffers_filled():
            torch_internals.take_dropped_record_count()  # an earlier trace's

    def synchronize(self) -> None:
        """Work that is unfinished at the stop would be left out.

        Once: after a device's error, the second try at a stop must get past this.
        """
        if not self._is_synchronized:
            self._is_synchronized = True
            torch_internals.synchronize(self._device)

    def count_losses(self) -> None:
        """Before the tracer is resumed or stopped."""
        self.note_full_buffers()
        if torch_internals.device_buffers_filled():
            self._records_lost += torch_internals.take_dropped_record_count()

    def note_full_buffers(self) -> None:
        """After the stop too, whose flush may be what fills them."""
        self.has_lost |= torch_internals.device_buffers_filled()

    def described(self, info: TraceInfo) -> TraceInfo:
        return replace(info, device_is_partial=self.has_lost, device_records_lost=self._records_lost)
