"""The shell that every page shares: one HTML file with its styles and figures inside, in which users' text stays text.

A page is a template in templates/ that extends "base.html", fills its `body` block, and may use the macros of
"parts.html": `figure(picture)`, `table(frame)`, `sentences(lines)` and `warnings(lines)`.
"""

import base64
import math
from dataclasses import dataclass
from functools import cache
from numbers import Real
from pathlib import Path
from typing import Any

import jinja2
from matplotlib.figure import Figure

import doubledescent
from doubledescent.files import atomic_path
from doubledescent.plots import style
from doubledescent.verdict.result import position_text


@dataclass(frozen=True)
class Picture:
    """A figure as a page embeds it. `alt` says what it shows to a reader who cannot see it."""

    name: str
    alt: str
    caption: str
    source: str

    @classmethod
    def of(cls, figure: Figure, name: str, alt: str, caption: str = "", folder: Path | None = None) -> "Picture":
        """With a folder, name.png and name.pdf are also saved in it."""
        png = style.png_bytes(style.laid_out(figure)) if folder is None else style.save_figure(figure, folder, name)
        return cls(name, alt, caption, "data:image/png;base64," + base64.b64encode(png).decode())


def write_page(template: str, path: str | Path, *, title: str, **context: Any) -> Path:
    """Fill a template and write it, so that a crash never leaves half a page."""
    html = _environment().get_template(template).render(title=title, version=doubledescent.__version__, **context)
    with atomic_path(path) as temporary:
        temporary.write_text(html, encoding="utf-8", errors="replace")
    return Path(path)


def cell_text(value: Any) -> str:
    """A value for a table, as the template filter `cell`.

    >>> [cell_text(value) for value in (1200, 0.123456, float("nan"), None, "gini")]
    ['1,200', '0.1235', '–', 'None', 'gini']
    """
    if isinstance(value, bool) or not isinstance(value, Real):
        return str(value)
    return "–" if math.isnan(value) else position_text(float(value))


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("doubledescent.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["cell"] = cell_text
    return environment
