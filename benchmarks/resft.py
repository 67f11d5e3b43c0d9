"""SmolLM2-135M under tool noise, after SFT on two datasets from one rule-based policy.

`clean` holds its episodes without noise, and `resft` those that passed under noise with the
recoveries. Each gets the same number of steps. The same command resumes.

    .venv/bin/python benchmarks/resft.py FOLDER
"""

import json
import os
import shutil
import subprocess
import sys
from functools import partial
from pathlib import Path

from huggingface_hub import snapshot_download

STEPS = 300
RATE, FAULTS = 0.4, "all,lost_reply=16,outage=3,wrong=2"
NOISE = "--noise", RATE, "--faults", FAULTS
EVALUATION = (
    *(*NOISE, "--calls-per-round", 10, "--max-output-tokens", 64),
    *("--concurrency", 24, "--temperature", 0, "--seeds", 2, "--conditions", "tool-noise"),
)
POLICY = ("--model", "rule-based-hasty")
# How transformers' server reads a reply that follows smollm2_tools.jinja.
RESPONSE_TEMPLATE = {
    "defaults": {"role": "assistant"},
    "start_anchor": "<|im_start|>assistant\n",
    "fields": {
        "tool_calls": {
            "open": "<call>",
            "close": "</call>",
            "repeats": True,
            "content": "json",
            "transform": {"type": "function", "function": "{content}"},
        },
        "content": {"close": "<|im_end|>", "content": "text"},
    },
}


def with_tool_template(folder):
    """A copy of SmolLM2, whose own template has no tools."""
    if not folder.exists():
        files = ["*.json", "*.txt", "model.safetensors"]
        source = snapshot_download("HuggingFaceTB/SmolLM2-135M-Instruct", allow_patterns=files)
        shutil.copytree(source, folder)
    config = json.loads((folder / "tokenizer_config.json").read_text())
    config["chat_template"] = Path(__file__).with_name("smollm2_tools.jinja").read_text()
    config["response_template"] = RESPONSE_TEMPLATE
    (folder / "tokenizer_config.json").write_text(json.dumps(config))
    return folder


def redraft(home, *words, to, **variables):
    command = [sys.executable, "-m", "redraft", *map(str, words), "--save-path", to]
    subprocess.run(command, check=True, cwd=home, env=os.environ | variables)


def as_overrides(settings):
    return [word for key, value in settings.items() for word in ("--set", f"{key}={value}")]


def make_clean_data(home):
    run = partial(redraft, home)
    home.mkdir(parents=True, exist_ok=True)
    run("synth", "tasks", "--builtin", "--environments", "billing", "--variants", 240, to="tasks")
    run("synth", "skills", "tasks", *NOISE, "--n", 30, "--trial-seeds", 4, to="skills")
    run("synth", "rollouts", "tasks", *POLICY, to="rollouts")
    run("synth", "dataset", "rollouts", to="data/clean")


def fine_tune(home, data, steps, to):
    rows = json.loads((home / data / "dataset.json").read_text())["rows"]["train"]
    settings = {"base_model": with_tool_template(home / "base"), "drop_reasoning": True}
    overrides = as_overrides(settings | {"epochs": (steps - 0.5) / rows, "save_steps": 50})
    redraft(home, "train", "sft", "smollm2-135m-lora", "--dataset", data, *overrides, to=to)


def main(home):
    make_clean_data(home)
    redraft(home, "synth", "resft", "tasks", "--skills", "skills", *POLICY, *NOISE, to="data/resft")
    arms = "clean", "resft"
    for arm in arms:
        fine_tune(home, f"data/{arm}", STEPS, to=arm)
    redraft(home, "eval", "tasks", "--checkpoint", *arms, *EVALUATION, to="eval")


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(Path(sys.argv[1]).absolute())
