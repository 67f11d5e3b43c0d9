"""The table of Agent-Reflex's Overall, for the terminal, the page and Markdown alike."""

from collections.abc import Iterator

from redraft_eval.analysis.overall import BENCHMARKS, Overall
from redraft_eval.analysis.published import REFLEX_SETTINGS, REFLEX_SOURCE
from redraft_eval.analysis.summary import Report
from redraft_eval.show.sentences import paired_finding, span, stand_ins
from redraft_eval.show.tables import Table


def tables(report: Report) -> list[Table]:
    if not report.overall:
        return []
    rows = list(map(_row, report.overall))
    notes = [note for each in report.overall for note in _notes(each)]
    notes += stand_ins(report.results)
    if published := report.published_overall:
        rows.append(["Published, not ours:", *[""] * (len(BENCHMARKS) + 1)])
        for row in published:
            scores = *row.benchmarks.values(), row.score
            rows.append([f"{row.model}†", *(f"{score:.1f}" for score in scores)])
        notes += _protocols(report)
    title = "Overall, the plain mean of five official figures, with its 95% interval"
    return [Table(title, ["model", *BENCHMARKS, "Overall"], rows, notes)]


def _row(overall: Overall) -> list[str]:
    scores = {track: f"{each.score:.1f}" for track, each in overall.benchmarks.items()}
    last = "-" if overall.score is None else f"{overall.score:.1f}\n{span(overall.interval)}"
    last += f"\n{overall.failed:,} failed" if overall.failed else ""
    return [overall.starred_label, *(scores.get(track, "-") for track in BENCHMARKS), last]


def _notes(overall: Overall) -> Iterator[str]:
    if overall.missing:
        reasons = ", ".join(f"{track} ({reason})" for track, reason in overall.missing.items())
        yield f"{overall.label} has no Overall. It lacks {reasons}."
    for gap in overall.differences:
        yield str(paired_finding(overall.starred_label, gap, gap.sources))
    yield from (f"{overall.label}: {warning}." for warning in overall.warnings)


def _protocols(report: Report) -> Iterator[str]:
    yield (
        f"† From {REFLEX_SOURCE}, and not measured alike. It gives its own figures as means of "
        "three runs with thinking on, and quotes most of the others from other papers."
    )
    for track, theirs in REFLEX_SETTINGS.items():
        runs = (each.benchmarks[track] for each in report.overall if track in each.benchmarks)
        if ours := "; or ".join(dict.fromkeys(run.setting for run in runs)):
            yield f"{track}. Published: {theirs}. Here: {ours}."
