"""SmolLM2-135M under tool noise, after SFT on three datasets from one rule-based policy.

`clean` holds its episodes without noise, `noisy` those that passed under noise, and `resft` adds
the recoveries. Each gets the same number of steps. The same command resumes.

    .venv/bin/python benchmarks/resft.py FOLDER
"""

import json
import shutil
import subprocess
import sys
from pathlib import Path

from huggingface_hub import snapshot_download

STEPS = 300
NOISE = ("--noise", "0.4", "--faults", "all,lost_reply=16,outage=3,wrong=2")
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


def main(home):
    def redraft(*words, to):
        command = [sys.executable, "-m", "redraft", *map(str, words), "--save-path", to]
        subprocess.run(command, check=True, cwd=home)

    home.mkdir(parents=True, exist_ok=True)
    base = with_tool_template(home / "base")
    redraft(
        "synth", "tasks", "--builtin", "--environments", "billing", "--variants", 240, to="tasks"
    )
    redraft("synth", "skills", "tasks", *NOISE, "--n", 30, "--trial-seeds", 4, to="skills")
    redraft("synth", "rollouts", "tasks", *POLICY, to="rollouts")
    redraft("synth", "dataset", "rollouts", to="data/clean")
    redraft("synth", "resft", "tasks", "--skills", "skills", *POLICY, *NOISE, to="data/resft")
    redraft("synth", "dataset", "data/resft/runs/own", to="data/noisy")
    arms = "clean", "resft", "noisy"
    for arm in arms:
        rows = json.loads((home / "data" / arm / "dataset.json").read_text())["rows"]["train"]
        settings = f"base_model={base}", "drop_reasoning=true", f"epochs={(STEPS - 0.5) / rows}"
        overrides = [word for each in (*settings, "save_steps=50") for word in ("--set", each)]
        redraft("train", "sft", "smollm2-135m-lora", "--dataset", f"data/{arm}", *overrides, to=arm)
    limits = "--calls-per-round", 10, "--max-output-tokens", 64, "--concurrency", 24
    sampling = "--temperature", 0, "--seeds", 2
    redraft("eval", "tasks", "--checkpoint", *arms, *NOISE, *limits, *sampling, to="eval")


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(Path(sys.argv[1]).absolute())
