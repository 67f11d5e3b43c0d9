"""Prints a table within the width of the output, and never cuts or breaks a figure."""

from collections.abc import Sequence

from rich import box
from rich.cells import cell_len
from rich.console import Console
from rich.table import Column, Table

from redraft_core.base.console import output_width, printable

_GAP = 2


def print_table(
    header: Sequence[str],
    rows: Sequence[Sequence[str]],
    text_columns: int = 1,
    ends_with_text: bool = False,
) -> None:
    """Cells are wrapped at their spaces. Columns that still do not fit go on in a second table,
    which repeats the first `text_columns`. If even those do not fit, the lines are too long."""
    columns = [list(map(printable, cells)) for cells in zip(header, *rows, strict=True)]
    texts = {*range(text_columns), *[len(header) - 1] * ends_with_text}
    least = [_widest(cells, None) for cells in columns]
    room = output_width()
    parts = [list(range(text_columns))]
    for n in range(text_columns, len(header)):
        is_full = sum(least[each] + _GAP for each in (*parts[-1], n)) > room
        if is_full and len(parts[-1]) > text_columns:
            parts.append(list(range(text_columns)))
        parts[-1].append(n)
    for part in parts:
        widths = {n: _widest(columns[n], "\n") for n in part}
        while sum(widths.values()) + _GAP * len(part) > room:
            if not (loose := [n for n in part if widths[n] > least[n]]):
                break
            widths[max(loose, key=lambda n: (n in texts, widths[n] - least[n]))] -= 1
        shown = (
            Column(columns[n][0], width=widths[n], justify="left" if n in texts else "right")
            for n in part
        )
        table = Table(*shown, box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
        for row in list(zip(*(columns[n] for n in part), strict=True))[1:]:
            table.add_row(*row)
        Console(markup=False, emoji=False, highlight=False, width=10_000).print(table)


def _widest(cells: list[str], separator: str | None) -> int:
    return max((cell_len(part) for cell in cells for part in cell.split(separator)), default=0)
