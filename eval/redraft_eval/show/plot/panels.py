"""Score against rounds, tokens, time and money, and the cases that are still active."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from operator import attrgetter
from typing import NamedTuple

from redraft_eval.analysis.curves import Point
from redraft_eval.analysis.summary import Summary
from redraft_eval.show.plot import scales
from redraft_eval.show.plot.drawing import Area, Dot, Line, Place, Shape, Text, width_of

INK, GRID = "#444a53", "#e3e6ea"
WIDTH, HEIGHT = 245, 195
_DASHES = {None: (), "restart": (5.5, 2.5), "blind": (1.5, 2.5)}
_MARKS = {
    "restart": ((0, -3), (3, -3), (3, 3), (-3, 3), (-3, -3), (0, -3)),
    "blind": ((0, 3), (-3, 3), (0, -3), (3, 3), (0, 3)),
}
"""A control's marks are larger and hollow, so that equal curves stay visible."""
_ROUNDS, _SCORE = "Round budget", "Score"
_ACTIVE, _GAP = "Cases still active, %", "Best grade less selected"


class Panel(NamedTuple):
    x_label: str
    x: Callable[[Point], float | None]
    y_label: str = _SCORE
    y: Callable[[Point], float] = attrgetter("score")


def panels_for(results: Sequence[Summary]) -> list[Panel]:
    points = [point for result in results for point in result.curve]
    longest = max((point.seconds / point.cases for point in points), default=0)
    units = (3600, "Hours"), (60, "Minutes"), (1, "Seconds")
    seconds, unit = next((each for each in units if longest >= 2 * each[0]), units[-1])
    panels = [
        Panel(_ROUNDS, lambda p: p.rounds),
        Panel("Tokens a case", lambda p: p.tokens and p.tokens / p.cases),
        Panel(f"{unit} a case", lambda p: p.seconds / seconds / p.cases),
        Panel("Cost of a case", lambda p: p.cost and p.cost / p.cases),
    ]
    if any(point.cases > 1 for point in points):
        panels.append(Panel(_ROUNDS, lambda p: p.rounds, _ACTIVE, _active))
    if any(result.strategy != "chain" for result in results) and max(map(_gap, points)) >= 0.1:
        panels.append(Panel(_ROUNDS, lambda p: p.rounds, _GAP, _gap))
    return [panel for panel in panels if any(map(panel.x, points))]


def _active(point: Point) -> float:
    return 100 * point.active / point.cases


def _gap(point: Point) -> float:
    return point.best - point.score


def draw(
    panel: Panel, results: Sequence[Summary], colours: Mapping[str, str], corner: Place = (0, 0)
) -> list[Shape]:
    """`colours` are by label, and `corner` is the panel's top left."""
    axes = _Axes(panel, [point for result in results for point in result.curve], corner)
    bands, lines = list[Shape](), list[Shape]()
    for result in sorted(results, key=lambda result: not result.control):  # Controls lie beneath.
        colour, points = colours[result.label], [(x, p) for p in result.curve if (x := panel.x(p))]
        if not points:
            continue
        places = [axes.place(x, panel.y(point)) for x, point in points]
        lines += curve(places, places[:: max(1, len(places) // 12)], colour, result.control)
        if result.has_statistics and panel.y_label == _SCORE:
            low, high = ([axes.place(x, p.interval[end]) for x, p in points] for end in (0, 1))
            if len({x for x, _ in points}) == 1:  # A band would have no width.
                bands += [
                    Line(ends, colour, 3, opacity=0.4) for ends in zip(low, high, strict=True)
                ]
            else:
                bands.append(Area([*low, *reversed(high)], colour, opacity=0.12))
    return [*axes.shapes(), *bands, *lines]


def curve(
    places: Sequence[Place], marked: Sequence[Place], colour: str, control: str | None
) -> Iterator[Shape]:
    yield Line(places, colour, dashes=_DASHES[control])
    for x, y in marked:
        if control:
            yield Line([(x + right, y + down) for right, down in _MARKS[control]], colour, width=1)
        else:
            yield Dot((x, y), colour, radius=2.5)


class _Axes:
    def __init__(self, panel: Panel, points: Sequence[Point], corner: Place) -> None:
        others = {_ACTIVE: [0.0, 100.0], _GAP: [0.0, *map(_gap, points)]}
        ends = others.get(panel.y_label) or [end for p in points for end in p.interval]
        budgets = sorted({point.rounds for point in points})
        values = sorted(set(filter(None, map(panel.x, points))))
        is_logarithmic = len(budgets) < budgets[-1] / 2 and values[-1] > 8 * values[0]
        for_x = scales.for_budgets if panel.x_label == _ROUNDS else scales.for_amounts
        self._x, self._y = for_x(values, is_logarithmic), scales.for_scores(ends)
        self._panel, self._corner = panel, corner
        widest = max(width_of(f"{tick:g}") for tick in (100, *self._y.ticks))
        self._left, self._right = corner[0] + 22 + widest, corner[0] + WIDTH - 10
        self._top, self._bottom = corner[1] + 8, corner[1] + HEIGHT - 33

    def place(self, x: float, y: float) -> Place:
        return (
            self._left + self._x.share(x) * (self._right - self._left),
            self._bottom + self._y.share(y) * (self._top - self._bottom),
        )

    def shapes(self) -> Iterator[Shape]:
        left, right, top, bottom = self._left, self._right, self._top, self._bottom
        for tick in self._y.ticks:
            _, y = self.place(self._x.high, tick)
            yield Line([(left, y), (right, y)], GRID, width=0.8)
            yield Text((left - 6, y + 3.4), INK, f"{tick:g}", "end")
        yield Line([(left, bottom), (right, bottom)], INK, width=0.8)
        taken = -math.inf
        for tick in self._x.ticks:
            # A budget is named in full, since it is typed into --rounds.
            name = f"{tick:g}" if self._panel.x_label == _ROUNDS else scales.short(tick)
            (x, _), half = self.place(tick, self._y.low), width_of(name) / 2
            yield Line([(x, bottom), (x, bottom + 3.5)], INK, width=0.8)
            if x - half >= taken + 3:  # Or it would run into the name before it.
                taken = x + half
                yield Text((x, bottom + 14), INK, name, "middle")
        yield Text(((left + right) / 2, bottom + 28), INK, self._panel.x_label, "middle")
        beside = self._corner[0] + 11, (top + bottom) / 2
        yield Text(beside, INK, self._panel.y_label, "middle", runs_upward=True)
