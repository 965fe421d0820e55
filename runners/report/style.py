"""What the figures share: their look, the line of each method, legends, notes and file formats."""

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
from matplotlib.layout_engine import ConstrainedLayoutEngine
from matplotlib.lines import Line2D

MOST_DRAWN = 10  # methods in one panel; the tables hold them all
_WIDEST_PNG_PIXELS = 2400
_LARGEST_LEGEND = 0.2  # as a share of the figure's height
_LEGEND_CHARACTERS_PER_INCH = 14
_NOTE_CHARACTERS_PER_INCH = 17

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


class PageImage(NamedTuple):
    """A figure as the page embeds it."""

    uri: str
    description: str


class LineStyle(NamedTuple):
    """How one method is drawn, in every figure and in the page's legends."""

    colour: str
    dashes: tuple[float, ...] = ()
    marker: str = ""

    def keywords(self, **overrides: Any) -> dict[str, Any]:
        """Returns the keyword arguments with which Matplotlib draws this line."""
        keywords = {
            "color": self.colour,
            "linestyle": (0, self.dashes) if self.dashes else "-",
            "linewidth": 0.9 if self.marker else 1.5,
            "marker": self.marker or "none",
            "markersize": 3.2,
            "markerfacecolor": "white",
            "markeredgewidth": 0.8,
        }
        return keywords | overrides


def method_styles(labels: Iterable[str]) -> dict[str, LineStyle]:
    """Returns a colour for each label. When the colours run out, they are used again with other dashes."""
    styles = {}
    for index, label in enumerate(dict.fromkeys(labels)):
        cycle, position = divmod(index, len(_COLOURS))
        styles[label] = LineStyle(_COLOURS[position], _DASHES[cycle % len(_DASHES)])
    return styles


def published_styles(labels: Iterable[str]) -> dict[str, LineStyle]:
    """Returns a grey, dotted line for each label, so that no published curve passes for one of ours."""
    return {
        label: LineStyle("#666666", (1, 1.6), _PUBLISHED_MARKERS[index % len(_PUBLISHED_MARKERS)])
        for index, label in enumerate(dict.fromkeys(labels))
    }


@contextmanager
def report_style() -> Iterator[None]:
    """Gives the report's look to the figures that are made and saved within it."""
    with matplotlib.style.context(_STYLE, after_reset=True), warnings.catch_warnings():
        # The page draws names with the browser's fonts; a PDF shows a box for a letter that DejaVu lacks.
        warnings.filterwarnings("ignore", message="Glyph .* missing from font")
        yield


def wrapped(label: str, width: int) -> str:
    """Breaks a label into at most six lines of `width` characters."""
    # A long binding breaks after its equals sign, not in the middle of its number.
    words = [word.replace("=", "= ") if len(word) > width else word for word in label.split(" ")]
    return textwrap.fill(" ".join(words), width, max_lines=6, placeholder=" \N{HORIZONTAL ELLIPSIS}")


def page_image(figure: Figure, description: str) -> PageImage:
    """Returns the figure as an SVG image that needs no other file."""
    buffer = io.StringIO()
    with _laid_out(figure):
        figure.savefig(buffer, format="svg", metadata={"Date": None, "Creator": None, "Format": None, "Type": None})
    # Six decimals of a point in every path would double the size of the page.
    svg = re.sub(r"\s+(L -?\d+\.\d)\d+( -?\d+\.\d)\d+", r"\1\2", buffer.getvalue())
    return PageImage("data:image/svg+xml;base64," + base64.b64encode(svg.encode()).decode(), description)


def save_figure(
    figure: Figure, path: Path, legend: Mapping[str, LineStyle] | None = None, notes: Sequence[str] = ()
) -> None:
    """Writes `path`.pdf and `path`.png. The figure grows to hold the legend above it and the notes below it."""
    if legend:
        _add_legend(figure, legend)
    if notes:
        text = textwrap.fill(" ".join(notes), int(figure.get_figwidth() * _NOTE_CHARACTERS_PER_INCH))
        _, note_height = _inches(figure.supxlabel(text, size=7, color="#555555"), figure)
        figure.set_figheight(figure.get_figheight() + note_height)
    with _laid_out(figure):
        figure.savefig(f"{path}.pdf", metadata={"CreationDate": None})
        figure.savefig(f"{path}.png", dpi=min(200, _WIDEST_PNG_PIXELS / figure.get_figwidth()))


@contextmanager
def _laid_out(figure: Figure) -> Iterator[None]:
    """Runs the constrained layout once, and keeps its result. Otherwise each save would draw the figure twice."""
    ConstrainedLayoutEngine().execute(figure)
    figure.set_layout_engine(None)
    yield
    figure.set_layout_engine("constrained")


def _add_legend(figure: Figure, styles: Mapping[str, LineStyle]) -> None:
    """Adds a legend with as many columns as fit. If it would take too much of the figure, the plot grows."""
    title, names = _split_shared_stem(list(styles))
    handles = [Line2D([], [], **style.keywords()) for style in styles.values()]
    while True:
        width, height = figure.get_size_inches()
        characters = int(width * _LEGEND_CHARACTERS_PER_INCH)
        labels = [wrapped(name, characters) for name in names]
        one_column = figure.legend(handles, labels)
        column_width, _ = _inches(one_column, figure)
        one_column.remove()
        columns = max(1, int(width / (column_width + 0.15)))
        legend = figure.legend(
            handles, labels, title=wrapped(title, characters), loc="outside upper center", ncols=columns
        )
        legend_width, legend_height = _inches(legend, figure)
        if legend_width <= width and legend_height <= _LARGEST_LEGEND * (height + legend_height):
            figure.set_figheight(height + legend_height)
            return
        legend.remove()
        figure.set_size_inches(1.15 * width, 1.15 * height)


def _split_shared_stem(labels: list[str]) -> tuple[str, list[str]]:
    """Splits `fast (n=1)` and `fast (n=3)` into the title `fast` and the names `n=1` and `n=3`.

    Labels that share no such stem stay whole, under an empty title.
    """
    stems = set()
    names = []
    for label in labels:
        match = re.fullmatch(r"([^(]+) \((.+)\)", label)
        if match is None:
            return "", labels
        stems.add(match[1])
        names.append(match[2])
    if len(labels) < 2 or len(stems) > 1:
        return "", labels
    return stems.pop(), names


def _inches(artist: Artist, figure: Figure) -> tuple[float, float]:
    """Returns the artist's width and height."""
    box = artist.get_window_extent()
    return box.width / figure.dpi, box.height / figure.dpi
