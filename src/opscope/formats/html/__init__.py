"""Makes one offline HTML file, which holds the data and the scripts in this folder that draw it."""

import html
from collections.abc import Mapping
from importlib.resources import files
from typing import Any

from opscope.formats.html.tables import as_bytes

_SCRIPTS = (
    "basics",
    "canvas",
    "tables",
    "findings",
    "steps",
    "timeline",
    "flame",
    "memory",
    "navigation",
    "page",
)


def as_html(title: str, data: Mapping[str, Any]) -> str:
    def source(name: str) -> str:
        return (files(__package__) / name).read_text("utf-8")

    return source("report.html").format(
        title=html.escape(title),
        style=source("report.css"),
        script="\n".join(source(f"{name}.js") for name in _SCRIPTS),
        data=as_bytes(data).decode(),
    )
