"""The part of the account that a finding rests on."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from typing_extensions import Self

_MOST_PARTS = 8
Unit = Literal["ns", "bytes", "share"]


class Part(NamedTuple):
    where: str
    what: str
    """The op, the kernel or the state that has most of the part."""
    amount: float


class Breakdown(NamedTuple):
    title: str
    unit: Unit
    parts: list[Part]
    whole: float | None
    """The amount of which the parts are shares. Their shares add up to the finding's."""

    @classmethod
    def of(cls, title: str, unit: Unit, parts: list[Part], whole: float | None = None) -> Self:
        """Keep the largest parts, and sum the others."""
        parts = sorted((part for part in parts if part.amount), key=lambda part: -abs(part.amount))
        if len(parts) > _MOST_PARTS + 1:
            rest = parts[_MOST_PARTS:]
            parts[_MOST_PARTS:] = [
                Part(f"{len(rest):,} smaller parts", "", sum(part.amount for part in rest))
            ]
        return cls(title, unit, parts, whole)

    @classmethod
    def of_growth(cls, by_line: Mapping[str, float], bytes_per_step: int) -> Self:
        """Share out a leak's growth in one step, in proportion to what each line has leaked."""
        total = max(sum(by_line.values()), 1)
        parts = [Part(line, "", bytes_per_step * size / total) for line, size in by_line.items()]
        return cls.of("The growth in each step", "bytes", parts)


@dataclass(frozen=True, kw_only=True)
class Evidence:
    breakdowns: list[Breakdown] = field(default_factory=list)
    """The first adds up to the finding's own figure."""
    step: int | None = None
    """The position of a step that shows the cause well."""
    moments: list[tuple[int, int]] = field(default_factory=list)
    """The longest pieces of the cost in that step, from the start of the profile."""
    growth: list[tuple[int, int]] = field(default_factory=list)
    """For a leak, some times from the start of the profile, each with the bytes that had leaked by then."""
