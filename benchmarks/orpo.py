"""SmolLM2-135M on held-out noisy tasks, after ORPO and after GRPO on as many episodes.

Both start from a short SFT on clean episodes. The same command resumes.

    .venv/bin/python benchmarks/orpo.py FOLDER
"""

import json
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from statistics import fmean

from tool_model import as_overrides, fine_tune, redraft

RATE, FAULTS = 0.4, "all,lost_reply=16,outage=3,wrong=2"
NOISE = "--noise", RATE, "--faults", FAULTS, "--fault-mode", "retry"
EVALUATION = (
    *(*NOISE, "--calls-per-round", 10, "--max-output-tokens", 64),
    *("--concurrency", 24, "--temperature", 0, "--seeds", 2, "--conditions", "tool-noise"),
)
WARM_STEPS = 100
SETTINGS = {
    **{"steps": 6, "batch_size": 16, "group_size": 8, "micro_batch_size": 1, "max_length": 2048},
    **{"lora_rank": 16, "learning_rate": 2e-4, "rollouts.noise": RATE, "rollouts.faults": FAULTS},
    **{"rollouts.calls_per_round": 10, "rollouts.max_output_tokens": 64},
    "rollouts.fault_mode": "retry",
}
ARMS = {"orpo": {}, "grpo": {"noisy_share": 0, "distillation_weight": 0}}


def describe(log):
    seconds, skill, playing = (
        sum(step[key] for step in log) for key in ("seconds", "skill_seconds", "rollout_seconds")
    )
    return (
        f"{seconds:.0f} s; rewards differ in {fmean(s['differing_groups'] for s in log):.0%} of "
        f"groups; the skill pass adds {skill / (seconds - skill):.1%} to a step, and "
        f"{skill / (seconds - skill - playing):.1%} to its part after the episodes"
    )


def make_clean_data(home):
    run = partial(redraft, home)
    home.mkdir(parents=True, exist_ok=True)
    run("synth", "tasks", "--builtin", "--environments", "billing", "--variants", 240, to="tasks")
    mining = "--n", 30, "--trial-seeds", 4, "--keep", "clear-gain"
    run("synth", "skills", "tasks", *NOISE, *mining, to="skills")
    run("synth", "rollouts", "tasks", "--model", "rule-based-hasty", to="rollouts")
    run("synth", "dataset", "rollouts", to="data/clean")


def reinforce(home, arm):
    inputs = "--base-model", "start", "--train-tasks", "tasks", "--skills", "skills"
    overrides = as_overrides(SETTINGS | ARMS[arm])
    redraft(home, "train", "orpo", "tiny-orpo", *inputs, *overrides, to=arm, OMP_NUM_THREADS="1")
    return f"{arm}: {describe(json.loads((home / arm / 'training_log.json').read_text()))}"


def main(home):
    make_clean_data(home)
    fine_tune(home, "data/clean", WARM_STEPS, to="start")
    with ThreadPoolExecutor() as side_by_side:
        print(*side_by_side.map(partial(reinforce, home), ARMS), sep="\n", flush=True)
    redraft(home, "eval", "tasks", "--checkpoint", "start", *ARMS, *EVALUATION, to="eval")


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(Path(sys.argv[1]).absolute())
