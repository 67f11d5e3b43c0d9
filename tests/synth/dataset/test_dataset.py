import asyncio
import json
from pathlib import Path

import datasets
import pytest
from msgspec import structs

from redraft_core.base.errors import Failure, UsageError
from redraft_core.chat.messages import Message, ToolCall
from redraft_core.chat.replies import Reply, Usage
from redraft_core.store.dataset import read_rows
from redraft_synth.dataset.chats import chats_in
from redraft_synth.dataset.scrubbing import Scrubber
from research import GOLD, finishing, research
from support import calls, completion, submit, wait_for
from trajectories import DATA, build, fates, play, rows, task, weighted

KEY = "sk-proj-" + "aB3d" * 8


def thinking(reply, thought="Why."):
    return Reply(structs.replace(reply.message, reasoning=thought), reply.usage)


def chat(number):
    said = [("user", f"Say {number}."), ("assistant", f"{number}.")]
    return {"messages": [{"role": role, "content": text} for role, text in said]}


def write_lines(name, values):
    Path(name).write_text("".join(json.dumps(value) + "\n" for value in values))


async def test_validation_holds_whole_sources_and_repeated_rows_go():
    tasks = [task(f"{source}{n}", source=source) for source in "abc" for n in range(2)]
    await play(*[submit("1 50")] * 12, tasks=tasks, rounds=1, seeds=2)
    card = build(validation_share=0.1)
    train, validation = ([r["origin"]["source"] for r in rows(s)] for s in ("train", "validation"))
    assert (len(train), len(validation), card.duplicate_rows) == (4, 2, 6)
    assert not set(train) & set(validation)
    assert fates() == ["kept", "duplicate"] * 6
    assert rows()[0]["origin"]["stand_in"] == "scripted stand-in"
    assert "scripted stand-in" in (DATA / "README.md").read_text()


@pytest.mark.parametrize("names", ["a", "ab"])
async def test_rows_survive_a_trip_through_the_datasets_library(tmp_path, names):
    replies = calls(("look", {"at": "x", "n": 1})), calls(("look", {"at": "x", "n": "1"}))
    await play(*[*replies, submit("1 50")] * len(names), tasks=names, rounds=1)
    write_lines("chat.jsonl", [chat(1)])
    build(validation_share=0.1, mix="chat.jsonl=0.5")
    loaded = datasets.load_dataset(str(tmp_path / DATA), cache_dir=str(tmp_path / "cache"))
    assert list(map(len, loaded.values())) == [2, 1][: len(names)]
    write_lines("again.jsonl", loaded["train"])
    for old, new in zip(*map(read_rows, (DATA / "train.jsonl", Path("again.jsonl"))), strict=True):
        assert (old.messages, old.supervised) == (new.messages, new.supervised)
        assert json.dumps(old.tools) == json.dumps(new.tools)


async def test_a_dataset_is_never_overwritten():
    await play(submit("1 50"), rounds=1)
    assert build() == build()
    with pytest.raises(UsageError, match="runs or settings differ"):
        build(min_score=20)


async def test_a_key_in_a_tools_output_and_host_paths_reach_no_file(monkeypatch, tmp_path):
    monkeypatch.setenv("MY_TOKEN", "correct-horse-battery")
    leaky = task("a")

    async def call(tool, arguments):
        return f"OPENAI_API_KEY={KEY}\ncorrect-horse-battery\n{tmp_path}/run/x /home/ada/notes"

    leaky.call = call
    looks = calls(("look", {"at": "env"})), calls(("look", {"at": f"curl\n{KEY}"}))
    await play(*looks, submit("1 50"), tasks=[leaky], rounds=1)
    card = build()
    everything = "".join(path.read_text() for path in DATA.iterdir())
    assert not [word for word in (KEY, "horse", str(tmp_path), "/ada") if word in everything]
    (row,) = rows()
    assert row["messages"][3]["content"] == (
        "OPENAI_API_KEY=[secret]\n[secret]\n/host/x /home/user/notes"
    )
    assert weighted(row) == [("exploration", 1), ("held_a_secret", 0), ("first_valid", 1)]
    assert (card.secrets, card.host_paths) == (5, 4)


@pytest.mark.parametrize(
    ("text", "clean"),
    [
        ("hf_" + "aB3d" * 9, "[secret]"),
        ("id AKIA" + "A1B2" * 4 + ".", "id [secret]."),
        ("Authorization: Bearer abc123def456ghi", "Authorization: Bearer [secret]"),
        ('{"username":"a","key":"' + "0f" * 16 + '"}', '{"username":"a","key":"[secret]"}'),
        ("AWS_SECRET_ACCESS_KEY=wJal/K7MDENG/bPxRfiCY", "AWS_SECRET_ACCESS_KEY=[secret]"),
        ("postgres://ada:hunter2@db/x", "postgres://ada:[secret]@db/x"),
        ("password = 'hunter2!'", "password = '[secret]'"),
        (
            "a\n-----BEGIN RSA PRIVATE KEY-----\nMIIaMIIaMIIaMIIa\n"
            "Ab==\n-----END RSA PRIVATE KEY-----\nb",
            "a\n[secret]\nb",
        ),
        ('File "/opt/ada/env/lib/python3.11/os.py"', 'File "/usr/lib/python3.11/os.py"'),
        ("C:\\Users\\ada\\x", "C:\\Users\\user\\x"),
        ("--api-key " + "0f" * 16, "--api-key [secret]"),
        ('api_key: str = "' + "0f" * 16 + '"', 'api_key: str = "[secret]"'),
        ("wandb login " + "0f" * 20, "wandb login [secret]"),
        ("-----BEGIN PRIVATE KEY-----\n" + "MII" * 9 + "\nScore 5", "[secret]Score 5"),
        ("key = 0x9E3779B97F4A7C15ULL; key = 1469598103934665603ULL", None),
        ('sk_model_v2_predictions; key = "resnet50_imagenet1k_v2"', None),
        ("key = row1Index+col2Offset-1; /workspace/.venv/bin/python3 x.py", None),
        ("task-specific-fine-tuning-of-gpt2, sk-learn", None),
        ("token = gpt2_tokenizer_large.eos; key = layer1_attention_weight", None),
        ("sorted(rows, key=lambda row: row[1]); key = 1234567890123456789", None),
        ("https://example.org/home/about /workspace/data /usr/bin/python3", None),
    ],
)
def test_secrets_go_and_code_stays(text, clean):
    scrubber = Scrubber([], [])
    call = ToolCall("1", "bash", json.dumps({"command": [f"\n{text}"]}))
    message = scrubber.message(Message("assistant", text, text, (call,)))
    assert (message.content, message.reasoning) == (clean or text,) * 2
    assert message.tool_calls[0].parsed() == {"command": [f"\n{clean or text}"]}


async def test_hidden_reasoning_takes_a_choice():
    hidden = Reply(submit("2 60").message, Usage(10, 500, reasoning=490))
    await play(thinking(submit("1 50")), hidden, rounds=2)
    with pytest.raises(UsageError, match=r"script hides its reasoning.*--missing-reasoning"):
        build()
    assert not DATA.exists()
    made = {}
    for choice in ("mask", "drop", "keep"):
        share = build(Path(choice), missing_reasoning=choice).reasoning_share
        (row,) = read_rows(Path(choice, "train.jsonl"))
        made[choice] = share, len(row.supervised), row.masks_empty_reasoning
    assert made == {"mask": (0.5, 2, True), "drop": (1, 1, True), "keep": (0.5, 2, False)}


async def test_other_data_is_mixed_in_by_share_and_cleaned_alike(endpoint):
    await play(*[submit("1 50")] * 8, tasks="abcdefgh", rounds=1)
    await research(
        endpoint, finishing(GOLD, 99), finishing("no", 99), run="web", seeds=2, concurrency=1
    )
    write_lines("openai.jsonl", [chat(KEY), *map(chat, range(99))])
    turns = [
        ("human", "Weather?"),
        ("function_call", '{"name": "sky", "arguments": {"days": 2}}'),
        ("observation", "rain"),
        ("gpt", "<think>Wet.</think>Rain."),
    ]
    shared = {
        "system": "Help.",
        "tools": '[{"name": "sky", "parameters": {}}]',
        "conversations": [{"from": who, "value": text} for who, text in turns],
    }
    Path("share.json").write_text(json.dumps([shared, shared], indent=1))
    card = build(mix="openai.jsonl=0.3,share.json=0.2,web=0.1")
    assert [mixed.rows for mixed in card.mix] == [
        {"no_turn_with_loss": 1, "kept": 6},
        {"kept": 1, "duplicate": 1},
        {"kept": 1},
    ]
    assert (card.rows, card.secrets, KEY in str(rows())) == ({"train": 16}, 2, False)
    *_, tool_use, answered = read_rows(DATA / "train.jsonl")
    call, result, reply = tool_use.messages[2:]
    assert (call.tool_calls[0].parsed(), result.tool_call_id) == (
        {"days": 2},
        call.tool_calls[0].id,
    )
    assert (reply.reasoning, tool_use.supervised) == ("Wet.", [2, 4])
    assert tool_use.tools[0]["function"]["name"] == "sky"
    assert answered.messages[-1].tool_calls[0].parsed()["answer"] == GOLD


def test_other_forms_of_a_chat_are_read_and_no_empty_reply_gets_loss():
    function = {"name": "sky", "arguments": "{}"}
    asked = [{"role": "developer", "content": "Help."}, {"role": "user", "content": "Weather?"}]
    replies = [
        {"role": "assistant", "content": None, "function_call": function},
        {"from": "gpt", "value": "", "tool_calls": [{"function": function}], "reasoning": "Hm."},
        {"role": "assistant", "content": None},
        {"role": "assistant", "content": [{"type": "image_url", "image_url": "x"}]},
    ]
    write_lines("chat.jsonl", [{"messages": [*asked, reply]} for reply in replies])
    old, shared, empty, image = chats_in(Path("chat.jsonl"))
    assert old.messages[2].tool_calls == shared.messages[2].tool_calls != ()
    assert (old.messages[0].role, shared.messages[2].reasoning) == ("system", "Hm.")
    assert (old.supervised, empty.supervised, image) == ([2], [], "unsupported")


@pytest.mark.parametrize(
    ("line", "complaint"),
    [
        ('{"prompt": "a"}', "line 2: needs `messages`"),
        ('{"conversations": [{"from": "narrator", "value": "a"}]}', "'narrator' is unknown"),
        ('{"conversations": 3}', "line 2: needs `messages`"),
        ("{", "line 2"),
    ],
)
async def test_a_bad_row_to_mix_in_is_named_before_anything_is_written(line, complaint):
    await play(submit("1 50"), rounds=1)
    Path("chat.jsonl").write_text(f"{json.dumps(chat(1))}\n{line}\n")
    with pytest.raises(UsageError, match=complaint):
        build(mix="chat.jsonl=0.1")
    assert not DATA.exists()


def test_a_reviewer_refines_weights_and_is_never_asked_twice(endpoint):
    broken = calls(("look", {"at": KEY}))
    asyncio.run(play(*[broken, submit("5 50"), submit("4 40")] * 2, tasks="ab", rounds=2))
    changes = [{"turn": turn, "useful": turn != 4, "why": "So."} for turn in (2, 3, 4, 6, 99)]

    def respond(body):
        if "for b." not in str(body):
            return completion(f"Well.\n```json\n{json.dumps({'changes': changes})}\n```")
        wait_for(lambda: (DATA / ".reviews/events.jsonl").exists())
        return 404, {}

    reviewer = {"reviewer": {"model": "critic", "base_url": endpoint.url}}
    endpoint.play(completion(), *[(400, {"error": "no thanks"})] * 2)
    with pytest.raises(Failure, match=r"refused every row.*no thanks"):
        build(**reviewer)
    endpoint.respond = respond
    with pytest.raises(Failure):
        build(**reviewer)
    assert not (DATA / "train.jsonl").exists()
    endpoint.play(completion(), completion("No idea."))
    card = build(**reviewer)
    assert weighted(rows()[0]) == [
        ("held_a_secret", 0),
        ("model_labelled_useless: So.", 0),
        ("model_labelled_useful: So.", 1),
    ]
    assert weighted(rows()[1])[-1] == ("first_valid", 1)
    assert card.reviews == {"read": 1, "unreadable": 1}
    assert "model-labelled" in (DATA / "README.md").read_text()
    assert KEY not in str(endpoint.bodies)


async def test_several_processes_give_the_same_dataset_as_one(monkeypatch):
    replies = [r for n in range(12) for r in (calls(("look", {"at": KEY})), submit(f"1 {9 * n}"))]
    await play(*replies, tasks="abcdefghijkl", rounds=1)
    alone = build(Path("alone"))
    monkeypatch.setattr("redraft_core.base.processes.FEWEST_PER_FORK", 2)
    assert (build(), rows(), alone.secrets) == (alone, rows(folder=Path("alone")), 12)


def test_a_reviewers_own_key_is_removed_and_neither_it_nor_its_address_is_stored(
    endpoint, monkeypatch
):
    monkeypatch.setenv("CRITIC", "open-sesame")
    asyncio.run(play(calls(("look", {"at": "open-sesame"})), submit("1 50"), rounds=1))
    build(reviewer={"model": "critic", "base_url": endpoint.url, "api_key_env": "CRITIC"})
    stored = "".join(path.read_text() for path in DATA.rglob("*") if path.is_file())
    assert "sesame" not in stored + str(endpoint.bodies)
    assert (endpoint.address in stored, "`critic`" in stored) == (False, True)
