"""A report as text."""

from collections.abc import Iterator, Sequence
from typing import Any

from rich import box
from rich.table import Column, Table

from redraft_core.console import printable, table_console
from redraft_core.settings import JUDGE, SUMMARISER
from redraft_eval.intervals import Interval
from redraft_eval.summary import Report, Summary

_CUT_SHORT = {"context_overflow": "context", "time_spent": "time", "calls_spent": "calls"}


def print_report(report: Report) -> None:
    console = table_console()
    for track in dict.fromkeys(result.track for result in report.results):
        results = [result for result in report.results if result.track == track]
        for answer in (each for result in results for each in result.answers or ()):
            if answer["score"] is None:
                console.print(printable(_answer(answer)), soft_wrap=True)
        if any(result.curve or not result.answers for result in results):
            title = f"Track {track}: the selected candidate's grade, by round budget"
            console.print(printable(title))
            console.print(_table(results))
        for note in dict.fromkeys(_notes(results)):
            console.print(printable(note))
        console.print()


def _answer(said: dict[str, Any]) -> str:
    confidence = "none" if said["confidence"] is None else f"{said['confidence']:g}"
    lines = [f"Question {said['id']}: {said['answer'] or 'no answer'} (confidence: {confidence})"]
    evidences = said["evidences"] or []
    for each in evidences if isinstance(evidences, list) else [evidences]:
        parts = each.values() if isinstance(each, dict) else [each]
        lines.append(f"  - {' | '.join(map(str, parts))}")
    return "\n".join([*lines, ""])


def _span(interval: Interval | None) -> str:
    return f"{interval[0]:.1f} to {interval[1]:.1f}" if interval else "-"


def _table(results: Sequence[Summary]) -> Table:
    budgets = sorted({point.rounds for result in results for point in result.curve})
    headers = [*map(str, budgets), "95% (last)", "valid", "cases", "failed"]
    columns = (Column(header, justify="right") for header in headers)
    table = Table("model", *columns, box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    for result in results:
        scores = {point.rounds: f"{point.score:.1f}" for point in result.curve}
        table.add_row(
            printable(result.label) + ("*" if result.stand_in else ""),
            *(scores.get(budget, "-") for budget in budgets),
            _span(result.interval),
            "-" if result.valid_share is None else f"{result.valid_share:.0%}",
            str(result.cases),
            str(result.failed),
        )
    return table


def _notes(results: Sequence[Summary]) -> Iterator[str]:
    for result in results:
        yield from _headlines(result)
        for gap in result.differences if not result.control else ():
            yield (
                f"{result.label} against {gap.against}: {gap.points:+.1f} "
                f"(95%: {_span(gap.interval)}; paired on {gap.tasks} tasks)"
            )
    for result in results:
        if result.stand_in:
            yield f"* {result.model}: {result.stand_in}."
        if result.unfinished:
            yield f"{result.label}: {result.unfinished} cases are unfinished and left out."
        if result.failed:
            yield f"{result.label}: {result.failed} failed cases count as 0. Rerun to retry them."
        if result.replies_cut_off:
            yield f"{result.label}: {result.replies_cut_off} replies hit the length limit."
        if result.replies_malformed:
            yield f"{result.label}: {result.replies_malformed} replies held no usable action."
        for ending, lack in _CUT_SHORT.items():
            if count := result.endings.get(ending):
                yield f"{result.label}: {count} cases ran out of {lack}, and stay flat from there."
        yield from (f"{result.label}: {warning}." for warning in result.warnings)
    yield "Smaller budgets are read off the same run, in which the agent knew its full budget."
    for result in results:
        proof = result.provenance
        temperature = "unset" if proof["temperature"] is None else proof["temperature"]
        ids = proof["task_ids"]
        named = ", ".join(ids if len(ids) <= 5 else [*ids[:2], "...", ids[-1]])
        yield (
            f"{len(ids)} tasks: {named} (data {proof['data_checksum']}; "
            f"sources: {len(proof['sources'])}, and the intervals hold for those alone)."
        )
        yield (
            f"{result.label}: {proof['base_url'] or 'in process'}, actions {proof['actions']}, "
            f"temperature {temperature}, reply limit {proof['max_output_tokens'] or 'unset'}, "
            f"calls a round {proof['calls_per_round']}, "
            f"Redraft {proof['commit'] or proof['version']}."
        )
        if serving := proof["serving"]:
            yield f"{result.label}: {_server(serving)}."
        if result.frontier or result.medals:
            yield _conditions(result)
        if result.research:
            live = f"search {proof['search']}, pages {proof['pages']}"
            judge, summariser = (
                proof["roles"].get(r, {}).get("model") for r in (JUDGE, SUMMARISER)
            )
            yield (
                f"{result.label}: profile {proof['profile']}; "
                f"{'web replayed from ' + proof['replay'] if proof['replay'] else live}; "
                f"summariser {summariser or result.model}; judge {judge or 'none'}."
            )


def _server(serving: dict[str, Any]) -> str:
    shown = "context_length", "tool_parser", "reasoning_parser", "quantization", "vllm_args"
    parts = [f"{key.replace('_', ' ')} {serving[key]}" for key in shown if serving[key]]
    parts += [f"{check} check waived" for check in serving["waived_checks"]]
    return ", ".join([f"{serving['engine']} {serving['version'] or 'of unknown version'}", *parts])


def _headlines(result: Summary) -> Iterator[str]:
    if result.research:
        figures = {name: value for name, value in result.research.items() if value is not None}
        listed = ", ".join(f"{name.replace('_', ' ')} {v:.1f}" for name, v in figures.items())
        yield f"{result.label}: {listed}."
    if frontier := result.frontier:
        yield (
            f"{result.label}: first attempt {frontier.first_attempt:.2f}, "
            f"iterated {frontier.iterated:.2f} (unbounded {frontier.iterated_unbounded:.2f})."
        )
        yield from (f"Judged with {compiler}." for compiler in frontier.compilers)
    if (medals := result.medals) and medals.seeds:
        rates = ", ".join(f"{name} {rate:.1f}%" for name, rate in medals.rates.items())
        error = "" if medals.standard_error is None else f" ± {medals.standard_error:.2f}"
        yield (
            f"{result.label}: any medal {medals.any_medal:.2f}%{error} over {medals.seeds} "
            f"seeds of {medals.competitions} competitions ({rates})."
        )
        if medals.without_leaks is not None:
            yield f"{result.label}: {medals.without_leaks:.2f}% without those with known leaks."


def _conditions(result: Summary) -> str:
    proof = result.provenance
    machine = proof["machine"]
    gpus = {name for index, name in enumerate(machine["gpus"]) if index in proof["gpus"]}
    memory = min(proof["memory_gib"], machine["usable_memory_gib"])
    return (
        f"{result.label}: {result.hours:.2f} h a case, of {proof['hours'] or 'unlimited'}; "
        f"{min(proof['cpus'], machine['cores'])} of {machine['cores']} cores "
        f"({machine['processor']}), {memory:g} GiB, "
        f"{' or '.join(sorted(gpus)) or 'no GPU'}, {proof['backend']}; "
        f"{result.tallies.get('compactions', 0)} compactions, "
        f"{result.tallies.get('plateau_hints', 0)} plateau hints; "
        f"data revision {proof['data_revision'] or 'unknown'}."
    )
