"""The one look that every figure shares, and the small PNG that a figure becomes.

A picture is drawn on opaque white, so it reads the same in a dark theme. The colours differ in lightness as well as
hue, and a figure adds a hatch, a marker or a label wherever a colour means something, so it also reads in grey.
"""

import base64
import functools
import html
import inspect
import io
import os
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ParamSpec

import matplotlib.style
import numpy as np
from cycler import cycler
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.colors import LinearSegmentedColormap, to_hex, to_rgb
from matplotlib.figure import Figure
from PIL import Image

from coda_mini.files import write_atomically

INK = "#1c2430"
MUTED = "#5d6775"
FAINT = "#d9dde3"
PAPER = "#ffffff"
BLUE = "#174f9c"  # GEMMs, and reads
ORANGE = "#e8890c"  # work that waits for memory, writes, and "look here"
GREEN = "#14876b"  # fused, and right
RED = "#b3261e"  # wrong
PURPLE = "#a98bd3"

SERIES = (BLUE, ORANGE, GREEN, PURPLE, MUTED, RED)
MARKERS = ("o", "s", "^", "D", "v", "P")
HEAT = LinearSegmentedColormap.from_list("heat", [PAPER, "#fbd9a5", ORANGE, RED, "#3d0b08"])

_SCREEN_DPI = 96
# Half as many pixels again as a screen shows keeps text sharp on a projector, and a palette keeps the file small.
_DPI = 144
_ROUGH_COLOURS, _EXACT_COLOURS = 56, 20

_SETTINGS: dict[Any, Any] = {
    "figure.facecolor": PAPER,
    "font.size": 12,
    "text.color": INK,
    "axes.facecolor": PAPER,
    "axes.edgecolor": MUTED,
    "axes.labelcolor": INK,
    "axes.titlesize": 13,
    "axes.titleweight": "bold",
    "axes.titlelocation": "left",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "axes.prop_cycle": cycler(color=SERIES),
    "xtick.color": MUTED,
    "ytick.color": MUTED,
    "xtick.labelcolor": INK,
    "ytick.labelcolor": INK,
    "xtick.labelsize": 11,
    "ytick.labelsize": 11,
    "grid.color": FAINT,
    "lines.linewidth": 2.2,
    "lines.markersize": 7,
    "hatch.color": INK,
    "hatch.linewidth": 0.6,
    "legend.frameon": False,
    "legend.fontsize": 11,
    "image.interpolation": "nearest",
}

_Arguments = ParamSpec("_Arguments")


@dataclass(frozen=True)
class Picture:
    """A finished figure. It shows itself in a notebook, and `alt` stands in for it in a terminal or a screen reader."""

    png: bytes = field(repr=False)
    alt: str
    width: int  # on screen, in CSS pixels

    def html(self) -> str:
        """Return an <img> element that needs no other file."""
        source = "data:image/png;base64," + base64.b64encode(self.png).decode()
        return f'<img src="{source}" alt="{html.escape(self.alt)}" width="{self.width}" style="max-width:100%">'

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the PNG, replacing any file at `path` only once the new one is whole."""
        write_atomically(Path(path), self.png)

    def _repr_mimebundle_(self, **_: Any) -> tuple[dict[str, Any], dict[str, Any]]:
        data = {"image/png": base64.b64encode(self.png).decode(), "text/plain": self.alt}
        return data, {"image/png": {"width": self.width, "alt": self.alt}}


def drawing(draw: Callable[_Arguments, Figure]) -> Callable[_Arguments, Picture]:
    """Run `draw` in the course's look, and turn the figure that it returns into a Picture.

    The alt text is the figure's label if `draw` sets one, and otherwise the first line of its docstring.
    """

    @functools.wraps(draw)
    def drawn(*args: _Arguments.args, **kwargs: _Arguments.kwargs) -> Picture:
        # Starting from "default" keeps the learner's settings out, and leaving the context gives them back.
        with matplotlib.style.context(["default", _SETTINGS]):
            figure = draw(*args, **kwargs)
            png = _small_png(figure)
        alt = str(figure.get_label()) or (inspect.getdoc(draw) or "A figure").splitlines()[0]
        return Picture(png, alt, round(figure.get_figwidth() * _SCREEN_DPI))

    return drawn


def subplots(width: float = 9, height: float = 3.2, **grid: Any) -> tuple[Figure, Any]:
    """Return a figure of that many inches, and its axes. Up to 10 by 4.6 fits a slide.

    It is unknown to pyplot, so it is neither shown twice nor kept alive.
    """
    figure = Figure(figsize=(width, height), dpi=_DPI, layout="constrained")
    return figure, figure.subplots(**grid)


def tint(colour: str, strength: float = 0.25) -> str:
    """Mix a colour with white, to make a fill that dark text can stand on."""
    red, green, blue = (1 - strength * (1 - channel) for channel in to_rgb(colour))
    return to_hex((red, green, blue))


# A bar for the time or the bytes that fusion removes.
HATCHED: dict[str, Any] = {"facecolor": tint(ORANGE, 0.55), "edgecolor": ORANGE, "hatch": "///"}


def format_bytes(count: float) -> str:
    """Give three figures and a unit, in powers of 1000 as bandwidths are: 67108864 is "67.1 MB"."""
    for unit in ("B", "kB", "MB", "GB"):
        if abs(count) < 999.5:
            return f"{count:.3g} {unit}"
        count /= 1000
    return f"{count:.3g} TB"


def _small_png(figure: Figure) -> bytes:
    figure.set_dpi(_DPI)
    canvas = FigureCanvasAgg(figure)
    canvas.draw()
    image = Image.frombuffer("RGBA", canvas.get_width_height(), bytes(canvas.buffer_rgba())).convert("RGBX")
    # This method keeps a colour that covers few pixels, but merges pale fills. So the commonest are put back exactly.
    rough = image.convert("RGB").quantize(_ROUGH_COLOURS, Image.Quantize.MAXCOVERAGE, dither=Image.Dither.NONE)
    pixels, indices, palette = np.asarray(image).view(np.uint32)[..., 0], np.array(rough), rough.getpalette() or []
    colours, counts = np.unique(pixels[::3, ::3], return_counts=True)
    for colour in colours[np.argsort(-counts, kind="stable")[:_EXACT_COLOURS]]:
        indices[pixels == colour] = len(palette) // 3
        palette += colour.tobytes()[:3]
    small, file = Image.fromarray(indices), io.BytesIO()
    small.putpalette(palette)
    small.save(file, "PNG")
    return file.getvalue()
