"""Plays training tasks under Reflexion, and turns the attempts into an experience."""

from collections.abc import Iterator, Sequence
from contextlib import AsyncExitStack
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path
from typing import cast

from msgspec import structs

from redraft_core.base.console import counted, notify
from redraft_core.base.errors import Failure, UsageError
from redraft_core.base.files import checksum, write_json
from redraft_core.chat.messages import Message, shorten
from redraft_core.loop.contexts import SHORTEST_PART, transcript
from redraft_core.models.settings import public_name
from redraft_core.runner.batch import Batch
from redraft_core.runner.run import meter_for
from redraft_core.runner.sources import ModelSource
from redraft_core.store.events import Scored
from redraft_core.store.record import replay
from redraft_core.store.run import cases
from redraft_core.store.trajectory import Turn
from redraft_synth.expel.analyzer import RuleWriter
from redraft_synth.expel.distillation import PROMPTS
from redraft_synth.expel.settings import ExperienceSettings
from redraft_synth.reflex.runs import Runs
from redraft_synth.rollouts.teacher import LABEL
from redraft_tasks.families.tools.baselines.experience import (
    EXPERIENCE,
    Experience,
    Rule,
    Success,
    TrainingTask,
    fingerprints,
)
from redraft_tasks.families.tools.settings import noise_in_words
from redraft_tasks.families.tools.task import ToolTask
from redraft_tasks.planning import RunPlan, Wiring

ATTEMPTS, RULES = "attempts", "rules"
"""The folders of the two runs."""
LONGEST_EXAMPLE, LONGEST_IN_A_PAIR = 6000, 12_000


@dataclass(frozen=True)
class Solved:
    """A case whose last attempt passed, as the texts that are read of it."""

    success: Success
    pairs: Sequence[str]
    """One for each attempt before it."""


@dataclass(frozen=True)
class Gathered:
    """What `synth experience` prints."""

    path: Path
    stand_in: str | None
    tasks: int
    solved: int
    pairs: int
    batches: int
    unusable_answers: int
    rules: Sequence[Rule]


async def gather_experience(
    plan: RunPlan,
    served: ModelSource | None,
    settings: ExperienceSettings,
    folder: Path,
    most_lost: float,
    wiring: Wiring,
) -> Gathered:
    async with AsyncExitStack() as stack:
        tracks = await plan.open(stack)
        played = (cast(ToolTask, task) for own in tracks.values() for task in own)
        tasks = list({task.info.id: task for task in played}.values())
        if held_out := [task.info.id for task in tasks if task.folder.spec.split == "evaluation"]:
            raise UsageError(
                f"{held_out[0]} is kept for evaluation, and so cannot be experience. "
                "Choose others, or drop --split and --tasks."
            )
        batch = wiring.batch(tracks, plan.settings, folder / ATTEMPTS, served, plan)
        runs = Runs(wiring, meter_for([batch]), most_lost)
        analyzer = RuleWriter(settings, batch, runs, folder / RULES)
        await analyzer.check()
        await runs.complete(batch)
    if not (solved := list(_solved(batch))):
        raise Failure(
            str(batch.settings.model),
            f"it solved none of {counted(len(tasks), 'task')}, so there is nothing to learn from. "
            "Give it more tasks, or raise --reflections.",
        )
    # ExpeL keeps one success of each task, and the shortest is the best example.
    by_length = sorted((each.success for each in solved), key=lambda each: -len(each.episode))
    successes = sorted({each.task: each for each in by_length}.values(), key=lambda s: s.task)
    pairs = [pair for each in solved for pair in each.pairs]
    batches = _batches(successes, settings.successes_per_batch)
    rules, unusable = await analyzer.distil(pairs, batches)
    if not rules:
        notify("Warning: the analyzer kept no rule, so the experience holds only examples.")
    experience = Experience(
        model=public_name(str(batch.settings.model)),
        analyzer=public_name(str(analyzer.settings.model)),
        stand_in=LABEL if analyzer.settings.is_rule_based else batch.manifest.origin.stand_in,
        noise=noise_in_words(batch.manifest.settings),
        rules=rules,
        successes=successes,
        tasks=[TrainingTask(t.info.id, t.environment, fingerprints(t.folder)) for t in tasks],
    )
    write_json(path := folder / EXPERIENCE, experience)
    counts = len(tasks), len(successes), len(pairs), len(batches), unusable
    return Gathered(path, experience.stand_in, *counts, rules)


def _solved(batch: Batch) -> Iterator[Solved]:
    for case in cases(batch.folder, batch.manifest):
        result, task = case.result(), cast(ToolTask, batch.tasks[case.task])
        if not (result and result.score(result.budget) == 100):
            continue
        state = replay(case.folder)[0]
        *failures, last = map(_episode, state.contexts, state.rounds)
        example = _written([structs.replace(m, reasoning="") for m in last], LONGEST_EXAMPLE)
        success = _written(last, LONGEST_IN_A_PAIR)
        yield Solved(
            Success(task.info.id, task.environment, task.brief, example),
            [
                PROMPTS("pair", failure=_written(each, LONGEST_IN_A_PAIR), success=success)
                for each in failures
            ],
        )


def _episode(turns: Sequence[Turn], ended: Scored) -> list[Message]:
    """Without the system message, which holds the agent's notes on its earlier attempts."""
    return list(takewhile(lambda m: m is not ended.message, (turn.message for turn in turns[1:])))


def _written(messages: Sequence[Message], length: int) -> str:
    """Long returns and thoughts are cut first, so that the calls between them stay."""
    each = max(SHORTEST_PART, length // len(messages))
    request, *later = messages
    cut = (
        structs.replace(m, content=shorten(m.content, each), reasoning=shorten(m.reasoning, each))
        for m in later
    )
    return transcript([request, *cut], length)


def _batches(successes: Sequence[Success], size: int) -> list[str]:
    shuffled = [each.episode for each in sorted(successes, key=lambda each: checksum(each.task))]
    starts = range(0, len(shuffled), size)
    return [PROMPTS("successes", episodes=shuffled[at : at + size]) for at in starts]
