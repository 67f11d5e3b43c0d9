"""A pilot's projection as a table."""

from rich import box
from rich.table import Column, Table

from redraft.recipes.level_fit import describe_fits
from redraft.recipes.pilot_samples import Estimate
from redraft.recipes.projection import Projection
from redraft_core.base.console import printable, table_console

_HEADERS = {
    "input_tokens": "input tokens",
    "output_tokens": "output tokens",
    "hours": "hours",
    "gpu_hours": "GPU hours",
    "cost": "cost",
}


def print_projection(projection: Projection) -> None:
    columns = (Column(header, justify="right") for header in ("sample", *_HEADERS.values()))
    table = Table("stage", "model", "track", *columns, box=box.SIMPLE_HEAD, pad_edge=False)
    for line in projection.lines:
        cells = [_cell(getattr(line, name), name == "cost" and line.unpriced) for name in _HEADERS]
        names = map(printable, (line.stage, line.label, line.track or ""))
        table.add_row(*names, f"{line.sampled:,} of {line.planned:,}", *cells)
    totals = (_cell(projection.totals[name], name in projection.incomplete) for name in _HEADERS)
    table.add_row("all", "", "", "", *totals)
    console = table_console()
    console.print(
        "The full run, projected from the pilot (95% range). + marks a part that is missing."
    )
    console.print(table)
    requests = sum(line.web_requests.value for line in projection.lines if line.web_requests)
    notes = [f"Not in the cost: {each}." for each in projection.unpriced]
    notes += [f"Searches and page visits: {_number(requests)}."] if requests else []
    for note in (*notes, *projection.notes, *describe_fits(projection.levels)):
        console.print(printable(note))


def _cell(estimate: Estimate | None, is_partial: object) -> str:
    if estimate is None or (is_partial and not estimate.value):
        return "unknown"
    high = "?" if estimate.high is None else _number(estimate.high)
    span = f" ({_number(estimate.low)} to {high})" if estimate.value else ""
    return _number(estimate.value) + ("+" if is_partial else "") + span


def _number(value: float) -> str:
    """Three digits are more than a pilot knows."""
    value = float(f"{value:.3g}")
    for size, suffix in ((1e9, "G"), (1e6, "M"), (1e3, "k")):
        if value >= size:
            return f"{value / size:g}{suffix}"
    return f"{value:g}"
