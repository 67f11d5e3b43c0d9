import json

import pytest

from redraft_core.base.errors import Failure, Rejected, UsageError
from redraft_core.chat.messages import Message, ToolCall
from redraft_core.chat.replies import ContextOverflow, Request
from redraft_core.models import http
from redraft_core.models.apis import raw_requests
from redraft_core.models.client import ChatClient
from redraft_core.models.settings import Endpoint
from support import NumberTask, calling, completion
from tool_tasks import play, results_of, write_counter

HELLO = Message("user", "Hello")
APIS = pytest.mark.parametrize("api", ["chat", "responses"])
NOTHING = {"prompt_tokens": 7, "completion_tokens": 0}
TEXT = {"type": "message", "content": [{"type": "output_text", "text": "OK"}]}
FINE = 200, completion()[1] | {"output": [TEXT]}
"""In both formats."""


@pytest.fixture(autouse=True)
def no_backoff(monkeypatch):
    monkeypatch.setattr(http, "_backoff", lambda state: 0)


def error(status, message="No.", **fields):
    return status, {"error": {"message": message, **fields}}


async def ask(endpoint, *messages, request=None, **settings):
    async with ChatClient(Endpoint(model="m", base_url=endpoint.url, **settings)) as model:
        return await model.answer(request or Request(messages or [HELLO], [NumberTask.submit]))


@APIS
@pytest.mark.parametrize(
    "answer",
    [
        error(400, "Input length (9000 tokens) exceeds the maximum allowed length (8192 tokens)."),
        (422, {"error": "Input validation error: `inputs` tokens + `max_new_tokens` must be <= 8"}),
        (422, {"error": "Input validation error: `inputs` must have less than 8192 tokens."}),
        error(400, "This model's maximum prompt length is 8192 but the request contains 9000"),
        error(500, "Context size has been exceeded."),
        error(200, "This endpoint's maximum context length is 8192 tokens.", code=400),
        error(200, "Prompt exceeds max length", code="1261"),
        error(400, "Sorry. " * 99, code="context_length_exceeded"),
        error(400, "Provider returned error", metadata={"raw": "prompt is too long: 9 > 8"}),
        error(400, "Please reduce the length of the messages or completion."),
        error(400, "Range of input length should be [1, 30720]"),
    ],
)
async def test_a_full_context_is_known_by_any_wording(endpoint, api, answer):
    endpoint.play(answer)
    with pytest.raises(ContextOverflow):
        await ask(endpoint, api=api, retries=0)


@pytest.mark.parametrize(
    ("answer", "raised"),
    [
        (completion("Half", "model_context_window_exceeded"), ContextOverflow),
        (completion("", "length", NOTHING), ContextOverflow),
        (completion("Half", "sensitive"), Rejected),
        (error(413, "Too many tokens per minute (TPM)", code="rate_limit_exceeded"), Failure),
        ((422, {"detail": [{"msg": "Field required", "input": "my context length"}]}), Rejected),
        (error(403, "Your input was flagged, and this key may not send it"), Rejected),
    ],
)
async def test_what_asking_again_would_not_mend(endpoint, answer, raised):
    endpoint.respond = lambda body: answer
    with pytest.raises(raised):
        await ask(endpoint)
    assert len(endpoint.bodies) == 1


@pytest.mark.parametrize(
    "answer",
    [
        completion("Half", "insufficient_system_resource"),
        completion("Half", "network_error"),
        (200, completion("Half")[1] | error(200, "Provider disconnected", code=502)[1]),
        (200, {"choices": [completion("Half")[1]["choices"][0] | {"error": {"code": 502}}]}),
        (200, {"choices": [{"message": {"content": "Half"}, "native_finish_reason": "error"}]}),
        completion(None, usage=NOTHING),
        (200, {"choices": [{"message": {"content": "", "reasoning_content": ""}}]}),
        error(429, "Too many tokens, please wait before trying again."),
        error(429, "Rate limit reached on tokens per min. Add a payment method at /billing."),
        error(500, "Out of memory. Try a smaller context size."),
    ],
)
async def test_a_failure_of_the_server_is_retried_and_never_the_agents_turn(endpoint, answer):
    endpoint.play(answer, completion("Whole"))
    assert (await ask(endpoint, retries=1)).message.content == "Whole"


async def test_a_response_without_output_is_retried_and_an_empty_error_is_none(endpoint):
    endpoint.play((200, {"output": []}), (200, FINE[1] | {"error": {"code": 0, "message": ""}}))
    assert (await ask(endpoint, api="responses", retries=1)).message.content == "OK"


@APIS
@pytest.mark.parametrize(
    "answer",
    [
        error(200, "Insufficient credits", code=402),
        error(200, "You exceeded your current quota", code="insufficient_quota"),
        error(403, "Key limit exceeded"),
        error(404, "The model `m` does not exist."),
        error(400, "Model Not Exist"),
        error(400, "API key expired. Please renew the API key."),
        error(400, "Budget has been exceeded! Current cost: 11"),
        error(429, "Your team has used all available credits or reached its spending limit."),
        error(429, "Rate limit exceeded: free-models-per-day"),
    ],
)
async def test_a_refusal_that_every_case_will_meet_stops_the_run(endpoint, api, answer):
    endpoint.play(answer, answer)
    with pytest.raises(UsageError, match="same command resumes"):
        await ask(endpoint, api=api, retries=0)


async def test_a_harmless_request_tells_whom_a_bare_refusal_concerns(endpoint):
    endpoint.play((403, "Forbidden"), completion(), (403, "Forbidden"), (403, "Forbidden"))
    with pytest.raises(Rejected):
        await ask(endpoint)
    with pytest.raises(UsageError):
        await ask(endpoint)


@pytest.mark.parametrize("fields", [{}, {"content": " \n"}, {"reasoning": "Hm"}])
async def test_no_request_holds_an_empty_turn(endpoint, fields):
    history = [HELLO, Message("assistant", **fields), HELLO]
    endpoint.respond = lambda body: FINE
    await ask(endpoint, *history)
    theirs = {"messages": [message.to_openai() for message in history]}
    await ask(endpoint, request=raw_requests.RawRequest((), fields=theirs))
    await ask(endpoint, *history, api="responses")
    for body in endpoint.bodies:
        assert all(turn["content"].strip() for turn in body.get("messages") or body["input"])


@APIS
async def test_call_ids_are_unique_in_a_request_and_results_match_them(endpoint, api):
    def turn(*numbers):
        made = tuple(ToolCall("x1", "look", json.dumps({"at": n})) for n in numbers)
        results = (Message("tool", str(n), tool_call_id="x1") for n in numbers)
        return [Message("assistant", tool_calls=made), *results]

    endpoint.respond = lambda body: FINE
    await ask(endpoint, HELLO, *turn(0, 1), api=api)
    await ask(endpoint, HELLO, *turn(0, 1), *turn(2), api=api)
    shorter, sent = (body.get("messages") or body["input"] for body in endpoint.bodies)
    if api == "chat":
        made = [call["id"] for each in sent for call in each.get("tool_calls", ())]
        answered = [each["tool_call_id"] for each in sent if each["role"] == "tool"]
    else:
        made, answered = ([e["call_id"] for e in sent if k in e] for k in ("name", "output"))
    assert made == answered
    assert len(set(made)) == 3
    assert sent[: len(shorter)] == shorter


@pytest.mark.parametrize(
    ("answer", "text"),
    [
        (calling(("submit", {}), reasoning_content=""), ""),
        (calling(("submit", {}), reasoning_content="\n"), "\n"),
        (completion("", reasoning_content='<tool_call>{"name": "submit"}</tool_call>'), ""),
    ],
)
async def test_a_reasoning_field_goes_back_however_little_it_holds(endpoint, answer, text):
    endpoint.respond = lambda body: answer
    reply = await ask(endpoint)
    await ask(endpoint, reply.message)
    assert endpoint.bodies[1]["messages"][0]["reasoning_content"] == text
    assert not reply.hides_reasoning


async def test_markup_that_cannot_be_read_is_malformed_and_the_agent_goes_on(endpoint):
    broken = '<tool_call>{"name": "add", "arguments": {"amount": 3}</tool_call>'
    endpoint.play(completion(broken), calling(("add", {"amount": 3})), completion("Done."))
    async with ChatClient(Endpoint(model="m", base_url=endpoint.url, retries=0)) as model:
        ((_, state),) = await play(write_counter("task"), model)
    assert "not a valid JSON object" in results_of(state)[0]
    assert sum(turn.malformed for turn in state.contexts[0]) == 1
    assert state.ending == "accepted"


@pytest.mark.parametrize("listed", [{"meta": {"n_ctx": 10}}, {"max_model_len": 10}])
@pytest.mark.parametrize("reason", ["length", "stop"])
async def test_a_reply_that_the_history_left_no_room_for_is_an_overflow(endpoint, listed, reason):
    endpoint.get = lambda path: (200, {"data": [{"id": "m", **listed}]})
    endpoint.respond = lambda body: completion("Half", reason)
    async with ChatClient(Endpoint(model="m", base_url=endpoint.url)) as model:
        await model.origin()
        assert (await model.answer(Request([HELLO]))).cut_off
        with pytest.raises(ContextOverflow):
            await model.answer(Request([HELLO, Message("assistant", "Hi"), HELLO]))


@APIS
@pytest.mark.parametrize(
    "words",
    [
        "The model produced output that does not match the expected peg-native format",
        "Failed to parse input at pos 22: <tool_call>{",
        "error parsing tool call: raw='{', err=unexpected end of JSON input",
    ],
)
async def test_a_call_that_the_server_cannot_parse_is_the_models_slip(endpoint, api, words):
    endpoint.play(error(500, words))
    (call,) = (await ask(endpoint, api=api)).message.tool_calls
    assert call.parsed() is None


@pytest.mark.parametrize(
    "answer",
    [
        error(400, "Invalid model response: could not parse"),
        error(403, "Your request contains a secret key and was blocked"),
        error(403, "Request blocked in region eu-west-1"),
    ],
)
async def test_a_refusal_that_a_harmless_request_does_not_meet_fails_one_case(endpoint, answer):
    endpoint.play(answer, FINE)
    with pytest.raises(Rejected):
        await ask(endpoint)


@pytest.mark.parametrize("reasons", [("MAX_TOKENS", None), ("stop", "MAX_TOKENS")])
async def test_a_providers_own_word_for_the_limit_is_a_cut_off(endpoint, reasons):
    status, body = completion("We need to", reasons[0])
    body["choices"][0]["native_finish_reason"] = reasons[1]
    endpoint.play((status, body))
    assert (await ask(endpoint)).cut_off
