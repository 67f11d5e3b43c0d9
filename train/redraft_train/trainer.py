"""Drives TRL's trainer over tokenised examples."""

import math
import shutil
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import datasets
import torch
import transformers
from peft import LoraConfig
from trl import SFTConfig, SFTTrainer

from redraft_core.allocator import reuse_freed_memory
from redraft_core.console import progress, say
from redraft_core.errors import Failure, UsageError
from redraft_core.files import write_json
from redraft_train.rendering import Example
from redraft_train.settings import SftSettings

_WHOLE = "whole"
"""Marks a step's folder once all of it is written."""


class _Bookkeeper(transformers.TrainerCallback):  # type: ignore[misc]
    def __init__(self, stack: ExitStack) -> None:
        self._stack = stack
        self._advance: Callable[[], None]

    def on_train_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        steps = progress("training steps", state.max_steps, state.global_step)
        self._advance = self._stack.enter_context(steps)

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self._advance()

    def on_log(self, args: Any, state: Any, control: Any, logs: Any, **_: Any) -> None:
        if not math.isfinite(logs.get("loss", 0) + logs.get("grad_norm", 0)):
            raise Failure("training", f"it diverged at step {state.global_step}")

    def on_save(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        newest = Path(args.output_dir) / f"checkpoint-{state.global_step}"
        (newest / _WHOLE).touch()
        for older in set(newest.parent.glob("checkpoint-*")) - {newest}:
            (older / _WHOLE).unlink(missing_ok=True)
            shutil.rmtree(older)


def train(
    base: Path,
    tokenizer: Any,
    examples: Mapping[str, list[Example]],
    settings: SftSettings,
    scratch: Path,
    folder: Path,
) -> dict[str, float]:
    """Train from the last step saved in `scratch`, and write the merged model to `folder`."""
    reuse_freed_memory()
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    datasets.disable_progress_bars()
    transformers.set_seed(settings.seed)  # Before LoRA's weights are drawn.
    rank = settings.lora_rank
    lora = LoraConfig(
        r=rank, lora_alpha=2 * rank, target_modules="all-linear", task_type="CAUSAL_LM"
    )
    tables = {k: datasets.Dataset.from_list(list(map(vars, v))) for k, v in examples.items() if v}
    saved = [marker.parent for marker in scratch.glob(f"checkpoint-*/{_WHOLE}")]
    resume = max(saved, key=lambda step: int(step.name.split("-")[1]), default=None)
    if resume:
        say(f"Resuming from {resume.name}.")
    with ExitStack() as stack:
        trainer = SFTTrainer(
            model=_load(base),
            args=_arguments(settings, scratch),
            train_dataset=tables["train"],
            eval_dataset=tables.get("validation"),
            processing_class=tokenizer,
            peft_config=lora if rank else None,
            callbacks=[_Bookkeeper(stack)],
        )
        trainer.remove_callback(transformers.PrinterCallback)
        trainer.train(resume_from_checkpoint=str(resume) if resume else None)
    steps = [entry for entry in trainer.state.log_history if "loss" in entry]
    losses = {"steps": len(steps), "first_loss": steps[0]["loss"], "last_loss": steps[-1]["loss"]}
    if "validation" in tables:
        losses["validation_loss"] = trainer.evaluate()["eval_loss"]
    model = trainer.model.merge_and_unload() if rank else trainer.model
    model.config.use_cache = True
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    write_json(folder / "training_log.json", steps)
    return losses


def _load(base: Path) -> Any:
    dtype = torch.bfloat16 if torch.cuda.is_available() else torch.float32
    try:
        return transformers.AutoModelForCausalLM.from_pretrained(base, dtype=dtype)
    except (OSError, ValueError) as error:
        raise UsageError(f"Cannot load the base model: {error}") from None


def _arguments(settings: SftSettings, scratch: Path) -> Any:
    has_gpu = torch.cuda.is_available()
    return SFTConfig(
        output_dir=str(scratch),
        num_train_epochs=settings.epochs,
        learning_rate=settings.learning_rate,
        warmup_steps=0.05,
        per_device_train_batch_size=settings.micro_batch_size,
        per_device_eval_batch_size=settings.micro_batch_size,
        gradient_accumulation_steps=settings.accumulation(1),
        activation_checkpointing=settings.activation_checkpointing,
        max_length=None,  # The default cuts off the tail, and with it the later rounds.
        use_cpu=not has_gpu,
        bf16=has_gpu,
        seed=settings.seed,
        save_steps=settings.save_steps,
        logging_steps=1,
        logging_nan_inf_filter=False,
        report_to="none",
        disable_tqdm=True,
    )
