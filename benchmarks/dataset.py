"""Measures `synth dataset`: time and peak memory, for each number of trajectories given.

    .venv/bin/python benchmarks/dataset.py 10000 100000

The trajectories are made up, and written by the real loop: 8 rounds of 3 turns, with two seeds a
task. So are the 4,500 benchmark questions that they are checked against.
"""

import asyncio
import itertools
import json
import random
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from pathlib import Path

import psutil

from redraft_core.chat.messages import Message, ToolCall, text_tool
from redraft_core.chat.replies import Reply
from redraft_core.loop.task import Episode, Task, TaskInfo
from redraft_core.models.origin import Origin
from redraft_core.runner.batch import Batch
from redraft_core.runner.run import run_all
from redraft_core.runner.sources import GivenModel
from redraft_core.store.outcomes import Feedback, Verdict
from redraft_tasks.settings import RunSettings

ROUNDS, SEEDS, QUESTIONS = 8, 2, 4500
rng = random.Random(0)
WORDS = ["".join(rng.choices("abcdefghilmnoprstu", k=rng.randint(3, 9))) for _ in range(30_000)]
ZIPF = list(itertools.accumulate(1 / rank for rank in range(1, len(WORDS) + 1)))


def words(count):
    return " ".join(rng.choices(WORDS, cum_weights=ZIPF, k=count))


# Words that make the search for secrets and paths run, as they do in real code and logs.
LINES = [words(8) for _ in range(50_000)] + ["sort(key=len) /home/ada/x"] * 300


def lines(count):
    return "\n".join(rng.choices(LINES, k=count))


class MadeUp(Task, Episode):
    tools = (text_tool("bash", "Run a command.", "command"),)
    submit = text_tool("submit", "Hand in.", "code")

    def __init__(self, number):
        name, self.brief = str(number), lines(30)
        self.info = TaskInfo(name, "made-up", source=str(number // 10), checksum=name, prompts="")

    def open(self, folder, ask):
        return self

    async def call(self, tool, arguments):
        return lines(12)

    async def feedback(self, round_number, candidate):
        score = float(candidate.split()[0])
        return Feedback(f"Score: {score}.", score)

    async def grade(self, round_number, candidate):
        return Verdict("ok", float(candidate.split()[0]))


class Teacher:
    async def answer(self, request):
        turn = len(request.messages) // 2
        call = "bash", {"command": lines(2)}
        if turn % 3 == 0:
            call = "submit", {"code": f"{50 + turn + rng.gauss(0, 4):.1f}\n{lines(20)}"}
        made = ToolCall(f"call_{turn}", call[0], json.dumps(call[1]))
        return Reply(Message("assistant", reasoning=lines(6), tool_calls=(made,)))


def write_run(folder, numbers):
    rng.seed(numbers.start + 1)
    settings = RunSettings(model="made-up", rounds=ROUNDS, seeds=SEEDS)
    tasks, origin = list(map(MadeUp, numbers)), Origin(stand_in="made-up stand-in")
    batch = Batch(
        {"tasks": tasks},
        settings,
        folder / "run" / str(numbers.start),
        {"agent": GivenModel(Teacher(), origin)},
    )
    asyncio.run(run_all([batch]))


def measure(count, folder):
    halves = [range(start, count // SEEDS, 2) for start in range(2)]
    with ProcessPoolExecutor(2) as pool:
        list(pool.map(write_run, [folder] * 2, halves))
    questions = ({"question": words(rng.randint(20, 150)), "answer": "a"} for _ in range(QUESTIONS))
    (folder / "hle.jsonl").write_text("\n".join(map(json.dumps, questions)))
    size = sum(path.stat().st_size for path in folder.rglob("events.jsonl"))

    command = ["redraft", "synth", "dataset", "run", "--benchmark-data", "hle=hle.jsonl"]
    began = time.monotonic()
    process = subprocess.Popen([sys.executable, "-m", *command, "--save-path", "set"], cwd=folder)
    peak, root = 0, psutil.Process(process.pid)
    while process.poll() is None:
        with suppress(psutil.Error):  # Forks share pages, and this counts each once.
            peak = max(peak, sum(p.memory_full_info().pss for p in [root, *root.children()]))
        time.sleep(0.5)
    assert process.returncode == 0
    cost = f"{time.monotonic() - began:.0f} s, {peak >> 20} MiB"
    print(f"{count} trajectories, {size / count / 1000:.0f} kB each: {cost}", flush=True)


if __name__ == "__main__":
    for given in sys.argv[1:] or ["10000"]:
        with tempfile.TemporaryDirectory() as scratch:
            measure(int(given), Path(scratch))
