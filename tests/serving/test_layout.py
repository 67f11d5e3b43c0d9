import json
import socket
from pathlib import Path

import pytest

import stand_in_vllm
from in_process import redraft
from redraft_core.base import provenance
from redraft_core.base.errors import UsageError
from redraft_core.store.model_config import known_config
from redraft_core.store.weights import StoredTensor, stored_tensors
from redraft_serving.drafts import warn_of_drafts
from redraft_serving.memory import GIB, estimate
from redraft_serving.planning import plan_engine, plan_layout, require_fit
from redraft_serving.server import check_serving
from redraft_serving.settings import ServeSettings

QWEN = "Qwen/Qwen3.8-27B"


def layout_of(name=QWEN, **settings):
    return plan_layout(known_config(name), {}, ServeSettings.parse(settings))


def test_a_dry_run_estimates_the_27b_without_a_network(gpus):
    gpus(8)
    out, err = redraft("serve", QWEN, "--dry-run")
    layout = json.loads(out)["layout"]
    assert (layout["engine"], layout["tensor_parallel"], layout["data_parallel"]) == ("vllm", 2, 4)
    assert layout["memory"]["kv_kib_per_token"] == 16 * 2 * 4 * 256 * 2 / 1024
    state = estimate(known_config(QWEN), {}).state_mib_per_request
    assert state == 48 * (48 * 128**2 * 4 + 10240 * 6) / 2**20
    assert 3 * state < layout["memory"]["state_mib_per_request"] < 4 * state
    assert all(precision in err for precision in ("bf16", "fp8", "int4"))


@pytest.mark.parametrize("name", [QWEN, "Qwen/Qwen3-8B"])
def test_weights_counted_from_sizes_match_the_real_architecture(name):
    import torch
    from transformers import AutoConfig, AutoModelForCausalLM

    config = known_config(name)
    with torch.device("meta"):
        model = AutoModelForCausalLM.from_config(AutoConfig.for_model(**config).get_text_config())
    counted = estimate(config, {}).weights_gib["bf16"] * GIB / 2
    assert counted == pytest.approx(model.num_parameters(), rel=2e-4)


def test_only_the_language_models_stored_weights_count(base):
    config, tensors = known_config(str(base)), stored_tensors(base)
    own = sum(t.size for name, t in tensors.items() if "language_model" in name or "head" in name)
    assert estimate(config, tensors).weights_gib["bf16"] * GIB == own
    quantised = config | {"quantization_config": {"quant_method": "awq"}}
    assert estimate(quantised, tensors).weights_gib == {"as stored": own / GIB}
    assert estimate(quantised, {}) is None
    with pytest.raises(UsageError, match="already quantised"):
        plan_layout(quantised, tensors, ServeSettings(engine="vllm", quantization="fp8"))


@pytest.mark.parametrize(
    ("count", "gib", "settings", "split"),
    [
        (1, 80, {}, (1, 1)),
        (8, 80, {"context_length": 32768}, (1, 8)),
        (8, 80, {"data_parallel": 1, "tensor_parallel": 8}, (8, 1)),
        (8, 80, {"server_gpu_ids": "4,5"}, (2, 1)),
        (8, 40, {}, (4, 2)),
        (3, 48, {}, (2, 1)),
    ],
)
def test_the_model_is_spread_over_the_gpus(gpus, count, gib, settings, split):
    gpus(count, gib)
    layout = layout_of(**settings)
    assert (layout.tensor_parallel, layout.data_parallel) == split
    assert layout.fits


@pytest.mark.parametrize(
    ("visible", "numbers"), [("", []), ("-1", []), ("2,0,2", ["2", "0"]), ("GPU-1a,9,2", ["1"])]
)
def test_only_visible_gpus_are_used(gpus, monkeypatch, visible, numbers):
    gpus(4)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    layout = layout_of()
    assert [gpu.number for gpu in layout.gpus] == numbers
    assert layout.engine == ("vllm" if numbers else "transformers")


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"tensor_parallel": 3}, "can be 1, 2, 4, 8"),
        ({"tensor_parallel": 4, "data_parallel": 2}, "is 8, but Redraft sees 4 GPUs"),
        ({"server_gpu_ids": 7}, "no GPU 7"),
        ({"context_length": 300_000}, "at most 262144"),
        ({"engine": "transformers", "quantization": "fp8"}, "--quantization is for vLLM"),
        ({"engine": "transformers", "draft_tokens": 1}, "--draft-tokens is for vLLM"),
        ({"draft_tokens": 9}, "8"),
        ({"draft_tokens": 3, "vllm_args": "--speculative_config.method=ngram"}, "already sets"),
        ({"vllm_args": "--gpu-memory-utilization=half"}, "takes a number"),
        ({"vllm_args": "--gpu-memory-utilization .1", "context_length": 999}, "cannot hold"),
        ({"vllm_program": "/no/vllm"}, "is no program"),
        ({"host": "0.0.0.0"}, "--server-key-env"),
        ({"host": "a-name"}, "IP address"),
        ({"server_key_env": "NO_SUCH_KEY"}, "holds no key"),
        ({"server_key_env": "sk-1234"}, "not the key"),
        ({"vllm_args": "--enforce-eager --api_k=1234"}, "--api-key is Redraft's"),
        ({"vllm_args": "--tool-call-parser hermes"}, "--tool-call-parser is Redraft's"),
        ({"vllm_args": "--override-generation-config.top_p=1"}, "config is Redraft's"),
        ({"vllm_args": "--hf-token 1234"}, "may hold no key"),
        ({"vllm_args": "--enforce-eager", "context_length": 300_000}, "at most 262144"),
        ({"vllm_args": "--a \0"}, "NUL"),
        ({"vllm_args": "--a " * 10**6}, "at most 10000 characters"),
        ({"cache_tokens": 2**24 + 1}, "16777216"),
        ({"vllm_args": "'"}, "No closing quotation"),
    ],
)
def test_what_cannot_work_is_refused_without_weights(gpus, settings, message):
    gpus(4)
    with pytest.raises(UsageError, match=message) as refusal:
        check_serving(QWEN, ServeSettings.parse({"port": 0} | settings))
    assert "1234" not in str(refusal.value)


def test_too_little_memory_is_refused_with_a_length_that_fits(gpus):
    gpus(1, 70)
    program = {"vllm_program": str(stand_in_vllm.install(Path.cwd())), "port": 0}
    with pytest.raises(UsageError, match="or --quantization fp8") as refusal:
        check_serving(QWEN, ServeSettings(check_probes=False, **program))
    longest = int(str(refusal.value).split("--context-length ")[1].split()[0])
    assert layout_of(context_length=longest).fits
    assert not layout_of(context_length=longest + 1024).fits
    check_serving(QWEN, ServeSettings(quantization="fp8", **program))
    check_serving(QWEN, ServeSettings(check_memory=False, **program))


@pytest.mark.parametrize(
    ("gib", "remedies"),
    [
        (16, "more GPUs"),
        (24, "a w4a16 export with --context-length 32768 or more GPUs"),
        (45, "--quantization fp8 with --context-length 169984 or a w4a16 export or more GPUs"),
    ],
)
def test_one_card_is_told_only_what_would_fit(gpus, gib, remedies):
    gpus(1, gib)
    with pytest.raises(UsageError, match=f"Use {remedies}"):
        require_fit(layout_of())
    with pytest.raises(UsageError, match=remedies.rpartition("a w4a16")[2]) as refusal:
        require_fit(layout_of(quantization="fp8"))
    assert ("w4a16" in str(refusal.value)) == ("w4a16" in remedies)


def test_a_cache_in_eight_bits_and_drafts_are_counted(gpus):
    gpus(1, 24)
    plain, halved = layout_of(), layout_of(vllm_args="--kv_cache_dtype=fp8_e4m3")
    drafting = layout_of(draft_tokens=3)
    kib = [each.memory.kv_kib_per_token for each in (plain, halved, drafting)]
    assert kib == [64, 32, 68]
    assert drafting.memory.state_mib_per_request > 1.9 * plain.memory.state_mib_per_request
    for precision, size in plain.memory.weights_gib.items():  # No export rounds the MTP layer.
        assert drafting.memory.weights_gib[precision] - size == pytest.approx(0.79, abs=0.01)


def test_int4_is_the_size_of_a_w4a16_export():
    from redraft_train.export.quantization import _linear_weights
    from redraft_train.plan.architecture import empty_model

    config = known_config(QWEN)
    weights = dict(empty_model(config).named_parameters())
    weights["mtp.layers.0.mlp.up_proj.weight"] = weights["model.layers.0.mlp.up_proj.weight"]
    rounded = _linear_weights(config)
    size = sum(w.numel() * (0.5 + 2 / 128 if n in rounded else 2) for n, w in weights.items())
    tensors = {n: StoredTensor(Path(), "BF16", tuple(w.shape), 0, 0) for n, w in weights.items()}
    assert estimate(config, tensors, with_mtp=True).weights_gib["int4"] == size / GIB
    from_sizes = estimate(config, {}).weights_gib
    assert from_sizes == pytest.approx(estimate(config, tensors).weights_gib, abs=0.01)


@pytest.mark.parametrize(
    ("name", "settings", "warns"),
    [
        (QWEN, {"draft_tokens": 3}, True),
        (QWEN, {"vllm_args": "--speculative-config '{}'"}, True),
        (QWEN, {"draft_tokens": 3, "vllm_args": "--no-enable-prefix-caching"}, False),
        (QWEN, {"vllm_args": "--specialize-active-lora"}, False),
        ("Qwen/Qwen3-8B", {"vllm_args": "-sc '{}'"}, False),
    ],
)
def test_drafts_with_prefix_caching_get_a_warning_however_they_are_set(
    name, settings, warns, capsys
):
    warn_of_drafts(known_config(name), ServeSettings(**settings))
    assert ("spoiled" in capsys.readouterr().err) == warns


def test_drafts_need_the_weights_of_an_mtp_layer(base):
    settings = ServeSettings(engine="vllm", draft_tokens=3)
    with pytest.raises(UsageError, match="has no MTP layer"):
        plan_engine(str(base), settings)
    with pytest.raises(UsageError, match="needs a model of Qwen"):
        plan_engine("Qwen/Qwen3-8B", settings)
    with pytest.raises(UsageError, match="is for vLLM"):  # --vllm-args would be no remedy.
        plan_engine("model.gguf", ServeSettings(draft_tokens=3))


def test_a_model_too_large_for_the_cpus_memory_is_refused(gpus, monkeypatch):
    Path("config.json").write_text(json.dumps(known_config("Qwen/Qwen3-8B")))
    monkeypatch.setattr(provenance, "cgroup_limits", lambda: [GIB])
    assert layout_of().host_gib == 1
    with pytest.raises(UsageError, match="too large for this machine"):
        check_serving(".", ServeSettings(port=0))


def test_a_port_in_use_is_refused(base, gpus):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        settings = ServeSettings(port=taken.getsockname()[1])
        with pytest.raises(UsageError, match="Use another --port"):
            check_serving(str(base), settings)


@pytest.mark.parametrize(
    ("words", "said"),
    [(["nope"], "no folder nope"), (["Qwen/Qwen3-8B", "--host", "0.0.0.0"], "--server-key-env")],
)
def test_a_dry_run_says_what_would_stop_a_start_and_claims_no_unknown_fit(words, said):
    shown = json.loads(redraft("serve", *words, "--engine", "vllm", "--dry-run")[0])
    assert shown["layout"]["fits"] is None
    assert said in shown["refusals"][0]
