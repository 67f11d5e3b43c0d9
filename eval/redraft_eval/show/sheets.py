"""A report as Markdown and as CSV."""

import csv
import io
import re
from collections.abc import Iterable, Iterator, Mapping

from msgspec import Struct, structs

from redraft_core.base.console import printable
from redraft_core.store.run import Case
from redraft_eval.analysis.overall import BENCHMARKS
from redraft_eval.analysis.summary import Report, Summary
from redraft_eval.show import overall, sentences, tables

Row = Mapping[str, object]


def markdown(report: Report, plot: str | None) -> str:
    blocks = ["# Redraft report", *_table(tables.overview(report), "##")]
    blocks += [block for table in overall.tables(report) for block in _table(table, "##")]
    blocks += [f"![Score against rounds and their cost]({plot})"] if plot else []
    for track, results in report.by_track().items():
        blocks += [f"## Track {_escaped(track)}", _list(sentences.headlines(results))]
        for question, answers in sentences.findings(results).items():
            blocks += [f"**{question}**", _list(map(str, answers))]
        blocks += [block for table in tables.of_track(results) for block in _table(table, "###")]
        notes = [*sentences.stand_ins(results), *sentences.cautions(results)]
        blocks += ["### Notes", _list([*notes, *sentences.method(results)])]
        blocks += ["### Provenance", _list(sentences.provenance(results))]
    return "\n\n".join(filter(None, blocks)) + "\n"


def _escaped(text: str) -> str:
    """Escapes markup, and text that a renderer would turn into a link or a nested list."""
    marks = r"[\\`*_\[\]|&~$#@]|:(?=//)|(?<=www)\.|^[-+]|(?<=\d)[.)](?= )"
    line = re.sub(marks, r"\\\g<0>", " ".join(printable(text).split()), flags=re.IGNORECASE)
    return line.replace("<", "&lt;").replace(">", "&gt;")


def _list(items: Iterable[str]) -> str:
    return "\n".join(f"- {_escaped(item)}" for item in items)


def _table(table: tables.Table, level: str) -> list[str]:
    def cell(text: str) -> str:
        first, *details = text.split("\n")
        line = f"{first} ({'; '.join(details)})" if details else first
        return "-" if text == "-" else _escaped(line)

    sides = [":--" if n < table.text_columns else "--:" for n in range(len(table.header))]
    header, *rows = (list(map(cell, row)) for row in (table.header, *table.rows))
    grid = "\n".join(f"| {' | '.join(row)} |" for row in (header, sides, *rows))
    return [f"{level} {table.title}", grid, _list(table.notes)]


def as_csv(rows: Iterable[Row]) -> str:
    text, rows = io.StringIO(), list(rows)
    if rows:
        csv.writer(text).writerows(
            [rows[0].keys(), *(map(_safe_cell, row.values()) for row in rows)]
        )
    return text.getvalue()


def _safe_cell(value: object) -> object:
    """A spreadsheet would run text that begins like a formula, also after a `;` or a tab."""
    if isinstance(value, float):
        return round(value, 9)
    if not isinstance(value, str):
        return value
    return re.sub(r'(^|[;\t\n])(?=(?:[^\S\t\n]|")*[-=+@])', r"\1'", printable(value))


def curve_rows(report: Report) -> Iterator[Row]:
    for result in report.results:
        independent = {"independent_budgets": result.independent_budgets}
        for point in result.curve:
            yield _name_columns(result) | _columns(point) | independent


def difference_rows(report: Report) -> Iterator[Row]:
    for result in report.results:
        for gap in result.differences:
            yield _name_columns(result) | _columns(gap)
    for each in report.overall:
        names = {
            "track": "overall",
            "model": each.label,
            "control": None,
            "stand_in": each.stand_in,
        }
        for gap in each.differences:
            yield names | dict.fromkeys(("strategy", "width", "run", "imported")) | _columns(gap)


def overall_rows(report: Report) -> Iterator[Row]:
    for each in report.overall:
        low, high = each.interval or (None, None)
        scores = {track: own.score for track, own in each.benchmarks.items()}
        names = {"model": each.label, "stand_in": each.stand_in, "published_by": None}
        figures = {"overall": each.score, "low": low, "high": high, "failed": each.failed}
        yield names | dict.fromkeys(BENCHMARKS) | scores | figures
    for row in report.published_overall:
        names = {"model": row.model, "stand_in": None, "published_by": row.source}
        yield (
            names
            | row.benchmarks
            | {"overall": row.score}
            | dict.fromkeys(("low", "high", "failed"))
        )


def split_rows(report: Report) -> Iterator[Row]:
    for result in report.results:
        for each in result.splits.estimates if result.splits else ():
            figures: dict[str, object] = {"chains": each.width, "depth": each.rounds // each.width}
            figures |= {k: v for k, v in _columns(each).items() if k != "width"}
            yield _name_columns(result) | figures


def rate_rows(report: Report) -> Iterator[Row]:
    for result in report.results:
        for name, rate in result.own.rates.rows.items() if result.own.rates else ():
            yield _name_columns(result) | {"of": name} | _columns(rate)


def case_rows(report: Report) -> Iterator[Row]:
    """One for each case and budget."""
    for summary in report.results:
        arm = summary.arm
        for rounds in arm.budgets:
            for case, result in arm.stored_at(rounds):
                spent = result.spent_by(rounds)
                yield _case_columns(summary, case) | {
                    "rounds": rounds,
                    "status": "failed" if result.is_lost(rounds) else "done",
                    "score": result.score(rounds) if case.task.is_scored else None,
                    "tokens": spent.tokens,
                    "seconds": spent.seconds,
                    "cost": arm.run_prices.of(spent) or None,
                }


def round_rows(report: Report) -> Iterator[Row]:
    """One for each round of a tree."""
    for summary in report.results:
        for case, result in summary.arm.stored if summary.arm.is_tree else ():
            selected = result.rounds[-1].selected if result.rounds else None
            for number, played in enumerate(result.rounds, 1):
                yield _case_columns(summary, case) | {
                    "round": number,
                    "parent": played.parent,
                    "rank": played.rank,
                    "grade": played.grade.score if played.grade and case.task.is_scored else None,
                    "selected": number == selected,
                }


def _case_columns(result: Summary, case: Case) -> dict[str, object]:
    shard = str(case.folder.parents[3])
    own = {"run": shard, "task": case.task.id, "source": case.task.source, "seed": case.seed}
    return _name_columns(result) | own


def _name_columns(result: Summary) -> dict[str, object]:
    names = {name: getattr(result, name) for name in ("track", "model", "control", "stand_in")}
    way = {"strategy": result.strategy, "width": result.width}
    return names | way | {"run": result.provenance["run"], "imported": result.imported}


def _columns(figures: Struct) -> dict[str, object]:
    """One for each field, and two for an interval."""
    flat: dict[str, object] = {}
    for name, value in structs.asdict(figures).items():
        if isinstance(value, tuple):
            kind = name.removesuffix("interval") if name.endswith("interval") else f"{name}_"
            flat |= {f"{kind}low": value[0], f"{kind}high": value[1]}
        else:
            flat[name] = value
    return flat
