"""A small chart over rounds, in characters."""

from collections.abc import Callable, Mapping, Sequence
from itertools import pairwise

from rich.text import Text

LINE, FAINT, INVALID = "cyan", "dim", "red"
WIDEST_STEP = 8
_BLOCKS = "▁▂▃▄▅▆▇█"


def chart(
    line: Mapping[int, float],
    marks: Mapping[int, float | None],
    span: range,
    size: tuple[int, int],
    label: Callable[[float], str],
) -> list[Text]:
    """`line` is drawn in steps. Other `marks` are dots, or crosses on the axis if None.

    Round 0 is the start. `size` is the width, and the rows above the axis.
    """
    width, height = size
    low, high = _range(list(line.values()), [v for v in marks.values() if v is not None])
    height = height if low < high else 1
    ends = {height - 1: label(low), 0: label(high)}
    margin = max(8, len(label(low)) + 1, len(label(high)) + 1)
    room = width - margin - 4 - len(str(span[-1])) // 2
    step = room / max(1, len(span) - 1)
    step = min(WIDEST_STEP, int(step)) if step >= 1 else step
    length = 3 + round(step * (len(span) - 1))

    def column(number: int) -> int:
        return 2 + round(step * (number - span[0]))

    def row(value: float) -> int:
        share = (high / 2 - value / 2) / (high / 2 - low / 2 or 1)  # Halves cannot overflow.
        return round((height - 1) * min(max(share, -1), 2))

    cells = [[(" ", "")] * length for _ in range(height)] + [[("─", FAINT)] * length]
    for number, value in marks.items():
        if value is None:
            cells[-1][column(number)] = "×", INVALID  # noqa: RUF001
        elif line.get(number) != value:
            sign = "↑" if row(value) < 0 else "↓" if row(value) >= height else "○"
            cells[min(max(row(value), 0), height - 1)][column(number)] = sign, FAINT
    # Where rounds share a column, the last one stands for them.
    _draw(cells, {column(n): row(value) for n, value in line.items()})
    before = None
    for number, value in line.items() if step >= 1 else ():
        if value != before and marks.get(number) == value:
            cells[row(value)][column(number)] = "●", LINE
        before = value
    axis = [f"{ends.get(y, ''):>{margin}} {'┤' if y in ends else '│'}" for y in range(height)]
    axis.append(f"{'':{margin}} └")
    rows = [Text.assemble((left, FAINT), *own) for left, own in zip(axis, cells, strict=True)]
    return [*rows, Text(f"{'round':>{margin}}  " + _numbers(span, column, step), FAINT)]


def sparkline(values: Sequence[float | None], most: int) -> str:
    """The last few. Higher is better, and None is a round without a valid candidate."""
    values = values[-most:]
    known = [value for value in values if value is not None]
    low, high = min(known, default=0), max(known, default=0)

    def block(value: float) -> str:
        return _BLOCKS[round(7 * ((value / 2 - low / 2) / (high / 2 - low / 2)))]

    return "".join("×" if v is None else block(v) if low < high else "▄" for v in values)  # noqa: RUF001


def _range(line: Sequence[float], marks: Sequence[float]) -> tuple[float, float]:
    """The line's own, which a poor candidate must not flatten, unless it is flat anyway."""
    values = line if min(line) < max(line) else [*line, *marks]
    return min(values), max(values)


def _draw(cells: list[list[tuple[str, str]]], rows: Mapping[int, int]) -> None:
    """Each step comes just before its round's column, if there is room."""
    columns = list(rows)
    for left, right in pairwise(columns):
        old, new, turn = rows[left], rows[right], max(right - 1, left + 1)
        for x in range(left + 1, right + 1):
            cells[old if x < turn else new][x] = "─", LINE
        if old != new:
            for y in range(min(old, new), max(old, new)):
                cells[y][turn] = "│", LINE
            corners = "╮╰" if new > old else "╯╭"
            cells[old][turn], cells[new][turn] = (corners[0], LINE), (corners[1], LINE)
    cells[rows[columns[0]]][columns[0]] = "─", LINE


def _numbers(span: range, column: Callable[[int], int], step: float) -> str:
    strides = (factor * 10**power for power in range(9) for factor in (1, 2, 5))
    stride = next(each for each in strides if each * step > len(str(span[-1])) + 1)
    text = ""
    for number in sorted({span[0], *range(stride, span[-1] + 1, stride)}):
        name = str(number or "start")
        if (place := column(number) - len(name) // 2) > len(text) or not text:
            text = text.ljust(place) + name
    return text
