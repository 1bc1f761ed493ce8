"""Figure styles and rendering. Markers, dashes and labels keep every figure readable in greyscale."""

import io
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.font_manager import fontManager
from matplotlib.text import Text

# Okabe and Ito's colours, which colour-blind readers can tell apart, without the two palest.
_COLOURS = ("#000000", "#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00")
_MARKERS = "os^DvPX*<>h"
DASHES = ("-", "--", "-.", ":")
_CJK_FONTS = ("Noto Sans CJK SC", "Noto Sans CJK JP", "WenQuanYi Micro Hei", "PingFang SC", "Microsoft YaHei")
_CONTROL_CHARACTER = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]")
"""All but the line feed, which breaks a label's lines."""


@contextmanager
def use_figure_style() -> Iterator[None]:
    installed = {font.name for font in fontManager.ttflist}
    settings: Any = {
        "font.family": ["DejaVu Sans", *(name for name in _CJK_FONTS if name in installed)],
        "font.size": 8,
        "text.parse_math": False,
        "text.usetex": False,
        "pdf.fonttype": 42,  # Publishers refuse the default, Type 3.
        "axes.spines.top": False,
        "axes.spines.right": False,
        "lines.linewidth": 1.3,
        "lines.markersize": 4,
    }
    with matplotlib.rc_context(settings):
        yield


def get_line_style(index: int) -> dict[str, Any]:
    return {
        "color": _COLOURS[index % len(_COLOURS)],
        "marker": _MARKERS[index % len(_MARKERS)],
        "linestyle": DASHES[index % len(DASHES)],
    }


def create_figure(width: float, height: float) -> Figure:
    return Figure(figsize=(width, height), layout="constrained")


def add_margin_labels(axes: Axes, labels: Sequence[str], points: Sequence[tuple[float, float]]) -> None:
    """Label each of `points` in the right margin, with a leader line, and shift the labels that would overlap."""
    low, high = axes.get_ylim()
    heights = np.array([(y - low) / (high - low) for _, y in points])
    order = np.argsort(heights, kind="stable")
    steps = min(0.05, 1 / len(labels)) * np.arange(len(labels))
    pushed_up = np.maximum.accumulate(heights[order] - steps)
    for index, height in zip(order, np.minimum(pushed_up, 1 - steps[-1]) + steps, strict=True):
        axes.annotate(
            labels[index],
            points[index],
            (1.05, height),
            textcoords="axes fraction",
            va="center",
            arrowprops={"arrowstyle": "-", "color": "0.65", "linewidth": 0.5, "relpos": (0, 0.5), "shrinkB": 3},
        )


def _escape_label(label: str) -> str:
    return _CONTROL_CHARACTER.sub(lambda match: repr(match[0])[1:-1], label)


def _escape_labels(figure: Figure) -> None:
    """Escape control characters, which matplotlib's missing-glyph warning would otherwise print raw."""
    for text in figure.findobj(Text):
        text.set_text(_escape_label(text.get_text()))


def set_tick_labels(axis: Axis, positions: Iterable[float], labels: Iterable[str], **style: Any) -> None:
    """Set escaped tick labels. They are rebuilt at each draw, so `render_figure` cannot escape them."""
    axis.set_ticks(list(positions), [_escape_label(label) for label in labels], **style)


def render_figure(figure: Figure) -> dict[str, bytes]:
    """Return the figure's PNG and PDF content by file suffix."""
    _escape_labels(figure)
    png, pdf = io.BytesIO(), io.BytesIO()
    figure.savefig(png, format="png", dpi=160)
    figure.set_layout_engine("none")  # Laying out is half of the cost, and need not be done twice.
    figure.savefig(pdf, format="pdf", metadata={"CreationDate": None})
    return {"png": png.getvalue(), "pdf": pdf.getvalue()}
