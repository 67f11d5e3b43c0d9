"""A report's plots: one figure for its files, and single panels for its page."""

from collections.abc import Iterator, Mapping, Sequence

from redraft_core.base.console import printable
from redraft_eval.analysis.summary import Report, Summary
from redraft_eval.show import sentences
from redraft_eval.show.plot.drawing import Area, Shape, Text, as_png, as_svg, width_of
from redraft_eval.show.plot.panels import GRID, HEIGHT, INK, WIDTH, curve, draw, panels_for

# Okabe and Ito's palette, which suits colour blindness. The page's dark theme has its own.
COLOURS = "#0072b2", "#d55e00", "#009e73", "#cc79a7", "#b58900", "#56b4e9", "#7e57c2", "#777777"
_MARGIN, _KEY_WIDTH, _TITLE_SIZE, _CAPTION_SIZE = 4, 26, 11.5, 8


def colour_numbers(report: Report) -> dict[str, int]:
    """A label keeps its colour on every track."""
    labels = dict.fromkeys(result.label for result in report.results)
    return {label: number % len(COLOURS) for number, label in enumerate(labels)}


def figure_files(report: Report) -> dict[str, bytes]:
    """One figure as PNG and as SVG, with a row for each track that has a curve."""
    curves = report.curves()
    panels = {track: panels_for(results) for track, results in curves.items()}
    colours = {label: COLOURS[number] for label, number in colour_numbers(report).items()}
    names = [*curves, *(result.starred_label for own in curves.values() for result in own)]
    longest = max(width_of(_line(name), _TITLE_SIZE) for name in names) + 2 * _KEY_WIDTH
    figure = _Figure(max(WIDTH * max(map(len, panels.values())), longest))
    for track, results in curves.items():
        figure.add_heading(track, results, colours)
        for column, panel in enumerate(panels[track]):
            figure.shapes += draw(panel, results, colours, (column * WIDTH, figure.height))
        figure.height += HEIGHT
        notes = [*sentences.bands(results), *sentences.method(results)]
        for paragraph in " ".join(notes), *sentences.stand_ins(results):
            figure.add_caption(paragraph)
        figure.height += 8
    size = width, height = figure.width, figure.height
    paper = Area([(0, 0), (width, 0), size, (0, height)], "#ffffff")
    svg = as_svg([paper, *figure.shapes], size)
    return {"png": as_png(figure.shapes, size), "svg": svg.encode()}


def page_panels(results: Sequence[Summary], numbers: dict[str, int]) -> Iterator[tuple[str, str]]:
    """Each panel's description and SVG, in the colours of the page's theme."""
    colours = {label: f"var(--c{number})" for label, number in numbers.items()}
    theme = {INK: "var(--muted)", GRID: "var(--line)"}
    for panel in panels_for(results):
        svg = as_svg(draw(panel, results, colours), (WIDTH, HEIGHT), theme)
        yield f"{panel.y_label} against {panel.x_label.lower()}", svg


class _Figure:
    """It grows downward."""

    def __init__(self, width: float) -> None:
        self.width, self.height, self.shapes = width, 0.0, list[Shape]()

    def add_heading(
        self, track: str, results: Sequence[Summary], colours: Mapping[str, str]
    ) -> None:
        """The track's name, and after it the legend, on as many lines as that needs."""
        title, y = _line(track), self.height + 14
        self.shapes.append(Text((_MARGIN, y), "#000000", title, size=_TITLE_SIZE, is_bold=True))
        x = _MARGIN + 1.15 * width_of(title, _TITLE_SIZE) + 24  # Bold letters are wider.
        for result in results:
            name = _line(result.starred_label)
            if x + _KEY_WIDTH + width_of(name) > self.width - _MARGIN:
                x, y = _MARGIN, y + 14
            start, middle, end = ((x + along, y - 3.4) for along in (0, 10, 20))
            self.shapes += curve([start, end], [middle], colours[result.label], result.control)
            self.shapes.append(Text((x + _KEY_WIDTH, y), "#000000", name))
            x += _KEY_WIDTH + width_of(name) + 18
        self.height = y + 6

    def add_caption(self, paragraph: str) -> None:
        lines = list[str]()
        for word in printable(paragraph).split():
            if lines and width_of(f"{lines[-1]} {word}", _CAPTION_SIZE) < self.width - 4 * _MARGIN:
                lines[-1] += f" {word}"
            else:
                lines.append(word)
        for line in lines:
            self.height += 10.5
            self.shapes.append(Text((_MARGIN, self.height), INK, line, size=_CAPTION_SIZE))


def _line(name: str) -> str:
    return " ".join(printable(name).split())
