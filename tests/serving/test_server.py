import asyncio
from importlib.metadata import version
from pathlib import Path

import psutil
import pytest
import torch
from peft import PeftModel
from transformers import AutoModelForMultimodalLM, LlamaConfig, LlamaForCausalLM

from redraft.wiring.served import served_model
from redraft_core.base.errors import Failure, UsageError
from redraft_core.chat.messages import Message, ToolCall
from redraft_core.chat.replies import Request
from redraft_core.models.client import ChatClient
from redraft_core.models.origin import Origin
from redraft_core.models.settings import Endpoint, Sampling
from redraft_core.store.dataset import Row
from redraft_serving.model import ServedModel
from redraft_serving.server import serve
from redraft_serving.settings import ServeSettings
from redraft_train.base_models import RANDOM_MODEL, load_tokenizer
from redraft_train.data.rendering import IGNORED, Renderer
from support import NumberTask, is_alive, wait_for
from tiny_adapters import random_adapter

# In float32, since bfloat16 breaks near ties otherwise than the model that it is compared with.
ANY_PORT = ServeSettings(engine="transformers", port=0, cache_tokens=4096, cpu_dtype="float32")
ORIGIN = Origin("weights", "random weights")
TEMPLATE = {"reasoning_effort": "medium"}


async def ask(server, messages, tools=(), **sampling):
    endpoint = Endpoint(model="tiny", base_url=server.base_url, max_output_tokens=8, **sampling)
    async with ChatClient(endpoint) as client:
        return await client.answer(Request(messages, tools))


async def test_a_batching_server_sees_what_training_saw_and_samples_as_asked(tmp_path):
    tokenizer = load_tokenizer(RANDOM_MODEL)
    sizes = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 2}
    heads = {"num_attention_heads": 4, "num_key_value_heads": 2}
    torch.manual_seed(0)
    config = LlamaConfig(vocab_size=len(tokenizer), initializer_range=0.3, **sizes, **heads)
    model = LlamaForCausalLM(config)
    model.save_pretrained(tmp_path)
    tokenizer.save_pretrained(tmp_path)
    chats = [[Message("user", "Improve a solution. " * n)] for n in (1, 9, 40)]
    call = ToolCall("1", "submit", '{"answer": "1"}')
    history = [
        *chats[0],
        Message("assistant", "Some words.", "Some reasoning.", (call,)),
        Message("tool", "Feedback.", tool_call_id="1"),
    ]

    async with serve(
        ServedModel(tmp_path, "tiny", ORIGIN, TEMPLATE, Sampling(temperature=0)), ANY_PORT
    ) as server:
        family = psutil.Process(server.process.pid).children(recursive=True)
        greedy = await asyncio.gather(*(ask(server, chat, temperature=0) for chat in chats))
        hot = await asyncio.gather(*(ask(server, chats[0], temperature=1) for _ in range(4)))
        narrow = await ask(server, chats[0], temperature=1, top_p=1e-6)
        cold = await ask(server, chats[0], temperature=1e-5)
        usage = (await ask(server, history, [NumberTask.submit])).usage
        async with ChatClient(Endpoint(model="tiny", base_url=server.base_url)) as client:
            serving = (await client.origin()).serving
        assert (serving.engine, serving.version) == ("transformers", version("transformers"))
        assert serving.context_length == config.max_position_embeddings
        unshown = {probe.name for probe in server.probes if probe.status != "ok"}
    assert unshown == {"reasoning", "tool call"}  # A batch cannot be forced.
    wait_for(lambda: not any(map(is_alive, family)))

    for chat, reply in zip(chats, greedy, strict=True):
        prompt = tokenizer.apply_chat_template(
            [chat[0].to_openai()], add_generation_prompt=True, return_tensors="pt", **TEMPLATE
        )
        alone = model.generate(**prompt, max_new_tokens=8)[0, prompt["input_ids"].shape[1] :]
        assert reply.message.content == tokenizer.decode(alone, skip_special_tokens=True)
    assert len({reply.message.content for reply in hot}) == 4
    assert narrow.message == cold.message == greedy[0].message
    row = Row([*history, Message("assistant", "Done.")], [NumberTask.submit.to_openai()], [3])
    (example,) = Renderer(tokenizer, 4096, TEMPLATE).examples(row)
    assert usage.prompt == example.labels.count(IGNORED)


async def test_a_hybrid_model_is_served_with_an_adapter_and_a_key(base, monkeypatch):
    monkeypatch.setenv("MY_KEY", "a-secret-for-this-test")
    model = served_model(str(random_adapter(Path("tiny"), base, size=0.3)))
    exact = ANY_PORT.model_copy(update={"server_key_env": "MY_KEY"})
    async with serve(model, exact) as server:
        reply = await ask(server, [Message("user", "Go.")], temperature=0, api_key_env="MY_KEY")
        with pytest.raises(UsageError, match="401"):
            await ask(server, [Message("user", "Go.")])
    assert [probe.status for probe in server.probes] == ["ok"] * 6

    tokenizer, plain = load_tokenizer(str(base)), AutoModelForMultimodalLM.from_pretrained(base)
    chat = [{"role": "user", "content": "Go."}]
    prompt = tokenizer.apply_chat_template(chat, add_generation_prompt=True, return_tensors="pt")
    adapted = PeftModel.from_pretrained(plain.float(), "tiny").generate(**prompt, max_new_tokens=8)
    expected = tokenizer.decode(adapted[0, -8:])
    assert (reply.message.reasoning or reply.message.content) == expected.strip()


@pytest.mark.slow
async def test_a_crash_shows_the_servers_own_error(tmp_path):
    Path("config.json").write_text('{"model_type": "no-such-family"}')
    with pytest.raises(Failure, match="no-such-family"):
        async with serve(
            ServedModel(tmp_path, "tiny", ORIGIN, {}, Sampling()), ANY_PORT, Path("log")
        ):
            pass
