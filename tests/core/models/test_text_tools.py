import json

import pytest

from redraft_core.base.errors import UsageError
from redraft_core.chat.messages import Message, ToolCall
from redraft_core.chat.replies import Reply, Request
from redraft_core.models.text_tools import TextTools, as_text
from redraft_core.runner.run import run_all
from redraft_core.store.record import replay
from redraft_tasks.settings import RunSettings
from redraft_tasks.track_defaults import over_track_defaults
from running import wired_batch
from support import NumberTask, Script, completion

LOOK = '{"name": "look", "arguments": {"at": "x"}}'
SUBMIT = '{"name": "submit", "arguments": {"answer": "1 70"}}'
INVENTED = "<tool_response>\ninvented\n</tool_response>"


def tagged(call):
    return f"<tool_call>\n{call}\n</tool_call>"


async def read(text, cut_off=False):
    model = TextTools(Script(Reply(Message("assistant", text), cut_off=cut_off)))
    return await model.answer(Request([Message("user", "Go.")], NumberTask.tools))


def response(text):
    thought = {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "sealed"}
    said = {"type": "message", "role": "assistant", "content": [{"text": text}]}
    return 200, {"output": [thought, said]}


@pytest.mark.parametrize("api", ["chat", "responses"])
async def test_a_run_sends_plain_messages_and_records_calls(endpoint, tmp_path, api):
    field, reply_with = ("messages", completion) if api == "chat" else ("input", response)
    first = f"I look.\n{tagged(LOOK)}\n{tagged(LOOK)}\n{INVENTED}\n{tagged(SUBMIT)}"
    endpoint.respond = lambda body: reply_with(tagged(SUBMIT) if len(body[field]) > 2 else first)
    settings = RunSettings(model="m", base_url=endpoint.url, api=api, tool_format="text", rounds=1)
    batch = wired_batch({"numbers": [NumberTask()]}, settings, tmp_path / "run")
    await run_all([batch])

    assert not any("tools" in body for body in endpoint.bodies)
    sent = endpoint.bodies[-1][field]
    assert [message["role"] for message in sent] == ["system", "user", "assistant", "user"]
    assert '"name": "submit"' in sent[0]["content"]
    assert sent[2]["content"] == f"I look.\n{tagged(LOOK)}\n{tagged(LOOK)}"
    assert sent[3]["content"].count("<tool_response>\nsaw x\n</tool_response>") == 2
    (events,) = batch.folder.rglob("events.jsonl")
    state = replay(events.parent)[0]
    assert [call.name for m in state.messages for call in m.tool_calls] == ["look"] * 2 + ["submit"]
    assert state.rounds[0].candidate == "1 70"
    assert "invented" not in events.read_text()
    assert state.calls[0][1].reply.hides_reasoning == (api == "responses")


@pytest.mark.parametrize(
    "text",
    [
        LOOK,
        f"<tool_call>{LOOK}",
        f"```json\n{LOOK}\n```",
        tagged(f"```json\n{LOOK}\n```"),
        tagged(LOOK.replace("arguments", "parameters")),
        "<function=look><parameter=at>x</parameter></function>",
        f"{tagged(LOOK)}\nIt returned 5, so:\n{tagged(SUBMIT)}",
    ],
)
async def test_the_forms_in_which_small_models_call(text):
    message = (await read(text)).message
    assert [(call.name, call.parsed()) for call in message.tool_calls] == [("look", {"at": "x"})]
    assert not message.content


async def test_an_argument_may_hold_tags_and_line_breaks():
    code = f"a < b\n{INVENTED}</tool_call><function=f></function>"
    (call,) = (await read(tagged(LOOK.replace('"x"', f'"{code}"')))).message.tool_calls
    assert call.parsed() == {"at": code}


async def test_words_stay_words_but_for_an_invented_result():
    words = 'The row is {"name": "Ann", "arguments": 2}.'
    assert (await read(words)).message == Message("assistant", words)
    message = (await read(f"Paid.{INVENTED}{tagged(LOOK)}")).message
    assert message == Message("assistant", "Paid.")


async def test_broken_markup_goes_back_as_written_without_an_invented_result():
    broken = f"<tool_call>{LOOK[:-1]}"
    message = (await read(broken + INVENTED)).message
    assert [call.parsed() for call in message.tool_calls] == [None]
    assert as_text([message], ())[0].content == broken
    assert not (await read("I would write `<tool_call>` now.")).message.tool_calls


async def test_a_call_is_whole_if_only_an_invented_result_was_cut_off():
    assert not (await read(f"{tagged(LOOK)}\n<tool_response>inv", cut_off=True)).cut_off
    assert (await read(tagged(LOOK) + tagged(SUBMIT)[:30], cut_off=True)).cut_off


def test_roles_alternate_whatever_the_history():
    broken = Message("assistant", tool_calls=(ToolCall("a", "look", "{oops"),))
    history = [Message("user", "a"), Message("assistant"), Message("user", "b"), broken]
    history += [Message("tool", "", tool_call_id="a"), Message("user", "c")]
    plain = as_text(history, NumberTask.tools)
    assert [message.role for message in plain] == ["system", "user", "assistant", "user"]
    assert plain[2].content == tagged(json.dumps({"name": "look", "arguments": "{oops"}))


def test_a_harness_refuses_it():
    with pytest.raises(UsageError, match="--tool-format does not apply to bfcl"):
        over_track_defaults("bfcl", RunSettings(model="m", tool_format="text"), "Settings")


async def test_broken_json_without_tags_is_a_call_that_cannot_be_read():
    said = '{"name": "submit", "arguments": {"answer": "1964"}\n{"confidence": "100"}'
    model = TextTools(Script(Reply(Message("assistant", said))))
    reply = await model.answer(Request([Message("user", "Go.")], [NumberTask.submit]))
    assert [(call.name, call.parsed()) for call in reply.message.tool_calls] == [("submit", None)]
