"""Settings for On-Policy Reflective Policy Optimization."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, NonNegativeFloat, PositiveInt, field_validator, model_validator

from redraft_core.base.errors import UsageError
from redraft_core.settings.traits import ComparedAs, Trait
from redraft_tasks.contamination.settings import Decontamination
from redraft_tasks.settings import RunSettings
from redraft_train.settings import TrainSettings

MOST_EPISODES = 10**7
USER_ENDPOINT = "ORPO_USER_ENDPOINT"
"""The variable that tells a node's ranks where it serves the checkpoint that plays the user."""
_UNSET_AS_BEFORE = ComparedAs(lambda share: share or 0.4)
"""The checksums of recipes' finished stages hold the former default."""
_NOT_IN_ROLLOUTS = {
    **dict.fromkeys(["model", "base_url", "api", "api_key_env"], "The model in training plays."),
    **dict.fromkeys(
        ["compact_at", "control", "strategy", "width"], "An episode must be one growing context."
    ),
    **dict.fromkeys(["seeds", "independent_budgets"], "Set group_size."),
    "tool_format": "Episodes are written by the chat template that the model is trained with.",
    "conditions": "Set noisy_share.",
    "skills": "No episode sees a skill. Give the library as --skills.",
    "extra_body": "Only temperature and top_p shape the sampling.",
    "max_cost": "The policy's tokens have no price. For the user's model, set spending_cap.",
    "ray": "Each rank plays its own episodes.",
    "gpu_ids": "The GPUs are the training's.",
}


class OrpoSettings(TrainSettings):
    steps: PositiveInt = 100
    """How many updates to make. Each learns from `batch_size` new episodes."""
    group_size: Annotated[int, Field(ge=2)] = 8
    """How many episodes are played on one task. Their rewards are compared with each other."""
    noisy_share: Annotated[float, Field(ge=0, le=1)] = 0.25
    """The share of each group's episodes on a tool task that meet the noise that `rollouts`
    sets."""
    kl_weight: NonNegativeFloat = 0.01
    """The weight of the KL penalty, which keeps the model near the one that it started from."""
    distillation_weight: NonNegativeFloat = 0.01
    """The weight of the term that draws the model towards what it would do if it had read its
    skills. 0 turns that off."""
    gate_sharpness: NonNegativeFloat = 5
    """How strongly that term favours the tokens that the skills make more likely. 0 treats all
    tokens alike."""
    generation_share: Annotated[
        Annotated[float, Field(gt=0, lt=1)] | None, Trait.MAY_CHANGE, _UNSET_AS_BEFORE
    ] = None
    """The share of each GPU's memory that vLLM takes while episodes are played. Default: what
    `redraft train plan` finds."""
    rollouts: RunSettings = RunSettings()
    """How episodes are played, with the keys of a run, such as `faults` and `rounds`."""
    generation_gpus: Annotated[PositiveInt, Trait.MAY_CHANGE, Trait.ADDED] = 1
    """How many GPUs of a node share one copy of vLLM's weights, by tensor parallelism."""
    max_sampler_ratio: Annotated[Annotated[float, Field(ge=1)] | None, Trait.ADDED] = 2
    """vLLM and the trainer give a token slightly different probabilities, so its loss is weighted
    by their ratio. This is the largest such weight. `null` turns the correction off."""
    decontamination: Annotated[Decontamination, Trait.MAY_CHANGE, Trait.ADDED] = Decontamination()
    """How tasks that match a benchmark are left out. It takes a dataset's `max_similarity`,
    `max_overlap`, `data_root`, `benchmark_data` and `allow_benchmarks`."""
    reward: Annotated[Literal["score", "progress"], Trait.ADDED] = "score"
    """The reward on a tool task. `score` is 1 if all its checks pass, and otherwise 0. `progress`
    is the share of the checks that failed at the start and pass now."""

    @field_validator("rollouts")
    @classmethod
    def _playable(cls, rollouts: RunSettings) -> RunSettings:
        for key in _NOT_IN_ROLLOUTS.keys() & rollouts.model_dump(exclude_defaults=True).keys():
            raise ValueError(f"'{key}' does not belong here. {_NOT_IN_ROLLOUTS[key]}")
        if rollouts.temperature == 0:
            raise ValueError(
                "at temperature 0, the episodes of a group could not differ. Raise the temperature."
            )
        return rollouts

    @model_validator(mode="after")
    def _groups_are_whole(self) -> Self:
        if self.batch_size % self.group_size:
            raise ValueError(
                "batch_size counts episodes, and must be a multiple of group_size, but they are "
                f"{self.batch_size} and {self.group_size}. Change one of them."
            )
        if self.steps * self.batch_size > MOST_EPISODES:
            raise ValueError(
                f"steps times batch_size is over {MOST_EPISODES:,} episodes. Lower one."
            )
        if self.noisy_share and not self.noisy_episodes:
            raise ValueError("noisy_share of group_size rounds to no episode. Raise one, or set 0.")
        return self

    def require_enough(self, tasks: int) -> None:
        if tasks < self.groups:
            raise UsageError(
                f"A step of ORPO needs {self.groups} tasks (batch_size over group_size), and "
                f"there {'is' if tasks == 1 else 'are'} {tasks}. Add tasks, or lower batch_size."
            )

    def generating(self, share: float | None, concurrency: int) -> Self:
        """As a job stores them. On a CPU there is no vLLM, and no share."""
        rollouts = self.rollouts.model_copy(update={"concurrency": concurrency})
        return self.model_copy(update={"generation_share": share, "rollouts": rollouts})

    @property
    def concurrency(self) -> int:
        """The most episodes that a rank may play at once."""
        is_set = "concurrency" in self.rollouts.model_fields_set
        return self.rollouts.concurrency if is_set else self.batch_size

    @property
    def groups(self) -> int:
        return self.batch_size // self.group_size

    @property
    def noisy_episodes(self) -> int:
        return round(self.group_size * self.noisy_share)

    @property
    def sampled_with(self) -> dict[str, Any]:
        return {
            "temperature": self.rollouts.temperature or 1.0,
            "top_p": self.rollouts.top_p or 1.0,
        }
