"""Settings for making a dataset."""

from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import (
    Field,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

from redraft_core.costs.prices import prices_of
from redraft_core.models.settings import Role, Servable, TokenPrices
from redraft_core.settings.base import Pairs, Settings, expanded
from redraft_core.settings.traits import Trait
from redraft_synth.settings import Points
from redraft_tasks.contamination.settings import Decontamination, Share

TrainOn = Literal["progress", "kept", "everything", "solutions"]
PRICE_FLAGS = "--reviewer.input-price and --reviewer.output-price"


class Reviewer(Servable, TokenPrices):
    model: str | None = None
    """The reviewer's name at its endpoint."""
    base_url: Annotated[str | None, Trait.OPERATIONAL] = None
    """The reviewer's OpenAI-compatible address."""
    api_key_env: Annotated[str | None, Trait.OPERATIONAL] = None
    """The name of the environment variable that holds the reviewer's key."""

    def endpoint(self) -> Role | None:
        return Role.parse(self.model_dump(), "The reviewer") if self.model else None


class _Thresholds(Settings):
    min_score: Points = 10
    """Leave out a trajectory whose final grade is below this."""
    min_share_of_best: Annotated[float, Field(ge=0, le=1)] = 0.8
    """Leave out a trajectory whose final grade is below this share of the best one on the same
    task."""
    gain_margin: Points = 0.1
    """A round counts as a gain if its feedback beats the last gain's by more than this many points,
    and by more than the task's noise."""
    strong_share: Annotated[float, Field(ge=0)] = 0.9
    """Keep a trajectory that never gained if it has this share of the reference solution's
    grade."""
    strong_score: Points = 50
    """Keep a trajectory that never gained if it has this grade, on a task without a reference
    solution."""
    max_repeats: PositiveInt = 3
    """Leave out a trajectory that repeats one solution, or one cycle of calls, more often than
    this."""
    max_invalid_rounds: PositiveInt = 3
    """Leave out a trajectory that never gained, and that ends in more invalid rounds than this."""
    built_on_share: Share = 0.5
    """Train on a round without a gain if the next gain keeps this share of the lines that it
    added."""
    finish_patience: NonNegativeInt = 2
    """Train on the agent's decision to finish if it follows this many rounds without a gain, or
    comes at the top score."""
    missing_reasoning: Literal["mask", "drop", "keep"] | None = None
    """What to train on in a turn without reasoning: with `mask` its action alone, with `drop`
    nothing, and with `keep` all of it. Default: `mask`, but you must choose if the teacher hid its
    reasoning."""


# The last base's keys come first. Stored checksums hold their order.
class DatasetSettings(Decontamination, _Thresholds):
    validation_share: Annotated[float, Field(ge=0, lt=1)] = 0.1
    """The share of the tasks' sources whose rows are held out for validation."""
    mix: Annotated[Pairs, Trait.LOCAL] = ()
    """Other data to mix in, as `PATH=SHARE`. That share of the training rows then comes from this
    JSONL file of chats, or this research run."""
    reviewer: Reviewer = Reviewer()
    """A model that reads each row, and may overrule which turns are trained on. It takes `model`,
    `base_url`, `api_key_env` and prices, or a `checkpoint`."""
    spending_cap: Annotated[PositiveFloat | None, Trait.OPERATIONAL] = None
    """Stop when the reviewer has cost this much, counting earlier resumes."""
    train_on: Annotated[TrainOn, Trait.ADDED] = "progress"
    """`progress` trains on the useful turns of the kept trajectories. For comparisons, `kept` takes
    all their turns, `everything` all trajectories, and `solutions` only the final code."""
    max_rows_per_task: Annotated[PositiveInt | None, Trait.ADDED] = None
    """The most rows from one task. Its best trajectories come first."""
    min_final_score: Annotated[Points | None, Trait.ADDED] = None
    """Keep an imported trajectory that has only a final score, if that score is at least this."""

    @model_validator(mode="after")
    def _parts_agree(self) -> Self:
        try:
            shares = list(self.mix_shares.values())
        except ValueError:
            shares = [0]
        if len(shares) < len(self.mix) or not (all(s > 0 for s in shares) and sum(shares) < 1):
            raise ValueError(
                "mix takes PATH=SHARE, such as chat.jsonl=0.2. Name each path once, with shares "
                "above 0 that add up to less than 1."
            )
        given = self.reviewer
        is_whole = given.checkpoint or (given.model and given.base_url)
        if any(given.model_dump().values()) and not is_whole:
            raise ValueError(
                "a reviewer needs both reviewer.model and reviewer.base_url. Give both, or give "
                "reviewer.checkpoint."
            )
        given.endpoint()
        if is_whole and self.train_on != "progress":
            raise ValueError(
                f"a reviewer chooses the turns to train on, and so does train_on: {self.train_on}. "
                "Leave out one of the two."
            )
        if self.spending_cap and given.model and not prices_of(given):
            raise ValueError(
                "a spending cap needs prices per million tokens, 0 for a free endpoint. "
                f"Set {PRICE_FLAGS}."
            )
        return self

    @property
    def selects(self) -> bool:
        return self.train_on != "everything"

    @property
    def mix_shares(self) -> dict[Path, float]:
        pairs = (pair.rsplit("=", 1) for pair in self.mix)
        return {expanded(path): float(share) for path, share in pairs}
