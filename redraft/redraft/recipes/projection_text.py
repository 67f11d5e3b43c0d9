"""A pilot's projection as a table."""

from redraft.recipes.level_fit import describe_fits
from redraft.recipes.pilot_samples import Estimate
from redraft.recipes.projection import Projection
from redraft_core.base.console import printable
from redraft_core.base.terminal_tables import print_table

_HEADERS = {
    "input_tokens": "input tokens",
    "output_tokens": "output tokens",
    "hours": "hours",
    "gpu_hours": "GPU hours",
    "cost": "cost",
}


def print_projection(projection: Projection) -> None:
    rows = []
    for line in projection.lines:
        cells = [_cell(getattr(line, name), name == "cost" and line.unpriced) for name in _HEADERS]
        names = line.stage, line.label, line.track or ""
        rows.append([*names, f"{line.sampled:,} of {line.planned:,}", *cells])
    totals = (_cell(projection.totals[name], name in projection.incomplete) for name in _HEADERS)
    rows.append(["all", "", "", "", *totals])
    print("The full run, projected from the pilot (95% range). + marks a part that is missing.")
    print_table(["stage", "model", "track", "sample", *_HEADERS.values()], rows, text_columns=3)
    requests = sum(line.web_requests.value for line in projection.lines if line.web_requests)
    notes = [f"Not in the cost: {each}." for each in projection.unpriced]
    notes += [f"Searches and page visits: {_number(requests)}."] if requests else []
    for note in (*notes, *projection.notes, *describe_fits(projection.levels)):
        print(printable(note))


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
