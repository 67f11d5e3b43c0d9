"""How a run's cases are played."""

import re
from collections.abc import Collection
from typing import Annotated, Self

from pydantic import PositiveFloat, PositiveInt, field_validator, model_validator

from redraft_core.costs.prices import RunPrices
from redraft_core.costs.settings import CostSettings, OtherPrices
from redraft_core.loop.settings import WITH_WIDTH, Control, Count, LoopSettings
from redraft_core.loop.stopping import StoppingRule
from redraft_core.models.origin import Serving
from redraft_core.models.settings import Endpoint, ModelSettings
from redraft_core.settings.base import Settings
from redraft_core.settings.traits import Trait
from redraft_core.store.run import reported_budgets


class RunnerSettings(Settings):
    seeds: Annotated[Count, Trait.MAY_CHANGE, Trait.VARIES_BY_ARM] = 1
    """How many independent attempts each task gets."""
    concurrency: Annotated[PositiveInt, Trait.OPERATIONAL] = 8
    """How many cases (attempts at a task) run at once. If there is only one task, it is how many
    of its chains or drafts do."""
    spending_cap: Annotated[PositiveFloat | None, Trait.OPERATIONAL, Trait.JUDGING] = None
    """Stop when the command has cost this much, counting earlier resumes. It needs `--input-price`
    and `--output-price`."""
    ray: Annotated[str | None, Trait.OPERATIONAL] = None
    """Spread the cases over a running Ray cluster. Give `auto`, or its head's `HOST:PORT`."""

    @field_validator("ray")
    @classmethod
    def _running_cluster(cls, address: str | None) -> str | None:
        """Ray would take other words as an order to start a cluster."""
        if address is not None and not re.fullmatch(r"auto|[\w.-]+:\d{1,5}", address):
            raise ValueError("must be `auto` or the HOST:PORT of a running cluster's head.")
        return address


class BatchSettings(
    CostSettings, ModelSettings, RunnerSettings, LoopSettings, StoppingRule, OtherPrices, Endpoint
):
    """What every run reads, whatever its tasks are."""

    @model_validator(mode="after")
    def _parts_agree(self) -> Self:
        self.refuse_greedy_restarts([self.control])
        strategy = f"--strategy {self.strategy}"
        if self.control == "restart" and self.strategy != "chain":
            raise ValueError(
                f"--control restart begins every round afresh, which leaves {strategy} nothing to "
                "decide. Run the control without it; a report compares the two."
            )
        self.refuse_blind_steering([self.control])
        is_wide = self.strategy in WITH_WIDTH and self.width != 1
        if self.temperature == 0 and (is_wide or self.strategy == "adaptive"):
            raise ValueError(
                f"at temperature 0, all drafts of {strategy} would be the same. "
                "Raise the temperature."
            )
        if self.skills and self.actions == "reply":
            raise ValueError("skills are read through a tool, so they need --actions tools.")
        return self

    def refuse_greedy_restarts(self, controls: Collection[Control | None]) -> None:
        if self.temperature == 0 and "restart" in controls:
            raise ValueError(
                "at temperature 0, every restart would repeat the first round. "
                "Raise the temperature."
            )

    def refuse_blind_steering(self, controls: Collection[Control | None]) -> None:
        if "blind" in controls and self.steers_by_feedback:
            raise ValueError(
                f"the control blind withholds the feedback that --strategy {self.strategy} steers "
                "by. It goes with chain and parallel."
            )

    def as_control(self, control: Control | None) -> Self:
        """Restarts are the same whatever they are compared with."""
        plain = {"strategy": "chain", "width": None} if control == "restart" else {}
        return self.model_copy(update={"control": control, **plain})

    @property
    def cases_per_task(self) -> int:
        return self.seeds * (len(reported_budgets(self.rounds)) if self.independent_budgets else 1)

    def run_prices(self, cases: int, serving: Serving | None = None) -> RunPrices:
        return RunPrices(self, max(1, min(self.concurrency, cases)), serving)
