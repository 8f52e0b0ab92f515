"""The result of `memory()`, and its tables."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from opscope.analysis.allocations.history import ROLES, MemoryHistory, memory_devices
from opscope.analysis.attribution.call_paths import module_names
from opscope.formats.renderers import as_text
from opscope.formats.section import Column, Section
from opscope.formats.table import gap_lines, up_to
from opscope.pickling import public
from opscope.trace.trace import Trace
from opscope.units import format_memory

_ABOUT_EQUAL = 1.01


@public
class Memory(MemoryHistory):
    """The memory of one device over time, by role and by module, as `Profile.memory()` returns it.

    `device` is the name of the device, such as "cpu" or "cuda:1". All sizes are in bytes.
    """

    def role_section(self) -> Section:
        return Section(
            name="roles",
            title="Each role's own peak",
            columns=[Column("role", "Role"), Column("peak", "Own peak", format_memory, has_bars=True)],
            rows=[{"role": role, "peak": peak} for role, peak in self.peak_by_role().items()],
        )

    def peak_section(self, row_limit: int = -1) -> Section:
        peak = format_memory(self.peak)
        names = module_names(self._trace)
        rows = [{"module": names[module], **sizes} for module, sizes in self.peak_by_module().items()]
        return Section(
            name="peak",
            title="Memory at the peak",
            columns=[
                Column("module", f"At the peak of {peak}"),
                *(Column(role, role, format_memory, is_optional=True) for role in ROLES),
            ],
            rows=rows[up_to(row_limit)],
            conclusion=self._earlier_peak(),
            facts={"Peak memory": peak},
        )

    def owner_section(self) -> Section:
        """Return the table of the peak with each module's class and total, as the reports show it."""
        section = self.peak_section()
        name, *roles = section.columns
        more = [
            Column("class", "Class", is_text=True, is_optional=True),
            Column("total", "Total", format_memory, has_bars=True),
        ]
        rows = [
            {**row, "class": module.cls_name if module else "", "total": sum(sizes.values())}
            for row, (module, sizes) in zip(section.rows, self.peak_by_module().items(), strict=True)
        ]
        return replace(section, columns=[name, *more, *roles], rows=rows)

    def _earlier_peak(self) -> str:
        if self.peak_of_run <= _ABOUT_EQUAL * self.peak:
            return ""
        return (
            f"The peak of the whole run was {format_memory(self.peak_of_run)}, in a step that was not kept."
        )

    def table(self, row_limit: int = 20) -> str:
        """Return a text table of the modules that held the most memory at the peak, and of each role's own peak."""
        section = self.peak_section(row_limit)
        own_peaks = {"module": "Each role's own peak", **self.peak_by_role()}
        text = as_text(replace(section, rows=[*section.rows, own_peaks]))
        if len(self.devices) > 1:
            text += f"This is {self.device}, whose peak is the highest of {', '.join(self.devices)}.\n"
        return text + gap_lines(self._trace.info.gaps)

    __str__ = table

    def _repr_pretty_(self, printer: Any, is_cycle: bool) -> None:
        printer.text(self.table())


def _for_each_device(trace: Trace, section_of: Callable[[Memory], Section]) -> Section:
    """Join the tables of all devices. Each device has its own rows, because devices are never summed."""
    devices = memory_devices(trace)
    sections = {device: section_of(Memory(trace, device)) for device in devices}
    first = sections[devices[0]]
    if len(devices) == 1:
        return first
    name, *figures = first.columns
    columns = [replace(name, title=name.key.capitalize()), Column("device", "Device"), *figures]
    rows = [{**row, "device": device} for device in devices for row in sections[device].rows]
    facts = {
        f"{fact} on {device}": text for device in devices for fact, text in sections[device].facts.items()
    }
    return replace(first, columns=columns, rows=rows, facts=facts)


def role_section(trace: Trace) -> Section:
    return _for_each_device(trace, Memory.role_section)


def peak_section(trace: Trace) -> Section:
    return _for_each_device(trace, Memory.owner_section)
