import copy
import json
from dataclasses import replace
from itertools import groupby
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from redraft_core.base.errors import UsageError
from redraft_core.chat.messages import Message, ToolCall, text_tool
from redraft_core.store.dataset import Row, read_rows
from redraft_train.base_models import RANDOM_MODEL, load_tokenizer
from redraft_train.data.rendering import IGNORED, Renderer
from redraft_train.orpo.chat_tokens import ChatTokens

CHATML = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
TOOL_ROW = Row(
    [
        Message("user", "Task."),
        Message("assistant", "", "why", (ToolCall("1", "submit", '{"code": "a\\nb", "n": 1}'),)),
        Message("tool", "SECRET OUTPUT", tool_call_id="1"),
        Message("assistant", "masked", "no"),
        Message("user", "Again."),
        Message("assistant", "done", "so"),
    ],
    [text_tool("submit", "Submit.", "code").to_openai()],
    [1, 5],
)


@pytest.fixture(scope="module")
def tokenizer():
    return load_tokenizer(RANDOM_MODEL)


def rounds(*thoughts, task="Task."):
    messages = [Message("user", task)]
    for n, thought in enumerate(thoughts):
        messages += [Message("assistant", f"answer {n}", thought), Message("user", f"feedback {n}")]
    return Row(messages, [], list(range(1, len(messages), 2)))


def supervised_turns(examples):
    """For each run of tokens with loss: the tokens before it, and its own."""
    for example in examples:
        assert len(example.labels) == len(example.input_ids)
        for has_loss, run in groupby(enumerate(example.labels), lambda pair: pair[1] != IGNORED):
            positions, labels = zip(*run, strict=True)
            if has_loss:
                assert list(labels) == example.input_ids[positions[0] : positions[-1] + 1]
                yield example.input_ids[: positions[0]], list(labels)


@pytest.mark.parametrize(
    ("thoughts", "options", "sequences"),
    [
        (["a", "b", "c"], {}, 1),
        (["a", "", "c"], {"reasoning_effort": "low"}, None),
        (["a", "b", "c"], {"preserve_thinking": False}, 3),
        (["", "", ""], {"enable_thinking": False}, 1),
    ],
)
def test_each_turn_follows_the_tokens_that_a_server_would_build(
    tokenizer, thoughts, options, sequences
):
    row = rounds(*thoughts)
    examples = list(Renderer(tokenizer, 4096, options).examples(row))
    chat = [message.to_openai() for message in row.messages]
    served = [
        tokenizer.apply_chat_template(chat[:n], add_generation_prompt=True, **options)["input_ids"]
        for n in row.supervised
    ]
    assert [prompt for prompt, _ in supervised_turns(examples)] == served
    assert sequences in (None, len(examples))


def test_loss_falls_on_reasoning_calls_and_the_end_of_turn_alone(tokenizer):
    turns = supervised_turns(Renderer(tokenizer, 4096).examples(TOOL_ROW))
    assert [tokenizer.decode(reply) for _, reply in turns] == [
        "why\n</think>\n\n<tool_call>\n<function=submit>\n<parameter=code>\na\nb\n</parameter>\n"
        "<parameter=n>\n1\n</parameter>\n</function>\n</tool_call><|im_end|>",
        "so\n</think>\n\ndone<|im_end|>",
    ]


def test_orpo_opens_an_episode_with_the_prompt_of_sft(tokenizer):
    options, tools = {"reasoning_effort": "low"}, [text_tool("submit", "Submit.", "code")]
    (prompt, _), _ = supervised_turns(Renderer(tokenizer, 4096, options).examples(TOOL_ROW))
    assert ChatTokens(tokenizer, options, []).opening(TOOL_ROW.messages[:1], tools) == prompt


def test_an_imported_tool_is_rendered_as_a_server_would_rewrite_it(tokenizer):
    function = TOOL_ROW.tools[0]["function"]
    reordered = {"function": dict(reversed(function.items())) | {"x": 1}, "type": "function"}
    rendered = [
        list(Renderer(tokenizer, 4096).examples(replace(TOOL_ROW, tools=tools)))
        for tools in (TOOL_ROW.tools, [reordered], [function])
    ]
    assert rendered[0] == rendered[1] == rendered[2]


def test_a_long_row_is_split_with_each_turn_trained_once_after_its_task_and_feedback(tokenizer):
    renderer = Renderer(tokenizer, 100, {"reasoning_effort": "medium"})
    examples = list(renderer.examples(rounds(*"abcdefgh")))
    turns = [tuple(map(tokenizer.decode, turn)) for turn in supervised_turns(examples)]
    assert [reply[-18:-10] for _, reply in turns] == [f"answer {n}" for n in range(8)]
    assert all("Task." in prompt for prompt, _ in turns)
    assert all(f"feedback {n}" in prompt for n, (prompt, _) in enumerate(turns[1:]))
    assert max(len(example.input_ids) for example in examples) <= 100
    assert renderer.counts["shortened_turns"] > 0


def test_pieces_of_a_long_row_overlap_by_about_half_and_the_last_keeps_all_that_fits(tokenizer):
    row, options = rounds(*["why"] * 60), {"reasoning_effort": "medium"}
    (whole,) = Renderer(tokenizer, 8192, options).examples(row)
    pieces = [len(e.input_ids) for e in Renderer(tokenizer, 500, options).examples(row)]
    assert len(whole.input_ids) > 1500
    assert sum(pieces) < 2.3 * len(whole.input_ids)
    assert 450 < pieces[-1] <= 500


@given(st.lists(st.text(" \nab<|>é\u0301", max_size=6) | st.just("<|im_end|>"), max_size=8))
def test_tokenising_by_message_equals_tokenising_the_whole_prompt(tokenizer, parts):
    row = rounds("a", "b", task="".join(parts))
    *_, (prompt, _) = supervised_turns(Renderer(tokenizer, 4096).examples(row))
    chat = [message.to_openai() for message in row.messages[:3]]
    assert prompt == tokenizer.apply_chat_template(chat, add_generation_prompt=True)["input_ids"]


def test_a_turn_that_cannot_fit_is_refused_and_counted(tokenizer):
    renderer = Renderer(tokenizer, 64)
    assert list(renderer.examples(rounds("a", task="word " * 200))) == []
    assert renderer.counts == {"refused_turns": 1}


def test_what_a_template_would_silently_drop_is_refused(tokenizer):
    plain = copy.deepcopy(tokenizer)
    plain.chat_template = CHATML
    with pytest.raises(UsageError, match="--actions reply"):
        list(Renderer(plain, 4096).examples(TOOL_ROW))
    with pytest.raises(UsageError, match="--set drop_reasoning=true"):
        list(Renderer(plain, 4096).examples(rounds("why")))
    turns = supervised_turns(Renderer(plain, 4096, drop_reasoning=True).examples(rounds("why")))
    assert [plain.decode(reply) for _, reply in turns] == ["answer 0<|im_end|>"]
    with pytest.raises(UsageError, match="Unexpected reasoning effort"):
        list(Renderer(tokenizer, 4096, {"reasoning_effort": "high"}).examples(rounds("why")))


@pytest.mark.parametrize(
    ("message", "told"),
    [
        ({"role": "assistant", "content": "a", "weight": 0.5}, "must be 0 or 1"),
        ({"role": "bot", "content": "a"}, "speaker 'bot' is unknown"),
        ({"text": "a"}, "needs `messages`"),
        ({"role": "assistant", "content": "a", "loss_mask": 0}, "`loss_mask` is not read"),
    ],
)
def test_a_faulty_row_is_named_by_line(message, told):
    Path("train.jsonl").write_text("\ufeff\r\n" + json.dumps({"messages": [message]}))
    with pytest.raises(UsageError, match=f"line 2: .*{told}"):
        list(read_rows(Path("train.jsonl")))


def test_an_empty_thought_can_be_kept_out_of_the_loss(tokenizer):
    def learned(row):
        turns = supervised_turns(Renderer(tokenizer, 4096).examples(row))
        return [tokenizer.decode(reply) for _, reply in turns]

    row = rounds("why", "")
    call = Message("assistant", tool_calls=TOOL_ROW.messages[1].tool_calls)
    row = Row([*row.messages, call], TOOL_ROW.tools, [1, 3, 5])
    plain, masked = learned(row), learned(replace(row, masks_empty_reasoning=True))
    assert all("</think>" in reply for reply in plain)
    assert masked[:2] == [plain[0], "answer 1<|im_end|>"]
    assert masked[2].startswith("<tool_call>")
