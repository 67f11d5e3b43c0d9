"""Holds a training to `rollouts.spending_cap`. Only a model that plays the user costs anything."""

import threading
from pathlib import Path
from typing import Any

from transformers import TrainerCallback

from redraft_core.costs.spending import SpendingMeter
from redraft_core.store.run import MANIFEST
from redraft_tasks.settings import RunSettings
from redraft_train.job import EPISODES, EPISODES_PREFIX


class SpendingCap(TrainerCallback):  # type: ignore[misc]
    """It acts between steps, where every rank finds the same records and the step can be saved."""

    def __init__(self, rollouts: RunSettings, folder: Path, stop: threading.Event) -> None:
        self._settings = rollouts.model_copy(update={"input_price": 0, "output_price": 0})
        self._episodes, self._stop = folder / EPISODES, stop
        self.meter = SpendingMeter(rollouts.spending_cap)
        self.meter.count(self._episodes, self._settings)  # Refuses a role without prices.

    def on_train_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        for step in range(1, state.global_step + 1):
            self._count(step)
        if state.global_step < state.max_steps:
            self.meter.stop_if_at_cap()

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self._count(state.global_step)
        if self.meter.is_at_cap and state.global_step < state.max_steps:
            self._stop.set()

    def _count(self, step: int) -> None:
        for manifest in self._episodes.glob(f"{EPISODES_PREFIX}{step}/*/{MANIFEST}"):
            self.meter.count(manifest.parent, self._settings)
