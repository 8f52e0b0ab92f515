"""Writes one offline HTML file, which holds the data and the scripts in this folder that draw it."""

import html
from collections.abc import Mapping
from importlib.resources import files
from typing import Any

from opscope.formats.html.tables import as_bytes
from opscope.utils.files import StrPath, replacing

_SCRIPTS = ("basics", "tables", "findings", "steps", "timeline", "flame", "memory", "page")


def write_page(path: StrPath, title: str, data: Mapping[str, Any]) -> None:
    def source(name: str) -> str:
        return (files(__package__) / name).read_text("utf-8")

    page = source("report.html").format(
        title=html.escape(title),
        style=source("report.css"),
        script="\n".join(source(f"{name}.js") for name in _SCRIPTS),
        data=as_bytes(data).decode(),
    )
    with replacing(path) as file:
        file.write(page.encode(errors="replace"))
