"""The figures of BFCL and τ²-bench: by category, and overall as their owners weigh them."""

from collections import Counter
from collections.abc import Iterator, Mapping

from msgspec import Struct

from redraft_core.base.console import counted
from redraft_core.base.intervals import Interval, stratified
from redraft_core.chat.roles import USER
from redraft_core.store.run import TaskEntry
from redraft_eval.analysis.arms import Arm
from redraft_eval.analysis.robustness import Rate, pass_k_scores
from redraft_tasks.families.harness.catalogue import (
    CALLS_AS_TEXT,
    HARNESSES,
    TAU2,
    UNUSABLE,
    category_of,
)
from redraft_tasks.family import HARNESS

Scores = Mapping[TaskEntry, float]


class Official(Struct):
    is_whole: bool
    """Every task has a result. Otherwise `pass_k` is a plain mean over those that have."""
    pass_k: dict[int, Rate]
    parts: dict[str, Rate]
    """The terms of the overall score that are complete."""
    categories: dict[str, dict[int, Rate]]
    """By k. The name of an incomplete one ends in `-subset`."""

    def rates(self) -> Iterator[tuple[str, Rate]]:
        overall = "overall" if self.is_whole else "mean of the subset"
        rows = {overall: self.pass_k} if len(self.categories) > 1 else {}
        for name, by_k in (rows | self.categories).items():
            yield from ((name + f", pass^{k}" * (len(by_k) > 1), r) for k, r in by_k.items())
            if name == overall:
                yield from ((f"part: {part}", rate) for part, rate in self.parts.items())


def is_harness(arm: Arm) -> bool:
    return arm.planned[0].task.family == HARNESS


def is_whole(track: str, scores: Scores) -> bool:
    benchmark = HARNESSES[track]
    return len(benchmark.whole_categories([task.id for task in scores])) == len(benchmark.sizes)


def is_subset(arm: Arm) -> bool:
    return is_harness(arm) and not is_whole(arm.track, arm.scores(1))


def weighted(
    values: Scores, weights: Mapping[str, float], are_gaps: bool = False
) -> tuple[float, Interval]:
    """`weights` is by category."""
    tasks = [task for task in values if category_of(task.id) in weights]
    strata = [category_of(task.id) for task in tasks]
    sources = [task.source for task in tasks]
    return stratified([values[task] for task in tasks], sources, strata, weights, are_gaps)


def official(arm: Arm) -> Official | None:
    if not is_harness(arm) or not (scores := arm.scores(1)):
        return None
    benchmark, tries = HARNESSES[arm.track], arm.by_task
    whole = benchmark.whole_categories([task.id for task in scores])
    counts = Counter(category_of(task.id) for task in scores)
    # Until every task has had k tries, there is no pass^k.
    by_k = {k: pass_k_scores(arm, k) for k in range(1, min(len(tries[t]) for t in scores) + 1)}

    def rate(k: int, weights: Mapping[str, float]) -> Rate:
        own = [task for task in scores if category_of(task.id) in weights]
        return Rate.of(*weighted(by_k[k], weights), [tries[task] for task in own])

    has_all = is_whole(arm.track, scores)
    overall = benchmark.weights() if has_all else counts
    return Official(
        is_whole=has_all,
        pass_k={k: rate(k, overall) for k in by_k},
        parts={
            name: rate(1, within)
            for name, (_, within) in benchmark.parts.items()
            if len(within) > 1 and whole >= within.keys()
        },
        categories={
            name + "-subset" * (name not in whole): {k: rate(k, {name: 1}) for k in by_k}
            for name in benchmark.sizes
            if name in counts
        },
    )


def warnings(arm: Arm) -> Iterator[str]:
    if not is_harness(arm):
        return
    benchmark, scores = HARNESSES[arm.track], arm.scores(1)
    if is_subset(arm):
        yield (
            f"a subset, with {counted(len(scores), 'task')} where the benchmark has "
            f"{sum(benchmark.sizes.values()):,}. Its score is a plain mean, and no official figure"
        )
    elif failed := sum(result.status == "failed" for result in arm.results):
        yield f"no official figure until the same command has retried {counted(failed, 'case')}"
    if not (revision := str(arm.planned[0].task.revision)).startswith(benchmark.checked):
        yield f"run by {revision}, and Redraft was checked against {benchmark.checked}"
    if unparsed := arm.tallies()[CALLS_AS_TEXT]:
        yield (
            f"the server left a tool call as text in {counted(unparsed, 'reply')}, where the "
            "harness sees no call. Check its tool-call parser"
        )
    memories = [task.source for task in scores if task.id.startswith("memory")]
    if len(set(memories)) < len(memories):
        yield "the intervals of the memory rows hold for these few scenarios, not for others"
    endings = Counter(result.ending for result in arm.results)
    if own := endings[UNUSABLE] + endings["context_overflow"]:
        yield f"{counted(own, 'case')} ended in an unusable reply or a full context. " + (
            "Here that is 0. `tau2 run` would retry and then leave them out, so it may show more"
            if arm.track == TAU2
            else "BFCL grades the endpoint's refusal as the answer, which passes in irrelevance"
        )
    if arm.track == TAU2 and arm.settings.roles[USER].model == arm.model:
        yield "the model also played the user, so it had another user than other models do"
