"""Runs of the real loop with a simulated agent, whose candidates drift upwards at random."""

import random
from dataclasses import dataclass
from pathlib import Path

from redraft_core.chat.messages import Message, ToolCall
from redraft_core.chat.replies import Reply, Usage
from redraft_core.models.origin import Origin
from redraft_core.runner.batch import Batch
from redraft_core.runner.run import run_all
from redraft_eval.analysis.arms import read_arms
from redraft_eval.analysis.summary import report_of
from redraft_tasks.settings import RunSettings
from running import given
from support import NumberTask, Script, submit


def summarise(runs):
    return report_of(read_arms(runs))


async def scripted_run(name, *answers, tasks="ab", track="numbers", origin=None, **settings):
    """`tasks` are names, or tasks. Answers are taken case by case."""
    replies = [submit(answer) if isinstance(answer, str) else answer for answer in answers]
    chosen = RunSettings(**{"model": "m", "rounds": 2, "concurrency": 1, **settings})
    made = [NumberTask(task) if isinstance(task, str) else task for task in tasks]
    batch = Batch(
        {track: made}, chosen, Path("runs", name), given({"agent": Script(*replies)}, origin)
    )
    await run_all([batch])
    return batch.folder


@dataclass
class Drifter:
    """Looks `looks` times in a round, then hands in `RANK GRADE` above some lines of text."""

    skill: float = 20
    looks: int = 0
    words: int = 20
    seed: int = 0

    def __post_init__(self):
        self.random = random.Random(self.seed)

    async def answer(self, request):
        replies = sum(message.role == "assistant" for message in request.messages)
        done, looked = divmod(replies, self.looks + 1)
        level = self.random.gauss(30 + 2 * self.skill * (1 - 0.5**done), 10)
        grade = min(95, max(0, level + self.random.gauss(0, 4)))
        lines = "\\n".join(f"line {n + done * (n % 7 == 0)}" for n in range(self.words // 4))
        call = ToolCall("1", "submit", f'{{"answer": "{level:.1f} {grade:.1f}\\n{lines}"}}')
        if looked < self.looks:
            call = ToolCall("1", "look", f'{{"at": "{"page " * self.words}"}}')
        message = Message("assistant", "", "hmm " * self.words, (call,))
        prompt = sum(each.guess_tokens() for each in request.messages)
        return Reply(message, Usage(prompt, message.guess_tokens(), cached=prompt // 2))


async def simulated_run(folder, agent, tasks=24, sources=12, track="numbers", **settings):
    made = [NumberTask(f"task-{n}") for n in range(tasks)]
    for n, task in enumerate(made):
        task.info.source = f"source-{n % sources}"
    chosen = RunSettings(**{"model": "m", "rounds": 6, "concurrency": 1, **settings})
    origin = Origin(stand_in="simulated agent")
    await run_all([Batch({track: made}, chosen, Path(folder), given({"agent": agent}, origin))])
    return Path(folder)
