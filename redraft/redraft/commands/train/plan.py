"""`train plan`."""

from pathlib import Path
from typing import Annotated, Self

from cyclopts import Parameter
from pydantic import Field, field_validator, model_validator

from redraft.commands.flags.common import AsFlags, Assignments, BaseModel, MaxLength, Preset
from redraft.commands.output import RUNS, Json, print_result
from redraft.commands.train.presets import training_settings
from redraft_core.base.errors import UsageError
from redraft_core.settings.base import Settings
from redraft_core.store.checkpoint import require_train_extra
from redraft_train.installed import visible_gpus
from redraft_train.plan.estimate import ASSUMED_MFU, make_plan
from redraft_train.plan.hardware import (
    PEAK_TFLOPS,
    USUAL_GPUS,
    Hardware,
    described,
    peak_flops,
    this_machine,
)
from redraft_train.plan.text import describe
from redraft_train.settings import SftSettings, TrainSettings

_Count = Annotated[int, Field(gt=0, le=100_000)]
_Size = Annotated[float, Field(ge=1, le=1_000_000)]


class Machines(Settings):
    gpus: _Count | None = None
    """The GPUs on each node. Default: as many as can share a batch, out of this machine's, or else
    out of 8."""
    nodes: _Count = 1
    """How many machines train together."""
    gpu_memory: _Size | None = None
    """The memory of one GPU in GB, as it is sold. Default: this machine's, or else 80."""
    gpu_name: str | None = None
    """The kind of GPU, such as A100, for estimating the hours. It needs `--gpu-memory`. Default:
    H100, if the memory is 80 GB or more."""
    host_memory: _Size | None = None
    """The main memory of each node in GiB. Default: this machine's, or else 128 for each GPU."""
    mfu: Annotated[float, Field(ge=0.001, le=1)] = ASSUMED_MFU
    """The share of the GPUs' peak speed that the training reaches. A real training's log shows
    it."""

    @field_validator("gpu_name")
    @classmethod
    def _has_a_known_speed(cls, name: str | None) -> str | None:
        if name and not peak_flops(name):
            raise ValueError(f"speeds are known for {', '.join(PEAK_TFLOPS)}.")
        return name

    @model_validator(mode="after")
    def _a_name_tells_no_size(self) -> Self:
        if self.gpu_name and not self.gpu_memory:
            raise ValueError("--gpu-name sets only the speed. Give --gpu-memory too.")
        return self

    def hardware(self, settings: TrainSettings) -> Hardware:
        """This machine, unless it lacks the GPUs or a flag describes another."""
        elsewhere = self.gpu_memory or self.host_memory
        if not elsewhere and (here := visible_gpus()) >= (self.gpus or 1):
            taken = self.gpus or settings.usable_gpus(here, self.nodes)
            return this_machine(taken, self.nodes, RUNS)
        usable = settings.usable_gpus(
            settings.gpus_per_sequence if settings.is_qlora else USUAL_GPUS, self.nodes
        )
        # None for the usual number, which the plan then lists as assumed.
        gpus = self.gpus or (usable if usable < USUAL_GPUS else None)
        return described(gpus, self.nodes, self.gpu_memory, self.gpu_name, self.host_memory)


def plan(
    preset: Preset,
    /,
    *,
    machines: Annotated[Machines | None, AsFlags] = None,
    max_length: MaxLength = None,
    dataset: Annotated[
        Path | None,
        Parameter(
            help="A dataset, to plan for the lengths of its rows. This fetches the base model's "
            "tokenizer."
        ),
    ] = None,
    base_model: BaseModel = None,
    overrides: Assignments = (),
    json: Json = False,
) -> None:
    settings = training_settings(preset, overrides, base_model, max_length)
    require_train_extra()
    lengths: dict[str, list[int]] = {}
    if dataset:
        if not isinstance(settings, SftSettings):
            raise UsageError("ORPO plays its own episodes. Drop --dataset.")
        from redraft_train.data.tokens import sequence_lengths

        lengths = sequence_lengths(dataset, settings)
    machines = machines or Machines()
    trained, validated = lengths.get("train"), lengths.get("validation", ())
    made = make_plan(settings, machines.hardware(settings), trained, validated, mfu=machines.mfu)
    print_result(json, made, describe(made))
