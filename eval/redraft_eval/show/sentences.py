"""What a report says in words of one track's results."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from redraft_core.base.console import counted
from redraft_core.base.intervals import ENOUGH_SOURCES, Interval
from redraft_core.chat.roles import JUDGE, SUMMARISER, USER
from redraft_core.loop.stopping import STOPPED_BY
from redraft_core.models.identity import WEIGHTS
from redraft_eval.analysis.comparisons import Difference
from redraft_eval.analysis.summary import Summary

_CUT_SHORT = {"context_overflow": "context", "time_spent": "time", "calls_spent": "calls"}


class Finding(NamedTuple):
    subject: str
    answer: str
    proof: str

    def __str__(self) -> str:
        return f"{self.subject}: {self.answer} ({self.proof})."


def span(interval: Interval | None) -> str:
    return f"{interval[0]:z.1f} to {interval[1]:z.1f}" if interval else "-"


def starred(result: Summary) -> str:
    return result.label + "*" * bool(result.stand_in)


def stand_ins(results: Sequence[Summary]) -> list[str]:
    return list(dict.fromkeys(f"* {r.model}: {r.stand_in}." for r in results if r.stand_in))


def verdict(gap: Difference) -> str:
    if not gap.is_clear:
        return "no clear difference"
    return "higher" if gap.points > 0 else "lower"


def against(gap: Difference) -> str:
    return gap.against + ", for no more tokens" * (gap.kind == "equal_tokens")


def findings(results: Sequence[Summary]) -> dict[str, list[Finding]]:
    """The answers, by question."""
    studied = [result for result in results if result.score is not None and not result.control]
    better = [_gap(r, gap) for r in studied for gap in r.differences if gap.kind == "run"]
    answers = {
        "Is it better?": better,
        "What does the noise cost?": [
            _gap(r, gap) for r in studied for gap in r.differences if gap.kind == "noise"
        ],
        "Is it reflection, or only more samples?": [s for r in studied for s in _reflection(r)],
        "When should it stop?": [said for result in studied for said in _stopping(result)],
    }
    return {question: said for question, said in answers.items() if said}


def _gap(result: Summary, gap: Difference) -> Finding:
    has_budget = gap.kind in ("run", "equal_tokens") and not result.official
    at = f" at {counted(gap.rounds, 'round')}" * has_budget
    return Finding(
        f"{starred(result)}{at} against {against(gap)}",
        f"{gap.points:+z.1f}, {verdict(gap)}",
        f"95%: {span(gap.interval)}; paired on {counted(gap.tasks, 'task')}"
        + f", and true of their {counted(gap.sources, 'source')} only"
        * (gap.sources < ENOUGH_SOURCES <= result.sources)
        + f"; {counted(gap.failed, 'failed case')} counted as 0" * bool(gap.failed)
        + f"; {span(gap.widest_interval)} whatever the failures hid"
        * (gap.widest_interval != gap.interval),
    )


def _reflection(result: Summary) -> Iterator[Finding]:
    gaps = [gap for gap in result.differences if gap.kind not in ("run", "noise")]
    yield from (_gap(result, gap) for gap in gaps)
    if any(gap.points > 0 for gap in gaps) and not any(gap.against == "restart" for gap in gaps):
        why = "it takes a run with --control restart, and the same rounds and settings"
        yield Finding(f"{starred(result)} against restart", "unknown", why)


def _stopping(result: Summary) -> Iterator[Finding]:
    if not (stopping := result.stopping):
        return
    if not (outcome := stopping.held_out):
        yield Finding(starred(result), "no rule", str(stopping.why_none))
        return
    saved = f"{outcome.saved[str(stopping.measure)]:.0%} of the {stopping.measure}"
    yield Finding(
        f"{starred(result)} with {stopping.flags}",
        f"saves {saved} and loses {outcome.lost:z.1f} points"
        + f", more than the {stopping.max_loss:g} allowed"
        * (round(outcome.lost, 1) > stopping.max_loss),
        f"95%: {span(outcome.interval)}; on {counted(outcome.sources, 'source')} that it was not "
        f"picked on{', which alone it holds for' * (outcome.sources < ENOUGH_SOURCES)}",
    )


def headlines(results: Sequence[Summary]) -> list[str]:
    """The starting code's score, and the figures that a benchmark's owners report."""
    return list(dict.fromkeys(said for result in results for said in _headlines(result)))


def cautions(results: Sequence[Summary]) -> list[str]:
    return list(dict.fromkeys(f"{r.label}: {said}." for r in results for said in _cautions(r)))


def _cautions(result: Summary) -> Iterator[str]:
    if result.unfinished:
        yield f"{counted(result.unfinished, 'unfinished case')} left out, which favours quick ones"
    if result.failed:
        is_partly = any(point.failed < result.failed for point in result.curve)
        where = ", except at the budgets finished before the failure" * is_partly
        yield f"{counted(result.failed, 'failed case')} counted as 0{where}. Rerun to retry"
    if result.replies_cut_off:
        yield f"{counted(result.replies_cut_off, 'reply')} hit the length limit"
    if result.replies_malformed:
        yield f"{counted(result.replies_malformed, 'reply')} held no usable action"
    for ending, count in result.endings.items():
        if ending in _CUT_SHORT:
            flat = ", and stayed flat" * (not result.official)
            yield f"{counted(count, 'case')} ran out of {_CUT_SHORT[ending]}{flat}"
        elif ending.startswith(STOPPED_BY):
            part = ending.removeprefix(STOPPED_BY).replace("_", "-")
            yield f"--{part} stopped {counted(count, 'case')} early"
    yield from result.warnings


def curve_kind(results: Sequence[Summary]) -> str:
    curves = [result for result in results if len(result.curve) > 1]
    apart = [result.label for result in curves if result.independent_budgets]
    if apart and len(apart) == len(curves):
        return "Each budget was run on its own."
    but = f", except for {'; '.join(apart)}, where each was run on its own" if apart else ""
    knew = "its full budget"
    if any(result.provenance["earlier_budgets"] for result in curves if result.label not in apart):
        knew += " (before an extension, the budget of that time)"
    said = f"Smaller budgets are read off one long run, in which the agent knew {knew}{but}."
    return said if curves else ""


def method(results: Sequence[Summary]) -> list[str]:
    said = [curve_kind(results)]
    counts = sorted({result.sources for result in results if result.score is not None})
    if few := [str(count) for count in counts if count < ENOUGH_SOURCES]:
        noun, them = ("source", "that") if few == ["1"] else ("sources", "those")
        said.append(f"With {' or '.join(few)} {noun}, an interval holds for {them} {noun} only.")
    if many := [f"{count:,}" for count in counts if count >= ENOUGH_SOURCES]:
        each = f"each of {' or '.join(many)} sources"
        said.append(f"Intervals count all seeds and variants of {each} as one.")
    return list(filter(None, said))


def provenance(results: Sequence[Summary]) -> list[str]:
    return list(dict.fromkeys(said for result in results for said in _provenance(result)))


def _provenance(result: Summary) -> Iterator[str]:
    proof = result.provenance
    ids, serving = proof["task_ids"], proof["serving"]
    named = ", ".join(ids if len(ids) <= 5 else [*ids[:2], "...", ids[-1]])
    yield f"{counted(len(ids), 'task')}: {named} (data {proof['data_checksum']})."
    if shards := [shard["run"] for shard in proof["shards"]]:
        yield f"{result.label}: pooled from {', '.join(shards)}."
    known = proof["temperature"], serving and serving["temperature"], "unset"
    yield (
        f"{result.label}: {proof['base_url'] or 'in process'}, "
        + (f"weights {proof['weights']}, " if proof["weights"] else "")
        + f"actions {proof['actions']}, temperature {next(t for t in known if t is not None)}, "
        f"reply limit {proof['max_output_tokens'] or 'unset'}, "
        + f"calls a round {proof['calls_per_round']}, " * (not result.official)
        + f"seeds {proof['seeds']}, Redraft {proof['commit'] or proof['version']}."
    )
    for role, facts in proof["served"].items():
        if WEIGHTS not in facts:
            listed = ", ".join(f"{key} {value}" for key, value in facts.items())
            yield f"{result.label}: the {role}'s endpoint gave {listed}."
    if serving:
        yield f"{result.label}: {_server(serving)}."
    if result.official:
        roles = proof["roles"]
        others = [f"{role} {roles[role]['model']}" for role in (USER, JUDGE) if role in roles]
        yield f"{result.label}: {'; '.join([proof['data_revision'], *others])}."
    if result.frontier or result.medals:
        yield _conditions(result)
    if tools := result.tools:
        said = [f"split {proof['split']}", f"noise seed {proof['noise_seed']}"]
        if tools.condition in ("tool-noise", "both"):
            met = f"{tools.faults:,} of {counted(tools.tool_calls, 'call')} met one"
            said.append(f"faults {','.join(proof['faults'])} at {proof['noise']:g} ({met})")
        said += [f"user {tools.user}"] if tools.user else []
        yield f"{result.label}: {'; '.join(said)}."
    if result.research:
        live = f"search {proof['search']}, pages {proof['pages']}"
        judge, summariser = (proof["roles"].get(r, {}).get("model") for r in (JUDGE, SUMMARISER))
        yield (
            f"{result.label}: profile {proof['profile']}; "
            f"{'web replayed from ' + proof['replay'] if proof['replay'] else live}; "
            f"summariser {summariser or result.model}; judge {judge or 'none'}."
        )


def unscored_answers(results: Sequence[Summary]) -> Iterator[str]:
    for said in (a for result in results for a in result.answers or () if a["score"] is None):
        confidence = "none" if said["confidence"] is None else f"{said['confidence']:g}"
        answer = said["answer"] or "no answer"
        lines = [f"Question {said['id']}: {answer} (confidence: {confidence})"]
        evidences = said["evidences"] or []
        for each in evidences if isinstance(evidences, list) else [evidences]:
            parts = dict(each) if isinstance(each, dict) else {"evidence": each}
            mark = " (never seen in a search result or visit)" if parts.pop("unseen", None) else ""
            lines.append(f"  - {' | '.join(map(str, parts.values()))}{mark}")
        yield "\n".join(lines)


def _server(serving: dict[str, Any]) -> str:
    shown = "context_length", "tool_parser", "reasoning_parser", "quantization", "vllm_args"
    parts = [f"{key.replace('_', ' ')} {serving[key]}" for key in shown if serving[key]]
    parts += [f"{check} check waived" for check in serving["waived_checks"]]
    return ", ".join([f"{serving['engine']} {serving['version'] or 'of unknown version'}", *parts])


def _headlines(result: Summary) -> Iterator[str]:
    label = starred(result)
    if start := result.start:
        yield (
            f"{label}: the starting code scores {start.score:.1f} on {counted(start.tasks, 'task')}"
            f", and the agent ends at {start.last:.1f} there ({start.last - start.score:+z.1f})."
        )
    if result.research:
        figures = {name: value for name, value in result.research.items() if value is not None}
        listed = ", ".join(f"{name.replace('_', ' ')} {v:.1f}" for name, v in figures.items())
        yield f"{label}: {listed}."
    if frontier := result.frontier:
        yield (
            f"{label}: first attempt {frontier.first_attempt:.2f}, "
            f"iterated {frontier.iterated:.2f} (unbounded {frontier.iterated_unbounded:.2f})."
        )
        yield from (f"Judged with {compiler}." for compiler in frontier.compilers)
    if (medals := result.medals) and medals.seeds:
        rates = ", ".join(f"{name} {rate:.1f}%" for name, rate in medals.rates.items())
        error = "" if medals.standard_error is None else f" ± {medals.standard_error:.2f}"
        yield (
            f"{label}: any medal {medals.any_medal:.2f}%{error} over "
            f"{counted(medals.seeds, 'seed')} of {counted(medals.competitions, 'competition')} "
            f"({rates})."
        )
        if medals.without_leaks is not None:
            yield f"{label}: {medals.without_leaks:.2f}% without those with known leaks."


def _conditions(result: Summary) -> str:
    proof = result.provenance
    machine = proof["machine"]
    gpus = {name for index, name in enumerate(machine["gpus"]) if index in proof["gpu_ids"]}
    memory = min(proof["memory_gib"], machine["usable_memory_gib"])
    return (
        f"{result.label}: {result.hours:.2f} h a case, of {proof['hours'] or 'unlimited'}; "
        f"{min(proof['cpus'], machine['cores'])} of {machine['cores']} cores "
        f"({machine['processor']}), {memory:g} GiB, "
        f"{' or '.join(sorted(gpus)) or 'no GPU'}, {proof['backend']}; "
        f"{counted(result.tallies.get('compactions', 0), 'compaction')}, "
        f"{counted(result.tallies.get('plateau_hints', 0), 'plateau hint')}; "
        f"data revision {proof['data_revision'] or 'unknown'}."
    )
