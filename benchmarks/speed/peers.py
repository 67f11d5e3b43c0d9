"""Measures what a model call costs Redraft, Inspect AI and a bare loop. See docs/evidence/speed.md.

python -m venv /tmp/peers && /tmp/peers/bin/pip install inspect-ai==0.3.298 openai orjson
.venv/bin/python benchmarks/speed/peers.py /tmp/peers/bin/python [--only PART...]
"""

import argparse
import asyncio
import sys
import tempfile
from itertools import pairwise
from os.path import commonprefix
from pathlib import Path
from statistics import median

from endpoint import Endpoint, calling
from processes import run

PARTS = "streamed", "plain", "prefix", "cases", "command"
parser = argparse.ArgumentParser()
parser.add_argument("python", help="one that has the peers")
parser.add_argument("--clients", nargs="+", default=["bare", "redraft", "inspect"])
parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS)
parser.add_argument("--repeats", type=int, default=15)
OPTIONS = parser.parse_args()
PYTHONS = {"bare": OPTIONS.python, "redraft": sys.executable, "inspect": OPTIONS.python}
REPEATS = {"bare": OPTIONS.repeats, "redraft": OPTIONS.repeats, "inspect": 1}
SHAPES = (1, 1), (200, 10), (1, 300)
WORDS = "Let me look again. " * 17
"""With the call's arguments, a reply has about 100 events."""


async def play(client, cases, calls, replies="streamed", keeps_bodies=False):
    def script(body, turn):
        if turn < calls - 1 and replies == "plain":
            return calling("look", turn, at=f"place {turn}")
        if turn < calls - 1:
            return {"content": WORDS, **calling("look", turn, at=f"place {turn}, {WORDS[:40]}")}
        if any(tool["function"]["name"] == "submit" for tool in body.tools):
            return calling("submit", turn, candidate="Done.")
        return {"content": "Done."}

    endpoint = Endpoint(script, keeps_bodies=keeps_bodies, streams=replies == "streamed")
    program = Path(__file__).with_name(f"client_{client}.py")
    with tempfile.TemporaryDirectory() as scratch:
        async with endpoint.serving() as url:
            used = await run(PYTHONS[client], program, url, cases, Path(scratch, "run"), replies)
    assert len(endpoint.busy) == cases * calls
    return used, endpoint.bodies


async def one_question(rounds):
    """The command line, up to its report's files."""
    endpoint = Endpoint(lambda body, turn: calling("finish", turn, answer="a", confidence=99))
    with tempfile.TemporaryDirectory() as scratch:
        (questions := Path(scratch, "q.csv")).write_text("question,answer\nWhich word?,a\n")
        async with endpoint.serving() as url:
            command = "eval", "questions", "--data-path", questions, "--searxng-url", url
            where = "--model", "mock", "--base-url", url, "--save-path", Path(scratch, "run")
            return await run(sys.executable, "-m", "redraft", *command, *where, "--rounds", rounds)


async def cost_of_a_call(replies):
    clients = OPTIONS.clients
    runs = {(client, shape): [] for client in clients for shape in SHAPES}
    for repeat in range(max(REPEATS.values())):  # In turns, so that drift meets all alike.
        for client, shape in runs:
            if repeat < REPEATS[client]:
                runs[client, shape].append((await play(client, *shape, replies))[0])
    for client in clients:
        # Each client prints the CPU seconds that it took after its imports.
        cpu = {
            shape: median(float(used.last_line) for used in runs[client, shape]) for shape in SHAPES
        }
        seconds = median(used.seconds for used in runs[client, SHAPES[0]])
        print(f"{client}, {replies}: start-up and one call {seconds:.2f} s")
        for cases, calls in SHAPES[1:]:
            each = (cpu[cases, calls] - cpu[1, 1]) / (cases * calls - 1)
            print(f"  {cases} x {calls}: {1000 * each:.3f} ms of CPU a call")


async def prefix():
    _, bodies = await play("redraft", 1, 100, "plain", keeps_bodies=True)
    repeated = sum(len(commonprefix(pair)) for pair in pairwise(bodies))  # noqa: RUF071
    print(f"100 calls: {repeated / sum(map(len, bodies)):.1%} of the bytes repeat a prefix")


async def many_cases():
    waits = {n: [] for n in (1, 500, 5000)}
    for cases in [*waits] * min(3, OPTIONS.repeats):
        waits[cases].append((await play("redraft", cases, 10, "plain"))[0].seconds)
    one, few, many = map(median, waits.values())
    print(f"500 cases {few:.1f} s, 5,000 cases {many:.1f} s: {many / few:.1f} times")
    print(f"  without start-up: {(many - one) / (few - one):.1f} times")


async def command():
    await one_question(10)  # Python compiles each module at its first import.
    for rounds in (1, 10):  # Only a budget above 1 has curves to draw.
        waits = sorted([(await one_question(rounds)).seconds for _ in range(OPTIONS.repeats)])
        spread = f"{waits[0]:.2f} to {waits[-1]:.2f}"
        print(f"`redraft eval --rounds {rounds}`, one call: {median(waits):.2f} s ({spread})")


for part in OPTIONS.only:
    others = {"prefix": prefix, "cases": many_cases, "command": command}
    asyncio.run(others[part]() if part in others else cost_of_a_call(part))
