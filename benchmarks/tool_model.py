"""SmolLM2-135M under a chat template with tools, for `resft.py` and `orpo.py`."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

from huggingface_hub import snapshot_download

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


def fine_tune(home, data, steps, to):
    rows = json.loads((home / data / "dataset.json").read_text())["rows"]["train"]
    settings = {"base_model": with_tool_template(home / "base"), "drop_reasoning": True}
    overrides = as_overrides(settings | {"epochs": (steps - 0.5) / rows, "save_steps": 50})
    redraft(home, "train", "sft", "smollm2-135m-lora", "--dataset", data, *overrides, to=to)
