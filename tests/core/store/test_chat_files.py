"""Chats as other trainers save them: each is read whole, left out with a reason, or refused."""

import json
from pathlib import Path

import pytest

from redraft_core.base.errors import UsageError
from redraft_core.store.dataset import parse_row, read_rows
from redraft_synth.dataset.chats import chats_in


def says(role, content, **more):
    return {"role": role, "content": content, **more}


def reply(content="It is 42.", **more):
    return says("assistant", content, **more)


def chat(*messages, **more):
    return {"messages": [ASK, *messages], **more}


def shared(*turns, **more):
    return {"conversations": [{"from": who, "value": text} for who, text in turns], **more}


def part(kind, value, **more):
    return {"type": kind, "value": value, **more}


def read(raw):
    return parse_row(raw, "row")


def trained(raw):
    row = read(raw)
    return [row.messages[at].content for at in row.supervised]


ASK, AGAIN = says("user", "What is 6 times 7?"), says("user", "Check again.")
WRONG, RIGHT, WORSE = reply("It is 48."), reply(), reply("Still 48.")
HISTORY = [ASK, WRONG, AGAIN]
SCHEMA = {"type": "object", "properties": {"lake": {"type": "string"}}, "required": ["lake"]}
DEPTH = {"name": "depth", "parameters": SCHEMA}
CALL = {"name": "depth", "arguments": {"lake": "upper"}}
SPELT = json.dumps(CALL)


@pytest.mark.parametrize(
    "key", ["weight", "loss_weight", "loss", "loss_scale", "train", "training", "label", "correct"]
)
@pytest.mark.parametrize(("no", "yes"), [(0, 1), (0.0, 1.0), (False, True), (0, None)])
def test_a_mark_holds_on_a_message_a_part_and_a_row(key, no, yes):
    last = reply(**{key: yes})
    assert trained(chat(WRONG | {key: no}, AGAIN, last)) == ["It is 42."]
    parts = [part("text", "It is", **{key: yes}), part("text", " 48.", **{key: no})]
    assert trained(chat(reply(parts), AGAIN, last)) == ["It is 42."]
    assert trained(chat(reply("Hm.", reasoning_content=parts), AGAIN, last)) == ["It is 42."]
    assert read(chat(WRONG, **{key: no})).left_out == "marked_bad"
    assert trained(chat(RIGHT, **{key: yes})) == ["It is 42."]


@pytest.mark.parametrize(
    "raw",
    [
        {"messages": [*HISTORY, RIGHT], "label": True},
        {"messages": [*HISTORY, RIGHT], "kto_tag": True},
        {"messages": [*HISTORY, RIGHT], "rejected_response": "Still 48."},
        {"messages": [*HISTORY, RIGHT], "rejected_messages": [*HISTORY, WORSE]},
        {"conversations": HISTORY, "chosen": RIGHT, "rejected": WORSE},
        {"messages": HISTORY, "chosen": "It is 42.", "rejected": "Still 48."},
        {"prompt": HISTORY, "chosen": [RIGHT], "rejected": [WORSE]},
        {"prompt": HISTORY, "completion": [RIGHT]},
        {"prompt": HISTORY, "completion": [RIGHT], "label": True},
        {"chosen": [*HISTORY, RIGHT], "rejected": [*HISTORY, WORSE]},
        {"chosen_messages": [*HISTORY, RIGHT], "rejected_messages": [*HISTORY, WORSE]},
        {"prompt": "What?", "chosen": [*HISTORY, RIGHT], "messages": [*HISTORY, RIGHT]},
        {"messages": [*HISTORY, RIGHT], "completion": "It is 42."},
    ],
)
def test_only_the_reply_that_was_judged_good_gets_loss(raw):
    row = read(raw)
    assert [m.to_training() for m in row.messages] == [*HISTORY, RIGHT]
    assert row.supervised == [3]


def calling(value):
    turns = ("human", ASK["content"]), ("function_call", value), ("observation", "41")
    return shared(*turns, ("gpt", "It is 42."), system="Help.", tools=json.dumps([DEPTH]))


RESULT, HELP = says("tool", "41"), says("system", "Help.")
THINKS = reply("<think>\nIt knows.\n</think>\n")


@pytest.mark.parametrize(
    "raw",
    [
        calling(f"<think>It knows.</think> {SPELT}"),
        calling(f"<think>It knows.</think>\n[{SPELT}]"),
        calling(f"<think>It knows.</think>\n<tool_call>\n{SPELT}\n</tool_call>"),
        calling("<think>It knows.</think>" + SPELT.replace("arguments", "parameters")),
        calling("<think>It knows.</think>" + SPELT.replace("arguments", "args")),
        chat(
            reply([part("reasoning", "It knows."), part("tool_call", SPELT)]),
            says("tool", [part("text", "41")]),
            reply([part("text", "It is "), part("text", "42.")]),
            system="Help.",
            tools=[{"name": "depth", "input_schema": SCHEMA}],
        ),
        chat(
            reply(None, reasoning="It knows.", function_call=CALL),
            says("function", 41),
            RIGHT,
            system_prompt="Help.",
            functions=[DEPTH | {"parameters": SCHEMA | {"required": None}, "required": ["lake"]}],
        ),
        {
            "system": "Help.",
            "messages": [HELP, ASK, THINKS, says("tool_call", SPELT), RESULT, RIGHT],
            "tools": [{"type": "function", "function": DEPTH}],
        },
        {
            "messages": [
                HELP | {"functions": json.dumps([DEPTH])},
                ASK,
                THINKS | {"tool_calls": [{"id": None, "function": CALL}]},
                RESULT,
                RIGHT,
            ]
        },
    ],
)
def test_each_form_of_tool_use_gives_the_same_row(raw):
    row = read(raw)
    assert [(m.role, m.content, m.reasoning) for m in row.messages] == [
        ("system", "Help.", ""),
        ("user", "What is 6 times 7?", ""),
        ("assistant", "", "It knows."),
        ("tool", "41", ""),
        ("assistant", "It is 42.", ""),
    ]
    (call,) = row.messages[2].tool_calls
    assert (call.name, call.parsed()) == ("depth", {"lake": "upper"})
    assert (row.messages[3].tool_call_id, row.supervised) == (call.id, [2, 4])
    assert row.tools == [{"type": "function", "function": DEPTH}]


def test_results_follow_the_order_of_their_calls():
    both = reply(None, tool_calls=[{"id": id, "function": CALL} for id in "ab"])
    results = [says("tool", f"for {id}", tool_call_id=id) for id in "ba"]
    assert [m.content for m in read(chat(both, *results, RIGHT)).messages[2:4]] == [
        "for a",
        "for b",
    ]


@pytest.mark.parametrize(
    "message",
    [
        reply("<think>Six sevens.</think>It is 42.", reasoning_content="Six sevens."),
        reply("<think>\n\n</think>\n\nIt is 42.", reasoning_content="Six sevens."),
        reply("Six sevens.\n</think>\n\nIt is 42."),
        reply(reasoning="Six sevens.", reasoning_content="Six sevens.", thinking=""),
        reply([{"type": "thinking", "thinking": "Six sevens."}, {"text": "It is 42."}]),
    ],
)
def test_reasoning_is_learned_once(message):
    _, said = read(chat(message)).messages
    assert (said.reasoning, said.content) == ("Six sevens.", "It is 42.")


@pytest.mark.parametrize(
    ("raw", "text"),
    [
        (chat(RIGHT | {"from": None, "value": None}, images=None, chosen=None), "It is 42."),
        (chat({"role": None, "content": None, "from": "gpt", "value": "Yes."}), "Yes."),
        (chat(reply([{"type": "text", "text": "Yes.", "image_url": None}])), "Yes."),
        (chat(reply("Write <image> there."), images=[], id=7, score=0), "Write <image> there."),
        (chat(reply("Use `</think>`.", reasoning="Tags.")), "Use `</think>`."),
        (chat(reply(None, refusal="I cannot.")), "I cannot."),
        (chat(reply(weight=1), says("user", "Thanks.")), "It is 42."),
    ],
)
def test_what_only_looks_like_a_fault_is_trained(raw, text):
    assert trained(raw) == [text]


LEFT_OUT = {
    "marked_bad": [
        {"prompt": [ASK], "completion": [WRONG], "label": False},
        chat(WRONG, reward=0.0),
        chat(WRONG, resolved=False),
        chat(WRONG, correct="FALSE"),
        chat(WRONG, success="No"),
        chat(WRONG, rejected=True),
        chat(WRONG, chosen=False),
    ],
    "unsupported": [
        *(chat(RIGHT, **{key: ["a"]}) for key in ("images", "videos", "audios", "documents")),
        *(chat(RIGHT, **{key: "door.jpg"}) for key in ("image", "image_path", "video_urls")),
        {"messages": [ASK | {"images": ["a"]}, RIGHT]},
        {"messages": [says("user", [part("image_url", "door.jpg"), part("text", "Hm?")]), RIGHT]},
        {"messages": [says("user", [{"type": "image", "text": None}]), RIGHT]},
        chat(reply([part("text", "It is"), part("reasoning", "Wait."), part("text", " 42.")])),
        chat(reply("Six sevens.", channel="analysis")),
        chat(WRONG, RIGHT),
        chat(RIGHT, HELP, AGAIN, RIGHT),
        {"messages": [HELP, RIGHT]},
    ],
    "missing_text": [
        shared(("human", None), ("gpt", "It is 42.")),
        shared(("human", " "), ("gpt", "It is 42.")),
        chat(reply(None, function_call=CALL), says("tool", None), RIGHT),
    ],
    "unanswered": [{"messages": HISTORY, "better": "It is 42."}],
    "broken_call": [
        calling("depth(upper)"),
        calling('{"name": "depth", "arguments": []}'),
        calling('{"name": "depth", "arguments": "{"}'),
        calling('{"name": ""}'),
        chat(reply(SPELT), RESULT, RIGHT, tools=[DEPTH]),
    ],
    "unclear_reasoning": [
        chat(reply("<think>One.</think><think>Two.</think>It is 42.")),
        chat(reply("<think>One.</think>It is <think>Two. </think> 42.")),
        chat(reply("<think>One.</think>It is 42.", reasoning_content="Two.")),
        chat(reply(reasoning="One.", thinking="Two.")),
        chat(reply("Sure. <think>One.</think> It is 42.")),
        chat(reply("Close it with </think>, like so.")),
        chat(reply("<think>It never ends")),
    ],
}


@pytest.mark.parametrize("reason", LEFT_OUT)
def test_training_and_mixing_leave_out_the_same_rows_for_the_same_reason(reason):
    (path := Path("chats.jsonl")).write_text("\n".join(map(json.dumps, LEFT_OUT[reason])))
    expected = [reason] * len(LEFT_OUT[reason])
    assert [row.left_out for row in read_rows(path) if not row.supervised] == expected
    assert list(chats_in(path)) == expected


@pytest.mark.parametrize(
    ("raw", "key"),
    [
        (chat(reply(loss_weight=0.5)), "loss_weight"),
        (chat(reply(loss_scale=2.0)), "loss_scale"),
        (chat(RIGHT, label="false"), "label"),
        (chat(RIGHT, labels=[-100, 7]), "labels"),
        (chat(reply(train_detail=[{"begin_offset": 0}])), "train_detail"),
        (chat(reply([part("text", "a", mask=True)])), "mask"),
        (chat(RIGHT, chat_template_kwargs={"enable_thinking": False}), "chat_template_kwargs"),
        (chat(RIGHT, history=[["Hi.", "Hello."]]), "history"),
        (chat(reply(value="It is 48.")), "value"),
        (chat(WRONG, chosen=[ASK, RIGHT]), "chosen"),
        (calling('{"name": "depth", "lake": "upper"}'), "lake"),
    ],
)
def test_a_key_that_cannot_be_honoured_is_refused_by_name(raw, key):
    with pytest.raises(UsageError, match=f"^row: .*`{key}`"):
        read(raw)


def test_a_byte_that_is_not_utf_8_is_named_by_its_line():
    lines = [json.dumps(chat(reply(text)), ensure_ascii=False) for text in ("a", "b", "café", "d")]
    Path("chats.jsonl").write_bytes("\n".join(lines).encode("cp1252"))
    with pytest.raises(UsageError, match=r"line 3 is not UTF-8 text\. Save the file as UTF-8"):
        list(read_rows(Path("chats.jsonl")))
