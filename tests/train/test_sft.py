import json
import os
import shutil
import signal
from pathlib import Path

import pytest
import torch
import wandb
from safetensors.torch import load_file, save_file
from transformers import AutoModelForCausalLM, LlamaConfig, LlamaForCausalLM

from redraft_core.base import provenance
from redraft_core.base.errors import Failure, UsageError
from redraft_core.store.dataset import read_rows
from redraft_train.base_models import RANDOM_MODEL, find_base, load_tokenizer
from redraft_train.data.rendering import IGNORED
from redraft_train.data.tokens import make_renderer
from redraft_train.export.folder import export_step
from redraft_train.job import TOKENS, saved_steps
from redraft_train.ranks import kernels
from redraft_train.ranks.launch import Ranks
from redraft_train.ranks.step_log import StepLog
from redraft_train.ranks.trainer import Trainer
from redraft_train.settings import SftSettings
from redraft_train.sft import fine_tune
from support import redraft
from tiny_models import multimodal_base
from training import logged, write_chats

DATA = Path("data")


@pytest.fixture(autouse=True)
def _dataset(_own_folder_and_environment):
    write_chats(DATA)


def sft(**changes):
    usual = {"learning_rate": 1e-2, "epochs": 2, "batch_size": 4, "micro_batch_size": 4}
    return SftSettings(**{"base_model": RANDOM_MODEL, "save_steps": 2, **usual, **changes})


def weights(folder):
    return AutoModelForCausalLM.from_pretrained(folder).state_dict()


def plain_loss(folder, split):
    """Per supervised token, from the full logits of each sequence alone."""
    model, renderer = AutoModelForCausalLM.from_pretrained(folder), make_renderer(sft())
    losses = []
    for example in (e for row in read_rows(DATA / split) for e in renderer.examples(row)):
        logits = model(torch.tensor([example.input_ids])).logits[0, :-1]
        labels = torch.tensor(example.labels[1:])
        each = torch.nn.functional.cross_entropy(logits, labels, reduction="none")
        losses.append(each[labels != IGNORED])
    return torch.cat(losses).mean(), model


def at_step(monkeypatch, number, act):
    """Returns the steps taken. `act` runs once, as that step ends and before it is saved."""
    taken = []

    def count(self, args, state, control, **_):
        taken.append(state.global_step)
        if len(taken) == number:
            act()

    monkeypatch.setattr(StepLog, "on_step_end", count)
    return taken


@pytest.mark.parametrize("micro_batch_size", [1, 3, 12])
def test_loss_and_gradient_are_means_over_all_supervised_tokens_of_a_step(micro_batch_size):
    settings = sft(lora_rank=0, batch_size=12, micro_batch_size=micro_batch_size)
    info = fine_tune(DATA, settings, Path("out"))
    loss, model = plain_loss(find_base(RANDOM_MODEL), "train.jsonl")
    loss.backward()
    norm = torch.nn.utils.get_total_norm([p.grad for p in model.parameters()])
    assert info.training["first_loss"] == pytest.approx(loss.item(), abs=1e-5)
    assert logged("out", "grad_norm")[0] == pytest.approx(norm.item(), rel=1e-4)
    assert logged("out", "supervised_tokens") == [info.training["supervised_tokens"]] * 2
    held_out = plain_loss("out", "validation.jsonl")[0].item()
    assert info.training["validation_loss"] == pytest.approx(held_out, abs=1e-5)


def test_what_the_plan_refuses_stops_the_training_before_it_loads_weights():
    settings = sft(context_parallel=3, batch_size=4, check_memory=False)
    with pytest.raises(UsageError, match="context_parallel is 3, and this model's"):
        fine_tune(DATA, settings, Path("out"), Ranks(gpus=3))
    assert not Path("out").exists()


def test_a_validation_row_that_would_not_fit_is_found_before_the_first_step(monkeypatch):
    turns = [{"role": "user", "content": "Go. " * 2000}, {"role": "assistant", "content": "a"}]
    (DATA / "validation.jsonl").write_text(json.dumps({"messages": turns}))
    monkeypatch.setattr("redraft_train.plan.hardware.memory_bytes", lambda: 1.2 * 2**30)
    with pytest.raises(UsageError, match="does not fit"):
        fine_tune(DATA, sft(), Path("out"))
    (DATA / "validation.jsonl").unlink()
    assert fine_tune(DATA, sft(epochs=0.1), Path("out")).training["steps"] == 1


def test_lora_reaches_every_token_mixer_and_is_merged():
    info = fine_tune(DATA, sft(validate_steps=4), Path("out"))
    base, tuned = weights(find_base(RANDOM_MODEL)), weights("out")
    changed = {name.split(".")[-2] for name in base if not torch.equal(base[name], tuned[name])}
    assert {"in_proj_qkv", "out_proj", "q_proj", "down_proj"} <= changed
    assert "embed_tokens" not in changed
    _, last = logged("out", "validation_loss")
    assert last == pytest.approx(plain_loss("out", "validation.jsonl")[0].item(), abs=1e-5)
    assert "random" in info.stand_in
    assert Path("out/adapter/adapter_model.safetensors").exists()


@pytest.mark.parametrize("lora_rank", [0, 4])
def test_a_cut_off_training_resumes_from_its_last_whole_step_to_the_same_weights(
    monkeypatch, lora_rank
):
    # This base names its tensors otherwise than the model in memory does.
    settings = sft(base_model=str(multimodal_base(Path("base"))), lora_rank=lora_rank)
    fine_tune(DATA, settings, Path("straight"))

    def die_while_saving():
        Path("resumed/steps/.partial/checkpoint-4").mkdir(parents=True)
        raise KeyboardInterrupt

    taken = at_step(monkeypatch, 3, die_while_saving)
    with pytest.raises(KeyboardInterrupt):
        fine_tune(DATA, settings, Path("resumed"))
    with pytest.raises(UsageError, match=r"epochs was 2\.0, now 3\.0"):
        fine_tune(DATA, settings.model_copy(update={"epochs": 3.0}), Path("resumed"))
    allowed = {"activation_checkpointing": True, "save_steps": 1, "keep_checkpoints": 2}
    for _ in range(2):
        fine_tune(DATA, settings.model_copy(update=allowed), Path("resumed"))
    assert taken == [1, 2, 3, 3, 4, 5, 6]
    assert logged("resumed", "loss") == logged("straight", "loss")
    torch.testing.assert_close(weights("resumed"), weights("straight"), rtol=0, atol=0)
    assert list(saved_steps(Path("resumed"))) == [5, 6]


def test_a_termination_saves_the_step_and_a_resume_may_change_the_micro_batch(monkeypatch):
    fine_tune(DATA, sft(), Path("straight"))
    taken = at_step(monkeypatch, 3, lambda: os.kill(os.getpid(), signal.SIGTERM))
    with pytest.raises(KeyboardInterrupt):
        fine_tune(DATA, sft(save_steps=50), Path("out"))
    assert list(saved_steps(Path("out"))) == [3]
    os.truncate(Path("out", TOKENS, "train"), 40)  # It is made again.
    fine_tune(DATA, sft(micro_batch_size=1), Path("out"))
    assert taken == [1, 2, 3, 4, 5, 6]
    assert logged("out", "loss") == pytest.approx(logged("straight", "loss"), abs=1e-4)


def test_a_training_that_diverges_saves_nothing_and_may_start_again_with_other_settings():
    with pytest.raises(Failure, match="diverged"):
        fine_tune(DATA, sft(lora_rank=0, learning_rate=1e30, save_steps=50), Path("out"))
    assert not saved_steps(Path("out"))
    assert fine_tune(DATA, sft(epochs=1), Path("out")).training["steps"] == 3


@pytest.mark.parametrize("broken", ["gradient", "validation"])
def test_a_step_with_a_finite_loss_that_broke_the_weights_replaces_no_good_one(monkeypatch, broken):
    summed_loss = Trainer._summed_loss

    def breaking(self, model, inputs):
        loss = summed_loss(self, model, inputs)
        if broken == "gradient" and self.state.global_step == 1:
            loss.register_hook(lambda gradient: gradient * torch.nan)
        return loss if model.training else loss * torch.nan

    monkeypatch.setattr(Trainer, "_summed_loss", breaking)
    every = 2 if broken == "validation" else None
    with pytest.raises(Failure, match="diverged at step 2"):
        fine_tune(DATA, sft(save_steps=1, validate_steps=every), Path("out"))
    assert list(saved_steps(Path("out"))) == [1]


@pytest.mark.parametrize(
    ("changes", "ranks", "told"),
    [
        ({"max_length": 8}, Ranks(), "cannot fit max_length"),
        ({"max_length": 10**6}, Ranks(), "above the 8192 tokens"),
        ({}, Ranks(gpus=2), "Try --set batch_size=8"),
        ({}, Ranks(nodes=2), "--main-address HOST:PORT"),
        ({}, Ranks(node_rank=1), "to one below --nodes"),
        ({}, Ranks(main_address="nowhere"), "--main-address HOST:PORT"),
        ({"lora_rank": 2**16}, Ranks(), "does not fit"),
    ],
)
def test_a_mistake_is_refused_before_anything_is_written(monkeypatch, changes, ranks, told):
    monkeypatch.setattr(provenance, "cgroup_limits", lambda: [2 * 2**30])
    with pytest.raises(UsageError, match=told):
        fine_tune(DATA, sft(**changes), Path("out"), ranks)
    assert not Path("out").exists()


def test_a_damaged_card_is_not_taken_for_a_dataset_without_sources():
    (DATA / "dataset.json").write_text("")
    with pytest.raises(UsageError, match="Build the dataset again"):
        fine_tune(DATA, sft(), Path("out"))


def test_a_base_that_could_not_be_written_back_is_refused_before_training():
    base = shutil.copytree(find_base(RANDOM_MODEL), Path("base"))
    tensors = load_file(base / "model.safetensors")
    tensors["model.last.weight"] = tensors.pop("model.norm.weight")
    save_file(tensors, base / "model.safetensors")
    with pytest.raises(UsageError, match=r"model\.last\.weight is missing"):
        fine_tune(DATA, sft(base_model="base"), Path("out"))
    assert not Path("out").exists()


def test_a_finished_checkpoint_is_not_passed_off_as_that_of_another_training():
    base = shutil.copytree(find_base(RANDOM_MODEL), Path("base"))
    settings = sft(base_model="base", epochs=1, batch_size=12)
    info = fine_tune(DATA, settings, Path("out"))
    export_step(Path("out"), 1, Path("exported"))
    with pytest.raises(UsageError, match=r"no job\.json"):
        fine_tune(DATA, sft(), Path("exported"))
    base.rename("moved")
    assert fine_tune(DATA, settings, Path("out")).weights == info.weights
    Path("exported").rename(base)
    with pytest.raises(UsageError, match="base_weights was"):
        fine_tune(DATA, settings, Path("out"))


def test_packing_is_refused_where_the_kernels_cannot_keep_sequences_apart(monkeypatch):
    with pytest.raises(UsageError, match=r"fails its leak test.*causal"):
        fine_tune(DATA, sft(packing=True), Path("out"))
    # Kernels that take no boundaries leak in silence.
    packed, kept = kernels.packed, ("input_ids", "labels", "position_ids")
    monkeypatch.setattr(kernels, "packed", lambda rows: {key: packed(rows)[key] for key in kept})
    with pytest.raises(UsageError, match="moved the next one's logits"):
        fine_tune(DATA, sft(packing=True), Path("out"))


def test_packing_changes_no_loss_under_full_attention():
    tokenizer = load_tokenizer(RANDOM_MODEL)
    sizes = {"hidden_size": 32, "intermediate_size": 32, "num_attention_heads": 2}
    config = LlamaConfig(vocab_size=len(tokenizer), num_hidden_layers=2, **sizes)
    LlamaForCausalLM(config).save_pretrained("base")
    tokenizer.save_pretrained("base")
    settings = sft(base_model="base", packing=True, max_length=400, micro_batch_size=2)
    info = fine_tune(DATA, settings, Path("out"))
    assert logged("out", "tokens") == [info.training["tokens"]] * 2
    alone = plain_loss("base", "train.jsonl")[0].item()
    assert info.training["first_loss"] == pytest.approx(alone, abs=1e-5)


def test_wandb_gets_each_step_only_when_asked(monkeypatch):
    for name, value in {"MODE": "offline", "ERROR_REPORTING": "false"}.items():
        monkeypatch.setenv(f"WANDB_{name}", value)
    fine_tune(DATA, sft(epochs=1), Path("quiet"))
    assert not list(Path().rglob("*wandb*"))
    fine_tune(DATA, sft(epochs=1, wandb_project="trial"), Path("out"))
    wandb.teardown()  # As at exit: its process writes the rest, and ends.
    (record,) = Path("out/logs/wandb").glob("offline-run-*/*.wandb")
    expected = [b"trial", b"tokens_per_second", b"validation_loss", b"random initial weights"]
    expected += [f"{loss}".encode()[:8] for loss in logged("out", "loss")]
    assert [part for part in expected if part not in record.read_bytes()] == []


def test_a_dry_run_shows_the_loss_mask_in_colour_and_writes_nothing(monkeypatch):
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.delenv("NO_COLOR", raising=False)
    monkeypatch.setenv("REDRAFT_ZERO_STAGE", "3")
    out, shown = redraft("train", "sft", "tiny", "--dataset", DATA, "--dry-run")
    assert json.loads(out)["zero_stage"] == 3
    assert "\x1b[32m⟦why" in shown
    assert not Path("runs").exists()


def test_a_training_of_one_step_learns():
    fine_tune(DATA, sft(epochs=1, batch_size=12), Path("out"))
    assert logged("out", "learning_rate") == [1e-2]
