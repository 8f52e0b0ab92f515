"""The record of one cause of slow steps."""

from dataclasses import dataclass

from opscope.pickling import public


@public
@dataclass(frozen=True)
class Finding:
    """One cause of slow steps, with its place in the program and advice on how to fix it.

    `cause` is a name such as "data_loading". `share` is the part of the counted steps' wall time that the cause takes,
    from 0 to 1. `where` is a line, an op, a setting or a rank. `detail` is any other evidence.
    A hang, a leak and a lack of memory have a `share` of 0. Only a leak has `bytes_per_step`.
    `saving` is the part of the run's time that the advice should save, from 0 to 1, or None if that is not known.
    """

    cause: str
    share: float
    where: str
    advice: str
    detail: str = ""
    bytes_per_step: int | None = None
    saving: float | None = None
