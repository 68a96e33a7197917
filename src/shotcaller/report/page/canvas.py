"""Matplotlib figures that are laid out in pixels from the top left, and look alike."""

import io
import textwrap
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import matplotlib.style
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import FancyBboxPatch
from matplotlib.transforms import Affine2D
from rich.cells import cell_len

from shotcaller.wording import one_line

WIDTH, NARROW, MARGIN = 760, 360, 22
INK, MUTED, FAINT, RULE = "#1f2328", "#59636e", "#aeb6bf", "#e4e8ec"
ACCENT, OTHER, WARM = "#0b63c5", "#566372", "#c85200"
# After Okabe and Ito's, which colour-blind readers can tell apart.
PALETTE = (ACCENT, "#e69f00", "#009e73", "#cc79a7", "#56b4e9", WARM, "#6f4fb0")
LINE = 16

_DPI = 72  # so that a point is a pixel
_EM_PER_CELL = 0.6
_STYLE: dict[Any, Any] = {
    "text.parse_math": False,
    "svg.fonttype": "none",
    "svg.hashsalt": "shotcaller",
    "pdf.fonttype": 42,
    "font.size": 11,
    "font.sans-serif": ["DejaVu Sans", "Helvetica", "Arial"],
    "axes.edgecolor": FAINT,
    "axes.labelcolor": MUTED,
    "axes.facecolor": "none",
    "axes.axisbelow": True,
    "axes.formatter.useoffset": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.spines.left": False,
    "grid.color": RULE,
    "xtick.color": FAINT,
    "xtick.labelcolor": MUTED,
    "ytick.labelcolor": MUTED,
    "ytick.major.size": 0,
}


@contextmanager
def styled() -> Iterator[None]:
    """Whatever the user's matplotlibrc says. A browser has the glyphs that Matplotlib lacks."""
    with matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        yield


def wrapped(text: str, width: float, size: float = 12, most: int = 2) -> list[str]:
    """Lines that fit. Too long a name loses its middle, since names differ most at their ends."""
    text = one_line(text)
    wide = (cell_len(text) + 0.2 * sum(map(str.isupper, text))) / max(len(text), 1)
    room = max(int(width / (size * _EM_PER_CELL * max(wide, 1))), 4)
    lines = textwrap.wrap(text, room, break_on_hyphens=False) or [""]
    if len(lines) <= most:
        return lines
    if len(text) > room * most:
        head = (room * most - 1) // 2
        text = f"{text[:head]}…{text[head + 1 - room * most :]}"
    return [text[start : start + room] for start in range(0, len(text), room)]


class Canvas:
    """A white card with a title, so that it reads alone on a light or a dark page."""

    def __init__(
        self, name: str, title: str, subtitle: str, width: float = WIDTH, narrow: bool = False
    ) -> None:
        self.name, self.width = name, (width := NARROW if narrow else width)
        self.description = f"{title}. {subtitle}"
        self._figure = Figure(dpi=_DPI, facecolor="none")
        self._flip = Affine2D()
        self._pixels = self._flip + self._figure.dpi_scale_trans
        self._boxes: list[tuple[Axes, float, float, float, float]] = []
        room = width - 2 * MARGIN
        self.y: float = MARGIN + 8  # where the next thing goes
        self.y += self.lines(MARGIN, self.y, wrapped(title, room, 16), 15, weight="bold") + 6
        self.y += self.lines(MARGIN, self.y, wrapped(subtitle, room, 9.2, 6), 11, color=MUTED) + 4

    def text(self, x: float, y: float, text: str, size: float = 12, **style: Any) -> None:
        style = {"color": INK, "va": "center_baseline", **style}
        self._figure.text(x, y, one_line(text), size=size, transform=self._pixels, **style)

    def lines(self, x: float, y: float, lines: Sequence[str], size: float, **style: Any) -> float:
        """Returns their height."""
        step = max(LINE, size + 4)
        for number, line in enumerate(lines):
            self.text(x, y + number * step, line, size, **style)
        return step * len(lines)

    def line(self, xs: Sequence[float], ys: Sequence[float], **style: Any) -> None:
        self._figure.add_artist(Line2D(xs, ys, transform=self._pixels, **style))

    def legend(self, entries: Sequence[tuple[str, str]]) -> None:
        """Takes labels and their colours."""
        for label, colour in entries:
            self.line([MARGIN + 2, MARGIN + 18], [self.y] * 2, color=colour, linewidth=3)
            lines = wrapped(label, self.width - 2 * MARGIN - 28, 11)
            self.y += self.lines(MARGIN + 28, self.y, lines, 11) + 2

    def axes(self, x: float, y: float, width: float, height: float) -> Axes:
        axes = self._figure.add_axes((0, 0, 1, 1))
        self._boxes.append((axes, x, y, width, height))
        return axes

    def files(self, formats: Sequence[str]) -> dict[str, bytes]:
        """Ends the drawing. The same figure always gives the same bytes."""
        width, height = self.width, self.y + MARGIN / 2
        self._figure.set_size_inches(width / _DPI, height / _DPI)
        self._flip.clear().scale(1, -1).translate(0, height).scale(1 / _DPI)
        for axes, x, y, wide, high in self._boxes:
            axes.set_position((x / width, 1 - (y + high) / height, wide / width, high / height))
        card = FancyBboxPatch((9, 9), width - 18, height - 18, "round,pad=8.5", zorder=-1)
        card.set(transform=self._pixels, facecolor="white", edgecolor=RULE)
        self._figure.add_artist(card)
        files = {}
        for kind in formats:
            buffer = io.BytesIO()
            undated = {"Date" if kind == "svg" else "CreationDate": None, "Creator": None}
            self._figure.savefig(buffer, format=kind, metadata=undated)
            files[kind] = buffer.getvalue()
        return files
