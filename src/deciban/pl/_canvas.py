"""Panels, legends and labels, in the user's style."""

import textwrap
from collections.abc import Iterable, Sequence
from typing import Any

import matplotlib as mpl
import matplotlib.pyplot as plt
import numpy as np
import scanpy as sc
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.text import OffsetFrom
from numpy.typing import NDArray

from .._types import Floats

LITERAL: dict[str, Any] = {"parse_math": False, "usetex": False}  # users' labels are not markup
GREY, INK = "#9aa0a6", "#202124"
MOST_PANELS = 60
RASTER_ABOVE = 1000  # points

Drawn = Axes | NDArray[Any] | None


def wrapped(text: str, width: int) -> str:
    return text if len(text) <= width else textwrap.fill(text, width)


class Canvas:
    """A grid of panels: in a new figure, or on the user's Axes."""

    def __init__(
        self,
        count: int,
        ax: Any,
        *,
        most_columns: int = 4,
        size: tuple[float, float] = (19, 17),
        margin: float = 2,
    ) -> None:
        """`size` is the least that a panel needs and `margin` the room beside all, in ems."""
        if not 0 < count <= MOST_PANELS:
            raise ValueError(
                f"A figure holds 1 to {MOST_PANELS} panels, not {count:,}. Name some genes."
            )
        self.is_own = ax is None
        if ax is not None:
            self.axes = list(np.ravel(ax))
            if len(self.axes) != count:
                raise ValueError(
                    f"This plot has {count} panels, but ax holds {len(self.axes)}. Pass an array "
                    "with one Axes for each, or name fewer genes or groups."
                )
            self.figure, self.columns = self.axes[0].get_figure(), 1
            inches = self.axes[0].bbox.width / self.figure.dpi
        else:
            rows = -(-count // most_columns)
            self.columns, em = -(-count // rows), mpl.rcParams["font.size"] / 72
            width, height = np.array(mpl.rcParams["figure.figsize"]) * (1 if count == 1 else 0.42)
            panel = max(width, size[0] * em), max(height, size[1] * em)
            figsize = panel[0] * self.columns + margin * em, panel[1] * rows + 3 * em
            inches = 0.85 * panel[0]
            self.figure = plt.figure(figsize=figsize, layout="constrained")
            self.axes = [self.figure.add_subplot(rows, self.columns, i + 1) for i in range(count)]
        self.ems = inches * 72 / mpl.rcParams["font.size"]  # across a panel
        self.characters = max(int(self.ems / 0.6), 12)
        for panel_axes in self.axes:
            panel_axes.spines[["top", "right"]].set_visible(False)
            panel_axes.grid(False)

    def title(self, ax: Axes, title: str, detail: str = "") -> None:
        """A heading, over smaller lines of detail."""
        width = self.characters
        detail = "\n".join(wrapped(line, int(width * 1.3)) for line in detail.splitlines())
        small = mpl.rcParams["font.size"] * 0.833
        pad = 4 + (detail.count("\n") + 1) * 1.3 * small if detail else None
        ax.set_title(
            wrapped(title, width), fontsize="medium", fontweight="bold", pad=pad, **LITERAL
        )
        if detail:
            place: dict[str, Any] = {
                "xycoords": "axes fraction",
                "xytext": (0, 3),
                "textcoords": "offset points",
            }
            ax.annotate(
                detail,
                (0.5, 1),
                ha="center",
                va="bottom",
                size=small,
                color="0.35",
                **place,
                **LITERAL,
            )

    def label_axes(self, x: str, y: str) -> None:
        """In a grid, only along the bottom and the left."""
        for index, ax in enumerate(self.axes):
            if not self.is_own or index + self.columns >= len(self.axes):
                ax.set_xlabel(wrapped(x, self.characters + 6), **LITERAL)
            if index % self.columns == 0:
                ax.set_ylabel(wrapped(y, 22 if len(self.axes) > 1 else 32), **LITERAL)

    def legend(self, entries: Sequence[tuple[str, Artist]]) -> None:
        """One for all panels."""
        labels = [wrapped(label, 40) for label, _ in entries]
        handles = [handle for _, handle in entries]
        options = {"frameon": False, "fontsize": "small", "handlelength": 1.6, "columnspacing": 1.4}
        blanks = [" "] * len(labels)  # matplotlib would skip a label that starts with "_"
        if self.is_own:
            room = self.figure.get_figwidth() * 72 / (0.833 * mpl.rcParams["font.size"])
            widths = [min(len(label), 40) * 0.52 + 3.6 for label in labels]
            columns = len(labels) if sum(widths) < room else max(int(room / max(widths)), 1)
            legend = self.figure.legend(
                handles, blanks, loc="outside lower center", ncols=columns, **options
            )
        else:
            legend = self.axes[0].legend(handles, blanks, loc="best", **options)
        for text, label in zip(legend.get_texts(), labels, strict=True):
            text.set(text=label, **LITERAL)

    def finish(self, show: bool | None) -> Drawn:
        if (sc.settings.autoshow and self.is_own) if show is None else show:
            plt.show()
            return None
        return self.axes[0] if len(self.axes) == 1 else np.array(self.axes, dtype=object)


def scatter(ax: Axes, x: Floats, y: Floats, *, many: bool, **style: Any) -> None:
    """Points, as pixels if there are `many` in the panel, so that a PDF stays small."""
    ax.plot(x, y, linestyle="none", marker="o", markeredgewidth=0, rasterized=many, **style)


def name_points(ax: Axes, points: Sequence[tuple[str, Any, Any]], side: str) -> None:
    """Names in a column at one side, each with a line to its point, so that none can overlap."""
    size, right = mpl.rcParams["font.size"] * 0.75, side == "right"
    shown = [(shortened(name), x, y) for name, x, y in sorted(points, key=lambda point: -point[2])]
    inset = 4 + 0.68 * size * max((len(name) for name, _, _ in shown), default=0)
    line = {"arrowstyle": "-", "color": GREY, "linewidth": 0.5, "relpos": (1 - right, 0.5)}
    style = {"size": size, "va": "center", "ha": "left" if right else "right", "arrowprops": line}
    for row, (name, x, y) in enumerate(shown):
        place = -inset if right else inset, -size * (0.8 + 1.35 * row)
        corner = OffsetFrom(ax, (float(right), 1))
        ax.annotate(name, (x, y), place, textcoords=corner, **style, **LITERAL).set_in_layout(False)


def name_width(names: Iterable[str]) -> float:
    """The room, in ems, that `name_points` needs for the longest of some names."""
    return 1 + 0.52 * max((len(shortened(name)) for name in names), default=0)


def shortened(name: str) -> str:
    return name if len(name) <= 20 else name[:12] + "\N{HORIZONTAL ELLIPSIS}" + name[-7:]
