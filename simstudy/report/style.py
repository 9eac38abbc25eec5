"""The look of every figure, and saving it. Importing this module loads matplotlib, so import it late."""

import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.figure import Figure

#: Okabe and Ito's colour-blind-safe palette, with its pale yellow left out.
PALETTE = ("#0072B2", "#D55E00", "#009E73", "#E69F00", "#CC79A7", "#56B4E9", "#000000")
MARKERS = "os^Dv<>PX*"
GREY = "#666666"
WIDTH = 6.5  # inches: a journal's full text width

#: A line's or a marker's properties, as matplotlib's keywords.
type Look = dict[str, Any]

_STYLE: dict = {
    "font.family": ["STIXGeneral", "DejaVu Sans"],  # both come with matplotlib; STIX is far quicker to embed
    "mathtext.fontset": "stix",
    "font.size": 9,
    "axes.titlesize": 9,
    "axes.titley": 1.0,  # a fixed place spares a costly search for one
    "axes.titlepad": 4,
    "axes.linewidth": 0.6,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.formatter.useoffset": False,
    "axes.prop_cycle": f"cycler(color={PALETTE})",
    "xtick.labelsize": 8.5,
    "ytick.labelsize": 8.5,
    "xtick.major.width": 0.6,
    "ytick.major.width": 0.6,
    "lines.linewidth": 1.0,
    "lines.markersize": 3.5,
    "legend.frameon": False,
    "figure.labelsize": 9,
    "text.usetex": False,
    "text.parse_math": True,
    "pdf.fonttype": 42,  # journals refuse Type 3 fonts
}


def series(number: int) -> Look:
    """The colour and marker of the nth method: the two together tell 70 apart."""
    return {"color": PALETTE[number % len(PALETTE)], "marker": MARKERS[number % len(MARKERS)]}


class StyledFigure(Figure):
    """A figure that keeps this look when it is saved later, and that shows itself in a notebook."""

    def savefig(self, *arguments: Any, **keywords: Any) -> None:
        with _styled():
            super().savefig(*arguments, **keywords)

    def _repr_png_(self) -> bytes:
        file = io.BytesIO()
        self.savefig(file, format="png", dpi=120)
        return file.getvalue()


@contextmanager
def _styled() -> Iterator[None]:
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        yield


@contextmanager
def figure(stem: Path | None, height: float, width: float = WIDTH) -> Iterator[Figure]:
    """A figure to draw on, saved on leaving as `stem`, if given, with the endings .pdf and .png.

    Pass users' words through `text(words).figure`, so that a dollar sign starts no formula.
    """
    with _styled():
        drawing = StyledFigure(figsize=(width, height), dpi=200, layout="constrained")
        yield drawing
        if engine := drawing.get_layout_engine():  # lay it out once, not once for each file
            engine.execute(drawing)
        if stem is None:
            return
        drawing.set_layout_engine(None)
    stem.parent.mkdir(parents=True, exist_ok=True)
    drawing.savefig(stem.with_name(f"{stem.name}.png"), dpi=200, pil_kwargs={"compress_level": 3})
    drawing.savefig(stem.with_name(f"{stem.name}.pdf"), dpi=300, metadata={"CreationDate": None})


def load_fonts() -> None:
    """Save a tiny figure to memory, after which the first real one is as quick as the rest."""
    with matplotlib.rc_context(_STYLE):
        drawing = Figure(figsize=(0.1, 0.1))
        drawing.text(0, 0, r"$\alpha$")
        drawing.savefig(io.BytesIO(), format="pdf")
