"""A model's config, index and headers, which may come from anywhere."""

import json
import math
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st
from safetensors.numpy import save_file

from redraft_core.base.errors import UsageError
from redraft_core.base.files import write_json
from redraft_core.store.model_config import known_config, text_config
from redraft_core.store.weights import INDEX, fingerprint, stored_tensors
from redraft_serving import planning
from redraft_serving.gpus import Gpu
from redraft_serving.settings import ServeSettings

in_one_folder = settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
ODD = None, 0, -1, "a", 1.5, [1], [[1]], {"a": 1}, True, 10**6, 10**400


@pytest.fixture
def model():
    Path("model").mkdir()
    for path in "outside.safetensors", "model/outside.safetensors":
        save_file({"w": np.ones(2)}, path)
    return Path("model")


@pytest.mark.parametrize("name", ["Qwen/Qwen3.8-27B", "Qwen/Qwen3-8B"])
def test_a_config_with_any_odd_value_is_refused_or_laid_out(monkeypatch, name):
    monkeypatch.setattr(planning, "usable_gpus", lambda _: [Gpu("0", 80), Gpu("1", 80)])
    text = text_config(known_config(name))
    for key in *text, "text_config", "layer_types", "full_attention_interval":
        for value in ODD:
            with suppress(UsageError):
                planned = planning.plan_layout(text | {key: value}, {}, ServeSettings())
                assert planning.describe(planned)
                assert 0 <= (planned.full_requests or 0) < math.inf


@in_one_folder
@given(st.text("./\\\0a", max_size=4))
@example("../")
@example("")
def test_an_index_names_only_files_beside_it(model, lead):
    write_json(model / INDEX, {"weight_map": {"w": f"{lead}outside.safetensors"}})
    if lead:
        with pytest.raises(UsageError):
            stored_tensors(model)
    else:
        assert stored_tensors(model)["w"].file == model / "outside.safetensors"


def test_an_index_that_is_odd_or_that_a_loader_would_pass_over_is_refused(model):
    for listed in None, [1], {"w": 1}, {"w": "config.json"}:
        write_json(model / INDEX, {"weight_map": listed})
        with pytest.raises(UsageError, match=INDEX):
            fingerprint(model)
    write_json(model / INDEX, {"weight_map": {"w": "outside.safetensors"}})
    save_file({"w": np.zeros(2)}, model / "model.safetensors")
    with pytest.raises(UsageError, match="stale"):
        fingerprint(model)


def header(start, end):
    return json.dumps({"w": {"dtype": "U8", "shape": [1], "data_offsets": [start, end]}}).encode()


@in_one_folder
@given(st.binary() | st.builds(header, st.integers(-99, 12), st.integers(-99, 12)))
@example(b'{"a":' * 10**5)
def test_a_header_is_refused_or_its_tensors_lie_in_the_file(raw):
    Path("a.safetensors").write_bytes(len(raw).to_bytes(8, "little") + raw + bytes(8))
    with suppress(UsageError):
        for tensor in stored_tensors(Path()).values():
            assert 8 + len(raw) <= tensor.start <= tensor.start + tensor.size <= 16 + len(raw)
        assert fingerprint(Path())
