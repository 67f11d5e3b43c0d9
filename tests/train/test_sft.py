import json
from pathlib import Path

import pytest
import torch
from transformers import AutoModelForCausalLM

from redraft_core.errors import UsageError
from redraft_train import trainer
from redraft_train.base_models import RANDOM_MODEL, find_base
from redraft_train.settings import SftSettings
from redraft_train.sft import fine_tune

DATA = Path("data")
LORA = SftSettings(base_model=RANDOM_MODEL, learning_rate=1e-2, epochs=2, save_steps=2)


@pytest.fixture(autouse=True)
def _dataset(_own_folder_and_environment):
    DATA.mkdir()
    chats = [
        [{"role": "user", "content": "Count."}, {"role": "assistant", "content": "one " * n}]
        for n in (1, 2, 3)
    ]
    (DATA / "train.jsonl").write_text("\n".join(json.dumps({"messages": chat}) for chat in chats))


def weights(folder):
    return AutoModelForCausalLM.from_pretrained(folder).state_dict()


def test_lora_reaches_every_token_mixer_and_is_merged():
    info = fine_tune(DATA, LORA, Path("out"))
    base, tuned = weights(find_base(RANDOM_MODEL)), weights("out")
    changed = {name.split(".")[-2] for name in base if not torch.equal(base[name], tuned[name])}
    assert {"in_proj_qkv", "out_proj", "q_proj", "down_proj"} <= changed
    assert "embed_tokens" not in changed
    assert info.training["last_loss"] < info.training["first_loss"]
    assert "random" in info.stand_in


def test_interrupted_training_resumes_from_its_last_whole_step_to_the_same_weights(monkeypatch):
    fine_tune(DATA, LORA, Path("straight"))
    taken = []

    def count_and_interrupt_once(self, args, state, control, **_):
        taken.append(state.global_step)
        if taken == [1, 2, 3]:
            Path("resumed/in-progress/checkpoint-4").mkdir()  # As a kill in mid-save leaves it.
            raise KeyboardInterrupt

    monkeypatch.setattr(trainer._Bookkeeper, "on_step_end", count_and_interrupt_once)
    with pytest.raises(KeyboardInterrupt):
        fine_tune(DATA, LORA, Path("resumed"))
    fine_tune(DATA, LORA, Path("resumed"))
    fine_tune(DATA, LORA, Path("resumed"))
    assert taken == [1, 2, 3, 3, 4, 5, 6]
    torch.testing.assert_close(weights("resumed"), weights("straight"))
    with pytest.raises(UsageError, match=r"epochs was 2\.0, now 3\.0"):
        fine_tune(DATA, LORA.model_copy(update={"epochs": 3.0}), Path("resumed"))


def test_data_with_no_turn_that_fits_is_refused_before_anything_is_written():
    with pytest.raises(UsageError, match="3 turns do not fit max_length"):
        fine_tune(DATA, LORA.model_copy(update={"max_length": 8}), Path("out"))
    assert not Path("out").exists()
