"""Whatever a task's folder holds, it opens or is refused, and nothing leads out of it."""

import json
import shutil
from contextlib import suppress
from pathlib import Path

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from coding import write_problem
from redraft_core.base.errors import UsageError
from redraft_graders.cpp.problem import Problem
from redraft_graders.paths import inside
from redraft_tasks.families.ml.folder import TaskFolder
from redraft_tasks.families.scripted.folder import ScriptedFolder
from redraft_tasks.families.tools.folder import ToolFolder, parse_calls, parse_tools, write_calls
from redraft_tasks.families.tools.mcp.servers import Server
from redraft_tasks.folders.links import refuse_links_out
from redraft_tasks.folders.resources import TaskResources
from redraft_tasks.json_text import parse_value
from redraft_tasks.settings import RunSettings
from scripted import example, write_scripted
from support import write_task
from tool_tasks import write_counter

PIECES = "..", "/", "\\", ".", "a", "1", "s", "m", "\0", "\ud800", "'", "(", "9" * 400, "data"
texts = st.lists(st.sampled_from(PIECES), max_size=4).map("".join)
INNER = "n_cases", "cases", "input", "output", "time", "seconds", "path", "target", "name"
INNER += "arguments", "function", "tools", "parameters", "properties", "required"
values = st.recursive(
    st.none() | st.booleans() | st.integers(-1, 3) | st.just(10**400) | st.floats() | texts,
    lambda inner: (
        st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(INNER), inner, max_size=3)
    ),
    max_leaves=5,
)
FOLDERS = {
    "problem": (write_problem, Problem, "time memory checker subtasks input_prefix output_suffix"),
    "table": (write_task, TaskFolder, "format source target metric id_column classes limits"),
    "scripted": (write_scripted, ScriptedFolder, "candidate outputs worst training_table limits"),
    "tools": (write_counter, ToolFolder, "request split mcp error alternatives now limits"),
}


@pytest.mark.parametrize("kind", FOLDERS)
def test_any_setting_is_taken_or_refused(kind):
    write, read, keys = FOLDERS[kind]
    path = write(Path("task")) / ("config.yaml" if kind == "problem" else "task.yaml")
    sound = yaml.safe_load(path.read_text())

    @given(st.sampled_from(keys.split()), texts | values)
    def check(key, value):
        path.write_text(yaml.safe_dump(sound | {key: value}).replace("\\uD800", "?"))
        with suppress(UsageError):
            assert read(path.parent).checksum

    check()


@given(st.sampled_from(list(Server.model_fields)), texts | values)
def test_any_setting_of_a_server_is_taken_or_refused(key, value):
    with suppress(UsageError):
        server = Server.parse({"name": "a", "command": "a", "state": "a", key: value})
        assert "\0" not in "".join([*server.command, *server.state, *(server.reset or ())])


@given(texts)
def test_a_named_path_stays_inside(name):
    with suppress(ValueError):
        name = inside(name)
        assert Path("task").resolve() in Path("task", name).resolve().parents


@given(values, st.sampled_from(["properties", "required"]))
def test_any_json_gives_tools_and_calls_or_is_refused(value, key):
    value = parse_value(json.dumps(value), "file")
    for listed in (value, [{"name": "a", "parameters": {key: value}}]):
        with suppress(UsageError):
            for tool in parse_tools(listed, "file"):
                assert all(isinstance(each, dict) for each in tool.arguments.values())
    for listed in (value, [{"name": "a", "arguments": value}]):
        if (calls := parse_calls(listed)) is not None:
            written = write_calls(calls)
            assert write_calls(parse_calls(json.loads(written.encode()))) == written


@pytest.mark.parametrize("levels", [101, 900, 100_000])
def test_deep_json_is_refused(levels):
    assert parse_value("[" * 100 + "]" * 100, "file")
    with pytest.raises(UsageError, match="more than 100 levels"):
        parse_value("[" * levels + "]" * levels, "file")


@pytest.mark.parametrize(
    ("kind", "name"),
    [
        ("problem", "statement.txt"),
        ("problem", "testdata/1.in"),
        ("table", "prepared/public/notes"),
        ("scripted", "private/notes"),
        ("tools", "checks.py"),
    ],
)
async def test_no_link_leads_out_of_a_task(kind, name):
    Path(".env").write_text("KEY=hunter2")
    (link := FOLDERS[kind][0](Path("task")) / name).unlink(missing_ok=True)
    link.symlink_to(Path(".env").absolute())
    async with TaskResources(RunSettings(backend="none")) as opener:
        with pytest.raises(UsageError, match=f"{name} is a link that leads out"):
            await opener.task(Path("task"))


def test_tasks_may_share_files_and_data_may_lie_elsewhere():
    first, second = write_problem("set/1"), write_problem("set/2")
    shutil.rmtree(first / "testdata")
    (first / "testdata").symlink_to("../2/testdata")
    (second / "testdata/round").symlink_to(".")
    (second / "testdata/loop").symlink_to("loop")
    refuse_links_out(first)
    (second / "testdata/3.in").symlink_to("../../../.env")
    with pytest.raises(UsageError, match=r"3\.in is a link"):
        refuse_links_out(first)
    (data := write_scripted("set/3") / "data").rename("large")
    data.symlink_to("../../large")
    refuse_links_out(data.parent)
    data.unlink()
    data.symlink_to("../..")
    with pytest.raises(UsageError, match="data is a link"):
        refuse_links_out(data.parent)


@pytest.mark.parametrize("name", ["link/solution.py", "link", "throws.py/a", "folder"])
def test_a_candidate_is_never_written_through_a_link(name):
    spec = example("task.yaml").replace("candidate: solution.py", f"candidate: {name}")
    folder = write_scripted("task", {"task.yaml": spec, "workspace/folder/a": ""})
    (folder / "workspace/link").symlink_to(folder.absolute() / "private")
    with pytest.raises(UsageError, match="is in the way of"):
        ScriptedFolder(folder)
