"""How a case spends its rounds."""

import math
from pathlib import Path
from typing import Annotated, Literal, get_args

from pydantic import (
    Field,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    ValidationInfo,
    field_validator,
)

from redraft_core.base.files import LIBRARY
from redraft_core.loop.stopping import StoppingRule
from redraft_core.settings.base import Commas
from redraft_core.settings.traits import Trait

Control = Literal["restart", "blind"]
StrategyName = Literal["chain", "parallel", "greedy", "adaptive", "reflexion"]
STRATEGIES: tuple[StrategyName, ...] = get_args(StrategyName)
WITH_WIDTH = "parallel", "greedy"
Count = Annotated[int, Field(gt=0, le=100_000)]


class BaselineSetting(StoppingRule):
    """Apart from the loop's other settings, because stored runs have this key earlier."""

    baseline_first: bool | None = None
    """Tell the agent to hand in a simple solution first. It is on in `synth rollouts`, except for
    research tasks, and otherwise off."""


class LoopSettings(BaselineSetting):
    rounds: Annotated[tuple[Count, ...], Commas, Trait.MAY_CHANGE, Trait.VARIES_BY_ARM] = (4,)
    """How many rounds the agent gets. `1,2,4,8` runs 8 rounds once, and reports the score at each
    of those budgets."""
    strategy: Annotated[StrategyName, Trait.ADDED, Trait.VARIES_BY_ARM] = "chain"
    """How the rounds are spent. `chain` revises one solution, and `parallel` several side by side.
    `greedy` builds on the best so far, and `adaptive` chooses between a new draft and any earlier
    one. `reflexion` starts afresh with notes on the earlier rounds."""
    width: Annotated[Count | None, Trait.ADDED, Trait.VARIES_BY_ARM] = Field(
        default=None, validate_default=True
    )
    """The number of chains under `--strategy parallel`, or of first drafts under `greedy`. Default:
    2."""
    independent_budgets: bool = False
    """Give each budget in `--rounds` a case of its own, so that the agent is never told of more
    rounds than are scored."""
    actions: Literal["tools", "reply"] = "tools"
    """How the agent hands in a solution: with `tools` by a tool call, and with `reply` as the last
    code block of its reply. `reply` suits models that cannot call tools."""
    # Where it changes a task's prompts, their checksum tells.
    wording: Annotated[
        Literal["full", "short"] | None, Trait.ADDED, Trait.MAY_CHANGE, Trait.VARIES_BY_ARM
    ] = None
    """`short` describes a table task in three sentences, for a tiny model that was trained on them.
    Default: `full`."""
    control: Annotated[Control | None, Trait.VARIES_BY_ARM] = None
    """Run a control, in which the agent cannot learn from feedback. `restart` begins each round
    afresh, and `blind` withholds the feedback."""
    calls_per_round: PositiveInt = 30
    """The most model calls in one round. The round then ends."""
    max_calls: PositiveInt | None = None
    """The most model calls in one case, counting the agent's and the reviewer's."""
    hours: PositiveFloat | None = None
    """The most hours for one case. Time lost to outages, queues or a stopped run does not count."""
    compact_at: NonNegativeInt = 0
    """Replace the conversation with notes once it has this many tokens. 0 never does."""
    plateau: NonNegativeInt = 0
    """After this many rounds without a gain, point the agent back to its best solution. 0 never
    does."""
    skills: Path | None = None
    """A folder of `SKILL.md` files that the agent may read, or for tool tasks the library from
    `redraft synth skills`."""

    @field_validator("rounds")
    @classmethod
    def _ascending(cls, budgets: tuple[int, ...]) -> tuple[int, ...]:
        if not budgets:
            raise ValueError("needs a number, or several such as 1,2,4,8.")
        return tuple(sorted(set(budgets)))

    @field_validator("width")
    @classmethod
    def _two_unless_given(cls, width: int | None, info: ValidationInfo) -> int | None:
        """It does not follow the budget, which may grow."""
        return width or (2 if info.data.get("strategy") in WITH_WIDTH else None)

    @field_validator("wording")
    @classmethod
    def _full_is_the_default(cls, wording: str | None) -> str | None:
        return None if wording == "full" else wording

    @property
    def skill_folder(self) -> Path | None:
        return None if self.skill_library else self.skills

    @property
    def skill_library(self) -> Path | None:
        """The library's file, also if `skills` names the folder that `synth skills` made."""
        places = (self.skills, self.skills / LIBRARY) if self.skills else ()
        return next(filter(Path.is_file, places), None)

    @property
    def strategy_label(self) -> str:
        """Empty for the usual chain."""
        width = f" width {self.width}" if self.width else ""
        return "" if self.strategy == "chain" else self.strategy + width

    @property
    def steers_by_feedback(self) -> bool:
        """The strategy itself reads the feedback, which so cannot be withheld."""
        return self.strategy not in ("chain", "parallel")

    @property
    def rounds_to_a_hint(self) -> int:
        """`plateau`, or 0 where the agent knows of no best round to go back to."""
        return 0 if self.control or self.strategy == "reflexion" else self.plateau

    @property
    def seconds(self) -> float:
        return self.hours * 3600 if self.hours else math.inf

    @property
    def budget(self) -> int:
        return self.rounds[-1]
