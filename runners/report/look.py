"""What the figures share: their style, the colour of each method, legends, and the output formats."""

import base64
import io
import re
import textwrap
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import matplotlib.style
from matplotlib.artist import Artist
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.transforms import Bbox

MOST_DRAWN = 10  # methods in one panel; the tables hold them all
_WIDEST_PNG_PIXELS = 2400
_LARGEST_LEGEND = 0.2  # as a share of the height

# Okabe and Ito's palette for colour-blind readers, less its yellow, then three of Paul Tol's.
_COLOURS = (
    *("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#222222"),
    *("#882255", "#999933", "#332288"),
)
_DASHES = ((), (5, 1.5), (5, 1.5, 1, 1.5), (2.5, 2.5))
_PUBLISHED_MARKERS = "os^Dv<>ph*"

_STYLE = {
    "font.size": 9,
    "font.sans-serif": ["DejaVu Sans", "Verdana", "Helvetica", "Arial"],
    "text.parse_math": False,  # a $ in a run's name is a dollar
    "axes.titlesize": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": "#777777",
    "axes.linewidth": 0.7,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": "#e8e8e8",
    "grid.linewidth": 0.6,
    "xtick.labelsize": 8,
    "ytick.labelsize": 8,
    "xtick.bottom": False,
    "ytick.left": False,
    "xtick.major.pad": 0.5,
    "ytick.major.pad": 0,
    "lines.linewidth": 1.5,
    "legend.frameon": False,
    "legend.fontsize": 7.5,
    "legend.title_fontsize": 7.5,
    "legend.labelspacing": 0.25,
    "legend.columnspacing": 1.0,
    "legend.handlelength": 1.8,
    "legend.handletextpad": 0.5,
    "legend.borderpad": 0,
    "pdf.fonttype": 42,  # publishers refuse Type 3 fonts
    "svg.fonttype": "none",
    "svg.hashsalt": "qcade",
}


class Pen(NamedTuple):
    colour: str
    dashes: tuple[float, ...] = ()
    marker: str = ""

    def line(self, x: Iterable[float] = (), y: Iterable[float] = ()) -> Line2D:
        return Line2D(
            list(x),
            list(y),
            color=self.colour,
            linestyle=(0, self.dashes) if self.dashes else "-",
            linewidth=0.9 if self.marker else 1.5,
            marker=self.marker or "none",
            markersize=3.2,
            markerfacecolor="white",
            markeredgewidth=0.8,
        )


def pens(labels: Iterable[str]) -> dict[str, Pen]:
    colours = len(_COLOURS)
    return {
        label: Pen(_COLOURS[index % colours], _DASHES[index // colours % len(_DASHES)])
        for index, label in enumerate(dict.fromkeys(labels))
    }


def published_pens(labels: Iterable[str]) -> dict[str, Pen]:
    """Grey and dotted, so that no published curve passes for one of ours."""
    return {
        label: Pen("#666666", (1, 1.6), _PUBLISHED_MARKERS[index % len(_PUBLISHED_MARKERS)])
        for index, label in enumerate(dict.fromkeys(labels))
    }


@contextmanager
def style() -> Iterator[None]:
    with matplotlib.style.context(_STYLE, after_reset=True), warnings.catch_warnings():
        # The page draws names with the browser's fonts; a PDF shows a box for a letter that DejaVu lacks.
        warnings.filterwarnings("ignore", message="Glyph .* missing from font")
        yield


def wrapped(label: str, width: int) -> str:
    # A long binding breaks after its equals sign, not in the middle of its number.
    label = re.sub(r"\S+", lambda word: word[0].replace("=", "= ") if len(word[0]) > width else word[0], label)
    return textwrap.fill(label, width, max_lines=6, placeholder=" \N{HORIZONTAL ELLIPSIS}")


def save_figure(figure: Figure, path: Path, legend: Mapping[str, Pen] | None = None, notes: Sequence[str] = ()) -> None:
    """As `path`.pdf and .png. The legend and the notes go under the figure, and the page grows to hold them."""
    size = figure.get_size_inches()
    box = _add_legend(figure, legend) if legend else figure.bbox_inches
    if text := " ".join(filter(None, notes)):
        text, y = textwrap.fill(text, int(box.width * 18)), (box.y0 - 0.02) / figure.bbox_inches.height
        note = figure.text(0.5, y, text, ha="center", va="top", size=7, color="#555555")
        box = _with(box, note, figure)
    figure.savefig(f"{path}.pdf", bbox_inches=box.padded(0.04), metadata={"CreationDate": None})
    figure.savefig(f"{path}.png", bbox_inches=box.padded(0.04), dpi=min(200, _WIDEST_PNG_PIXELS / box.width))
    figure.legends.clear()
    figure.texts.clear()
    figure.set_size_inches(*size)


def _add_legend(figure: Figure, legend: Mapping[str, Pen]) -> Bbox:
    """What the names share is said once. If they still take too much of the page, the plot grows."""
    title, names = _shared_stem(list(legend))
    handles = [pen.line() for pen in legend.values()]
    while True:
        box = figure.bbox_inches
        labels = [wrapped(name, int(box.width * 15)) for name in names]
        longest = max(len(line) for label in labels for line in label.split("\n"))
        columns = max(1, int(box.width / (0.4 + longest * 0.056)))
        place: dict[str, Any] = {"loc": "upper center", "bbox_to_anchor": (0.5, 0), "ncols": columns}
        key = figure.legend(handles, labels, title=title and wrapped(title, int(box.width * 15)), **place)
        whole = _with(box, key, figure)
        if box.height >= (1 - _LARGEST_LEGEND) * whole.height:
            return whole
        key.remove()
        figure.set_size_inches(figure.get_size_inches() * 1.15)


def _shared_stem(labels: list[str]) -> tuple[str | None, list[str]]:
    """Of `fast (n_step=1)` and `fast (n_step=3)`: `fast`, and what is in the brackets."""
    parts = [re.fullmatch(r"([^(]+) \((.+)\)", label) for label in labels]
    stems = {part and part[1] for part in parts}
    if len(labels) < 2 or len(stems) > 1 or None in stems:
        return None, labels
    return stems.pop(), [part[2] for part in parts if part]


def _with(box: Bbox, artist: Artist, figure: Figure) -> Bbox:
    artist.set_in_layout(False)
    return Bbox.union([box, artist.get_window_extent().transformed(figure.dpi_scale_trans.inverted())])


def data_uri(figure: Figure) -> str:
    """The figure as an SVG image that needs no other file."""
    buffer = io.StringIO()
    figure.savefig(buffer, format="svg", metadata={"Date": None, "Creator": None, "Format": None, "Type": None})
    # Six decimals of a point in every path would double the size of the page.
    svg = re.sub(r"\s+(L -?\d+\.\d)\d+( -?\d+\.\d)\d+", r"\1\2", buffer.getvalue())
    return "data:image/svg+xml;base64," + base64.b64encode(svg.encode()).decode()
