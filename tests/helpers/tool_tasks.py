"""Tool tasks for tests, and a way to run them in this process."""

import json
from contextlib import AsyncExitStack
from pathlib import Path

from redraft.settings.tracks import track_settings
from redraft_core.chat.messages import Message, from_openai, text_tool
from redraft_core.chat.replies import Reply, Request, Usage
from redraft_core.store.record import replay
from redraft_core.store.run import cases
from redraft_synth.admission.drafts import write_files
from redraft_synth.rollouts.teacher import RuleBasedTeacher
from redraft_synth.sources.environments.builtin import environment_files
from redraft_synth.sources.environments.files import tool_task_files
from redraft_tasks.families.tools.folder import parse_tools
from redraft_tasks.planning import track_plans
from running import run_with, wired_batch
from support import completion

COUNTER = """
import datetime, os, random, time, uuid

class Environment:
    def add(self, amount=1):
        print("noise on stdout")
        self.total += amount
        drawn = str(uuid.uuid4()), random.random(), random.Random().random()
        self.log.append([*drawn, datetime.datetime.now().isoformat()])
        return {"total": self.total, "entry": self.log[-1]}

    def run(self, code):
        return eval(code)

    def hidden(self):
        self.total = 3
"""
IS_THREE = "def check_total(before, after):\n    return after['total'] == 3\n"
TOOLS = [text_tool("add", "Add.", amount={"type": "integer"}), text_tool("run", "Run.", "code")]


def write_counter(folder, checks=IS_THREE, solution=None, code=COUNTER, **spec):
    spec = {"source": "counter", "request": "Count to 3.", "split": "evaluation", **spec}
    python = code, {"total": 0, "log": []}
    write_files(Path(folder), tool_task_files(0, spec, TOOLS, checks, solution, python))
    return Path(folder)


def write_builtin(folder, name="billing", count=60):
    for number in range(count):
        write_files(Path(folder, f"{number:03}-{name}"), environment_files(name, number, 0))
    return Path(folder)


def says(text):
    return Reply(Message("assistant", text), Usage(10, 5))


async def play(
    tasks, model, folder="run", roles=None, endpoints=None, is_evaluation=False, **flags
):
    """Each case's result and trajectory."""
    flags = {"model": "m", "split": "all", "roles": endpoints or {}, **flags}
    settings = track_settings(str(tasks), flags, {}, "", is_evaluation)
    (work,) = track_plans({str(tasks): settings})
    async with AsyncExitStack() as stack:
        batch = wired_batch(await work.open(stack), settings, Path(folder))
        await run_with(batch, {"agent": model, **(roles or {})})
    return [(case.result(), replay(case.folder)[0]) for case in cases(batch.folder, batch.manifest)]


def results_of(trajectory):
    return [message.content for message in trajectory.messages if message.role == "tool"]


def rule_based_reply(body, model):
    """The stand-in of that name, as an endpoint would answer."""
    messages = [from_openai(message) for message in body["messages"]]
    if len(messages) == 1:
        return completion()
    tools = parse_tools(body["tools"], "request") if body.get("tools") else []
    try:
        RuleBasedTeacher(model).answer(Request(messages, tools)).send(None)
    except StopIteration as done:
        return completion(**done.value.message.to_openai())


def read_lines(path):
    return [json.loads(line) for line in Path(path).read_text().splitlines()]
