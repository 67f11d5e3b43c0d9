"""SmolLM2-135M on held-out noisy tasks, after ORPO and after GRPO on as many episodes.

Both start from the checkpoint `clean` in the folder that resft.py made, and join its evaluation.
The ReSFT one passes too often for a group's rewards to differ. The same command resumes.

    .venv/bin/python benchmarks/orpo.py FOLDER
"""

import json
import sys
from pathlib import Path
from statistics import fmean

from resft import EVALUATION, FAULTS, RATE, as_overrides, redraft

SETTINGS = {
    **{"steps": 6, "batch_size": 16, "group_size": 8, "micro_batch_size": 1, "max_length": 2048},
    **{"lora_rank": 16, "learning_rate": 2e-4, "rollouts.noise": RATE, "rollouts.faults": FAULTS},
    **{"rollouts.calls_per_round": 10, "rollouts.max_output_tokens": 64},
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


def main(home):
    inputs = "--base-model", "clean", "--tasks", "tasks", "--skills", "skills"
    for arm, own in ARMS.items():
        redraft(home, "train", "orpo", "tiny-orpo", *inputs, *as_overrides(SETTINGS | own), to=arm)
        print(f"{arm}: {describe(json.loads((home / arm / 'training_log.json').read_text()))}")
    models = "--checkpoint", "clean", "grpo", "orpo"
    redraft(home, "eval", "tasks", *models, *EVALUATION, to="eval")


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(Path(sys.argv[1]).absolute())
