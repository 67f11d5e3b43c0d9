"""A report's tables as plain text in cells, for the terminal, the page and Markdown alike."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from redraft_core.base.console import counted
from redraft_core.base.intervals import gap_span
from redraft_eval.analysis.advice import Estimate
from redraft_eval.analysis.published import MODEL, SOURCE, published_scores
from redraft_eval.analysis.splits import Split
from redraft_eval.analysis.strategies import Contest, Ranking
from redraft_eval.analysis.summary import Report, Summary
from redraft_eval.show.sentences import against, chains, span, stand_ins, verdict

MOST_PRINTED_BUDGETS = 100
"""With many more, the terminal's columns would be too narrow for a figure. The files have all."""


class Table(NamedTuple):
    title: str
    header: list[str]
    rows: list[list[str]]
    """A cell's lines after the first are details."""
    notes: Sequence[str] = ()
    text_columns: int = 1
    """How many columns hold text. The rest hold figures."""


def amount(value: float | None) -> str:
    if value is None:
        return "-"
    return f"{value:,.0f}" if value >= 1000 else f"{value:.3g}" if value >= 1e-3 else f"{value:.1g}"


def overview(report: Report) -> Table:
    by_model: dict[str, dict[str, Summary]] = defaultdict(dict)
    for result in report.results:
        by_model[result.starred_label][result.track] = result
    published_tracks = published_scores() if report.published else {}
    tracks = list(published_tracks | report.by_track())
    rows = [[label, *map(_cell, map(own.get, tracks))] for label, own in by_model.items()]
    notes = stand_ins(report.results)
    if published := {each.track: f"{each.score:.1f}" for each in report.published}:
        rows.append([f"{MODEL}\npublished, not ours", *(published.get(t, "-") for t in tracks)])
        notes.append(f"The published figures are from {SOURCE}, and were not measured alike.")
    notes += [
        f"{each.track}. Published: {each.setting}. "
        f"Here: {'; or '.join(each.our_settings) or 'not run'}."
        for each in report.published
    ]
    has_intervals = any(result.has_statistics for result in report.results)
    title = "Scores at the largest budget" + ", with 95% intervals" * has_intervals
    return Table(title, ["model", *tracks], rows, notes)


def _cell(result: Summary | None) -> str:
    if result is None or result.score is None:
        return "-"
    size = counted(result.cases, "case")
    if result.curve:
        size += f", {counted(result.curve[-1].rounds, 'round')}"
    counts = {"failed": result.failed, "unfinished": result.unfinished}
    problems = ", ".join(f"{count:,} {kind}" for kind, count in counts.items() if count)
    interval = span(result.interval) if result.has_statistics else ""
    lines = [f"{result.score:.1f}", interval, size, problems]
    return "\n".join(filter(None, lines))


def _without_empty(table: Table, heading: str) -> Table:
    """Without the column of this heading, if it holds nothing."""
    at = table.header.index(heading)
    if any(row[at] != "-" for row in table.rows):
        return table
    header, *rows = (row[:at] + row[at + 1 :] for row in (table.header, *table.rows))
    return table._replace(header=header, rows=rows)


def _budgets(results: Sequence[Summary]) -> list[int]:
    return sorted({point.rounds for result in results for point in result.curve})


def scores(results: Sequence[Summary], budgets: Sequence[int]) -> Table | None:
    if not results[0].own.has_curve:
        return None
    rows = []
    for result in results:
        by_budget = {point.rounds: f"{point.score:.1f}" for point in result.curve}
        valid = "-" if result.valid_share is None else f"{result.valid_share:.0%}"
        interval = span(result.interval if result.has_statistics else None)
        last = interval, valid, str(result.cases), str(result.failed)
        cells = [by_budget.get(budget, "-") for budget in budgets]
        rows.append([result.starred_label, *cells, *last])
    header = ["model", *map(str, budgets), "95% (last)", "valid", "cases", "failed"]
    table = Table("The selected candidate's grade, by round budget", header, rows)
    return _without_empty(table, "95% (last)")


def rates(results: Sequence[Summary]) -> Table | None:
    if not (tables := [(result, table) for result in results if (table := result.own.rates)]):
        return None
    rows = [
        [
            *(result.starred_label, name, f"{rate.success:.1f}"),
            span(rate.interval if result.has_statistics else None),
            *(f"{rate.episodes:,}", f"{rate.tasks:,}", f"{rate.failed:,}"),
        ]
        for result, table in tables
        for name, rate in table.rows.items()
        if name not in table.csv_only
    ]
    first = tables[0][1]
    notes = list(dict.fromkeys(note for _, table in tables for note in table.notes))
    header = ["model", "of", "success", "95%", first.unit, "tasks", "failed"]
    return _without_empty(Table(first.title, header, rows, notes, text_columns=2), "95%")


def of_track(results: Sequence[Summary]) -> list[Table]:
    budgets = _budgets(results)
    first = (
        scores(results, budgets),
        rates(results),
        *of_strategies(results),
        _best(results, budgets),
    )
    last = (make(results) for make in (_differences, _gains, _stopping, _spending))
    return [
        table
        for table in (*first, *_splits(results), _options(results), *last)
        if table and table.rows
    ]


def for_terminal(results: Sequence[Summary]) -> list[Table]:
    budgets = _budgets(results)
    if len(budgets) > MOST_PRINTED_BUDGETS:
        lasts = {result.curve[-1].rounds for result in results if result.curve}
        budgets = [n for at, n in enumerate(budgets, 1) if at.bit_count() == 1 or n in lasts]
    best = _best(results, budgets) if _has_searches(results) else None
    splits = _splits([result for result in results if result.cases > 1])
    shown = scores(results, budgets), rates(results), *of_strategies(results), best, *splits
    # The first names the track, and so stays even if it has no rows.
    return [table for at, table in enumerate(filter(None, shown)) if table.rows or at == 0]


def _has_searches(results: Sequence[Summary]) -> bool:
    return any(result.strategy != "chain" and result.curve for result in results)


def _best(results: Sequence[Summary], budgets: Sequence[int]) -> Table | None:
    """For chains alone, only if the two differ."""
    differ = any(point.best >= point.score + 0.1 for result in results for point in result.curve)
    if not (differ or _has_searches(results)):
        return None
    rows = []
    for result in (result for result in results if result.curve):
        points = list(map({point.rounds: point for point in result.curve}.get, budgets))
        rows += [
            [result.starred_label, "selected", *(f"{p.score:.1f}" if p else "-" for p in points)],
            ["", "best", *(f"{p.best:.1f}" if p else "-" for p in points)],
        ]
    note = (
        "The best grade is picked with hindsight, and includes the grade's own luck. Where it "
        "pulls away from the selected one, the search is overfitting its feedback."
    )
    title = "The selected grade beside the best one, by round budget"
    return Table(title, ["model", "grade", *map(str, budgets)], rows, [note], text_columns=2)


def of_strategies(results: Sequence[Summary]) -> Iterator[Table]:
    for result in results:
        if contest := result.contest:
            name = f"Strategies of {contest.model}{'*' * bool(result.stand_in)}"
            others = len(contest.equal_rounds.standings) - 1
            notes = ["Tokens are the mean of a case, and differences are from the first row."]
            if others > 1 and contest.tasks > 1:
                notes[0] += " Intervals are widened so that they all hold together."
            yield _ranking(f"{name}, at equal rounds", contest, contest.equal_rounds, notes)
            if contest.equal_tokens:
                note = (
                    "Each run is cut to the tokens of the one that spent least. With 2.5 rounds, "
                    "half the cases have 2 and half 3. Cached tokens count in full."
                )
                yield _ranking(f"{name}, at equal tokens", contest, contest.equal_tokens, [note])


def _ranking(title: str, contest: Contest, ranking: Ranking, notes: Sequence[str]) -> Table:
    rows = []
    for each in ranking.standings:
        gap = each.difference
        rows.append([
            each.label.removeprefix(f"{contest.model}, "),
            *(f"{round(each.rounds, 2):g}", f"{each.tokens:,.0f}" if each.tokens else "-"),
            *(f"{each.score:.1f}", f"{each.best:.1f}", f"{gap.points:+z.1f}" if gap else "-"),
            gap_span(gap.interval) if gap and gap.tasks > 1 else "-",
        ])  # fmt: skip
    header = ["strategy", "rounds", "tokens", "selected", "best", "difference", "95%"]
    return _without_empty(Table(title, header, rows, notes), "95%")


def _estimated(estimate: Estimate | None) -> str:
    if estimate is None:
        return "-"
    return span(estimate.bounds) if estimate.score is None else f"{estimate.score:.1f}"


def _thinned(most: int) -> list[int]:
    return [n for n in range(1, most + 1) if most <= 8 or n == most or n.bit_count() == 1]


def _splits(results: Sequence[Summary]) -> Iterator[Table]:
    for result in results:
        if not result.splits:
            continue
        known = {(e.width, e.rounds // e.width): e for e in result.splits.estimates}
        widths, depths = (_thinned(max(sizes)) for sizes in zip(*known, strict=True))
        rows = [[str(w), *(_estimated(known.get((w, d))) for d in depths)] for w in widths]
        notes = [
            f"The run cannot tell what more than {counted(widths[-1], 'chain')} or a chain of more "
            f"than {counted(depths[-1], 'round')} would score. Each chain knew its full length."
        ]
        if any(each.score is None for each in known.values()):
            notes.append(
                "A range is no interval. Cases that ended early or failed lack rounds or grades, "
                "and it goes from the worst that those could have given to the best."
            )
        title = f"Estimates from {result.starred_label}, by the rounds of each chain"
        yield Table(title, ["chains", *map(str, depths)], rows, notes)


def _options(results: Sequence[Summary]) -> Table:
    rows = [
        [
            *(result.starred_label, chains(Split(each.rounds, each.width)), _estimated(each)),
            *(span(each.interval), f"{each.tokens:,.0f}" if each.tokens else "-"),
        ]
        for result in results
        if result.splits and result.has_statistics and len(result.splits.advice.options) > 1
        for each in result.splits.advice.options
    ]
    header = ["model", "split", "score", "95%", "tokens"]
    note = "On all sources, so the highest score is partly luck. Tokens are the mean of a case."
    return Table("Splits of one budget", header, rows, [note], text_columns=2)


def _differences(results: Sequence[Summary]) -> Table:
    header = ["model", "against", "verdict", "points", "95%", "rounds", "tasks", "sources"]
    rows = [
        [
            *(result.starred_label, against(gap), verdict(gap), f"{gap.points:+z.1f}"),
            *(gap_span(gap.interval), str(gap.rounds), f"{gap.tasks:,}", f"{gap.sources:,}"),
        ]
        for result in results
        for gap in result.differences
        if gap.tasks > 1 and not gap.kind.startswith("strategy")
    ]
    note = (
        "On the tasks that both have finished. Each row alone errs about one time in twenty, and "
        "more often if few tasks hide a rare, large gap."
    )
    if any(gap.widest_interval != gap.interval for r in results for gap in r.differences):
        note += " A verdict holds however the failed cases would have ended; its figures do not."
    return Table("Paired differences", header, rows, [note], text_columns=3)


def _gains(results: Sequence[Summary]) -> Table:
    header = ["model", "round 1", "productive rounds", "gain in each", "lost", "last"]
    header += ["regressions", "recoveries", "best less selected"]
    rows = [
        [
            *(result.starred_label, f"{gains.first:.1f}", f"{gains.productive_rounds:.2f}"),
            f"{gains.gain_per_productive_round:.1f}" if gains.gain_per_productive_round else "-",
            *(f"{gains.selector_loss:.1f}", f"{gains.last:.1f}", f"{gains.regressions:,}"),
            *(f"{gains.recoveries:,}", f"{gains.selection_gap:.1f}"),
        ]
        for result in results
        if (gains := result.gains) and result.curve[-1].rounds > 1
    ]
    notes = [
        "Round 1, plus the productive rounds (endurance) times the gain in each (reflection), less "
        "what the selector lost, is the last score. These are means over cases that did not fail.",
        "A regression is a candidate graded below the one before it. A recovery is one that a "
        "later candidate made up for. Both are totals.",
    ]
    if any(result.arm.is_tree for result in results):
        notes.append(
            "In a tree, a candidate is set against its parent, and only its own branch can make "
            "up for it. A new draft can be a productive round too, which is no reflection."
        )
    if any(result.gains and result.gains.gain_per_productive_round == 100 for result in results):
        notes.append("With right-or-wrong grades each gain is 100: compare the productive rounds.")
    return Table("Reflection and endurance", header, rows, notes)


def _stopping(results: Sequence[Summary]) -> Table:
    measures = "tokens", "cost", "time"
    header = ["model", "rule", "sources", "cases", *(f"{measure} saved" for measure in measures)]
    rows = [
        [
            *(result.starred_label, str(rule.flags), f"{half.sources:,} {name}", f"{half.cases:,}"),
            *(f"{half.saved[m]:.1%}" if m in half.saved else "-" for m in measures),
            *(f"{half.lost:z.1f}", span(half.interval)),
        ]
        for result in results
        if (rule := result.stopping)
        for name, half in (("picked on", rule.picked_on), ("held out", rule.held_out))
        if half
    ]
    allowed = next((result.stopping.max_loss for result in results if result.stopping), 0)
    note = (
        f"Of the rules replayed on half the sources, this saved most for a loss of at most "
        f"{allowed:g}, with a margin on caps. Only the held-out row says what to expect."
    )
    return Table("Stopping", [*header, "points lost", "95%"], rows, [note], text_columns=3)


def _spending(results: Sequence[Summary]) -> Table:
    header = ["model", "for", "input tokens", "of them cached", "output tokens", "cost"]
    rows = [[result.starred_label, *row] for result in results for row in _parts(result)]
    paid = {result.label: result.spending.prices.items() for result in results}
    notes = [
        f"{label} pays at {', '.join(f'{name} {value:g}' for name, value in prices)}."
        for label, prices in paid.items()
        if prices
    ]
    if not notes:
        notes.append("For money, give --input-price and --output-price, or --gpu-hour-price.")
    else:
        lacking = dict.fromkeys(flag for result in results for flag in result.spending.unpriced)
        notes += [f"A cost is missing without {flag}." for flag in lacking]
    notes.append("Totals of the cases that have ended. Curves and rules leave out the judge.")
    return Table("What was spent", header, rows, notes, text_columns=2)


def _parts(result: Summary) -> Iterator[list[str]]:
    spending = result.spending
    costs = {part: amount(cost or None) for part, cost in spending.costs.items()}
    for role, usage in spending.usage.items():
        counts = (usage.prompt, usage.cached, usage.completion) if usage else ()
        yield [role, *([f"{n:,}" for n in counts] or ["not reported", "-", "-"]), costs[role]]
    if spending.searches:
        yield [f"searches: {spending.searches:,}", "", "", "", costs.get("searches", "free")]
    if "gpus" in costs:
        yield ["GPU hours", "", "", "", costs["gpus"]]
