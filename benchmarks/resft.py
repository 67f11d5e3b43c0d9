"""The `reflex` recipe's data, measured on SmolLM2-135M in environments that it never saw.

It compares the base, SFT on one rule-based policy's clean episodes, and ReSFT from that policy,
with as many steps. The same command resumes.

    .venv/bin/python benchmarks/resft.py FOLDER
"""

import sys
from functools import partial
from pathlib import Path

from tool_model import as_overrides, fine_tune, redraft

from redraft_synth.sources.environments.builtin import USUAL_ENVIRONMENTS
from redraft_synth.sources.environments.ledgers import LEDGERS

STEPS, RATE, REPLIES = 360, 0.4, 10
HELD_OUT = list(LEDGERS)[2::3]
RECIPE = {
    "train_tasks.environments": ",".join(LEDGERS),
    "train_tasks.hold_out": ",".join(HELD_OUT),
    "train_tasks.variants": 30,
    "rollouts.noise": RATE,
    "rollouts.faults": "transient",
    "rollouts.calls_per_round": REPLIES,
    "mining.keep": "recurring",
    "mining.max_skills": 7,
}
EVALUATION = (
    *("--checkpoint", "base", "clean", "resft", "--noise", RATE, "--calls-per-round", REPLIES),
    *("--max-output-tokens", 64, "--concurrency", 24, "--temperature", 0),
)


def main(home):
    run = partial(redraft, home)
    home.mkdir(parents=True, exist_ok=True)
    run("run", "reflex", *as_overrides(RECIPE), "--until", "dataset", to="recipe")
    policy = "--model", "rule-based-hasty", "--split", "all"
    run("synth", "rollouts", "recipe/tasks/training", *policy, to="rollouts")
    run("synth", "dataset", "rollouts", to="data")
    fine_tune(home, "data", STEPS, to="clean")
    fine_tune(home, "recipe/dataset", STEPS, to="resft")
    run("eval", "recipe/tasks/held-out", *EVALUATION, "--n", 12 * len(HELD_OUT), to="ledgers")
    others = "--environments", ",".join(USUAL_ENVIRONMENTS), "--variants", 8
    run("synth", "tasks", "--builtin", *others, to="other-tasks")
    run("eval", "other-tasks", *EVALUATION, "--split", "all", to="others")


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(Path(sys.argv[1]).absolute())
