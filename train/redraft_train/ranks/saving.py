"""Saves steps whole, keeps the newest few, and saves one when the job is told to stop."""

import os
import shutil
import threading
from pathlib import Path
from typing import Any

import torch
from transformers import TrainerCallback

from redraft_train.job import STEP_PREFIX, STEPS, saved_steps
from redraft_train.settings import TrainSettings


def unfinished_saves(folder: Path) -> Path:
    """Where the trainer writes. Nothing in it is ever read."""
    return folder / STEPS / ".partial"


class Saver(TrainerCallback):  # type: ignore[misc]
    def __init__(self, folder: Path, settings: TrainSettings, stop: threading.Event) -> None:
        self._folder, self._settings, self._stop = folder, settings, stop

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        # A signal may reach one rank alone, and all must save the same step.
        stop = torch.tensor(int(self._stop.is_set()), device=args.device)
        if args.world_size > 1:
            torch.distributed.all_reduce(stop)
        control.should_training_stop |= bool(stop)
        is_due = state.global_step % self._settings.save_steps == 0
        control.should_save = is_due or control.should_training_stop

    def on_save(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        partial = unfinished_saves(self._folder)
        written = partial / f"{STEP_PREFIX}{state.global_step}"
        _wait_for_all_ranks(args)
        if args.local_process_index == 0:
            _flush(written)
        _wait_for_all_ranks(args)
        if args.process_index == 0:
            written.rename(partial.parent / written.name)
            saved = list(saved_steps(self._folder).values())
            for older in saved[: -self._settings.keep_checkpoints]:
                shutil.rmtree(older.rename(partial / older.name))
        _wait_for_all_ranks(args)


def _wait_for_all_ranks(args: Any) -> None:
    if args.world_size > 1:
        torch.distributed.barrier()


def _flush(folder: Path) -> None:
    """Or a power cut could lose this step after the one before it has gone."""
    for path in filter(Path.is_file, folder.rglob("*")):
        with path.open("rb") as file:
            os.fsync(file.fileno())
