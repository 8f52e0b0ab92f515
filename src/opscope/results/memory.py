"""What `memory()` returns, and the sections that it makes."""

from dataclasses import replace

from opscope.analysis.memory import ROLES, MemoryHistory
from opscope.formats.renderers import as_text
from opscope.formats.section import Column, Section
from opscope.formats.table import up_to
from opscope.trace.identity import ModuleInfo
from opscope.units import format_memory


def _name_of(module: ModuleInfo | None) -> str:
    return "(no module)" if module is None else module.path or module.cls_name


class Memory(MemoryHistory):
    """One kind of device's memory: by default the accelerator's, if it allocated anything."""

    def role_section(self) -> Section:
        return Section(
            name="roles",
            title="Each role's own peak",
            columns=[Column("role", "Role"), Column("peak", "Own peak", format_memory, has_bars=True)],
            rows=[{"role": role, "peak": peak} for role, peak in self.peak_by_role().items()],
        )

    def peak_section(self, row_limit: int = -1) -> Section:
        peak = format_memory(self.peak)
        rows = [{"module": _name_of(module), **sizes} for module, sizes in self.peak_by_module().items()]
        return Section(
            name="peak",
            title="Memory at the peak",
            columns=[
                Column("module", f"At the peak of {peak}"),
                *(Column(role, role, format_memory, is_optional=True) for role in ROLES),
            ],
            rows=rows[up_to(row_limit)],
            facts={"Peak memory": peak},
        )

    def table(self, row_limit: int = 20) -> str:
        """The modules that held most at the peak, and each role's own peak."""
        section = self.peak_section(row_limit)
        own_peaks = {"module": "Each role's own peak", **self.peak_by_role()}
        return as_text(replace(section, rows=[*section.rows, own_peaks]))

    __str__ = table
