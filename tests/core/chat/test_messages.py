import pytest
from hypothesis import given
from hypothesis import strategies as st

from redraft_core.chat.messages import ToolCall, from_openai


@given(st.text() | st.sampled_from(['{"a": NaN}', '{"a": "\\ud800"}', "[" * 5000]))
def test_any_arguments_go_back_as_a_json_object(arguments):
    sent = ToolCall("1", "tool", arguments).to_openai()["function"]["arguments"]
    assert ToolCall("1", "tool", sent).parsed() is not None


@pytest.mark.parametrize(
    "fields",
    [
        {"content": "why</think>answer"},
        {"content": "<think>\nwhy\n</think>\n\nanswer"},
        {"content": "answer", "reasoning": "why"},
        {"content": "answer", "thinking": "why"},
        {"content": [{"type": "thinking", "thinking": [{"text": "why"}]}, {"text": "answer"}]},
        {"content": [{"type": "text", "text": "answer"}], "reasoning_content": "why"},
    ],
)
def test_reasoning_reaches_the_template_however_it_came(fields):
    message = from_openai({"role": "assistant", **fields}).to_training()
    assert message == {"role": "assistant", "content": "answer", "reasoning_content": "why"}


def test_a_draft_in_an_unclosed_think_block_is_no_answer():
    message = from_openai({"role": "assistant", "content": "<think>\n```\ndraft\n```"})
    assert (message.content, message.reasoning) == ("", "```\ndraft\n```")
