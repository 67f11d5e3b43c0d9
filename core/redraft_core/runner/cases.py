"""Plays one case and grades its rounds."""

import math
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from functools import partial

from redraft_core.base.errors import Failure, UsageError
from redraft_core.base.files import link_or_copy, write_json, write_whole
from redraft_core.chat.replies import Model
from redraft_core.chat.roles import AGENT
from redraft_core.costs.prices import RunPrices
from redraft_core.costs.spending import CapReached
from redraft_core.loop.loop import Loop
from redraft_core.loop.settings import LoopSettings
from redraft_core.loop.task import Task
from redraft_core.store.events import Failed, Regraded
from redraft_core.store.outcomes import Verdict
from redraft_core.store.record import Record
from redraft_core.store.run import BEST, REGRADED, RESULT, Case, Result, RoundResult
from redraft_core.store.skills import Skill
from redraft_core.store.spent import by_round, on_judging
from redraft_core.store.trajectory import Trajectory
from redraft_core.strategies.choice import strategy_for

Player = Callable[[Loop], Awaitable[None]]
"""Takes a case to its end. That is the loop, unless a benchmark's own harness does it."""
ModelsFor = Callable[[Case, Trajectory], Mapping[str, Model]]
"""Gives a case its models, by role."""


def open_case(
    case: Case,
    task: Task,
    models_for: ModelsFor,
    settings: LoopSettings,
    prices: RunPrices,
    skills: Mapping[str, Skill] | None = None,
) -> Loop:
    case.refuse_links()
    record = Record(case.folder)
    if record.trajectory.grading != case.grading:
        record.append(Regraded(case.grading))
    settings = settings.model_copy(update={"rounds": (case.budget,)})
    models, strategy = models_for(case, record.trajectory), strategy_for(task, settings)
    return Loop(task, models, settings, record, strategy, prices, skills, case.seed)


async def play_and_grade(case: Case, loop: Loop, play: Player) -> Result:
    before = case.latest_result()
    earlier = before if before and before.grading == case.grading else None
    state, rounds = loop.state, list(earlier.rounds) if earlier else []
    start = earlier.start if earlier else None

    async def grading() -> None:
        nonlocal start
        if not start and (given := await loop.episode.grade_start()):
            start = _checked(given, loop.task)
        await grade_rounds(loop, rounds)

    try:
        if failure := await attempt(loop, partial(play, loop)):
            with suppress(CapReached):  # The rounds before a failure still count.
                await attempt(loop, grading)
        else:
            failure = await attempt(loop, grading)
    finally:
        await loop.episode.close()
    settled_before = earlier.settled_budget if earlier else 0
    spent = by_round(state, loop.episode.searches(), loop.prices.at_once)
    if before:  # Earlier rounds keep the concurrency that they were played at.
        spent[: len(before.rounds)] = before.spent[: len(before.rounds)]
    return Result(
        status="failed" if failure else "done",
        ending=str(failure or state.ending),
        budget=state.budget,
        settled_budget=settled_before if failure else state.budget,
        rounds=rounds,
        replies_cut_off=sum(call.reply.cut_off for _, call in state.calls if call.role == AGENT),
        replies_malformed=sum(turn.malformed for turns in state.contexts for turn in turns),
        tallies={**state.counters, **loop.episode.counters()},
        grading=case.grading,
        seconds=round(state.seconds, 3),
        spent=spent,
        judging=on_judging(state),
        start=start,
    )


def store_result(case: Case, result: Result) -> None:
    write_json(case.folder / RESULT, result)
    (case.folder / REGRADED).unlink(missing_ok=True)  # It lacks any newer rounds.


def store_best(case: Case, loop: Loop) -> None:
    if not (number := loop.state.selected):
        return
    candidate = loop.state.rounds[number - 1].candidate or ""
    if not (file := loop.episode.candidate_file(candidate)):
        write_whole(case.folder / (BEST + (loop.task.rules.suffix or ".txt")), candidate.encode())
    elif file.is_file():
        link_or_copy(file, case.folder / (BEST + file.suffix))


async def attempt(loop: Loop, step: Callable[[], Awaitable[None]]) -> Failure | None:
    """Records and returns the step's failure, if it has one."""
    try:
        await step()
    except Failure as failure:
        loop.record.append(Failed(failure.party, failure.detail))
        return failure
    return None


async def grade_rounds(loop: Loop, graded: list[RoundResult], count: int | None = None) -> None:
    """Add to `graded` one by one, so that a failure keeps what was paid for."""
    played = loop.state.rounds
    for number, ended in enumerate(played[len(graded) : count], len(graded) + 1):
        rank, grade = ended.feedback.rank, None
        if rank is not None and ended.candidate is not None:
            grade = _checked(await loop.episode.grade(number, ended.candidate), loop.task)
        branch = loop.state.branches.get(number)
        parent = branch.parent if branch else None
        graded.append(RoundResult(rank, grade, loop.state.selections[number - 1], parent))


def _checked(grade: Verdict, task: Task) -> Verdict:
    """Stops the run. A `Failure` would count as 0, and so give a score that looks real."""
    score, top = grade.score, task.rules.top_score
    is_number = isinstance(score, int | float) and not isinstance(score, bool)
    # A sum of shares may miss its bound by a rounding error.
    if not (is_number and math.isfinite(score) and 0 <= round(score, 6) <= top):
        raise UsageError(
            f"Task {task.info.id} gave the score {score!r}, which is no number from 0 to {top:g}. "
            "Correct its grading. A measurement on another scale belongs in the verdict's `value`."
        )
    return grade
