"""A finished figure as a PNG file, with the pixels that `savefig` gives and less of its repeated work."""

from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.figure import Figure

COMPRESSION = 3
"""Of zlib's levels. The usual 6 takes twice as long, for files that are a tenth smaller."""


def save_png(figure: Figure, path: Path) -> None:
    """The figure keeps its layout afterwards, so nothing should be added to it."""
    for ax in figure.axes:
        _pin_title(ax)
    # Left to itself, `savefig` draws the whole figure once in vain, only to have it laid out.
    if (engine := figure.get_layout_engine()) is not None:
        engine.execute(figure)
        figure.set_layout_engine(None)
    figure.savefig(path, format="png", dpi=figure.dpi, pil_kwargs={"compress_level": COMPRESSION})


def _pin_title(ax: Axes) -> None:
    """Matplotlib measures both axes in every pass, to lift the title clear of what stands above the frame."""
    if ax.get_title("left") and not ax.get_title() and _is_clear_above(ax):
        ax.set_title("", y=1.0)  # That fixes the height of the left title too.


def _is_clear_above(ax: Axes) -> bool:
    """Whether it has no colour bar, no ticks on top, and no factor such as 1e-6 there."""
    if ax.child_axes or ax.xaxis.get_ticks_position() in ("top", "unknown"):
        return False
    formatter = ax.yaxis.get_major_formatter()
    formatter.set_locs(ax.yaxis.get_majorticklocs().tolist())
    return not formatter.get_offset()
