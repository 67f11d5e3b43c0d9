"""The sentences of a report on one track."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from redraft_core.base.console import counted
from redraft_core.base.intervals import ENOUGH_SOURCES, Interval, gap_span
from redraft_core.loop.stopping import STOPPED_BY
from redraft_core.models.identity import WEIGHTS
from redraft_eval.analysis.arms import Arm
from redraft_eval.analysis.comparisons import Difference
from redraft_eval.analysis.splits import Split
from redraft_eval.analysis.strategies import Contest, Ranking, Standing
from redraft_eval.analysis.summary import Summary
from redraft_tasks.registry import family_named

_CUT_SHORT = {"context_overflow": "context", "time_spent": "time", "calls_spent": "calls"}


class Finding(NamedTuple):
    subject: str
    answer: str
    evidence: str

    def __str__(self) -> str:
        return f"{self.subject}: {self.answer} ({self.evidence})."


def span(interval: Interval | None) -> str:
    return f"{interval[0]:z.1f} to {interval[1]:z.1f}" if interval else "-"


def bands(results: Sequence[Summary]) -> list[str]:
    return ["Bands are 95% intervals."] if any(r.has_statistics for r in results) else []


def stand_ins(results: Sequence[Summary]) -> list[str]:
    return list(dict.fromkeys(f"* {r.model}: {r.stand_in}." for r in results if r.stand_in))


def verdict(gap: Difference) -> str:
    if not gap.is_clear:
        return "no clear difference"
    return "higher" if gap.points > 0 else "lower"


def against(gap: Difference) -> str:
    how = {"equal_tokens": ", for no more tokens", "strategy_tokens": ", at equal tokens"}
    return gap.against + how.get(gap.kind, "")


def findings(results: Sequence[Summary]) -> dict[str, list[Finding]]:
    """The answers, by question."""
    studied = [result for result in results if result.score is not None and not result.control]

    def gaps(kind: str) -> list[Finding]:
        return [_gap(r, gap) for r in studied for gap in r.differences if gap.kind == kind]

    answers = {
        "Is it better?": gaps("run"),
        "Which strategy pays?": [f for result in studied for f in _strategies(result)],
        "Wider or deeper?": [f for result in studied for f in _advice(result)],
        "What does the noise cost?": gaps("noise"),
        "Is it reflection, or only more samples?": _reflections(studied),
        "When should it stop?": [f for r in studied for f in _stopping(r)],
    }
    return {question: found for question, found in answers.items() if found}


def _gap(result: Summary, gap: Difference) -> Finding:
    has_budget = gap.kind in ("run", "equal_tokens") and result.own.has_curve
    at = f" at {counted(int(gap.rounds), 'round')}" if has_budget else ""
    return paired_finding(f"{result.starred_label}{at}", gap, result.sources)


def paired_finding(name: str, gap: Difference, sources: int) -> Finding:
    """`sources` are those of the whole run."""
    evidence = f"95%: {gap_span(gap.interval)}; paired on {counted(gap.tasks, 'task')}"
    subject = f"{name} against {against(gap)}"
    if gap.tasks == 1:
        failed = f"; {counted(gap.failed, 'failed case')} counted as 0" if gap.failed else ""
        return Finding(subject, f"{gap.points:+z.1f}", f"on one task, so it may be chance{failed}")
    if gap.sources < ENOUGH_SOURCES <= sources:
        evidence += f", and true of their {counted(gap.sources, 'source')} only"
    if gap.failed:
        evidence += f"; {counted(gap.failed, 'failed case')} counted as 0"
    if gap.widest_interval != gap.interval:
        evidence += f"; {gap_span(gap.widest_interval)} whatever the failures hid"
    return Finding(subject, f"{gap.points:+z.1f}, {verdict(gap)}", evidence)


def _strategies(result: Summary) -> Iterator[Finding]:
    if not (contest := result.contest):
        return
    model = contest.model + "*" * bool(result.stand_in)
    rounds = counted(int(contest.equal_rounds.standings[0].rounds), "round")
    yield _winner(f"{model} at {rounds}", contest, contest.equal_rounds)
    if ranking := contest.equal_tokens:
        tokens = f"{ranking.standings[0].tokens:,.0f} tokens a case"
        yield _winner(f"{model} at {tokens}", contest, ranking)
    else:
        why = "a run has no token counts, or its first round costs more than all of another's"
        yield Finding(f"{model} at equal tokens", "unknown", why)


def _winner(subject: str, contest: Contest, ranking: Ranking) -> Finding:
    def name(standing: Standing) -> str:
        return standing.label.removeprefix(f"{contest.model}, ")

    first, top = ranking.standings[0], max(ranking.standings, key=lambda each: each.score)
    if contest.tasks == 1:
        return Finding(subject, "unknown", "one task cannot tell a strategy from chance")
    evidence = [f"paired on {counted(contest.tasks, 'task')}"]
    if contest.sources < ENOUGH_SOURCES:
        evidence[0] += f", and true of their {counted(contest.sources, 'source')} only"
    by_verdict = defaultdict(list)
    for each in ranking.standings:
        if (gap := each.difference) and gap.is_clear:
            by_verdict[verdict(gap)].append(name(each))
    evidence += [f"{word} than {name(first)}: {', '.join(own)}" for word, own in by_verdict.items()]
    if ranking.winner:
        return Finding(subject, f"{name(top)} beats each of the others", "; ".join(evidence))
    answer = "no clear winner" if by_verdict else "no clear winner, nor a clear difference"
    return Finding(subject, answer + f" from {name(first)}" * (not by_verdict), "; ".join(evidence))


def chains(split: Split) -> str:
    longest, shortest = split.depths[0], split.depths[-1]
    either = f"{shortest} or " * (shortest < longest)
    return f"{counted(split.width, 'chain')} of {either}{counted(longest, 'round')}"


def _advice(result: Summary) -> Iterator[Finding]:
    if not (result.splits and result.has_statistics):
        return
    advice = result.splits.advice
    subject = f"{result.starred_label}, for {counted(advice.rounds, 'round')}"
    if not ((trial := advice.held_out) and advice.picked and advice.against):
        yield Finding(subject, "no advice", str(advice.why_none))
        return
    picked, other = (chains(Split(advice.rounds, w)) for w in (advice.picked, advice.against))
    points = "" if trial.points is None else f": {trial.points:+z.1f}"
    evidence = f"{picked} against {other}{points}; 95%: {gap_span(trial.interval)}"
    evidence += " whatever missing rounds hid" * (trial.points is None)
    evidence += f"; on {counted(trial.sources, 'source')} that it was not picked on"
    if trial.sources < ENOUGH_SOURCES:
        evidence += ", which alone it holds for"
    if trial.interval[1] < 0:
        evidence += "; the two halves disagree"
    if (narrowest := advice.options[0].width) > 1:
        evidence += f"; the run cannot tell what fewer than {narrowest} chains would score"
    yield Finding(
        subject, f"use {advice.flags}" if advice.flags else "no clear difference", evidence
    )


def _reflections(results: Sequence[Summary]) -> list[Finding]:
    """Strategies of one model share their restarts, so that those are asked for once."""
    found, shared = [], []
    for result in results:
        gaps = [g for g in result.differences if g.kind in ("rounds", "control", "equal_tokens")]
        if not result.has_statistics:  # The curve already shows the gain over round 1.
            gaps = [gap for gap in gaps if gap.kind != "rounds"]
        found += [_gap(result, gap) for gap in gaps]
        if all(gap.points <= 0 for gap in gaps):
            continue
        for control, why in _controls(result.arm).items():
            if control in (gap.against for gap in gaps):
                continue
            if control == "restart" and result.arm.rivals:
                subject = f"The strategies of {result.model} against restart"
                shared.append(Finding(subject, "unknown", why))
            else:
                found.append(Finding(f"{result.starred_label} against {control}", "unknown", why))
    return [*found, *dict.fromkeys(shared)]


def _controls(arm: Arm) -> dict[str, str]:
    """The controls that a gain must be set against, each with what to say if it is missing."""
    if arm.is_foreign:
        return {"restart": "its logs hold no control run"}
    takes = "it takes a run with --control {}, and the same rounds and settings".format
    why = {"restart": takes("restart")}
    if arm.settings.temperature == 0:
        why["restart"] = "that control needs a temperature above 0, in both runs"
    if family_named(arm.tasks[0].family).has_rounds and not arm.settings.steers_by_feedback:
        why["blind"] = f"the gain may not come from feedback; {takes('blind')}"
    return why


def _stopping(result: Summary) -> Iterator[Finding]:
    if not ((stopping := result.stopping) and result.has_statistics):
        return
    if not (outcome := stopping.held_out):
        yield Finding(result.starred_label, "no rule", str(stopping.why_none))
        return
    saved = f"{outcome.saved[str(stopping.measure)]:.0%} of the {stopping.measure}"
    answer = f"saves {saved} and loses {outcome.lost:z.1f} points"
    if round(outcome.lost, 1) > stopping.max_loss:
        answer += f", more than the {stopping.max_loss:g} allowed"
    sources = counted(outcome.sources, "source")
    evidence = f"95%: {span(outcome.interval)}; on {sources} that it was not picked on"
    if outcome.sources < ENOUGH_SOURCES:
        evidence += ", which alone it holds for"
    yield Finding(f"{result.starred_label} with {stopping.flags}", answer, evidence)


def headlines(results: Sequence[Summary]) -> list[str]:
    """The starting code's score, and the figures that a benchmark's owners report."""
    lines = []
    for result in results:
        if start := result.start:
            lines.append(
                f"{result.starred_label}: the starting code scores {start.score:.1f} on "
                f"{counted(start.tasks, 'task')}, and the agent ends at {start.last:.1f} there "
                f"({start.last - start.score:+z.1f})."
            )
        lines += result.own.headlines
    return list(dict.fromkeys(lines))


def cautions(results: Sequence[Summary]) -> list[str]:
    return list(dict.fromkeys(f"{r.label}: {text}." for r in results for text in _cautions(r)))


def _cautions(result: Summary) -> Iterator[str]:
    if result.unfinished:
        yield f"{counted(result.unfinished, 'unfinished case')} left out, which favours quick ones"
    if result.failed:
        is_partly = any(point.failed < result.failed for point in result.curve)
        where = ", except at the budgets finished before the failure" if is_partly else ""
        advice = "" if result.imported else ". Rerun to retry"
        yield f"{counted(result.failed, 'failed case')} counted as 0{where}{advice}"
    if result.replies_cut_off:
        yield f"{counted(result.replies_cut_off, 'reply')} hit the length limit"
    if result.replies_malformed:
        yield f"{counted(result.replies_malformed, 'reply')} held no usable action"
    for ending, count in result.endings.items():
        if ending in _CUT_SHORT:
            flat = ", and stayed flat" if result.own.has_curve else ""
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
    if curves and not any(result.own.knows_budget for result in curves):
        return "The agent was not told its budget, so smaller ones can be read off one long run."
    but = f", except for {'; '.join(apart)}, where each was run on its own" if apart else ""
    knew = "its full budget"
    if any(result.arm.is_foreign for result in curves):
        knew += " (in an imported run, its own kind of budget, and not the rounds)"
    if any(result.provenance["earlier_budgets"] for result in curves if result.label not in apart):
        knew += " (before an extension, the budget of that time)"
    text = f"Smaller budgets are read off one long run, in which the agent knew {knew}{but}."
    return text if curves else ""


def method(results: Sequence[Summary]) -> list[str]:
    notes = [curve_kind(results)]
    counts = sorted({result.sources for result in results if result.has_statistics})
    if few := [str(count) for count in counts if count < ENOUGH_SOURCES]:
        noun, them = ("source", "that") if few == ["1"] else ("sources", "those")
        notes.append(f"With {' or '.join(few)} {noun}, an interval holds for {them} {noun} only.")
    if many := [f"{count:,}" for count in counts if count >= ENOUGH_SOURCES]:
        each = f"each of {' or '.join(many)} sources"
        notes.append(f"Intervals count all seeds and variants of {each} as one.")
    if any(result.score is not None and not result.has_statistics for result in results):
        notes.append("One task is too few for an interval.")
    return list(filter(None, notes))


def provenance(results: Sequence[Summary]) -> list[str]:
    return list(dict.fromkeys(text for result in results for text in _provenance(result)))


def _provenance(result: Summary) -> Iterator[str]:
    run = result.provenance
    ids, serving = run["task_ids"], run["serving"]
    named = ", ".join(ids if len(ids) <= 5 else [*ids[:2], "...", ids[-1]])
    yield f"{counted(len(ids), 'task')}: {named} (data {run['data_checksum']})."
    if shards := [shard["run"] for shard in run["shards"]]:
        yield f"{result.label}: pooled from {', '.join(shards)}."
    if result.arm.is_foreign:
        return
    known = run["temperature"], serving and serving["temperature"], "unset"
    temperature = next(each for each in known if each is not None)
    weights = f"weights {run['weights']}, " if run["weights"] else ""
    calls = "" if result.own.overall else f"calls a round {run['calls_per_round']}, "
    yield (
        f"{result.label}: {run['base_url'] or 'in process'}, {weights}actions {run['actions']}, "
        f"temperature {temperature}, reply limit {run['max_output_tokens'] or 'unset'}, "
        f"{calls}seeds {run['seeds']}, Redraft {run['commit'] or run['version']}."
    )
    for role, facts in run["served"].items():
        if WEIGHTS not in facts:
            listed = ", ".join(f"{key} {value}" for key, value in facts.items())
            yield f"{result.label}: the {role}'s endpoint gave {listed}."
    if serving:
        yield f"{result.label}: {_server(serving)}."
    if result.own.conditions:
        yield f"{result.label}: {'; '.join(result.own.conditions)}."


def _server(serving: dict[str, Any]) -> str:
    shown = "context_length", "tool_parser", "reasoning_parser", "quantization", "vllm_args"
    parts = [f"{key.replace('_', ' ')} {serving[key]}" for key in shown if serving[key]]
    parts += [f"weights quantised to {serving['exported_as']}"] if serving["exported_as"] else []
    parts += [f"draft tokens {serving['draft_tokens']}"] if serving["draft_tokens"] else []
    parts += [f"{check} check waived" for check in serving["waived_checks"]]
    return ", ".join([f"{serving['engine']} {serving['version'] or 'of unknown version'}", *parts])
