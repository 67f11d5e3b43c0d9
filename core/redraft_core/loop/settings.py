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
    """Ask for a simple baseline first. Default: in `synth rollouts`, except for research."""


class LoopSettings(BaselineSetting):
    rounds: Annotated[tuple[Count, ...], Commas, Trait.MAY_CHANGE, Trait.VARIES_BY_ARM] = (4,)
    """The round budget. 1,2,4,8 runs to 8 once and reports those budgets."""
    strategy: Annotated[StrategyName, Trait.ADDED, Trait.VARIES_BY_ARM] = "chain"
    """How the rounds are spent: in one chain, in several, on a tree, or afresh with lessons."""
    width: Annotated[Count | None, Trait.ADDED, Trait.VARIES_BY_ARM] = Field(
        default=None, validate_default=True
    )
    """The chains of `parallel`, or the first drafts of `greedy`. Default: 2."""
    independent_budgets: bool = False
    """Run each budget on its own, so that the agent never expects more rounds than count."""
    actions: Literal["tools", "reply"] = "tools"
    """How a candidate is handed in: by a tool call, or as the reply's last code block."""
    # Where it changes a task's prompts, their checksum tells.
    wording: Annotated[
        Literal["full", "short"] | None, Trait.ADDED, Trait.MAY_CHANGE, Trait.VARIES_BY_ARM
    ] = None
    """`short` briefs a table task in three sentences, for a tiny model that is trained on them."""
    control: Annotated[Control | None, Trait.VARIES_BY_ARM] = None
    """`restart` begins each round afresh; `blind` withholds the feedback."""
    calls_per_round: PositiveInt = 30
    """Model calls after which a round ends without a candidate."""
    max_calls: PositiveInt | None = None
    """Calls by the agent and the reviewer after which a case ends."""
    hours: PositiveFloat | None = None
    """Time after which a case ends. Outages, queues and downtime do not count."""
    compact_at: NonNegativeInt = 0
    """Tokens at which the context is replaced by notes. 0 never compacts."""
    plateau: NonNegativeInt = 0
    """Rounds without a gain, after which the agent is pointed back to its best. 0 never does."""
    skills: Path | None = None
    """A folder of SKILL.md files, which the agent may read, or for tool tasks a mined library."""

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
