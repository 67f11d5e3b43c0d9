import pytest
from hypothesis import given
from hypothesis import strategies as st

from redraft_core.chat.markup import with_recovered_calls
from redraft_core.chat.messages import Message, ToolCall, text_tool

TOOLS = [text_tool("look", "Look.", "at", many={"type": "array"})]


def markup(at):
    parameters = f'<parameter=at>\n{at}\n</parameter>\n<parameter=many>\n["a"]\n</parameter>\n'
    return f"<tool_call>\n<function=look>\n{parameters}</function>\n</tool_call>"


def recovered(**fields):
    message = with_recovered_calls(Message("assistant", **fields), TOOLS)
    return [call.parsed() for call in message.tool_calls]


@given(st.text())
def test_text_comes_back_unchanged(at):
    assert recovered(content=f"Now.\n{markup(at)}\n{markup(7)}") == [
        {"at": at, "many": ["a"]},
        {"at": "7", "many": ["a"]},
    ]


@pytest.mark.parametrize(
    ("fields", "count"),
    [
        ({"content": '<tool_call>{"name": "look", "arguments": {"at": "x"}}</tool_call>'}, 1),
        ({"reasoning": f"{markup(1)} No, rather: {markup(2)}\n"}, 1),
        ({"reasoning": f"{markup(1)} might do."}, 0),
        ({"reasoning": markup(1), "content": "An answer."}, 0),
        ({"content": "A call begins with `<tool_call>`."}, 0),
        ({"content": f"{markup(1)}</tool_call>"}, 1),
    ],
)
def test_only_a_whole_call_that_was_meant_is_recovered(fields, count):
    assert len(recovered(**fields)) == count


@pytest.mark.parametrize(
    "broken",
    [
        '<tool_call>{"name": "look", "arguments": {"at": "x"}</tool_call>',
        '<tool_call>{"name": "look", "arguments": {"at": "x"}}',
        "<tool_call>look(at='x')</tool_call>",
        markup(1)[:60],
    ],
)
def test_markup_that_cannot_be_read_is_a_call_that_cannot_run(broken):
    whole = {"at": "1", "many": ["a"]}
    assert recovered(content=f"Now. {broken}") == [None]
    assert recovered(content=f"{markup(1)}\n{broken}") == [whole, None]
    assert recovered(content=broken, tool_calls=(ToolCall("x", "look", "{}"),)) == [{}, None]


@pytest.mark.parametrize(
    "text", ["<tool_call>", '{"at": "x"}</tool_call>', '[TOOL_CALLS]look{"at": "x"}']
)
def test_a_lone_tag_or_another_familys_markup_is_no_answer(text):
    assert recovered(content=text) == [None]
