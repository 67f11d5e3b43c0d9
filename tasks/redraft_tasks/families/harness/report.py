"""A harness's scores: by category, and overall as the benchmark's owners weigh them."""

from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any

from redraft_core.base.console import counted
from redraft_core.base.intervals import Interval, stratified
from redraft_core.chat.roles import JUDGE, USER
from redraft_tasks.families.harness.catalogue import (
    CALLS_AS_TEXT,
    REPLIES_SPENT,
    UNUSABLE,
    category_of,
    harness_named,
)
from redraft_tasks.reports import (
    FamilyReport,
    Rate,
    RateTable,
    RunView,
    Scores,
    agent_plays,
    mean_difference,
    pass_k_scores,
)


def report(run: RunView) -> FamilyReport:
    benchmark, scores = harness_named(run.track), run.scores(1)

    def is_whole(scores: Scores) -> bool:
        return benchmark.whole_categories([task.id for task in scores]) >= benchmark.required.keys()

    def difference(gaps: Scores) -> tuple[float, Interval]:
        if is_whole(gaps):
            return _weighted(gaps, benchmark.weights(), are_gaps=True)
        return mean_difference(gaps)

    has_all = is_whole(scores)
    official, rows = _official(run, has_all) if scores else (None, {})
    suffix, why = None, None
    if not has_all:
        suffix, why = "subset", "a subset"
    elif any(result.ending == REPLIES_SPENT for result in run.results):
        suffix, why = "limited", "cut short by --max-replies"
    roles = run.settings.roles
    others = [f"{role} {roles[role].model}" for role in (USER, JUDGE) if role in roles]
    return FamilyReport(
        figures={"official": official},
        warnings=list(_warnings(run, has_all)),
        conditions=[str(run.tasks[0].revision), *others] if official else [],
        rates=RateTable("Success as the harness grades it", "cases", rows),
        track_name=suffix and f"{run.track}-{suffix}",
        has_curve=False,
        overall=official["pass_k"][1] if official else None,
        runs_code=False,
        # The range is taken in each category.
        range_length=max(Counter(category_of(task.id) for task in run.tasks).values()),
        difference=difference,
        is_unweighted_subset=not has_all,
        why_unofficial=why,
        topics={"user": r"roles\.user"},
        prompt_change=("harness", "its code or prompts differ"),
    )


def _weighted(
    values: Scores, weights: Mapping[str, float], are_gaps: bool = False
) -> tuple[float, Interval]:
    """`weights` is by category."""
    tasks = [task for task in values if category_of(task.id) in weights]
    strata = [category_of(task.id) for task in tasks]
    sources = [task.source for task in tasks]
    return stratified([values[task] for task in tasks], sources, strata, weights, are_gaps)


def _official(run: RunView, is_whole: bool) -> tuple[dict[str, Any], dict[str, Rate]]:
    """The figures for the JSON, and the same as rows of a table."""
    benchmark = harness_named(run.track)
    by_k = {1: run.scores(1)} if benchmark.is_fractional else pass_k_scores(run)
    whole = benchmark.whole_categories([task.id for task in by_k[1]])
    counts = Counter(category_of(task.id) for task in by_k[1])

    def rate(k: int, weights: Mapping[str, float]) -> Rate:
        tries = [run.by_task[task] for task in by_k[k] if category_of(task.id) in weights]
        return Rate.of(*_weighted(by_k[k], weights), tries)

    def named(name: str, rates: dict[int, Rate]) -> dict[str, Rate]:
        return {f"{name}, pass^{k}" if len(rates) > 1 else name: rate for k, rate in rates.items()}

    # Until every task has a result, the overall score is a plain mean over those that have.
    overall = {k: rate(k, benchmark.weights() if is_whole else counts) for k in by_k}
    parts = {
        name: rate(1, within)
        for name, (_, within) in benchmark.parts.items()
        if len(within) > 1 and whole >= within.keys()
    }
    categories = {
        name if name in whole else f"{name}-subset": {k: rate(k, {name: 1}) for k in by_k}
        for name in benchmark.sizes
        if name in counts
    }
    rows = {}
    if len(categories) > 1:
        rows = named("overall" if is_whole else "mean of the subset", overall)
        rows |= {f"part: {name}": rate for name, rate in parts.items()}
    for name, rates in categories.items():
        rows |= named(name, rates)
    return {"is_whole": is_whole, "pass_k": overall, "parts": parts, "categories": categories}, rows


def _warnings(run: RunView, is_whole: bool) -> Iterator[str]:
    benchmark = harness_named(run.track)
    if not is_whole:
        size = sum(benchmark.required.values())
        yield (
            f"a subset, with {counted(len(run.scores(1)), 'task')} where the benchmark has "
            f"{size:,}. Its score is a plain mean, and no official figure"
        )
    elif run.failed and run.track == benchmark.name:
        yield f"no official figure until the same command has retried {counted(run.failed, 'case')}"
    if count := sum(result.ending == REPLIES_SPENT for result in run.results):
        cases = counted(count, "case")
        yield f"--max-replies ended {cases} as 0 before the harness would, so no figure is official"
    if not (revision := str(run.tasks[0].revision)).startswith(benchmark.checked):
        yield f"run by {revision}, and Redraft was checked against {benchmark.checked}"
    if unparsed := run.tallies[CALLS_AS_TEXT]:
        yield (
            f"the server left a tool call as text in {counted(unparsed, 'reply')}, where the "
            "harness sees no call. Check its tool-call parser, and the form that the model writes"
        )
    if count := sum(result.ending in (UNUSABLE, "context_overflow") for result in run.results):
        cases = counted(count, "case")
        yield f"{cases} ended in an unusable reply or a full context. {benchmark.on_unusable}"
    if USER in benchmark.roles and agent_plays(run.manifest, USER):
        yield "the model also played the user, so it had another user than other models do"
