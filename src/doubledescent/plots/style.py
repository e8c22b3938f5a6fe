"""The look of every figure: fit for a paper, readable without colour vision, and set without changing rcParams."""

import io
import math
import sys
from pathlib import Path
from typing import Any, Literal

import matplotlib as mpl
from matplotlib import ticker
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure

from doubledescent.files import atomic_path

# Okabe and Ito's palette. Each series also has its own marker and dashes, so it survives a greyscale print.
BLUE, VERMILLION, GREEN, PURPLE, ORANGE, SKY = "#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9"
INK, GREY = "#222222", "#6B6B6B"
COLOURS = (BLUE, VERMILLION, GREEN, PURPLE, ORANGE, SKY)
MARKERS = ("o", "s", "^", "D", "v", "P")
DASHES = ("-", "--", "-.", ":")
COLOUR_MAP = "viridis"

SIZE = (5.5, 3.4)  # inches: the text width of most machine-learning papers
DPI = 200
FONT_SIZE = 9

_SUPERSCRIPTS = str.maketrans("-0123456789", "⁻⁰¹²³⁴⁵⁶⁷⁸⁹")


class _NotebookAxes(Axes):
    """Axes that a notebook shows although pyplot does not know of them."""

    def _repr_png_(self) -> tuple[bytes, dict[str, int]]:
        figure = figure_of(self)
        return png_bytes(figure), {"width": round(110 * figure.get_figwidth())}


def series(index: int) -> dict[str, Any]:
    """Keywords for `Axes.plot` that set one series apart from the others."""
    return {
        "color": COLOURS[index % len(COLOURS)],
        "marker": MARKERS[index % len(MARKERS)],
        "linestyle": DASHES[index % len(DASHES)],
        "linewidth": 1.5,
        "markersize": 3.5,
    }


def literal(text: object) -> str:
    r"""A user's text, safe from matplotlib, which reads $...$ as mathematics and hides legend entries starting with _.

    >>> print(literal("cost ($) over $x"))
    cost (\$) over \$x
    """
    escaped = str(text).replace("$", r"\$")
    return f" {escaped}" if escaped.startswith("_") else escaped


def new_figure(
    rows: int = 1, columns: int = 1, size: tuple[float, float] = SIZE, **options: Any
) -> tuple[Figure, list[Axes]]:
    """A figure that pyplot knows nothing of, and its styled axes row by row. Options go to `Figure.subplots`."""
    figure = Figure(figsize=size, layout="constrained")
    grid = figure.subplots(rows, columns, squeeze=False, subplot_kw={"axes_class": _NotebookAxes}, **options)
    return figure, [_styled(ax) for ax in grid.flat]


def axes_or_new(ax: Axes | None, size: tuple[float, float] = SIZE) -> Axes:
    """The caller's axes, untouched, or new ones.

    Only a caller who has imported pyplot gets a pyplot figure, so that their `plt.show()` and `plt.savefig()` find it.
    """
    if ax is not None:
        return ax
    if pyplot := sys.modules.get("matplotlib.pyplot"):
        return _styled(pyplot.subplots(figsize=size, layout="constrained")[1])
    return new_figure(size=size)[1][0]


def figure_of(ax: Axes) -> Figure:
    """The whole figure that holds the axes, even from inside a subfigure."""
    return ax.figure.figure


def label(ax: Axes, x: object = None, y: object = None, title: object = None) -> None:
    """Name the axes. The names may be a user's text."""
    if x is not None:
        ax.set_xlabel(literal(x), fontsize=FONT_SIZE)
    if y is not None:
        ax.set_ylabel(literal(y), fontsize=FONT_SIZE)
    if title is not None:
        ax.set_title(literal(title), fontsize=FONT_SIZE + 1, loc="left")


def legend(ax: Axes, **options: Any) -> None:
    """A legend, if anything is labelled. Pass users' text through `literal` when labelling."""
    if ax.get_legend_handles_labels()[0]:
        ax.legend(**{"fontsize": FONT_SIZE - 1, "framealpha": 0.85, "edgecolor": "none", **options})


def legend_above(ax: Axes, columns: int | None = None) -> None:
    """A legend over the axes, where it hides no curve."""
    columns = columns or (4 if len(ax.get_legend_handles_labels()[0]) <= 4 else 3)
    legend(ax, loc="lower left", bbox_to_anchor=(0, 1.02), borderaxespad=0, ncols=columns, frameon=False)


def log_scale(ax: Axes, which: Literal["x", "y"]) -> None:
    """A logarithmic axis whose ticks read 2, 50 and 10⁻⁶. Matplotlib's own go through its slow formula parser."""
    ax.set(**{f"{which}scale": "log"})
    axis = ax.xaxis if which == "x" else ax.yaxis
    axis.set_major_locator(RoundLogLocator())
    axis.set_major_formatter(lambda value, _: tick_text(value))
    axis.set_minor_locator(ticker.NullLocator())


class RoundLogLocator(ticker.LogLocator):
    """Powers of ten over a long range, 1-2-5 over a few decades, and even steps within one."""

    def tick_values(self, vmin: float, vmax: float) -> Any:
        low, high = sorted((vmin, vmax))
        if low <= 0 or high > 1000 * low:
            return ticker.LogLocator(numticks=8).tick_values(vmin, vmax)
        if high > 8 * low:
            return ticker.LogLocator(subs=(1, 2, 5), numticks=99).tick_values(low, high)
        return [tick for tick in ticker.MaxNLocator(6, steps=[1, 2, 5, 10]).tick_values(low, high) if tick > 0]


def tick_text(value: float) -> str:
    """
    >>> [tick_text(value) for value in (0.05, 2000, 1e-6, 2e7)]
    ['0.05', '2,000', '10⁻⁶', '2×10⁷']
    """
    if value == 0 or not math.isfinite(value) or 1e-3 <= abs(value) < 1e5:
        return f"{value:,.6g}"
    mantissa, exponent = f"{value:.4e}".split("e")
    power = "10" + str(int(exponent)).translate(_SUPERSCRIPTS)
    return power if float(mantissa) == 1 else f"{float(mantissa):g}×{power}"


def png_bytes(figure: Figure) -> bytes:
    """The figure as a PNG at print resolution."""
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=DPI, facecolor="white")
    return buffer.getvalue()


def save_as(figure: Figure, path: Path) -> None:
    """Write one file, in the format of its suffix."""
    # Many publishers refuse matplotlib's default Type 3 fonts, and only rcParams can ask for TrueType.
    with mpl.rc_context({"pdf.fonttype": 42, "ps.fonttype": 42}), atomic_path(path) as temporary:
        figure.savefig(temporary, format=path.suffix[1:].lower(), dpi=DPI, facecolor="white")


def save_figure(figure: Figure, folder: Path, name: str) -> bytes:
    """Write name.png and name.pdf into the folder, and return the PNG so that a page need not draw it again."""
    png = png_bytes(laid_out(figure))
    with atomic_path(folder / f"{name}.png") as temporary:
        temporary.write_bytes(png)
    save_as(figure, folder / f"{name}.pdf")
    return png


def laid_out(figure: Figure) -> Figure:
    """A finished figure with its layout settled. While it has a layout engine, each saving draws it twice."""
    if engine := figure.get_layout_engine():
        figure.set_dpi(DPI)
        FigureCanvasAgg(figure)  # whose one renderer keeps the sizes of the text that it has measured
        engine.execute(figure)
        figure.set_layout_engine(None)
    return figure


def _styled(ax: Axes) -> Axes:
    ax.spines[["top", "right"]].set_visible(False)
    ax.spines[["left", "bottom"]].set_color(GREY)
    ax.tick_params(labelsize=FONT_SIZE - 1, color=GREY, length=3)
    ax.grid(color="#E6E6E6", linewidth=0.6)
    ax.set_axisbelow(True)
    return ax
