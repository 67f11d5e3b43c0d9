"""What a recipe's jobs ask of Slurm."""

import re
from typing import Annotated, Any, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    StrictBool,
    ValidationError,
    field_validator,
    model_validator,
)

from redraft.stage_names import STAGES, TRAINING_STAGES, Stage
from redraft_core.settings.base import Settings
from redraft_core.settings.presets import merge
from redraft_core.settings.wording import explain

GPU_STAGES = "checks", *TRAINING_STAGES, "improve", "eval"
MOST_HOURS = 365 * 24
_RESERVED_OPTIONS = {
    **{"time": "hours", "nodes": "nodes", "cpus-per-task": "cpus", "signal": "save_minutes"},
    **dict.fromkeys(["ntasks", "ntasks-per-node", "array", "dependency", "no-requeue"], ""),
    **dict.fromkeys(["output", "error", "chdir"], ""),
}


def asks_for_gpus(option: str) -> bool:
    return option == "gres" or "gpu" in option


def _one_line(text: str) -> str:
    if not text.isprintable():
        raise ValueError("must be one line, as it goes into the job's script.")
    return text


_Line = Annotated[str, AfterValidator(_one_line)]


class JobSettings(Settings):
    partition: _Line | None = None
    """The partition to submit to. Default: Slurm's."""
    account: _Line | None = None
    """The account to charge. Default: Slurm's."""
    qos: _Line | None = None
    """The quality of service to ask for. Default: Slurm's."""
    hours: Annotated[float, Field(gt=0, le=MOST_HOURS)] = 24
    """A job's time limit in hours. At the limit, the job saves its work and is queued again."""
    save_minutes: PositiveFloat = 20
    """How many minutes before the limit a job is told to save and stop."""
    requeues: NonNegativeInt = 60
    """How often one job may reach its limit and be queued again."""
    nodes: PositiveInt = 1
    """The nodes for the stages `train` and `orpo`. Other stages take one."""
    gpus: NonNegativeInt = 0
    """The GPUs on each node, for the stages `checks`, `train`, `improve`, `orpo` and `eval`."""
    cpus: PositiveInt | None = None
    """The cores on each node. Default: the whole node."""
    memory_gib: PositiveInt | None = None
    """The memory on each node, in GiB. Default: all of it, unless you set `cpus`."""
    options: dict[str, StrictBool | _Line] = Field(default_factory=dict)
    """More options of `sbatch`, such as `{constraint: h100}`. Give `true` for an option that takes
    no value."""
    setup: Annotated[
        tuple[str, ...], BeforeValidator(lambda lines: [lines] if isinstance(lines, str) else lines)
    ] = ()
    """Shell lines that run first, such as `module load cuda`."""

    @field_validator("options")
    @classmethod
    def _none_reserved(cls, options: dict[str, bool | str]) -> dict[str, bool | str]:
        switches = {"true": True, "false": False}  # As a variable gives them.
        named = {
            key.lstrip("-").replace("_", "-"): switches.get(str(value), value)
            for key, value in options.items()
        }
        for key in named:
            if not re.fullmatch(r"[a-z][a-z-]+", key):
                raise ValueError(f"'{key}' is no long option of sbatch.")
            if key in _RESERVED_OPTIONS:
                instead = f": use {_RESERVED_OPTIONS[key]}" if _RESERVED_OPTIONS[key] else ""
                raise ValueError(f"'{key}' is Redraft's to set{instead}.")
        return named

    @model_validator(mode="after")
    def _has_time_to_work(self) -> Self:
        if 2 * self.save_minutes > 60 * self.hours:
            raise ValueError("save_minutes must be at most half of the time limit in hours.")
        return self


class SlurmSettings(JobSettings):
    """`gpus` is for the stages that need them, and `nodes` for the trainings."""

    stages: dict[Stage, dict[str, Any]] = Field(default_factory=dict)
    """Any of these keys for a single stage, as in `dataset: {partition: cpu}`."""

    @model_validator(mode="after")
    def _stages_are_valid(self) -> Self:
        for stage in sorted(STAGES, key=lambda each: each != "train"):  # Others take its settings.
            try:
                job = self.of(stage)
            except ValidationError as error:
                raise ValueError(f"stages.{stage}: {explain(error)}") from None
            if job.nodes > 1 and stage not in TRAINING_STAGES:
                raise ValueError(f"stages.{stage}: only a training takes several nodes. See `ray`.")
        return self

    def of(self, stage: Stage) -> JobSettings:
        shared = self.model_dump(exclude={"stages"})
        if stage in ("checks", "improve"):  # They try the training out, or repeat it.
            shared = merge(shared, self.stages.get("train", {}))
        if stage == "checks":
            hours = min(1, self.of("train").hours)
            shared |= {"hours": hours, "save_minutes": min(0.25, 30 * hours)}
        if stage not in GPU_STAGES:
            kept = {key: v for key, v in self.options.items() if not asks_for_gpus(key)}
            shared |= {"gpus": 0, "options": kept}
        shared |= {} if stage in TRAINING_STAGES else {"nodes": 1}
        return JobSettings.model_validate(merge(shared, self.stages.get(stage, {})))
