"""Score against rounds, tokens, time and money, and the cases that are still active."""

import io
import math
import re
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from operator import attrgetter
from typing import Any, NamedTuple

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter, LogLocator, MaxNLocator, NullLocator

from redraft_core.base.console import printable
from redraft_eval.analysis.curves import Point
from redraft_eval.analysis.summary import Report, Summary
from redraft_eval.show import sentences

# Okabe and Ito's palette, which suits colour blindness. The page's dark theme has its own.
COLOURS = "#0072b2", "#d55e00", "#009e73", "#cc79a7", "#b58900", "#56b4e9", "#7e57c2", "#777777"
_INK, _GRID = "#444a53", "#e3e6ea"
_LINES = {None: ("-", "o"), "restart": ("--", "s"), "blind": (":", "^")}
_ACTIVE, _GAP = "Cases still active, %", "Best grade less selected"
_PANEL_INCHES = 3.4, 2.6
_STYLE: Any = {
    "text.parse_math": False,
    "font.size": 9.5,
    "svg.hashsalt": "redraft",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.spines.left": False,
    "axes.grid": True,
    "axes.grid.axis": "y",
    "axes.axisbelow": True,
    "grid.color": _GRID,
    "ytick.left": False,
    **dict.fromkeys(("axes.edgecolor", "axes.labelcolor", "xtick.color", "ytick.color"), _INK),
}


class Panel(NamedTuple):
    x_label: str
    x: Callable[[Point], float | None]
    y_label: str = "Score"
    y: Callable[[Point], float] = attrgetter("score")


def colour_numbers(report: Report) -> dict[str, int]:
    """A label keeps its colour on every track."""
    labels = dict.fromkeys(result.label for result in report.results)
    return {label: number % len(COLOURS) for number, label in enumerate(labels)}


def figure_files(report: Report) -> dict[str, bytes]:
    """One figure as PNG and as SVG, with a row for each track that has a curve."""
    curves = report.curves()
    tracks = {track: _panels(results) for track, results in curves.items()}
    columns, (width, height) = max(map(len, tracks.values())), _PANEL_INCHES
    colours, files = colour_numbers(report), {}
    with _styled():
        figure = Figure((width * columns, (height + 0.9) * len(tracks)), layout="constrained")
        rows = figure.subfigures(len(tracks), squeeze=False)[:, 0]
        for row, (track, panels) in zip(rows, tracks.items(), strict=True):
            results = curves[track]
            for place, panel in enumerate(panels, 1):
                lines = _draw(row.add_subplot(1, columns, place), panel, results, colours)
                if place == 1:
                    labels = [printable(result.starred_label) for result in results]
                    row.legend(lines, labels, loc="outside upper right", ncols=4, frameon=False)
            row.suptitle(printable(track), x=0.005, ha="left", weight="bold")
            notes = [*sentences.bands(results), *sentences.method(results)]
            caption = printable("\n".join([" ".join(notes), *sentences.stand_ins(results)]))
            row.supxlabel(caption, x=0.005, ha="left", size=8, color=_INK, wrap=True)
        for kind in "png", "svg":
            figure.savefig(data := io.BytesIO(), format=kind, dpi=150, metadata={"Date": None})
            figure.set_layout_engine("none")  # Or the next format repeats the layout.
            files[kind] = data.getvalue()
    return files


def page_panels(results: Sequence[Summary], colours: dict[str, int]) -> Iterator[tuple[str, str]]:
    """Each panel's description and SVG. No text from a run is in it, so it needs no escaping."""
    variables = {_INK: "--muted", _GRID: "--line"} | {c: f"--c{n}" for n, c in enumerate(COLOURS)}
    for panel in _panels(results):
        with _styled(), matplotlib.rc_context({"svg.fonttype": "none"}):
            figure = Figure(_PANEL_INCHES)
            _draw(figure.add_axes((0.16, 0.18, 0.8, 0.78)), panel, results, colours)
            figure.savefig(text := io.StringIO(), format="svg", transparent=True)
        svg = text.getvalue()[text.getvalue().index("<svg") :]
        svg = re.sub(r'(?s)<metadata>.*?</metadata>|<style.*?</style>|(?<=<g) id="[^"]*"', "", svg)
        for colour, variable in variables.items():
            svg = svg.replace(colour, f"var({variable})")
        yield f"{panel.y_label} against {panel.x_label.lower()}", svg


@contextmanager
def _styled() -> Iterator[None]:
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # Names come in any script.
        yield


def _panels(results: Sequence[Summary]) -> list[Panel]:
    points = [point for result in results for point in result.curve]
    longest = max((point.seconds / point.cases for point in points), default=0)
    units = (3600, "Hours"), (60, "Minutes"), (1, "Seconds")
    seconds, unit = next((each for each in units if longest >= 2 * each[0]), units[-1])
    panels = [
        Panel("Round budget", lambda p: p.rounds),
        Panel("Tokens a case", lambda p: p.tokens and p.tokens / p.cases),
        Panel(f"{unit} a case", lambda p: p.seconds / seconds / p.cases),
        Panel("Cost of a case", lambda p: p.cost and p.cost / p.cases),
    ]
    if any(point.cases > 1 for point in points):
        panels.append(Panel("Round budget", lambda p: p.rounds, _ACTIVE, _active))
    if any(result.strategy != "chain" for result in results) and max(map(_gap, points)) >= 0.1:
        panels.append(Panel("Round budget", lambda p: p.rounds, _GAP, _gap))
    return [panel for panel in panels if any(map(panel.x, points))]


def _active(point: Point) -> float:
    return 100 * point.active / point.cases


def _gap(point: Point) -> float:
    return point.best - point.score


def _draw(
    axes: Axes, panel: Panel, results: Sequence[Summary], colours: dict[str, int]
) -> list[Line2D]:
    lines = []
    for result in results:
        points = [point for point in result.curve if panel.x(point)]
        x = [panel.x(point) or 0 for point in points]
        y = list(map(panel.y, points))
        colour, (dashes, marker) = COLOURS[colours[result.label]], _LINES[result.control]
        # A control's marks are larger and hollow, so that equal curves stay visible.
        marks: Any = {"ms": 6, "mfc": "none"} if result.control else {"ms": 4, "zorder": 3}
        marks["markevery"] = max(1, len(points) // 12)
        lines += axes.plot(x, y, ls=dashes, marker=marker, color=colour, clip_on=False, **marks)
        if result.has_statistics and panel.y_label == "Score":
            low, high = ([point.interval[end] for point in points] for end in (0, 1))
            if len(set(x)) == 1:  # A band would have no width.
                axes.vlines(x, low, high, color=colour, alpha=0.4, linewidth=3)
            axes.fill_between(x, low, high, color=colour, alpha=0.12, linewidth=0)
    axes.set(xlabel=panel.x_label, ylabel=panel.y_label)
    _scale(axes, panel, [point for result in results for point in result.curve])
    return lines


def _scale(axes: Axes, panel: Panel, points: Sequence[Point]) -> None:
    others = {_ACTIVE: [0.0, 100.0], _GAP: [0.0, *map(_gap, points)]}
    ends = others.get(panel.y_label) or [end for p in points for end in p.interval]
    axes.set_ylim(10 * math.floor(min(ends) / 10), 10 * math.ceil(max(ends) / 10))
    axes.yaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 2.5, 5, 10]))
    budgets = sorted({point.rounds for point in points})
    values = list(filter(None, map(panel.x, points)))
    is_logarithmic = len(budgets) < budgets[-1] / 2 and max(values) > 8 * min(values)
    if is_logarithmic:
        axes.set_xscale("log")
        axes.xaxis.set_minor_locator(NullLocator())
    if panel.x_label == "Round budget":
        axes.set_xticks(budgets[:: math.ceil(len(budgets) / 10)])
    elif is_logarithmic:
        ticks_in_a_decade = (1, 3) if max(values) < 300 * min(values) else (1,)
        axes.xaxis.set_major_locator(LogLocator(subs=ticks_in_a_decade))
    else:
        axes.xaxis.set_major_locator(MaxNLocator(4, steps=[1, 2, 5, 10]))
        axes.set_xlim(left=0)
    axes.xaxis.set_major_formatter(EngFormatter(sep="") if max(values) >= 1000 else "{x:g}")
