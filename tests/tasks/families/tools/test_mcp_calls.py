"""What reaches an MCP server, and what comes back to the agent."""

import json
import shutil
import socket
import sys
from contextlib import chdir
from pathlib import Path

import pytest
import yaml

from redraft_core.base.errors import Failure
from redraft_core.base.files import checksum
from redraft_core.chat.messages import Tool
from redraft_tasks.families.tools.mcp.arguments import check_arguments
from support import STAND_INS, Script, calls, redraft
from tool_tasks import play, results_of, says

GONE, DONE, OPEN = Failure("endpoint", "gone"), says("Done."), ("open_gate", {"gate": 2})
BOOK = "/redraft-episode/data/log.json"
WRONG = [{"name": "open_gate", "arguments": {"gate": gate}} for gate in (9, 2)]
GOALS = {"gate": "after == [{'gate': 2}]", "book": f"after[-1:] == [{{'path': '{BOOK}'}}]"}


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    """The folder, and what admission printed."""
    check = "def check_log(before, after):\n    return {}\n"
    tasks = [{"name": n, "request": "Go.", "checks": check.format(g)} for n, g in GOALS.items()]
    tasks[1]["solution"] = [{"name": "where"}, {"name": "read", "arguments": {"path": BOOK}}]
    server = {
        "name": "dam",
        "command": [sys.executable, str(STAND_INS / "bare_server.py"), "{data}"],
        "reset": ["sh", "-c", "echo [] > {data}/log.json"],
        "state": "cat {data}/log.json",
        "tasks": [*tasks, tasks[0] | {"name": "wrong", "request": "Now.", "solution": WRONG}],
    }
    with chdir(home := tmp_path_factory.mktemp("dam")):
        Path("dam.yaml").write_text(yaml.safe_dump(server))
        printed = redraft("synth", "tasks", "--from-mcp", "dam.yaml", "--save-path", "tasks")
    return home, " ".join(printed)


@pytest.fixture(autouse=True)
def _copy(made, tmp_path):
    shutil.copytree(made[0], tmp_path, dirs_exist_ok=True)


async def episode(agent, task="gate"):
    ((result, trajectory),) = await play(f"tasks/{task}", agent, mcp="dam.yaml")
    return result, results_of(trajectory)


def text(words):
    return {"type": "text", "text": words}


def result(*parts, **more):
    return {"result": {"content": list(parts), **more}}


def resource(**fields):
    return result({"type": "resource", "resource": {"uri": "dam://7", **fields}})


LEVEL = {"upper": 41}
FOUND = result(text("Found 1."), structuredContent=LEVEL)
LINK = {"name": "spring", "uri": "dam://7", "description": "Levels.", "mimeType": "text/csv"}
SHOWN = [
    (FOUND, 'Found 1.\n{"upper": 41}'),
    (result(text('{"upper":41}'), structuredContent=LEVEL), '{"upper":41}'),
    (result(text("41"), structuredContent=LEVEL), '41\n{"upper": 41}'),
    (result(text("41"), structuredContent={"result": 41}), "41"),
    (result(text("[4, 1]"), structuredContent={"result": [4, 1]}), "[4, 1]"),
    (result(text("a"), text("1"), structuredContent={"result": ["a", "1"]}), "a\n1"),
    (result(text("a"), structuredContent={"result": ["a", "b"]}), 'a\n{"result": ["a", "b"]}'),
    (result(structuredContent={"lake": "Léman"}), '{"lake": "Léman"}'),
    (result(), "[no content]"),
    (result({"type": "resource_link", **LINK}), f"[link {json.dumps(LINK)}]"),
    (resource(text="41 m"), "[resource dam://7]\n41 m"),
    (resource(blob="NDEgbQ==", mimeType="text/csv"), "[resource dam://7]\n41 m"),
    (resource(blob="/w=="), "[resource dam://7 of type unknown, which cannot be shown]"),
    (
        result({"type": "image", "data": "/w==", "mimeType": "image/png"}, text("The dam.")),
        "[image of type image/png, which cannot be shown]\nThe dam.",
    ),
    (
        result({"type": "audio", "data": "/w==", "mimeType": "audio/wav"}),
        "[audio of type audio/wav, which cannot be shown]",
    ),
    (result(text("Gate 9"), isError=True), "Error executing tool echo: Gate 9"),
    (
        {"error": {"code": -32602, "message": "No gate.", "data": {"gates": [1]}}},
        'Error executing tool echo: No gate. {"gates": [1]}',
    ),
]


async def test_each_shape_of_result_reaches_the_agent():
    _, seen = await episode(Script(calls(*(("echo", reply) for reply, _ in SHOWN)), DONE))
    assert seen == [shown for _, shown in SHOWN]


async def test_arguments_that_break_the_schema_never_reach_the_server():
    tries = [("open_gate", given) for given in ({"gate": "nine"}, {}, {"gate": 9}, {"gate": "2"})]
    outcome, seen = await episode(Script(calls(*tries), DONE))
    assert outcome.score(1) == 100
    assert seen == [
        "Not run: arguments.gate: 'nine' is not of type 'integer'.",
        "Not run: arguments: 'gate' is a required property.",
        "Not run: arguments.gate: 9 is greater than the maximum of 3.",
        "Opened.",
    ]


def test_nor_do_those_of_a_solution_or_a_candidate(made):
    assert "breaks the schema of open_gate" in made[1]
    Path("calls.json").write_text(json.dumps(WRONG))
    graded = redraft("grade", "tasks/gate", "calls.json", "--mcp", "dam.yaml", "--json")[0]
    assert json.loads(graded)["score"] == 100


def fault(rule, value, **more):
    schema = {"type": "object", "properties": {"a": rule, "b": {"type": "integer"}}, **more}
    return check_arguments(Tool("t", "", schema), value)[1]


@pytest.mark.parametrize(
    "rule",
    [
        {"$ref": "#/$defs/missing"},
        {"pattern": r"^\p{L}+$"},
        {"type": "str"},
        {"oneOf": [{"$ref": "#/missing"}, {"type": "string"}]},
        {"minLength": "3", "enum": 3, "anyOf": 1},
    ],
)
def test_a_rule_that_cannot_be_read_is_passed_over_and_the_others_hold(rule):
    assert fault(rule, {"a": "x", "b": 1}) is None
    assert "arguments.b" in fault(rule, {"a": "x", "b": "y"})


def test_no_schema_is_fetched():
    Path("schema.json").write_text('{"type": "integer"}')
    with socket.create_server(("127.0.0.1", 0)) as ours:
        ours.setblocking(False)
        for url in f"http://127.0.0.1:{ours.getsockname()[1]}/", Path.cwd().as_uri() + "/":
            assert fault({"$ref": f"{url}schema.json"}, {"a": "x"}, **{"$schema": url}) is None
            assert fault({"$ref": "schema.json"}, {"a": "x"}, **{"$id": url}) is None
        with pytest.raises(BlockingIOError):
            ours.accept()


def test_local_references_and_tuples_are_checked_and_a_cycle_ends():
    pair = {"$defs": {"pair": {"prefixItems": [{"type": "integer"}], "items": False}}}
    assert fault({"$ref": "#/$defs/pair"}, {"a": [1]}, **pair) is None
    assert "arguments.a[0]" in fault({"$ref": "#/$defs/pair"}, {"a": ["x"]}, **pair)
    assert fault({"$ref": "#/properties/a"}, {"a": 1}) is None


async def test_the_episodes_folder_is_the_same_after_a_resume_in_results_arguments_and_state():
    read = calls(("read", {"path": BOOK}))
    agent = Script(calls(("where", {})), read, GONE, read, DONE)
    await episode(agent, "book")
    outcome, seen = await episode(agent, "book")
    assert seen == [f"{BOOK} file://{BOOK} redraft-episode", "2 calls.", "3 calls."]
    assert outcome.score(1) == 100


@pytest.mark.parametrize(("recorded", "status"), [("Found 1.", "done"), ("Found 2.", "failed")])
async def test_a_record_with_only_the_text_of_a_result_resumes(recorded, status):
    agent = Script(calls(("echo", FOUND)), GONE, calls(OPEN), DONE)
    _, (whole,) = await episode(agent)
    (record,) = Path("run").rglob("events.jsonl")
    events = record.read_text()
    assert checksum(whole) in events
    record.write_text(events.replace(checksum(whole), checksum(recorded)))
    assert (await episode(agent))[0].status == status


async def test_a_key_is_hidden_in_data_too(monkeypatch):
    monkeypatch.setenv("DAM_KEY", 'dam "secret"/1')
    Path("dam.yaml").write_text(Path("dam.yaml").read_text() + "env: DAM_KEY\n")
    told = result(structuredContent={"key": 'dam "secret"/1'})
    assert (await episode(Script(calls(("echo", told)), DONE)))[1] == ['{"key": "[hidden]"}']
