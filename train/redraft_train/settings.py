"""Settings of any training, and those of supervised fine-tuning."""

from typing import Annotated, Any, Literal, Self

from pydantic import (
    BeforeValidator,
    Field,
    NonNegativeFloat,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

from redraft_core.base.errors import UsageError
from redraft_core.base.tracking import Project
from redraft_core.models.settings import Sampling
from redraft_core.settings.base import Settings
from redraft_core.settings.traits import Trait

LARGEST_BATCH = 2**16


def _digits_as_number(value: Any) -> Any:
    """A variable gives text, which pydantic converts for every type but a Literal."""
    return int(value) if isinstance(value, str) and value.isdecimal() else value


class TrainSettings(Settings):
    base_model: str
    """The model to start from: a Hugging Face model, a folder, or `random-qwen3.8` for the tiny
    test model."""
    learning_rate: PositiveFloat = 1e-4
    """AdamW's learning rate, as it is after the warm-up."""
    schedule: Literal["linear", "cosine", "constant"] = "linear"
    """How the learning rate falls after its warm-up."""
    warmup_share: Annotated[float, Field(ge=0, lt=1)] = 0.05
    """The share of the steps over which the learning rate rises."""
    weight_decay: NonNegativeFloat = 0
    """AdamW's weight decay."""
    batch_size: Annotated[int, Field(gt=0, le=LARGEST_BATCH)] = 1
    """The sequences in one step, over all GPUs."""
    micro_batch_size: Annotated[PositiveInt, Trait.MAY_CHANGE] = 1
    """The sequences that one GPU takes at once. Gradients accumulate until they cover
    `batch_size`."""
    lora_rank: Annotated[int, Field(ge=0, le=2**16)] = 16
    """The rank of LoRA, which adapts every linear layer but the head. 0 trains all weights
    instead."""
    max_length: Annotated[int, Field(gt=0, le=2**24)] = 8192
    """The most tokens in one sequence."""
    zero_stage: Annotated[Literal[0, 2, 3], BeforeValidator(_digits_as_number)] = 0
    """The stage of DeepSpeed's ZeRO. `2` divides the gradients and the optimizer among the GPUs,
    and `3` the weights too. `0` uses no ZeRO."""
    offload_optimizer: bool = False
    """Keep the optimizer in the host's memory. It needs `zero_stage` 2 or 3."""
    activation_checkpointing: Annotated[bool, Trait.MAY_CHANGE] = False
    """Save GPU memory by computing each layer again in the backward pass."""
    offload_activations: Annotated[bool, Trait.MAY_CHANGE] = False
    """With `activation_checkpointing`, keep each layer's input in the host's memory."""
    template_kwargs: dict[str, Any] = Field(default_factory=dict)
    """Arguments of the chat template, such as `{enable_thinking: false}`. The checkpoint stores
    them, and `redraft serve` applies them."""
    sampling: Sampling = Sampling()
    """The `temperature` and `top_p` that the checkpoint is served with by default."""
    save_steps: Annotated[PositiveInt, Trait.OPERATIONAL] = 50
    """Save after every so many steps."""
    keep_checkpoints: Annotated[PositiveInt, Trait.MAY_CHANGE] = 1
    """How many saved steps to keep."""
    wandb_project: Annotated[Project | None, Trait.MAY_CHANGE] = None
    """Log the training to this Weights & Biases project."""
    check_memory: Annotated[bool, Trait.MAY_CHANGE] = True
    """Refuse to start if `redraft train plan` estimates that the training will not fit in
    memory."""
    seed: Annotated[int, Field(ge=0, lt=2**31)] = 0
    """The seed for the order of the data, and for LoRA's first weights."""

    @model_validator(mode="after")
    def _parts_agree(self) -> Self:
        if self.batch_size % self.micro_batch_size:
            raise ValueError(
                f"batch_size must be a multiple of micro_batch_size, and they are "
                f"{self.batch_size} and {self.micro_batch_size}. Change one of them."
            )
        if self.offload_optimizer and not self.zero_stage:
            raise ValueError(
                "offload_optimizer needs zero_stage 2 or 3. Set that, or set "
                "offload_optimizer to false."
            )
        if self.offload_activations and not self.activation_checkpointing:
            raise ValueError(
                "offload_activations needs activation_checkpointing. Set that to true, or set "
                "offload_activations to false."
            )
        return self

    @property
    def lora_alpha(self) -> int:
        return 2 * self.lora_rank

    @property
    def gpus_per_sequence(self) -> int:
        return 1

    @property
    def is_qlora(self) -> bool:
        return False

    def usable_gpus(self, offered: int, nodes: int) -> int:
        """The most GPUs on each node among which a batch can be shared."""
        degree = self.gpus_per_sequence
        shares = degree * self.batch_size // self.micro_batch_size
        usable = (
            n for n in range(offered, 0, -1) if shares % (n * nodes) == n * nodes % degree == 0
        )
        return next(usable, 1)

    def accumulation(self, ranks: int) -> int:
        """How many micro-batches each rank takes in one step."""
        if ranks % (degree := self.gpus_per_sequence):
            raise UsageError(
                f"The GPUs ({ranks}) must be a multiple of context_parallel ({degree}). "
                "Change it, or --gpus."
            )
        at_once = ranks // degree * self.micro_batch_size
        if self.batch_size % at_once:
            nearest = max(1, round(self.batch_size / at_once)) * at_once
            shared = f", over context_parallel ({degree})" if degree > 1 else ""
            raise UsageError(
                f"batch_size ({self.batch_size}) must be a multiple of the GPUs ({ranks}) times "
                f"micro_batch_size ({self.micro_batch_size}){shared}. "
                f"Try --set batch_size={nearest}."
            )
        return self.batch_size // at_once


class SftSettings(TrainSettings):
    epochs: Annotated[float, Field(ge=0.001, le=1000)] = 1
    """How many passes to make over the dataset. It may be a fraction."""
    packing: bool = False
    """Join short sequences up to `max_length`. Redraft does so only if a test shows that the model
    keeps them apart."""
    drop_reasoning: bool = False
    """Train without the teacher's reasoning, for a model whose template has no place for it."""
    validate_steps: Annotated[PositiveInt | None, Trait.MAY_CHANGE] = None
    """Compute the validation loss after every so many steps. Default: only at the end."""
    context_parallel: Annotated[int | None, Field(gt=0, le=1024), Trait.OPERATIONAL] = None
    """How many GPUs share each sequence, so that long ones fit. Default: the fewest that leave
    enough memory."""
    quantize_base: Annotated[bool, Trait.ADDED] = False
    """Use QLoRA, which holds the frozen base model in four bits while LoRA trains."""

    @model_validator(mode="after")
    def _own_parts_agree(self) -> Self:
        if self.packing and self.gpus_per_sequence > 1:
            raise ValueError(
                "packing does not work with context_parallel above 1. Set packing to false, or "
                "context_parallel to 1."
            )
        if self.quantize_base and (self.zero_stage or not self.lora_rank):
            raise ValueError(
                "quantize_base needs a lora_rank above 0, and zero_stage 0. Set those, or set "
                "quantize_base to false."
            )
        return self

    @property
    def gpus_per_sequence(self) -> int:
        return self.context_parallel or 1

    @property
    def is_qlora(self) -> bool:
        return self.quantize_base
