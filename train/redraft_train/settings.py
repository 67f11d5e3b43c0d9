"""Settings for supervised fine-tuning."""

from typing import Annotated, Any

from pydantic import Field, PositiveFloat, PositiveInt

from redraft_core.config import Settings
from redraft_core.settings import Sampling


class SftSettings(Settings):
    base_model: str
    """A Hugging Face model, a folder, or `random-qwen3.8` for the tiny test model."""
    epochs: PositiveFloat = 1
    learning_rate: PositiveFloat = 1e-4
    batch_size: PositiveInt = 1
    gradient_accumulation: PositiveInt = 1
    lora_rank: Annotated[int, Field(ge=0)] = 16
    """LoRA on every linear layer. 0 trains all weights."""
    max_length: PositiveInt = 8192
    activation_checkpointing: bool = False
    drop_reasoning: bool = False
    """Train without the teacher's reasoning, for a model whose template has no place for it."""
    template_kwargs: dict[str, Any] = Field(default_factory=dict)
    """Arguments of the chat template. They travel with the checkpoint, and `serve` applies them."""
    sampling: Sampling = Sampling()
    """The served checkpoint's defaults."""
    save_steps: PositiveInt = 50
    seed: int = 0
