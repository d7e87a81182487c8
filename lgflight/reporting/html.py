"""Renders the report and the dashboard, each as one self-contained HTML document."""

import json
from string import Template
from typing import Any

from lgflight.core.files import DATA_DIRECTORY

_PAGES_DIRECTORY = DATA_DIRECTORY / "pages"


def render_page(page_name: str, data: Any) -> str:
    """Return the page with its style sheet, its scripts and `data` as JSON inlined.

    `<` is escaped, so that user text in `data` cannot close the script element. The scripts insert
    such text only as text nodes.
    """
    data_json = json.dumps(data, separators=(",", ":"), allow_nan=False).replace("<", "\\u003c")
    return Template(_read_asset(f"{page_name}.html")).substitute(
        style=_read_asset("style.css"),
        drawing=_read_asset("drawing.js"),
        script=_read_asset(f"{page_name}.js"),
        data=data_json,
    )


def _read_asset(file_name: str) -> str:
    return (_PAGES_DIRECTORY / file_name).read_text(encoding="utf-8")
