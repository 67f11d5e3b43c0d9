"""Writes a report's files."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import filelock

from redraft_core.base.files import as_json, write_whole
from redraft_core.store.dataset import read_card
from redraft_eval.analysis.summary import Report
from redraft_eval.show import page, sheets
from redraft_eval.show.transcripts import Shown, Transcripts

PAGE = "report.html"


def write_report(
    folder: Path,
    report: Report,
    shown: Shown,
    datasets: Sequence[Path],
    meanings: Mapping[str, str],
) -> Path:
    """Returns the page. `meanings` explains each reason that a dataset gives for a weight."""
    folder.mkdir(parents=True, exist_ok=True)
    with filelock.FileLock(folder / ".report.lock"):  # A run that ends writes its own report.
        transcripts = Transcripts(folder, shown)
        transcripts.add_runs([result.arm for result in report.results])
        for dataset in datasets:
            transcripts.add_dataset(dataset, meanings)
        cards = {dataset: card for dataset in datasets if (card := read_card(dataset))}
        notes = [f"* {name}: taught by a {c.stand_in}." for name, c in cards.items() if c.stand_in]
        write_whole(folder / PAGE, page.render(report, transcripts.entries, notes).encode())
        transcripts.remove_others()
        _write_figures(folder, report)
    return folder / PAGE


def _write_figures(folder: Path, report: Report) -> None:
    plots = {}
    if report.curves():
        from redraft_eval.show import plot  # It imports Pillow.

        plots = plot.figure_files(report)
    files = {
        "report.json": as_json(report.as_dict()),
        "report.md": sheets.markdown(report, "curve.png" if plots else None).encode(),
        "report.csv": sheets.as_csv(sheets.curve_rows(report)).encode(),
        "differences.csv": sheets.as_csv(sheets.difference_rows(report)).encode(),
        "splits.csv": sheets.as_csv(sheets.split_rows(report)).encode(),
        "trees.csv": sheets.as_csv(sheets.round_rows(report)).encode(),
        "tools.csv": sheets.as_csv(sheets.rate_rows(report)).encode(),
        "overall.csv": sheets.as_csv(sheets.overall_rows(report)).encode(),
        "cases.csv": sheets.as_csv(sheets.case_rows(report)).encode(),
        **{f"curve.{kind}": plots.get(kind) for kind in ("png", "svg")},
    }
    for name, data in files.items():
        if data and report.results:
            write_whole(folder / name, data)
        else:  # A file left by an earlier report would be taken for this one's.
            (folder / name).unlink(missing_ok=True)
