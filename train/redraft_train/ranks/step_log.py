"""Shows each step on the terminal and, if asked, in Weights & Biases."""

import math
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from transformers import TrainerCallback

from redraft_core.base.console import notify, progress
from redraft_core.base.errors import Failure
from redraft_core.base.tracking import wandb_run
from redraft_train.job import LOGS, Job

Send = Callable[[dict[str, Any]], object]
_SIGNS_OF_DIVERGENCE = "loss", "grad_norm", "validation_loss"
_ORPO_MEASURES = "reward_clean", "reward_noisy", "differing_groups", "kl", "gate"


class StepLog(TrainerCallback):  # type: ignore[misc]
    def __init__(self, stack: ExitStack, send: Send | None = None) -> None:
        self._stack, self._send = stack, send
        self._advance: Callable[..., None]

    def on_train_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        if state.is_world_process_zero:
            steps = progress("training steps", state.max_steps, state.global_step)
            self._advance = self._stack.enter_context(steps)

    def on_log(self, args: Any, state: Any, control: Any, logs: Any, **_: Any) -> None:
        # This comes before the step is saved. ZeRO skips a bad update, and logs an infinite norm.
        if not all(math.isfinite(logs.get(key, 0)) for key in _SIGNS_OF_DIVERGENCE):
            raise Failure(
                "training",
                f"it diverged at step {state.global_step}, and a resume would do the same. "
                "Lower learning_rate in a new --save-path. If a step was saved, you can go on "
                "from it: `redraft train export` it, and give that as --base-model.",
            )
        if not state.is_world_process_zero:
            return
        if "reward" in logs:
            shown = (f"{name} {logs[name]:.3f}" for name in _ORPO_MEASURES if name in logs)
            self._advance(", ".join(shown).replace("_", " "))
        elif "loss" in logs:
            mfu = f", MFU {logs['mfu']:.1%}" if "mfu" in logs else ""
            self._advance(
                f"loss {logs['loss']:.3f}, {logs['tokens_per_second']:,.0f} tokens/s{mfu}"
            )
        elif "validation_loss" in logs:
            notify(f"Validation loss at step {state.global_step}: {logs['validation_loss']:.3f}")
        if self._send:
            self._send({**logs, "step": state.global_step})


@contextmanager
def wandb_log(job: Job, folder: Path) -> Iterator[Send]:
    """One run for the training, however often it resumes."""
    home, project = folder.resolve(), str(job.parsed.wandb_project)
    config = {**job.settings, "ranks": job.ranks, "stand_in": job.stand_in, **job.counts}
    identity = [str(home), job.definition]
    with wandb_run(project, home.name, identity, config, folder / LOGS, "step") as run:
        yield run.log
