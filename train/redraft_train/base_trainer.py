"""What the trainers of fine-tuning and of ORPO share."""

from typing import Any

import transformers
from peft import LoraConfig

from redraft_train.settings import TrainSettings


class BaseTrainer(transformers.Trainer):  # type: ignore[misc]
    """How each of our trainings logs and saves."""

    control: Any

    def record_logs(self, logs: dict[str, float]) -> None:
        self.state.log_history.append({**logs, "step": self.state.global_step})
        self.control = self.callback_handler.on_log(self.args, self.state, self.control, logs)

    def save_model(self, output_dir: str, _internal_call: bool = False) -> None:
        """ZeRO's shards hold the weights already.

        The names stay those of the model in memory: the trainer resumes by name, and says nothing
        when it finds none.
        """
        if self.args.should_save and not self.is_deepspeed_enabled:
            self.model.save_pretrained(output_dir, save_original_format=False)


def lora_config(settings: TrainSettings) -> Any:
    if not (rank := settings.lora_rank):
        return None
    return LoraConfig(
        r=rank, lora_alpha=settings.lora_alpha, target_modules="all-linear", task_type="CAUSAL_LM"
    )
