import json
import shutil
import socket
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import psutil
import pytest
import yaml

from redraft_core.base.errors import Failure, UsageError
from redraft_tasks.families.tools.mcp.servers import Server
from redraft_tasks.families.tools.mcp.sessions import Launcher
from support import ROOT, Script, calls, redraft, wait_for
from tool_tasks import play, results_of, says

EXAMPLE = ROOT / "examples" / "mcp"
MORE_TOOLS = '''
import os, time

@server.tool()
def misbehave(how: str) -> str:
    """Hang, die, or tell the time and the key."""
    if how == "die":
        os._exit(1)
    time.sleep(600 * (how == "hang"))
    return f"{os.environ.get('TODO_KEY')} {os.environ.get('OTHER_KEY')} at {time.time()}"

if sys.argv[2:]:
    server.run("streamable-http", host="127.0.0.1", port=int(sys.argv[2]))
'''
PLUMBER = calls(("add_item", {"title": "Call the plumber"}))


def describe(**changes):
    server = yaml.safe_load((EXAMPLE / "todo.yaml").read_text())
    server["command"] = [sys.executable, "server.py", "{data}/todo.json"]
    Path("todo/todo.yaml").write_text(yaml.safe_dump(server | changes))


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    home = tmp_path_factory.mktemp("mcp")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(home)
        code = (shutil.copytree(EXAMPLE, home / "todo") / "server.py").read_text()
        Path("todo/server.py").write_text(code.replace("if __name__", MORE_TOOLS + "if __name__"))
        describe()
        out, _ = redraft("synth", "tasks", "--from-mcp", "todo/todo.yaml", "--save-path", "tasks")
    assert "tasks: 2." in out
    return home


@pytest.fixture(autouse=True)
def _copy(made, tmp_path):
    shutil.copytree(made, tmp_path, dirs_exist_ok=True)


def servers_alive():
    found = []
    for process in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            found += [process] * ("server.py" in process.cmdline())
    return found


class ByRequest:
    def __init__(self, **scripts):
        self.scripts = scripts

    async def answer(self, request):
        return await self.scripts[request.messages[1].content.split()[0]].answer(request)


@pytest.mark.parametrize(
    ("how", "said"),
    [pytest.param("hang", "hung for 10 s", marks=pytest.mark.slow), ("die", "broke off")],
)
async def test_a_server_that_hangs_or_dies_ends_only_its_own_episode(how, said):
    describe(seconds=10)
    ticking = Script(calls(("finish", {"number": 9}), ("finish", {"number": 2})), says("Done."))
    agent = ByRequest(Add=Script(calls(("misbehave", {"how": how}))), The=ticking)
    (broken, _), (sound, trajectory) = await play("tasks", agent, mcp="todo/todo.yaml")
    assert (broken.status, sound.status, sound.score(1)) == ("failed", "done", 100)
    assert said in broken.ending
    assert results_of(trajectory)[0] == "Error executing tool finish: There is no item 9."
    assert not servers_alive()


async def test_a_new_session_restores_the_state_and_keys_stay_out_of_the_record(monkeypatch):
    monkeypatch.setenv("TODO_KEY", "todo-secret-1234")
    monkeypatch.setenv("OTHER_KEY", "other-secret-1234")
    describe(env="TODO_KEY", volatile=r"at [\d.]+")
    gone, listing = Failure("endpoint", "gone"), calls(("list_items", {}))
    agent = Script(
        PLUMBER, calls(("misbehave", {"how": "tell"})), listing, gone, listing, says(".")
    )
    for _ in "ab":
        ((result, trajectory),) = await play("tasks/000-todo", agent, mcp="todo/todo.yaml")
    _, told, before, after = results_of(trajectory)
    assert (result.score(1), after) == (100, before)
    assert told.startswith("[hidden] None at")


@pytest.mark.slow
async def test_a_server_that_does_not_repeat_is_not_resumed_in_another_state():
    agent = Script(calls(("misbehave", {"how": "tell"})), Failure("endpoint", "gone"), PLUMBER)
    for _ in "ab":
        ((result, _),) = await play("tasks/000-todo", agent, mcp="todo/todo.yaml")
    assert "cannot be restored" in result.ending


@pytest.mark.slow
async def test_nor_is_it_graded_again_in_another_state():
    agent = Script(calls(("misbehave", {"how": "tell"})), PLUMBER, says("Done."))
    ((result, _),) = await play("tasks/000-todo", agent, mcp="todo/todo.yaml")
    assert result.score(1) == 100
    next(Path("run").rglob("result.json")).unlink()
    ((result, _),) = await play("tasks/000-todo", agent, mcp="todo/todo.yaml")
    assert "cannot be restored" in result.ending


async def test_episodes_take_turns_on_a_server_at_an_address():
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    server = subprocess.Popen([sys.executable, "server.py", "live.json", str(port)], cwd="todo")
    try:
        wait_for(lambda: psutil.Process(server.pid).net_connections())
        commands = {"command": None, "reset": "cp start.json live.json", "state": "cat live.json"}
        describe(url=f"http://127.0.0.1:{port}/mcp", **commands)
        ticking = Script(calls(("finish", {"number": 2})), says("Done."))
        agent = ByRequest(Add=Script(PLUMBER, says("Done.")), The=ticking)
        played = await play("tasks", agent, mcp="todo/todo.yaml")
        assert [result.score(1) for result, _ in played] == [100, 100]
    finally:
        server.kill()
        server.wait()
    with pytest.raises(UsageError, match="did not start"):
        await play("tasks", agent, "later", mcp="todo/todo.yaml")


async def test_a_task_folder_alone_starts_no_server_and_a_changed_one_is_refused():
    assert "server.py" not in Path("tasks/000-todo/task.yaml").read_text()
    with pytest.raises(UsageError, match="with --mcp"):
        await play("tasks", Script())
    tools = json.loads((path := Path("tasks/000-todo/tools.json")).read_text())
    tools[0]["function"]["description"] = "Something else."
    path.write_text(json.dumps(tools))
    with pytest.raises(UsageError, match="changed or dropped list_items"):
        await play("tasks/000-todo", Script(), mcp="todo/todo.yaml")


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"command": "no-such-program"}, "did not start"),
        ({"command": [sys.executable, "-c", "raise SystemExit('no database')"]}, "no database"),
        ({"reset": "false"}, "`reset` that failed"),
        ({"url": "http://127.0.0.1:9"}, "either `command`"),
    ],
)
async def test_a_server_that_cannot_work_is_refused_before_any_episode(changes, message):
    describe(**changes)
    with pytest.raises(UsageError, match=message):
        await play("tasks", Script(), mcp="todo/todo.yaml")


def test_a_key_in_the_address_is_in_no_message():
    url = "https://me:hunter2-1@a.example/mcp?key=hunter2-2"
    launcher = Launcher(Server(name="a", url=url, state="a", reset="a"), Path())
    assert "hunter2" not in launcher.failure(f"answered 500 for {url}").detail
