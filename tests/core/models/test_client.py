import base64
import json
import socket
import ssl
import time
from email.utils import formatdate

import msgspec
import pytest
import trustme

from redraft_core.base import clock
from redraft_core.base.errors import Failure, UsageError
from redraft_core.chat.messages import Message
from redraft_core.chat.replies import ContextOverflow, Request, Usage
from redraft_core.models.client import ChatClient
from redraft_core.models.http import proxy_for
from redraft_core.models.origin import Origin
from redraft_core.models.settings import Endpoint
from support import MockEndpoint, NumberTask, completion

HELLO = Message("user", "Hello")
KEY = "sk-test-0123456789"


def client(url, **settings):
    return ChatClient(Endpoint(**{"model": "teacher-large", "base_url": url, **settings}))


async def ask(url, *messages, **settings):
    async with client(url, **settings) as model:
        return await model.answer(Request(messages or [HELLO]))


async def check(url, **settings):
    async with client(url, **settings) as model:
        await model.check([NumberTask.submit])


async def test_only_the_fields_that_are_set_are_sent_and_usage_is_read(endpoint, monkeypatch):
    monkeypatch.setenv("KEY", f"{KEY}\n")
    details = {"prompt_tokens_details": {"cached_tokens": 4}, "completion_tokens_details": None}
    endpoint.play(completion(usage={"prompt_tokens": 9, "completion_tokens": 2, **details}))
    reply = await ask(endpoint.url, temperature=0, extra_body='{"top_k": 20}', api_key_env="KEY")
    sent = {
        "model": "teacher-large",
        "temperature": 0,
        "top_k": 20,
        "stream": True,
        "stream_options": {"include_usage": True},
        "messages": [HELLO.to_openai()],
    }
    assert endpoint.bodies == [sent]
    assert endpoint.headers[0]["Authorization"] == f"Bearer {KEY}"
    assert reply.usage == Usage(9, 2, cached=4)


@pytest.mark.parametrize("field", ["reasoning", "reasoning_content"])
async def test_reasoning_goes_back_under_the_name_it_came_by(endpoint, field):
    endpoint.respond = lambda body: completion("so", **{field: "why"})
    reply = await ask(endpoint.url)
    await ask(endpoint.url, HELLO, reply.message, HELLO)
    assert endpoint.bodies[1]["messages"][1] == {"role": "assistant", "content": "so", field: "why"}


async def test_a_broken_call_does_not_poison_later_requests(endpoint):
    call = {"id": "1", "function": {"name": "submit", "arguments": '{"code": "print('}}
    endpoint.respond = lambda body: completion(None, "tool_calls", tool_calls=[call])
    reply = await ask(endpoint.url, max_output_tokens=3)
    await ask(endpoint.url, HELLO, reply.message)
    assert reply.cut_off
    assert reply.message.tool_calls[0].arguments == '{"code": "print('
    assert (
        json.loads(endpoint.bodies[1]["messages"][1]["tool_calls"][0]["function"]["arguments"])
        == {}
    )


@pytest.mark.parametrize(
    "wording",
    [
        "This model's maximum context length is 4096 tokens. However, you requested 5000 tokens",
        "The decoder prompt (length 5000) is longer than the maximum model length of 4096.",
        "'max_tokens' is too large: 900. This model's maximum context length is 4096 tokens",
        "The prompt has 9000 tokens, but the model takes at most 8192, prompt and answer",
        "the request exceeds the available context size",
        "prompt is too long: 210000 tokens > 200000 maximum",
    ],
)
async def test_an_overflow_drops_the_allowance_once_and_is_never_an_answer(endpoint, wording):
    full = 400, {"error": {"message": wording}}
    endpoint.play(full, completion("fits"), full, full, full)
    assert (await ask(endpoint.url, max_output_tokens=900)).message.content == "fits"
    with pytest.raises(ContextOverflow):
        await ask(endpoint.url, max_output_tokens=900)
    with pytest.raises(ContextOverflow):
        await ask(endpoint.url)
    assert [body.get("max_tokens") for body in endpoint.bodies] == [900, None, 900, None, None]


@pytest.mark.parametrize(
    "fault",
    [(429, "slow"), (503, "busy"), (200, '{"choices": [{"mess'), (200, {"choices": []}), None],
)
async def test_a_passing_fault_is_retried(endpoint, fault):
    endpoint.play(fault, completion("at last"))
    assert (await ask(endpoint.url)).message.content == "at last"


@pytest.mark.parametrize("as_date", [False, True])
async def test_retry_after_is_obeyed(endpoint, as_date):
    not_before = int(time.time()) + 2
    header = formatdate(not_before, usegmt=True) if as_date else "2"
    endpoint.respond = lambda body: (
        completion() if time.time() >= not_before else (429, "", {"Retry-After": header})
    )
    assert (await ask(endpoint.url, retries=1)).message.content == "OK"


async def test_a_hang_and_a_refusal_become_failures(endpoint):
    endpoint.respond = lambda body: time.sleep(1)
    with pytest.raises(Failure, match=r"no reply in 0\.1 s"):
        await ask(endpoint.url, timeout=0.1, retries=0)
    endpoint.play((400, "no such field"))
    with pytest.raises(Failure, match="HTTP 400: no such field"):
        await ask(endpoint.url)


@pytest.mark.parametrize(
    ("response", "settings", "told"),
    [
        ((401, f"wrong key {KEY}"), {"api_key_env": "KEY"}, r"\[key\]\. Check the key in KEY"),
        ((401, "no key"), {}, "--api-key-env"),
        ((404, "unknown"), {"model": "teacher-larg"}, "Did you mean 'teacher-large'"),
        ((400, "Unknown parameter: top_k"), {"extra_body": {"top_k": 1}}, "top_k. Remove"),
        ((404, "Not Found"), {}, "ends in /v1"),
        ((200, "<html>"), {}, "not a chat completion"),
        ((307, "", {"Location": "/elsewhere"}), {}, "HTTP 307"),
    ],
)
async def test_the_check_names_the_mistake(endpoint, monkeypatch, response, settings, told):
    monkeypatch.setenv("KEY", KEY)
    endpoint.play(response)
    with pytest.raises(UsageError, match=told):
        await check(endpoint.url, **settings)
    assert [body["tools"][0]["function"]["name"] for body in endpoint.bodies] == ["submit"]


async def test_the_check_finds_a_closed_port_and_a_missing_key():
    with socket.socket() as unlistening:
        unlistening.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{unlistening.getsockname()[1]}/v1"
        with pytest.raises(UsageError, match="server is running"):
            await check(url)
    with pytest.raises(UsageError, match="NO_SUCH_KEY holds no key"):
        await check(url, api_key_env="NO_SUCH_KEY")


async def test_requests_go_through_the_proxy(endpoint, monkeypatch):
    monkeypatch.setenv("HTTP_PROXY", endpoint.address.replace("//", "//me:secret@"))
    assert proxy_for("http://model.invalid/v1")
    await ask("http://model.invalid/v1", retries=0)
    assert endpoint.paths == ["http://model.invalid/v1/chat/completions"]
    assert endpoint.headers[0]["Proxy-Authorization"] == "Basic bWU6c2VjcmV0"
    monkeypatch.setenv("NO_PROXY", ".invalid")
    assert proxy_for("http://model.invalid/v1") is proxy_for("http://localhost:8000/v1") is None


@pytest.mark.parametrize("variable", ["SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"])
async def test_a_private_certificate_authority_is_trusted_once_named(monkeypatch, variable):
    authority, tls = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    authority.cert_pem.write_to_path("ca.pem")
    with MockEndpoint(tls) as endpoint:
        with pytest.raises(UsageError, match="set SSL_CERT_FILE"):
            await check(endpoint.url)
        monkeypatch.setenv(variable, "ca.pem")
        assert (await ask(endpoint.url)).message.content == "OK"


async def test_a_revoked_key_stops_the_run_and_a_filtered_reply_fails_the_case(endpoint):
    endpoint.play((401, "revoked"), completion("", "content_filter"))
    with pytest.raises(UsageError, match="revoked"):
        await ask(endpoint.url)
    with pytest.raises(Failure, match="content filter"):
        await ask(endpoint.url)


async def test_a_retry_is_announced_and_half_a_character_is_no_fault(endpoint, capsys):
    endpoint.play((503, "busy", {"Retry-After": "0"}), completion("a\ud83d"))
    assert (await ask(endpoint.url)).message.content == "a?"
    assert "Retrying in 0 s" in capsys.readouterr().err


async def test_an_outage_is_taken_off_the_cases_clock(endpoint, monkeypatch):
    excused = []
    monkeypatch.setattr(clock, "refund", excused.append)
    endpoint.play(completion(), (503, "down", {"Retry-After": "0.2"}), completion())
    await ask(endpoint.url)
    assert not excused
    await ask(endpoint.url)
    assert excused[0] >= 0.2


async def test_the_reply_and_the_listing_tell_which_model_answers(endpoint):
    origin = Origin(weights="abc?>", trained_on=("iris",))
    tag = "redraft:" + base64.urlsafe_b64encode(msgspec.json.encode(origin)).decode()
    only = {"id": "model.gguf", "tags": ["small", tag]}
    endpoint.get = lambda path: (200, {"data": [only]})
    endpoint.play((200, completion()[1] | {"model": "other"}))
    async with client(endpoint.url) as model:
        assert (await model.answer(Request([HELLO]))).model == "other"
        assert (await model.listing(), await model.origin()) == (only, origin)
        endpoint.get = lambda path: (200, {"data": [only, {"id": "second"}]})
        assert (await model.listing(), await model.origin()) == ({}, None)
