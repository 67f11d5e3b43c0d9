import json
from pathlib import Path

import aiohttp
import psutil
import pytest

from in_process import redraft
from llama_cpp import PROGRAM, needs_llama_server, write_model
from redraft.wiring.served import served_model
from redraft_core.base.errors import Failure, UsageError
from redraft_core.store.run import read_manifest
from redraft_serving.engines.gguf_conversion import FAMILIES, convert
from redraft_serving.planning import plan_layout
from redraft_serving.server import serve
from redraft_serving.settings import ServeSettings
from support import write_task

LLAMA = {"model_type": "llama", "max_position_embeddings": 65536}
TEXT = "model = make_pipeline(SimpleImputer(), StandardScaler(), LogisticRegression())"


@pytest.fixture(autouse=True)
def _no_children(monkeypatch, gpus):
    """Each would import torch anew."""
    monkeypatch.setattr("redraft_serving.engines.llama_cpp.in_child", lambda _, work: work())


def settings(**given):
    usual = {"engine": "llama.cpp", "llama_program": PROGRAM, "port": 0, "context_length": 1024}
    return ServeSettings(**usual | given)


@needs_llama_server
@pytest.mark.parametrize(
    ("family", "kind", "tolerance"), [*((f, None, 0.1) for f in FAMILIES), ("llama", "q8_0", 0.5)]
)
async def test_a_converted_model_predicts_what_transformers_does(family, kind, tolerance):
    import torch

    model, tokenizer = write_model("model", family, tie_word_embeddings=family == "smollm3")
    ids = tokenizer(TEXT)["input_ids"]
    with torch.no_grad():
        wanted = model(torch.tensor([ids])).logits[0, -1].log_softmax(-1)
    async with serve(served_model("model"), settings(gguf_type=kind)) as server:
        assert [probe.status for probe in server.probes] == ["ok"] * 3
        url = server.base_url.replace("/v1", "/completion")
        body = {"prompt": ids, "n_predict": 1, "n_probs": 10, "logit_bias": [[ids[0], 100]]}
        async with aiohttp.request("POST", url, json=body) as response:
            got = (await response.json())["completion_probabilities"][0]["top_logprobs"]
    assert wanted.max() - wanted.median() > 3
    assert [each["logprob"] for each in got] == pytest.approx(
        [wanted[each["id"]].item() for each in got], abs=tolerance
    )


@needs_llama_server
async def test_a_server_that_splits_text_otherwise_than_the_tokenizer_is_stopped(monkeypatch):
    write_model("model", "qwen3", max_position_embeddings=2048)
    monkeypatch.setattr("redraft_serving.engines.gguf_conversion._SPLITTERS", {})
    with pytest.raises(Failure, match="would not see what it was trained on"):
        async with serve(served_model("model"), settings()):
            pass


@needs_llama_server
def test_a_gguf_file_teaches_behind_a_key_and_no_server_is_left():
    write_model("model", "llama")
    convert(Path("model"), "q4_0", Path("My model.gguf"))
    write_task(Path("task"))
    command = "synth", "rollouts", "task", "--checkpoint", "My model.gguf", "--save-path", "out"
    command += "--serve.llama-program", PROGRAM, "--serve.context-length", 2048
    command += "--serve.server-key-env", "KEY", "--actions", "reply", "--calls-per-round", 1
    command += "--extra-body", '{"grammar": "root ::= [a-z]+"}'  # It would write half characters.
    command += "--max-output-tokens", 4, "--json", "--rounds"
    out, err = redraft(*command, 1, env={"KEY": "open-sesame"})
    assert [(r["model"], r["failed"]) for r in json.loads(out)["results"]] == [("My-model", 0)]
    assert read_manifest(Path("out")).origin.serving.engine == "llama.cpp"
    assert "llama-server" not in [child.name() for child in psutil.Process().children(True)]
    stored = (file.read_bytes() for file in Path("out").rglob("*") if file.is_file())
    assert not any(b"open-sesame" in text for text in (*stored, err.encode()))

    assert "Starting the server" not in redraft(*command, 1, env={"KEY": "k"})[1]
    assert "Starting the server" in redraft(*command, 2, env={"KEY": "k"})[1]
    convert(Path("model"), "q8_0", Path("My model.gguf"))
    assert "weights changed" in redraft(*command, 3, status=2, env={"KEY": "k"})[1]


@pytest.mark.parametrize(
    ("config", "program", "engine"),
    [
        (LLAMA, "true", "llama.cpp"),
        (LLAMA, None, "transformers"),
        ({"model_type": "gemma"}, "true", "transformers"),
    ],
)
def test_the_fastest_engine_is_one_that_can_take_the_model(monkeypatch, config, program, engine):
    monkeypatch.setenv("PATH", "")
    asked = ServeSettings(engine="fastest", llama_program=program)
    assert plan_layout(config, {}, asked).engine == engine
    assert plan_layout(config, {}, ServeSettings(llama_program=program)).engine == "transformers"


@pytest.mark.parametrize(
    "change",
    [
        {"model_type": "qwen3_5_text"},
        {"rope_scaling": {"rope_type": "llama3"}},
        {"rope_parameters": {"rope_type": "yarn"}},
        {"use_sliding_window": True},
        {"quantization_config": {"bits": 4}},
    ],
)
def test_a_model_that_would_be_converted_wrongly_is_refused(change):
    with pytest.raises(UsageError, match="convert_hf_to_gguf"):
        plan_layout(LLAMA | change, {}, ServeSettings(engine="llama.cpp"))


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (("absent.gguf", "--llama-program", "true"), "Cannot read absent.gguf"),
        (("page.gguf", "--llama-program", "true"), "is no GGUF file"),
        (("page.gguf", "--llama-program", "absent"), "Install llama.cpp"),
        (("page.gguf", "--engine", "transformers"), "llama.cpp alone"),
    ],
)
def test_a_file_that_cannot_be_served_is_refused_with_the_cause(words, cause):
    Path("page.gguf").write_text("<html>")
    assert cause in redraft("serve", *words, "--port", 0, status=2)[1]


@pytest.mark.parametrize(
    ("flags", "dtype"),
    [("avx2 f16c", "float32"), ("avx512_bf16", "bfloat16"), ("amx_bf16", "bfloat16")],
)
def test_transformers_takes_bfloat16_only_where_the_processor_has_it(monkeypatch, flags, dtype):
    Path("cpuinfo").write_text(f"flags\t: fpu {flags} sse\n")
    monkeypatch.setattr("redraft_serving.engines.transformers.CPU_INFO", Path("cpuinfo"))
    assert plan_layout(LLAMA, {}, ServeSettings()).cpu_dtype == dtype
    assert plan_layout(LLAMA, {}, ServeSettings(cpu_dtype="float32")).cpu_dtype == "float32"
