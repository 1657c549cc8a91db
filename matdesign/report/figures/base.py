"""Deferred figures, which any process can render, and the style and layout that all figures share."""

from __future__ import annotations

import io
import math
import textwrap
import warnings
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cache, wraps
from importlib import import_module
from inspect import signature
from typing import TYPE_CHECKING, Any, Literal, ParamSpec

from rich.cells import cell_len

from matdesign.data.columns import Column
from matdesign.errors import suppress_library_warnings

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

PlotParams = ParamSpec("PlotParams")

# The Okabe-Ito palette, which colour-blind readers can distinguish.
COLORS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#56b4e9", "#e69f00")
BLUE, ORANGE, GREEN, PURPLE, SKY_BLUE, AMBER = COLORS
GRAY = "#5f6b76"
RC_PARAMS: Any = {
    "font.size": 9,
    "font.sans-serif": ["DejaVu Sans", "Verdana", "Helvetica"],  # the first comes with matplotlib; the rest are for SVG
    "text.hinting": "no_hinting",  # hinting takes 5 % of the drawing time, and is invisible at this resolution
    "axes.titlesize": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "hatch.color": "#ffffff",
    "hatch.linewidth": 0.7,
    "text.parse_math": False,  # a $ in a column's name is literal
    "savefig.dpi": 130,
    "svg.fonttype": "none",
    "svg.hashsalt": "matdesign",
    "axes.titley": 1.0,  # automatic placement of a title measures every tick label, which is slow
    "axes.formatter.useoffset": False,
}
# These are tried in order for characters that the first font lacks.
CJK_FONTS = ("Noto Sans CJK JP", "Noto Sans CJK SC", "Microsoft YaHei", "Malgun Gothic")
FALLBACK_FONTS = (*CJK_FONTS, "Arial Unicode MS", "Nirmala UI")


@dataclass(frozen=True)
class DeferredFigure:
    """A picklable call of a plot function that is decorated with `defer_figure`."""

    module: str
    function: str
    arguments: tuple[object, ...]

    def render_files(self, stem: str) -> dict[str, bytes]:
        """Draw the figure, and return the contents of `stem`.png and `stem`.svg by file name."""
        # Imported here, so that worker processes can start before matplotlib has loaded.
        from matplotlib import rc_context

        with rc_context(_get_rc_params()), suppress_library_warnings():
            warnings.filterwarnings("ignore", "Glyph .* missing")  # the SVG keeps the text for the reader's fonts
            png, svg = render_figure(getattr(import_module(self.module), self.function).__wrapped__(*self.arguments))
        return {f"{stem}.png": png, f"{stem}.svg": svg}


def render_figure(figure: Figure) -> tuple[bytes, bytes]:
    """Return `figure` encoded as PNG and as SVG."""
    # Run the layout once: with a layout engine, every save would draw the figure twice.
    if engine := figure.get_layout_engine():
        engine.execute(figure)
    figure.set_layout_engine(None)
    png, svg = io.BytesIO(), io.BytesIO()
    figure.savefig(png, format="png", pil_kwargs={"compress_level": 3})
    figure.savefig(svg, format="svg", metadata={"Date": None})
    return png.getvalue(), svg.getvalue()


def defer_figure(plot_function: Callable[PlotParams, Figure]) -> Callable[PlotParams, DeferredFigure]:
    """Decorate a plot function so that calling it returns a picklable record of the call, to be drawn later."""

    @wraps(plot_function)
    def record_plot_call_for_later(*args: PlotParams.args, **kwargs: PlotParams.kwargs) -> DeferredFigure:
        arguments = signature(plot_function).bind(*args, **kwargs).args
        return DeferredFigure(plot_function.__module__, plot_function.__name__, arguments)

    return record_plot_call_for_later


@cache
def _get_rc_params() -> Any:
    """Return the matplotlib settings, with the fallback fonts that are installed."""
    from matplotlib.font_manager import fontManager

    installed_fonts = {font.name for font in fontManager.ttflist}
    return RC_PARAMS | {"font.family": ["sans-serif", *(name for name in FALLBACK_FONTS if name in installed_fonts)]}


def create_figure(width: float, height: float, layout: Literal["constrained"] | None = "constrained") -> Figure:
    from matplotlib.figure import Figure

    return Figure(figsize=(width, height), layout=layout)


def create_panels(
    count: int, size: tuple[float, float] = (3.3, 3.2), n_columns: int = 0, title: str = ""
) -> tuple[Figure, list[Axes]]:
    """Return a figure with a grid of `count` axes, each of `size` inches. `n_columns` of 0 chooses the grid."""
    n_columns = n_columns or (2 if count == 4 else min(count, 3))
    n_rows = math.ceil(count / n_columns)
    height = size[1] * n_rows + (0.7 if title else 0.4)
    figure = create_figure(max(4.5, size[0] * n_columns), height)
    axes = [figure.add_subplot(n_rows, n_columns, index + 1) for index in range(count)]
    if title:
        figure.suptitle(title, color=ORANGE)
    limit_ticks(axes)
    return figure, axes


def limit_ticks(axes: Iterable[Axes]) -> None:
    """Limit each axis to 4 tick intervals, since ticks dominate the drawing time of a small figure."""
    from matplotlib.ticker import MaxNLocator

    for ax in axes:
        for axis in (ax.xaxis, ax.yaxis):
            if isinstance(locator := axis.get_major_locator(), MaxNLocator):
                locator.set_params(nbins=4)


def label_input_axis(ax: Axes, column: Column) -> None:
    """Label the x axis with the input `column`, with a tick for each category if it is categorical."""
    ax.set_xlabel(wrap_label(column.label, 28))
    if column.categories:
        labels = [truncate_label(category, 12) for category in column.categories]
        ax.set_xticks(range(len(labels)), labels, rotation=30, ha="right")
        ax.set_xlim(-0.5, len(column.categories) - 0.5)


def count_legend_columns(figure: Figure) -> int:
    """Return how many legend columns fit the figure's width: one per 2 inches, and at least 2."""
    return max(2, int(figure.get_figwidth() / 2))


def add_shared_legend(figure: Figure, ax: Axes) -> None:
    """Add one legend below the whole figure, using the entries of one subplot."""
    handles, labels = ax.get_legend_handles_labels()
    figure.legend(handles, labels, loc="outside lower center", ncols=count_legend_columns(figure))


def _count_fitting_chars(text: str, width: int) -> int:
    """Estimate how many characters of `text` fit in `width` cells. An East Asian character takes two."""
    return max(1, width * len(text) // max(1, cell_len(text)))


def wrap_label(text: str, width: int = 36) -> str:
    """Wrap `text` to at most three lines of `width` cells."""
    return textwrap.fill(text, max(4, _count_fitting_chars(text, width)), max_lines=3, placeholder="…")


def truncate_label(text: str, width: int = 26) -> str:
    """Shorten `text` to `width` cells by removing its middle, since long names often differ only at the end."""
    half = _count_fitting_chars(text, width) // 2
    return text if cell_len(text) <= width else f"{text[:half]}…{text[1 - half :]}"


def format_log_ticks(axis: Any) -> None:
    """Label a log axis with plain numbers. The default labels need mathtext, which `RC_PARAMS` turns off."""
    axis.set_major_formatter("{x:g}")
    axis.set_minor_formatter("")
