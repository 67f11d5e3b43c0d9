import shutil
from pathlib import Path

import pytest
from safetensors.numpy import load_file, save_file

from redraft.wiring.served import served_model
from redraft_core.base.errors import UsageError
from redraft_core.base.files import write_json
from redraft_core.store.checkpoint import ADAPTER_CONFIG, INFO, CheckpointInfo
from redraft_core.store.model_config import read_object
from redraft_core.store.weights import fingerprint
from redraft_train.base_models import RANDOM_MODEL, find_base
from tiny_adapters import random_adapter


def describe(folder, base, **changes):
    facts = {"base_model": str(base), "base_weights": fingerprint(base), "stand_in": "random"}
    facts |= {"template_kwargs": {"reasoning_effort": "low"}, "sampling": {"temperature": 0.3}}
    facts |= {"weights": fingerprint(folder), "trained_on": ("iris",), "training": {}}
    write_json(folder / INFO, info := CheckpointInfo(**facts | changes))
    return info


def test_a_model_is_known_by_its_weights_wherever_it_lies(base):
    copy = shutil.copytree(base, Path("copy"))
    model = served_model("copy")
    assert model.origin == served_model(str(base)).origin
    describe(copy, base, weights="before quantising")
    origin = served_model("copy").origin
    assert origin.weights != model.origin.weights
    assert origin.trained_on == ("iris",)


@pytest.mark.parametrize("file", ["config.json", "chat_template.jinja"])
def test_another_config_or_template_makes_another_model(base, file):
    describe(copy := shutil.copytree(base, Path("copy")), base)
    before = served_model("copy").origin.weights
    (copy / file).write_text((copy / file).read_text().replace("10000000", "5000") + " ")
    assert served_model("copy").origin.weights != before


def test_a_model_that_lacks_a_tensor_is_refused(empty_cache):
    copy = shutil.copytree(find_base(RANDOM_MODEL), Path("copy"))
    tensors = load_file(copy / "model.safetensors")
    del tensors["model.layers.2.mlp.down_proj.weight"], tensors["lm_head.weight"]
    save_file(tensors, copy / "model.safetensors")
    with pytest.raises(UsageError, match=r"lacks .* such as model\.layers\.2\.mlp\.down_proj"):
        served_model("copy")


def test_an_adapter_brings_its_base_and_its_settings(base):
    adapter = random_adapter(Path("tuned"), base)
    other = random_adapter(Path("other"), base, size=0.2)
    assert len({served_model(str(each)).origin for each in (adapter, other, base)}) == 3
    info = describe(adapter, base)
    model = served_model("tuned")
    assert (model.folder, model.adapter) == (base, adapter.resolve())
    assert model.origin.trained_on == info.trained_on
    assert (model.template_kwargs, model.sampling.temperature) == (info.template_kwargs, 0.3)
    describe(adapter, base, base_weights="those of another model")
    with pytest.raises(UsageError, match="other weights"):
        served_model("tuned")


def test_a_base_that_has_moved_can_be_named(base):
    random_adapter(Path("tuned"), shutil.copytree(base, Path("gone").resolve()))
    shutil.rmtree("gone")
    with pytest.raises(UsageError, match="--base-model"):
        served_model("tuned")
    assert served_model("tuned", base=str(base)).folder == base


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("language_model.", "", "would be ignored"),
        ("layers.3.", "layers.4.", "would be ignored"),
        ("q_proj.lora_B.weight", "q_proj.lora_magnitude_vector", "only plain LoRA"),
        ("mlp.up_proj", "mlp.down_proj", "does not fit"),
    ],
)
def test_an_adapter_that_does_not_match_is_refused(base, old, new, message):
    random_adapter(Path("tuned"), base, rename=lambda key: key.replace(old, new))
    with pytest.raises(UsageError, match=message):
        served_model("tuned")


@pytest.mark.parametrize("changes", [{"lora_alpha": 99}, {"use_rslora": True}])
def test_an_adapter_at_another_scale_is_another_model(base, changes):
    config = random_adapter(Path("tuned"), base) / ADAPTER_CONFIG
    before = served_model("tuned").origin.weights
    write_json(config, read_object(config) | changes)
    assert served_model("tuned").origin.weights != before


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"alpha_pattern": {"q_proj": 1}}, "sets alpha_pattern"),
        ({"r": 8}, "rank, which is 4"),
        ({"r": [4]}, "rank, which is 4"),
        ({"lora_alpha": "8"}, "needs a lora_alpha"),
    ],
)
def test_an_adapter_that_would_be_scaled_wrongly_is_refused(base, changes, message):
    config = random_adapter(Path("tuned"), base) / ADAPTER_CONFIG
    write_json(config, read_object(config) | changes)
    with pytest.raises(UsageError, match=message):
        served_model("tuned")


def test_what_an_adapter_names_as_its_base_must_be_a_model(base):
    config = random_adapter(Path("tuned"), base) / ADAPTER_CONFIG
    Path("notes").mkdir()
    for named in "tuned/../notes", "tuned", str(config), "", ["a"], "a\0b", "a" * 5000, "~no-one/a":
        write_json(config, read_object(config) | {"base_model_name_or_path": named})
        with pytest.raises(UsageError, match="--base-model"):
            served_model("tuned")
