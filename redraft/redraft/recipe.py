"""A recipe: the settings of every stage of the pipeline."""

from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, field_validator, model_validator

from redraft.teachers import Teachers, for_rollouts, overrides
from redraft_core.config import Settings, split_commas
from redraft_core.settings import Backend, Control, Endpoint, RunSettings
from redraft_serving.settings import Port, ServeSettings
from redraft_synth.dataset.settings import DatasetSettings
from redraft_synth.settings import TaskSettings
from redraft_train.settings import SftSettings


class TaskSource(TaskSettings):
    path: Path | None = None
    """A folder of your own tasks, in place of the built-in ones."""


class RecipeEval(RunSettings):
    controls: Annotated[tuple[Control, ...], BeforeValidator(split_commas)] = ("restart", "blind")


class RecipeServe(ServeSettings):
    port: Port = 0


class Recipe(Settings):
    backend: Backend = "bubblewrap"
    train_tasks: TaskSource
    eval_tasks: TaskSource | None = None
    rollouts: RunSettings = RunSettings()
    teachers: Teachers = Field(default_factory=dict)
    dataset: DatasetSettings = DatasetSettings()
    train: SftSettings | None = None
    """Without it and `eval_tasks`, the recipe ends with the dataset."""
    serve: RecipeServe = RecipeServe()
    eval: RecipeEval = RecipeEval()

    @field_validator("rollouts", "eval")
    @classmethod
    def _nothing_that_would_be_ignored(cls, section: RunSettings, info: Any) -> RunSettings:
        refused = {
            "backend": "Set it at the top of the recipe.",
            "control": "List controls under eval.controls.",
        }
        if info.field_name == "eval":
            served = "A recipe evaluates the models that it serves; use `redraft eval` for others."
            refused |= dict.fromkeys(("model", "base_url", "api_key_env"), served)
        for key in refused.keys() & section.model_dump(exclude_defaults=True).keys():
            raise ValueError(f"'{key}' does not belong here. {refused[key]}")
        return section

    @model_validator(mode="after")
    def _stages_agree(self) -> Self:
        if (self.train is None) != (self.eval_tasks is None):
            raise ValueError(
                "train and eval_tasks go together. Leave both out for a dataset alone."
            )
        if self.train and self.rollouts.actions != self.eval.actions:
            raise ValueError(
                "rollouts.actions and eval.actions differ, so the model would be evaluated in a "
                "form that it was not trained in. Set both alike."
            )
        if self.eval.extra_body:
            raise ValueError(
                "eval.extra_body: the local server refuses or ignores further fields. "
                "Put template arguments in train.template_kwargs."
            )
        if (self.eval.max_output_tokens or 0) >= self.serve.cache_tokens:
            raise ValueError("eval.max_output_tokens must be below serve.cache_tokens.")
        self.eval.refuse_greedy_restarts(self.eval.controls)
        return self

    def rollout_settings(self) -> dict[str, RunSettings]:
        """For each teacher, by the name of its subfolder."""
        shared = self.rollouts.model_dump() | {"backend": self.backend}
        return {
            name: for_rollouts(RunSettings.parse(shared | overrides(teacher)))
            for name, teacher in (self.teachers or {"": Endpoint()}).items()
        }


SETTINGS_NAMES = frozenset(
    name
    for kind in (Recipe, RunSettings, TaskSettings, DatasetSettings, SftSettings, ServeSettings)
    for name in kind.model_fields
)
"""Every key that an environment variable may set."""
