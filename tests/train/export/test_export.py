import json
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from peft import LoraConfig, PeftModel, get_peft_model
from safetensors.torch import load_file, save_file
from transformers import AutoModelForCausalLM, AutoModelForImageTextToText, AutoTokenizer

from redraft.commands.train.export import export
from redraft_core.base.errors import UsageError
from redraft_core.base.files import claim, write_json
from redraft_core.store.checkpoint import read_info
from redraft_core.store.weights import INDEX, fingerprint, stored_tensors
from redraft_train.export import tensors
from redraft_train.export.folder import export_source, export_step
from redraft_train.export.source import find_source
from redraft_train.job import JOB, Job
from redraft_train.settings import SftSettings
from tiny_models import multimodal_base

TRAINING, OUT = Path("training"), Path("out")
STEP = TRAINING / "steps/checkpoint-2"
HISTORY = [
    {"step": 1, "loss": 7.0, "tokens_per_second": 5.0},
    {"step": 1, "validation_loss": 6.5},
    {"step": 2, "loss": 6.0},
    {"step": 2, "validation_loss": 5.5},
    {"step": 3, "loss": 5.0},
]
LAYER = "model.language_model.layers.0"


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    return multimodal_base(tmp_path_factory.mktemp("base"))


def write_job(base, dtype="float32", **changes):
    settings = SftSettings(base_model=str(base), sampling={"temperature": 0.5}, **changes)
    job = Job(
        settings=settings.model_dump(mode="json"),
        data_checksum="abc123",
        base_folder=str(base),
        base_weights=fingerprint(base),
        ranks=1,
        dtype=dtype,
        steps=3,
        stand_in="tiny model",
        trained_on=(),
        counts={"supervised_tokens": 1234},
    )
    write_json(TRAINING / JOB, job)


def save_step(base, rank=0, dtype="float32", size=0.02, step=2, **saving):
    """Save a step as the trainer does, of a model whose trainable weights have all moved."""
    write_job(base, dtype, lora_rank=rank)
    torch.manual_seed(step)
    model = AutoModelForCausalLM.from_pretrained(base, dtype=dtype)
    if rank:
        lora = LoraConfig(r=rank, lora_alpha=2 * rank, target_modules="all-linear")
        model = get_peft_model(model, lora)
    for weight in model.parameters():
        if weight.requires_grad:
            weight.data += size * torch.randn_like(weight)
    folder = STEP.with_name(f"checkpoint-{step}")
    model.save_pretrained(folder, **saving)
    history = [entry for entry in HISTORY if entry["step"] <= step]
    write_json(folder / "trainer_state.json", {"log_history": history})
    return model


def logits(model):
    with torch.no_grad():
        return model.eval()(input_ids=torch.arange(12)[None]).logits


def served(folder, **options):
    model, loading = AutoModelForImageTextToText.from_pretrained(
        folder, output_loading_info=True, **options
    )
    assert not any(loading.values())
    return model


def weights(folder):
    return {k: v for file in folder.glob("*.safetensors") for k, v in load_file(file).items()}


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.glob("[!.]*")}


def rewrite(file, changes):
    """None removes a tensor."""
    changed = load_file(file) | changes
    save_file({name: t.clone() for name, t in changed.items() if t is not None}, file)


@pytest.mark.parametrize(
    ("rank", "saving"), [(0, {}), (0, {"save_original_format": False}), (4, {})]
)
def test_export_gives_the_trained_logits_in_the_bases_architecture(base, rank, saving):
    trained = logits(save_step(base, rank, **saving))
    export_step(TRAINING, 2, OUT)
    torch.testing.assert_close(logits(served(OUT)), trained)
    torch.testing.assert_close(logits(AutoModelForCausalLM.from_pretrained(OUT)), trained)
    assert (trained - logits(served(base))).abs().max() > 0.05
    index = json.loads((OUT / INDEX).read_text())
    assert index["metadata"]["total_size"] == sum(t.nbytes for t in weights(OUT).values())


def test_training_in_bfloat16_keeps_the_bases_layout_config_vision_and_mtp(base):
    save_step(base, dtype="bfloat16")
    export_step(TRAINING, 2, OUT)

    def layout(folder):
        return {k: (t.file.name, t.dtype, t.shape) for k, t in stored_tensors(folder).items()}

    assert layout(OUT) == layout(base)
    before, after = weights(base), weights(OUT)
    same = {name for name in before if torch.equal(before[name], after[name])}
    assert {name for name in before if name.startswith(("mtp.", "model.visual."))} <= same
    assert not [name for name in same if name.endswith("proj.weight") and "visual" not in name]
    for name in ("config.json", "preprocessor_config.json", "chat_template.jinja"):
        assert (OUT / name).read_bytes() == (base / name).read_bytes()
    assert len({path.stat().st_mode for path in OUT.glob("[!.]*")}) == 1


@pytest.mark.parametrize("head_is_stored", [False, True])
def test_tied_head_follows_the_trained_embeddings(head_is_stored):
    base = multimodal_base(Path("tied").resolve(), tie_word_embeddings=True)
    embeddings = "model.language_model.embed_tokens.weight"
    if head_is_stored:
        rewrite(
            stored_tensors(base)[embeddings].file, {"lm_head.weight": weights(base)[embeddings]}
        )
    model = save_step(base)
    if not head_is_stored:  # ZeRO's shards name both.
        rewrite(STEP / "model.safetensors", {"lm_head.weight": model.lm_head.weight.data})
    export_step(TRAINING, 2, OUT)
    assert weights(OUT).keys() == weights(base).keys()
    torch.testing.assert_close(logits(served(OUT)), logits(model))


def test_record_card_and_sampling_describe_the_step(base):
    save_step(base)
    save_step(base, step=3)
    info = export_step(TRAINING, 2, OUT)
    expected = {"steps": 2, "first_loss": 7.0, "last_loss": 6.0, "validation_loss": 5.5}
    assert (expected | {"supervised_tokens": 1234}).items() <= info.training.items()
    assert (read_info(OUT), info.weights) == (info, fingerprint(OUT))
    assert json.loads((OUT / "training_log.json").read_text()) == HISTORY[:4]
    generation = json.loads((OUT / "generation_config.json").read_text())
    assert (generation["temperature"], generation["do_sample"]) == (0.5, True)
    assert generation["eos_token_id"] == AutoTokenizer.from_pretrained(OUT).eos_token_id
    card = (OUT / "README.md").read_text()
    assert all(fact in card for fact in ("Stand-in: tiny model", "abc123", "2 of 3", "1,234"))
    assert str(base.parent) not in card

    newest = find_source(TRAINING).info.training
    assert (newest["steps"], "validation_loss" in newest) == (3, False)
    write_job(shutil.copytree(base, Path("copy")), lora_rank=0, keep_checkpoints=5)
    assert find_source(STEP).info.training == info.training
    write_job(base, lora_rank=0, seed=1)
    assert find_source(STEP).info.training["job"] != info.training["job"]


def test_adapter_names_the_served_modules_and_merges_to_the_same_model(base):
    trained = logits(save_step(base, rank=4))
    adapter = Path("adapter")
    export_step(TRAINING, 2, adapter, adapter=True)
    model = served(base, dtype="float32")
    modules = {key.removeprefix("base_model.model.").split(".lora_")[0] for key in weights(adapter)}
    assert f"{LAYER}.linear_attn.in_proj_qkv" in modules
    assert modules <= dict(model.named_modules()).keys()
    torch.testing.assert_close(logits(PeftModel.from_pretrained(model, adapter)), trained)

    export_step(TRAINING, 2, OUT)
    shutil.rmtree(TRAINING)
    export_source(find_source(adapter), Path("merged"))
    assert contents(Path("merged")) == contents(OUT)


@pytest.mark.parametrize("stored_as", [torch.bfloat16, torch.float16])
def test_update_below_the_bases_precision_is_kept_on_average(base, stored_as):
    base = shutil.copytree(base, Path("base").resolve())
    for file in base.glob("*.safetensors"):  # Far from zero, where the steps are coarse.
        rewrite(file, {name: (t + 1).to(stored_as) for name, t in load_file(file).items()})
    model = save_step(base, rank=4, dtype="bfloat16", size=5e-4)
    info = export_step(TRAINING, 2, OUT)
    before, after = weights(base), weights(OUT)
    pairs = []
    for name, module in model.base_model.model.model.named_modules():
        if hasattr(module, "lora_A"):
            key = f"model.language_model.{name}.weight"
            change = after[key].float() - before[key].float()
            pairs.append(torch.stack([module.get_delta_weight("default").data, change]).flatten(1))
    intended, stored = torch.cat(pairs, dim=1)
    share = float(stored @ intended / (intended @ intended))
    assert info.training["update_kept"] == pytest.approx(share, abs=1e-3)
    assert share == pytest.approx(1, abs=0.1)


def test_rounding_hides_no_nan(base):
    save_step(base, rank=4, dtype="bfloat16")
    gpu_nan = torch.full((128, 4), 2**31 - 1, dtype=torch.int32).view(torch.float32)
    factor = "base_model.model.model.layers.0.mlp.up_proj.lora_B.weight"
    rewrite(STEP / "adapter_model.safetensors", {factor: gpu_nan})
    for destination, adapter in ((OUT, False), (Path("adapter"), True)):
        with pytest.raises(UsageError, match=r"up_proj\S* holds NaN"):
            export_step(TRAINING, 2, destination, adapter)


def test_every_difference_from_the_base_is_listed_before_anything_is_written(base):
    save_step(base)
    changes = {
        f"{LAYER}.mlp.up_proj.weight": None,
        f"{LAYER}.mlp.gate_proj.weight": torch.zeros(0),
        "lm_head.weight": torch.zeros(3, 64),
        "model.language_model.language_model.norm.weight": torch.zeros(64),
    }
    rewrite(STEP / "model.safetensors", changes)
    with pytest.raises(UsageError) as error:
        export_step(TRAINING, 2, OUT)
    listed = str(error.value).splitlines()[1:]
    assert len(listed) == len(changes)
    for name, fault in zip(changes, ("is missing", "is empty", "has shape", "is not"), strict=True):
        assert any(f"{name} {fault}" in line for line in listed)
    assert not contents(OUT)


@pytest.mark.parametrize("adapter", [False, True])
def test_adapter_keys_without_a_home_or_a_partner_are_refused(base, adapter):
    save_step(base, rank=4)
    changes = {
        "base_model.model.model.layers.9.mlp.up_proj.lora_A.weight": torch.zeros(4, 64),
        "base_model.model.model.layers.0.mlp.up_proj.lora_B.weight": None,
        "base_model.model.model.layers.1.mlp.up_proj.lora_B.weight": torch.zeros(0),
    }
    rewrite(STEP / "adapter_model.safetensors", changes)
    with pytest.raises(UsageError) as error:
        export_step(TRAINING, 2, OUT, adapter)
    assert all(f in str(error.value) for f in ("names no linear layer", "is missing", "is empty"))


def test_every_tensor_that_is_not_finite_is_named(base):
    save_step(base)
    names = ["lm_head.weight", "model.language_model.norm.weight"]
    changes = {name: weights(STEP)[name].clone() for name in names}
    changes[names[0]][5, 5], changes[names[1]][5] = torch.nan, -torch.inf
    rewrite(STEP / "model.safetensors", changes)
    with pytest.raises(UsageError) as error:
        export_step(TRAINING, 2, OUT)
    assert sorted(line.split()[0] for line in str(error.value).splitlines()[1:]) == names
    assert not (OUT / "config.json").exists()


@pytest.fixture
def written(monkeypatch):
    """The weight files begun, of which the third is cut off."""
    begun, write = [], tensors.ModelWeights.write

    def write_or_stop(self, file, path):
        begun.append(file)
        if len(begun) == 3:
            path.write_bytes(b"half")
            raise KeyboardInterrupt
        return write(self, file, path)

    monkeypatch.setattr(tensors.ModelWeights, "write", write_or_stop)
    return begun


@pytest.mark.parametrize("training_moves_on", [False, True])
def test_interrupted_export_looks_unfinished_and_the_same_command_finishes_it(
    base, written, training_moves_on
):
    save_step(base, rank=4, dtype="bfloat16")
    with pytest.raises(KeyboardInterrupt):
        export(TRAINING, save_path=OUT)
    assert not {"config.json", "redraft.json"} & contents(OUT).keys()
    with pytest.raises(UsageError, match="adapter was False, now True"):
        export(TRAINING, save_path=OUT, adapter=True)
    if training_moves_on:
        save_step(base, rank=4, dtype="bfloat16", step=3)
    export(TRAINING, save_path=OUT)
    export(TRAINING, save_path=OUT)
    assert len(written) - len(set(written)) == (3 if training_moves_on else 1)
    export(TRAINING, save_path=Path("straight"))
    assert contents(OUT) == contents(Path("straight"))


def test_nothing_is_overwritten(base):
    save_step(base)
    save_step(base, step=3)
    export_step(TRAINING, 2, OUT)
    before = contents(OUT)
    with pytest.raises(UsageError, match="steps was 2, now 3"):
        export_step(TRAINING, 3, OUT)
    assert contents(OUT) == before
    with pytest.raises(UsageError, match="holds other files"):
        export_step(TRAINING, 2, shutil.copytree(base, Path("copy")))
    for kept in (TRAINING, TRAINING / "adapter", STEP / "export"):
        with pytest.raises(UsageError, match="where a training writes"):
            export(TRAINING, save_path=kept)

    (TRAINING / "README.md").write_text("My notes.")
    with claim(TRAINING):
        with pytest.raises(UsageError, match=r"Move README\.md out"):
            export_step(TRAINING, 3, TRAINING)
        (TRAINING / "README.md").rename(TRAINING / "notes.md")
        assert export_step(TRAINING, 3, TRAINING) == read_info(TRAINING)


def test_links_are_followed_into_the_hubs_cache_and_not_to_other_files(base):
    save_step(base := shutil.copytree(base, Path("base").resolve()))
    blob = (base / "chat_template.jinja").rename(Path("0f" * 20).resolve())
    (base / "chat_template.jinja").symlink_to(blob)
    export_step(TRAINING, 2, OUT)
    assert (OUT / "chat_template.jinja").read_bytes() == blob.read_bytes()
    Path("token").write_text("a secret")
    (base / "LICENSE").symlink_to("../token")
    with pytest.raises(UsageError, match="LICENSE is a link to"):
        export_step(TRAINING, 2, Path("other"))
    assert not contents(Path("other"))


def test_full_disk_is_found_first(base, monkeypatch):
    save_step(base)
    as_stored = sum(path.stat().st_size for path in base.iterdir())  # float32 needs more.
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=as_stored))
    with pytest.raises(UsageError, match="GiB free"):
        export_step(TRAINING, 2, OUT)
    assert not contents(OUT)


def test_step_that_the_training_removes_is_exported_if_open_and_else_reported(base, monkeypatch):
    trained = logits(save_step(base))
    source, write = find_source(TRAINING), tensors.ModelWeights.write

    def remove_then_write(*arguments):
        shutil.rmtree(STEP, ignore_errors=True)
        return write(*arguments)

    monkeypatch.setattr(tensors.ModelWeights, "write", remove_then_write)
    export_source(source, OUT)
    torch.testing.assert_close(logits(served(OUT)), trained)
    with pytest.raises(UsageError, match="was removed while it was read"):
        export_source(source, Path("late"))


def test_moved_base_is_taken_only_with_the_same_weights(base):
    save_step(shutil.copytree(base, Path("here").resolve()))
    moved = Path("here").rename("there")
    with pytest.raises(UsageError, match=r"no folder .* --base-model"):
        export_step(TRAINING, 2, OUT)
    export_step(TRAINING, 2, OUT, base="there")
    rewrite(moved / "model-mtp.safetensors", {"mtp.norm.weight": torch.zeros(64)})
    with pytest.raises(UsageError, match="holds other weights"):
        export_step(TRAINING, 2, Path("other"), base="there")


def test_wrong_sources_are_explained_and_a_dry_run_writes_nothing(base, capsys):
    write_job(base)
    with pytest.raises(UsageError, match="no saved step yet"):
        export(TRAINING)
    save_step(base)
    for source, flags, message in (
        (Path("nowhere"), {}, "no folder nowhere"),
        (base, {}, "not a training's folder"),
        (TRAINING, {"step": 7}, "has kept: 2"),
        (STEP, {"step": 7}, "holds step 2"),
        (STEP, {"adapter": True}, "has no adapter"),
    ):
        with pytest.raises(UsageError, match=message):
            export(source, **flags)
    export(STEP, dry_run=True)
    assert json.loads(capsys.readouterr().out)["training"]["steps"] == 2
    assert list(Path().iterdir()) == [TRAINING]


def test_command_merges_without_importing_the_training_libraries(base):
    save_step(base, rank=4)
    run = [sys.executable, "-X", "importtime", "-m", "redraft", "train", "export", TRAINING]
    done = subprocess.run([*run, "--json"], capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert imported & {"torch", "deepspeed", "peft", "transformers"} == {"torch"}
    result = json.loads(done.stdout)
    assert read_info(Path(result["path"])).weights == result["weights"]
