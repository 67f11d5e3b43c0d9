"""Measures how the CPU time of one case grows from 200 rounds to 2,000.

    .venv/bin/python benchmarks/speed/long_case.py [--repeats N] [VARIANT...]

The agent is a mock on loopback that answers at once. See docs/evidence/speed.md.
"""

import argparse
import asyncio
import json
import sys
import tempfile
from pathlib import Path
from random import Random
from statistics import median

from endpoint import Endpoint, calling
from processes import run

# Compaction keeps the requests of a short case and of a long one equally large.
COMPACTED = {"compact_at": 4000}
VARIANTS = {
    "chain": COMPACTED,
    "stopping": COMPACTED | {"patience": 5000, "max_tokens": 10**9, "plateau": 20},
    "reflexion": {"strategy": "reflexion"},
    "parallel": COMPACTED | {"strategy": "parallel"},
    "greedy": COMPACTED | {"strategy": "greedy"},
    "adaptive": COMPACTED | {"strategy": "adaptive"},
    "uncompacted": {},
}
WORDS = "Let me try again. " * 17

parser = argparse.ArgumentParser()
parser.add_argument("variants", nargs="*", default=list(VARIANTS))
parser.add_argument("--repeats", type=int, default=3)
parser.add_argument("--rounds", type=int, nargs=2, default=(200, 2000))
OPTIONS = parser.parse_args()


async def cpu_seconds(settings):
    """Candidates get better by and large, so that trees grow deep. A tenth are not valid."""
    random = Random(0)

    def script(body, turn):
        progress = len(endpoint.busy) / (len(endpoint.busy) + 500)
        worth = (1 + 95 * progress + random.random()) * (random.random() > 0.1)
        return {"content": WORDS, **calling("submit", turn, candidate=f"{worth:.3f}")}

    endpoint, program = Endpoint(script), Path(__file__).with_name("client_long.py")
    with tempfile.TemporaryDirectory() as scratch:
        async with endpoint.serving() as url:
            used = await run(sys.executable, program, url, scratch, json.dumps(settings))
    assert len(endpoint.busy) >= settings["rounds"]
    return json.loads(used.last_line)


async def measure(variant):
    taken = {rounds: [] for rounds in OPTIONS.rounds}
    for rounds in [*taken] * OPTIONS.repeats:
        taken[rounds].append(await cpu_seconds(VARIANTS[variant] | {"rounds": rounds}))
    for step in "run", "report", "view":
        short, long = (median(each[step] for each in own) for own in taken.values())
        print(f"{variant}, {step}: {short:.3f} s and {long:.3f} s of CPU, {long / short:.1f} times")


for variant in OPTIONS.variants:
    asyncio.run(measure(variant))
