"""A recipe: the settings of every stage of the pipeline."""

from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, field_validator, model_validator

from redraft_core.config import Settings, split_commas
from redraft_core.settings import Backend, Control, RunSettings
from redraft_serving.settings import Port, ServeSettings
from redraft_synth.settings import DatasetSettings, TaskSettings
from redraft_train.settings import SftSettings


class TaskSource(TaskSettings):
    path: Path | None = None
    """A folder of your own tasks, in place of the built-in tables."""


class RecipeEval(RunSettings):
    controls: Annotated[tuple[Control, ...], BeforeValidator(split_commas)] = ("restart", "blind")


class RecipeServe(ServeSettings):
    port: Port = 0


class Recipe(Settings):
    backend: Backend = "bubblewrap"
    train_tasks: TaskSource
    eval_tasks: TaskSource
    rollouts: RunSettings = RunSettings()
    dataset: DatasetSettings = DatasetSettings()
    train: SftSettings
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
        if self.rollouts.actions != self.eval.actions:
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


SETTINGS_NAMES = frozenset(
    name
    for kind in (Recipe, RunSettings, TaskSettings, DatasetSettings, SftSettings, ServeSettings)
    for name in kind.model_fields
)
"""Every key that an environment variable may set."""
