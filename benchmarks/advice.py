"""How often a report's advice on width is right, for simulated agents whose truth is known.

    .venv/bin/python benchmarks/advice.py

Each trial is a run of 4 chains of 4 rounds with one seed, and asks how to spend 4 rounds. The
agents' sizes were chosen so that the best split gains about 5, 10 or 20 points over the worst.
"""

import json
import sys
from pathlib import Path
from random import Random

sys.path.append(str(Path(__file__).parents[1] / "tests/stand_ins"))
from redraft_eval.analysis.advice import advise
from redraft_eval.analysis.splits import Split
from simulated_agents import Agent

RUN, ROUNDS, TASKS, TRIALS = Split(16, 4), 4, (24, 50, 100, 200), 200
AGENTS = [
    *(("depth", Agent(step=step, spread=5)) for step in (3.7, 5.6, 9.7)),
    *(("width", Agent(spread=spread)) for spread in (8, 14, 30)),
    ("neither", Agent(spread=10, is_feedback_useless=True)),
    ("neither", Agent(spread=30, is_feedback_useless=True)),
]


def shares(agent, tasks, truth):
    """In percent. Without a best split, the right advice is that there is no clear difference."""
    dice, trials = Random(f"{agent} {tasks}"), TRIALS * (1 + agent.is_feedback_useless)
    counts = dict.fromkeys(("right", "wrong", "silent", "covered"), 0)
    best = None if agent.is_feedback_useless else max(truth, key=truth.get)
    for _ in range(trials):
        advice = advise(agent.cases(dice, tasks, *RUN), RUN, ROUNDS)
        advised = advice.picked if advice.flags else None
        counts["right" if advised == best else "wrong" if advised else "silent"] += 1
        low, high = advice.held_out.interval
        gap = truth[advice.picked] - truth[advice.against] if best else 0
        counts["covered"] += low <= gap <= high
    return {"trials": trials} | {name: round(100 * n / trials, 1) for name, n in counts.items()}


if __name__ == "__main__":
    for kind, agent in AGENTS:
        truth = {w: agent.truth(Random(0), ROUNDS, w, 50_000) for w in range(1, RUN.width + 1)}
        facts = {"gains_from": kind, "truth": [round(score, 1) for score in truth.values()]}
        for tasks in TASKS:
            print(json.dumps(facts | {"tasks": tasks} | shares(agent, tasks, truth)), flush=True)
