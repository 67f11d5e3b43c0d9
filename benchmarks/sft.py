"""Supervised tokens per second, beside TRL's stock SFTTrainer on the same data and batch size.

    python benchmarks/sft.py [--model NAME] [--sequences N] [--batch-size N] [--repeats N]

Both train LoRA of rank 16 for one epoch, in float32 on the CPU, without activation checkpointing.
They take turns, each in a new process, and only their steps are timed.
"""

import argparse
import json
import os
import statistics
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np

from redraft_core.base.processes import in_child
from redraft_train.base_models import RANDOM_MODEL, find_base
from redraft_train.data.tokens import Split, tokenise
from redraft_train.settings import SftSettings
from redraft_train.sft import fine_tune

WORDS = "I will try another model with a linear start and fill the missing values".split()  # noqa: SIM905


def write_dataset(folder: Path, sequences: int, median_words: int) -> None:
    """Two rounds a row, of log-normal length, in which the assistant writes about half."""
    random = np.random.default_rng(0)
    rows = []
    for words in random.lognormal(np.log(median_words), 0.6, sequences):
        shares = random.dirichlet([4] * 4)
        texts = [" ".join(random.choice(WORDS, 1 + int(words * share))) for share in shares]
        roles = ["user", "assistant"] * 2
        rows.append([{"role": r, "content": text} for r, text in zip(roles, texts, strict=True)])
    (folder / "train.jsonl").write_text("\n".join(json.dumps({"messages": row}) for row in rows))


def ours(data: Path, settings: SftSettings) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as folder:
        fine_tune(data, settings, Path(folder))
        steps = json.loads(Path(folder, "training_log.json").read_text())
    total = {key: sum(s[key] for s in steps) for key in ("supervised_tokens", "seconds")}
    return total | {"positions": sum(step["tokens"] + step["padding"] for step in steps)}


def stock(data: Path, settings: SftSettings) -> dict[str, float]:
    import datasets
    import peft
    import transformers
    import trl

    split, total = Split.read(data / "train"), {"seconds": 0.0, "positions": 0}

    class Timer(transformers.TrainerCallback):
        def on_step_begin(self, *_, **__):
            total["seconds"] -= time.perf_counter()

        def on_step_end(self, *_, **__):
            total["seconds"] += time.perf_counter()

    class Counting(trl.SFTTrainer):
        def training_step(self, model, inputs, *others):
            total["positions"] += inputs["input_ids"].numel()
            return super().training_step(model, inputs, *others)

    base = find_base(settings.base_model)
    trainer = Counting(
        transformers.AutoModelForCausalLM.from_pretrained(base, dtype="float32"),
        trl.SFTConfig(
            str(data / "stock"),
            per_device_train_batch_size=settings.batch_size,
            num_train_epochs=1,
            max_length=None,
            activation_checkpointing=False,
            use_cpu=True,
            bf16=False,
            save_strategy="no",
            report_to="none",
            disable_tqdm=True,
        ),
        train_dataset=datasets.Dataset.from_list([split[n] for n in range(len(split.lengths))]),
        processing_class=transformers.AutoTokenizer.from_pretrained(base),
        peft_config=peft.LoraConfig(r=16, lora_alpha=32, target_modules="all-linear"),
        callbacks=[Timer()],
    )
    trainer.remove_callback(transformers.PrinterCallback)
    trainer.train()
    return total | {"supervised_tokens": sum(split.supervised)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default=RANDOM_MODEL)
    parser.add_argument("--sequences", type=int, default=400)
    parser.add_argument("--median-words", type=int, default=300)
    parser.add_argument("--batch-size", type=int, default=4)
    parser.add_argument("--repeats", type=int, default=3)
    given = parser.parse_args()
    os.environ |= {
        "CUDA_VISIBLE_DEVICES": "",
        "DS_ACCELERATOR": "cpu",
        "HF_HUB_DISABLE_TELEMETRY": "1",
    }
    settings = SftSettings(
        base_model=given.model,
        batch_size=given.batch_size,
        micro_batch_size=given.batch_size,
        save_steps=10**9,
        template_kwargs={"enable_thinking": False},
    )
    runs: dict[str, list[dict[str, float]]] = {"redraft": [], "stock": []}
    with tempfile.TemporaryDirectory() as name:
        write_dataset(data := Path(name), given.sequences, given.median_words)
        tokenise(data, settings, data)
        lengths = Split.read(data / "train").lengths
        for _ in range(given.repeats):
            for trainer, train in ("redraft", ours), ("stock", stock):
                runs[trainer].append(in_child(trainer, partial(train, data, settings)))
    result: dict[str, object] = {
        "lengths": [min(lengths), statistics.median(lengths), max(lengths)]
    }
    for trainer, totals in runs.items():
        speeds = [round(total["supervised_tokens"] / total["seconds"], 1) for total in totals]
        padding = round(1 - sum(lengths) / totals[0]["positions"], 4)
        result[trainer] = {"supervised_tokens_per_second": speeds, "padding": padding}
    print(json.dumps(result, indent=2))


if __name__ == "__main__":
    main()
