"""A small dataset, and what a training leaves behind."""

import json
import random
from pathlib import Path


def write_chats(folder, train=11, validation=3):
    """Rows of uneven length, some with a masked turn."""
    choose = random.Random(0)

    def row():
        messages = [{"role": "user", "content": "Count. " * choose.randint(1, 9)}]
        for turn in range(choose.randint(1, 3)):
            reply = {"reasoning": "why", "content": "one " * choose.randint(1, 20)}
            messages.append({"role": "assistant", "weight": int(turn != 1), **reply})
            messages.append({"role": "user", "content": "Again."})
        return json.dumps({"messages": messages[:-1]}) + "\n"

    Path(folder).mkdir(exist_ok=True)
    for split, rows in ("train", train), ("validation", validation):
        Path(folder, f"{split}.jsonl").write_text("".join(row() for _ in range(rows)))
    return Path(folder)


def assert_same_logits():
    """Of the models in `alone` and `sharded`, which are far from that in `base`."""
    import torch
    from transformers import AutoModelForCausalLM

    models = map(AutoModelForCausalLM.from_pretrained, ("base", "alone", "sharded"))
    base, alone, sharded = (model(torch.arange(40)[None]).logits for model in models)
    assert (alone - base).abs().max() > 0.05
    torch.testing.assert_close(sharded, alone, atol=1e-3, rtol=0)


def logged(folder, key):
    history = json.loads(Path(folder, "training_log.json").read_text())
    return [entry[key] for entry in history if key in entry]
