"""The runs that mining and ReSFT derive from a policy's first run."""

from dataclasses import dataclass
from pathlib import Path

from redraft_core.costs.spending import SpendingMeter
from redraft_core.runner.batch import Batch
from redraft_core.runner.sources import ModelSource
from redraft_synth.rollouts.run import complete
from redraft_tasks.family import TasksByTrack
from redraft_tasks.planning import Wiring
from redraft_tasks.settings import RunSettings


@dataclass
class Runs:
    """All runs of one command, under one spending cap."""

    wiring: Wiring
    meter: SpendingMeter
    most_lost: float
    dataset: Path | None = None
    """The one that was made from them, if it is there already."""

    async def complete(self, *batches: Batch) -> None:
        await complete(batches, self.most_lost, self.dataset, self.meter)

    async def derived(
        self, tasks: TasksByTrack, settings: RunSettings, folder: Path, agent: ModelSource
    ) -> Batch:
        """Runs or resumes tasks that follow from other runs."""
        batch = self.wiring.batch(tasks, settings, folder, agent, is_derived=True)
        await self.complete(batch)
        return batch


def settings_of(batch: Batch) -> RunSettings:
    assert isinstance(batch.settings, RunSettings)
    return batch.settings
