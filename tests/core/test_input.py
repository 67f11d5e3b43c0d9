"""Whatever a model, a server or a file holds gives a value or a refusal, and never a crash."""

import gzip
import json
import os
import shutil
from contextlib import suppress
from pathlib import Path

import msgspec
import pytest
import yaml
from hypothesis import example, given, settings
from hypothesis import strategies as st

from redraft_core.base.errors import Failure, UsageError
from redraft_core.base.files import filling, read_json, write_whole
from redraft_core.base.nesting import TooDeep, decode_json
from redraft_core.base.rows import json_rows
from redraft_core.chat.code_blocks import find_program
from redraft_core.chat.markup import with_recovered_calls
from redraft_core.chat.messages import Message, ToolCall, json_objects, text_tool
from redraft_core.chat.replies import Reply, Request
from redraft_core.loop.calls import checked_arguments
from redraft_core.loop.task import BadCall
from redraft_core.models.apis import chat_api, responses_api
from redraft_core.models.client import ChatClient
from redraft_core.models.connection import read_reply
from redraft_core.models.http import Refusal
from redraft_core.models.settings import Endpoint
from redraft_core.runner.batch import Batch
from redraft_core.settings.yaml_files import parse_yaml, read_yaml
from redraft_core.store.dataset import json_lines, parse_row
from redraft_core.store.events import Replied
from redraft_core.store.record import replay
from redraft_core.store.run import Result, read_manifest
from redraft_core.store.skills import read_skills
from redraft_core.store.trajectory import Trajectory
from redraft_tasks.settings import RunSettings
from running import run_with
from support import NumberTask, Script, calling, calls, completion, submit, write_files

SCALARS = (
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text(max_size=8)
)
VALUES = st.recursive(
    SCALARS,
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=5), inner, max_size=3)
    ),
    max_leaves=6,
)
TOOL = text_tool("t", "", "text", n={"type": "integer"}, x={"type": "number", "default": 1.5})


def made_of(*pieces):
    return st.lists(st.sampled_from(pieces) | st.text(max_size=3), max_size=20).map("".join)


def places(value):
    inner = value.items() if isinstance(value, dict) else enumerate(value)
    for key, each in inner:
        yield value, key
        if isinstance(each, dict | list):
            yield from places(each)


@st.composite
def damaged(draw, sound):
    """`sound`, with one value replaced or removed."""
    copy = json.loads(json.dumps(sound))
    found = list(places(copy))
    holder, key = found[draw(st.integers(0, len(found) - 1))]
    holder[key] = draw(
        st.sampled_from([None, -1, 0, 9, 1.5, "", "x", [], [1], {}, {"a": 1}]) | VALUES
    )
    if draw(st.integers(0, 4)) == 4:
        del holder[key]
    return copy


def nested(levels):
    return '{"a":' * levels + "1" + "}" * levels


def reads_back(reply):
    event = Replied("agent", reply)
    return msgspec.json.decode(msgspec.json.encode(event), type=Replied) == event


@settings(max_examples=300)
@given(
    made_of(
        *("<tool_call>", "</tool_call>", "<function=t>", "</function>", "</parameter>", "\n"),
        *("<parameter=n>", "<parameter=text>", '{"name":"t","arguments":', "{", "}", '"\\ud800"'),
    )
)
@example('<tool_call>{"name":"\\ud800","arguments":{"text":"\\ud800"}}</tool_call>')
@example('<function=t><parameter=n>"\\ud800"</parameter></function>')
def test_any_markup_gives_a_message_that_can_be_recorded(text):
    message = with_recovered_calls(Message("assistant", text), [TOOL])
    assert message.tool_calls or message.content == text
    assert reads_back(Reply(message))


@given(st.dictionaries(st.sampled_from(["text", "n", "x"]), VALUES))
def test_a_tool_gets_the_stated_types_or_is_not_run(arguments):
    call = ToolCall("c", "t", json.dumps(arguments))
    with suppress(BadCall):
        checked = checked_arguments(call, {"t": TOOL}, NumberTask(), Trajectory())
        assert [*map(type, checked.values())] == [str, int, float]


@given(
    made_of("```", "~~~", "python", "\n", "\r\n", " ", "`"),
    st.from_regex(r"[a-z =]*\w", fullmatch=True),
)
def test_a_code_block_is_found_after_any_prose_that_leaves_none_open(prose, code):
    found = find_program(prose)
    assert found is None or found.strip()
    assert (
        find_program(f"{prose.replace('`', '').replace('~', '')}\n```py\n{code}\n```")
        == code.lstrip()
    )


@given(made_of("{", "}", '"', ":", "[", "1", '{"a":'))
def test_an_object_is_found_before_any_rubbish(rubbish):
    assert next(json_objects(f'So: {{"b": [1]}}{rubbish}')) == {"b": [1]}
    assert list(json_objects('{"half": "\\ud800"}')) == [{"half": "?"}]


_EXTRAS = {"reasoning_content": "Hm.", "reasoning_details": [{"text": "Hm."}], "tool_call_id": None}
CHAT = calling(("t", {"text": "a"}), **_EXTRAS)[1]
RESPONSE = {
    "status": "completed",
    "output": [
        {"type": "reasoning", "encrypted_content": "e", "content": [{"text": "Hm."}]},
        {"type": "message", "content": [{"text": "So."}]},
        {"type": "function_call", "call_id": "c", "name": "t", "arguments": "{}"},
    ],
    "usage": {"input_tokens": 1, "output_tokens": 2, "input_tokens_details": {"cached_tokens": 1}},
}


@pytest.mark.parametrize(("wire", "sound"), [(chat_api, CHAT), (responses_api, RESPONSE)])
@settings(max_examples=400)
@given(data=st.data())
def test_a_damaged_reply_is_refused_or_can_be_recorded_and_sent_back(wire, sound, data):
    try:
        reply = read_reply(wire, json.dumps(data.draw(damaged(sound))).encode(), [TOOL], 100)
    except (Refusal, Failure):
        return
    if reply:
        assert reads_back(reply)
        assert not reply.usage or min(msgspec.structs.astuple(reply.usage)) >= 0
        assert msgspec.json.encode(wire.write(Request([reply.message])))


@settings(max_examples=300)
@given(
    made_of(
        *("a", ": ", "\n", "  ", "- ", "[", "]", "{", "}", "&x ", "*x", "<<", "? ", ",", "'"),
        *("!!int ", "!!set ", "!!timestamp ", "!!bool ", "!!map ", "!!float ", "2026-13-45", "1e3"),
    )
)
def test_any_yaml_gives_a_value_or_a_message(text):
    try:
        assert repr(parse_yaml(text, "mine.yaml"))
    except UsageError as error:
        assert str(error).startswith("mine.yaml")  # noqa: PT017


@given(VALUES)
def test_yaml_that_a_program_wrote_reads_back(value):
    assert parse_yaml(yaml.safe_dump(value, default_style='"'), "") == value


@settings(max_examples=500)
@given(
    st.sampled_from(sorted(RunSettings.model_fields)),
    VALUES | made_of("http://", ",", "[", "=", "1", "h"),
)
def test_any_setting_is_refused_or_stored_so_that_it_reads_back(name, value):
    try:
        taken = RunSettings.parse({name: value})
    except UsageError:
        return
    stored = msgspec.json.decode(msgspec.json.encode(taken.model_dump(mode="json")))
    assert RunSettings.parse(stored) == taken


ROW = {
    "messages": [
        {"role": "user", "content": "Go."},
        CHAT["choices"][0]["message"] | {"role": "assistant", "weight": 1},
    ],
    "tools": [TOOL.to_openai()],
}


@settings(max_examples=300)
@given(damaged(ROW))
def test_a_damaged_row_is_refused_or_holds_text(raw):
    with suppress(UsageError):
        assert all(reads_back(Reply(message)) for message in parse_row(raw, "row").messages)


async def played(folder="run", task="task"):
    model = Script(calls(("look", {"at": "x"})), submit("1 10"), submit("2 20"))
    await run_with(
        Batch({"numbers": [NumberTask(task)]}, RunSettings(rounds=2), Path(folder)),
        {"agent": model},
    )
    return Path(folder, "cases/numbers", task, "seed-0")


async def test_a_damaged_record_or_result_is_read_or_refused_by_name():
    case = await played()
    events = [json.loads(line) for line in (case / "events.jsonl").read_text().splitlines()]
    result = json.loads((case / "result.json").read_text())

    @settings(max_examples=300)
    @given(damaged(events) | st.permutations(events), damaged(result))
    def check(lines, written):
        (case / "events.jsonl").write_text("".join(f"{json.dumps(line)}\n" for line in lines))
        (case / "result.json").write_text(json.dumps(written))
        for read in (
            lambda: replay(case),
            lambda: read_json(case / "result.json", Result).score(2),
        ):
            try:
                read()
            except UsageError as error:
                assert str(case) in str(error)  # noqa: PT017

    check()


@pytest.mark.parametrize("levels", [101, 900, 100_000])
def test_nesting_past_the_limit_is_refused_everywhere(levels):
    text = nested(levels)
    assert decode_json(nested(100)) == parse_yaml(nested(100), "")
    with pytest.raises(TooDeep):
        decode_json(text)
    assert ToolCall("c", "t", text).parsed() is None
    (path := Path("deep")).write_text(text)
    for read in (read_yaml, lambda p: list(json_lines(p)), lambda p: list(json_rows(p, text))):
        with pytest.raises(UsageError, match=r"deep, line 1: .*more than 100 levels"):
            read(path)
    with pytest.raises(UsageError, match="more than 100 levels"):
        Endpoint.parse({"extra_body": text})
    with pytest.raises(UsageError, match="damaged"):
        read_json(path, Result)


@pytest.mark.parametrize(
    ("text", "told"),
    [
        (
            "a0: &a0 [x]\n"
            + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n},' * 9}]\n" for n in range(12)),
            "50,000 values",
        ),
        (
            "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}]\n" for n in range(200)),
            "100 levels",
        ),
        ("a: &a [*a]", "100 levels"),
        ("#" * 2**20 + "\na: 1", "limit of 1 MiB"),
    ],
    ids=["aliases", "deep aliases", "cycle", "size"],
)
def test_vast_yaml_is_refused(text, told):
    Path("vast.yaml").write_text(text)
    with pytest.raises(UsageError, match=told):
        read_yaml(Path("vast.yaml"))


async def test_a_vast_reply_fails_its_case_at_once_also_when_compressed(endpoint):
    endpoint.play(
        (200, gzip.compress(b" " * 65 * 2**20, 1), {"Content-Encoding": "gzip"}), completion()
    )
    async with ChatClient(Endpoint(model="m", base_url=endpoint.url)) as client:
        with pytest.raises(Failure, match="limit of 64 MiB"):
            await client.answer(Request([Message("user", "Hello.")]))


@pytest.mark.parametrize("name", ["..", "../up", "/root", "", "a\0", "x" * 300])
async def test_no_id_leads_out_of_a_run(name):
    with pytest.raises(UsageError, match="no folder can be"):
        await played(task=name)
    await played()
    manifest = json.loads(Path("run/run.json").read_text())
    manifest["tasks"][0]["id"] = name
    Path("run/run.json").write_text(json.dumps(manifest))
    with pytest.raises(UsageError, match="no folder can be"):
        read_manifest(Path("run"))


@pytest.mark.parametrize(
    "place",
    [
        "",
        "/numbers",
        "/numbers/task",
        "/numbers/task/seed-0",
        "/numbers/task/seed-0/events.jsonl",
        "/numbers/task/seed-0/.result.json.partial",
    ],
)
async def test_no_link_leads_out_of_a_run(place):
    case = await played()
    shutil.rmtree(case.parents[2])
    outside = write_files(Path("outside"), {"file": "mine"}).resolve()
    (link := Path(f"run/cases{place}")).parent.mkdir(parents=True, exist_ok=True)
    link.symlink_to(outside / "file" if link.suffix else outside)
    with pytest.raises((UsageError, OSError), match="link"):
        await played()
    assert [(path.name, path.read_text()) for path in outside.iterdir()] == [("file", "mine")]


def test_skills_whose_links_lead_in_a_circle_are_read_once():
    write_files(Path("skills"), {"one/SKILL.md": "Check first."})
    for name in "ab":
        Path("skills/one", name).symlink_to("..")
    assert list(read_skills(Path("skills"))) == ["one"]


def test_a_folder_that_a_kill_left_half_filled_goes_and_one_being_filled_stays():
    def fill_and_die():
        with filling(Path("made")) as partial:
            write_whole(partial / "half", b"")
            os._exit(0)

    if (child := os.fork()) == 0:
        fill_and_die()
    os.waitpid(child, 0)
    with filling(Path("made")) as first:
        assert not list(Path().rglob("half"))
        with filling(Path("made")) as second:
            write_whole(second / "whole", b"")
        write_whole(first / "whole", b"")
        assert len(list(Path().glob(".partial*/lock"))) == 1
    assert sorted(map(str, Path().rglob("*"))) == ["made", "made/whole"]
