import pytest
from hypothesis import given
from hypothesis import strategies as st

from redraft_core.messages import ToolCall, from_openai, last_code_block


@pytest.mark.parametrize(
    ("reply", "code"),
    [
        ("```python\na\n```\nthen\n```\nb\n```\nDone.", "b"),
        ("1. Run:\r\n   ```py\r\n   if a:\r\n       b\r\n   ```", "if a:\n    b"),
        ('````\ns = """\n```\n"""\n````', 's = """\n```\n"""'),
        ("~~~\na\n~~~", "a"),
        ("Use ```x``` inline.", None),
        ("```\nearly\n```\n```python\ncut of", None),
        ("```\n \n```", None),
        ("Here it is: ```python\na\n```", "a"),
        ("```python\na\nb```\nDone.", "a\nb"),
        ("Close it with ```\n```python\na\n```", "a"),
    ],
)
def test_the_candidate_is_the_last_closed_block(reply, code):
    assert last_code_block(reply) == code


@given(st.text(st.characters(exclude_characters="`~")), st.from_regex(r"\w[\w =]*", fullmatch=True))
def test_no_prose_hides_a_block(prose, code):
    assert last_code_block(f"{prose}\n```python\n{code}\n```\n{prose}") == code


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


def test_a_mark_tells_the_program_from_how_to_run_it():
    reply = "```cpp\nint main() {}\n```\nRun:\n```bash\n./a\n```"
    assert [last_code_block(reply, mark) for mark in ("main", "absent")] == ["int main() {}", "./a"]
