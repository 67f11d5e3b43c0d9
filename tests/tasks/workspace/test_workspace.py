from pathlib import Path

import pytest

from redraft_core.base import clock
from redraft_core.sandbox.choice import make_sandbox
from redraft_tasks.settings import RunSettings
from redraft_tasks.workspace.workspace import SHOWN_BYTES, Workspace, WorkspaceResources


class Bare(Workspace):
    feedback = grade = None


@pytest.fixture
def use(tmp_path):
    """Calls a tool in a workspace that is opened anew each time, as after a resume."""
    resources = WorkspaceResources(make_sandbox("bubblewrap"), RunSettings(disk_gib=0.01))

    async def call(tool, **arguments):
        defaults = {"bash": {"timeout": 60}, "read_file": {"start": 1}}.get(tool, {})
        workspace = Bare(resources, tmp_path)
        return await (workspace.call(tool, defaults | arguments) if tool else workspace.reset())

    return call


async def test_files_are_written_edited_and_read(use):
    path = "-new dir/$(touch planted).txt"
    await use("write_file", path=path, content="ä b\r\nb\n")
    assert "occurs 2 times" in await use("edit_file", path=path, old="b", new="c")
    assert "is not in the file" in await use("edit_file", path=path, old="z", new="c")
    await use("edit_file", path=path, old="ä ", new="")
    assert await use("read_file", path=path) == "b\r\nb\n"
    assert await use("bash", command="ls; exit 2") == "-new dir\nsubmissions\n[Exit code 2.]"
    assert await use("read_file", path="absent") == "Cannot use absent: there is no such file."
    assert "outside the workspace" in await use("write_file", path="/tmp/a", content="")
    assert "Read-only" in await use("write_file", path="submissions/round-1.cpp", content="")


async def test_no_path_or_link_leads_out(use, tmp_path):
    (tmp_path / "answers").write_text("hidden")
    await use("bash", command=f"ln -s {tmp_path}/answers link; mkfifo pipe")
    for path in ("link", "../answers", str(tmp_path / "answers"), "pipe", "a\0b"):
        assert "hidden" not in await use("read_file", path=path)
        await use("write_file", path=path, content="0")
    assert (tmp_path / "answers").read_text() == "hidden"


async def test_output_is_bounded_and_a_long_file_is_paged(use):
    said = await use("bash", command="seq 100000 | tee numbers")
    assert said.startswith("1\n2\n")
    assert said.endswith("100000\n[Exit code 0.]")
    assert len(said) < SHOWN_BYTES + 100
    page, _, advice = (await use("read_file", path="numbers", start=5)).rpartition("\n")
    assert page.startswith("5\n")
    assert advice == f"[To read on, set start to {int(page.split()[-1]) + 1}.]"
    assert (await use("bash", command="yes")).endswith("[Stopped at the output limit.]")


async def test_a_command_ends_at_its_time_out_or_with_the_cases_time(use):
    assert await use("bash", command="echo a; sleep 60", timeout=1) == "a\n[Stopped after 1 s.]"
    clock.Clock().start(0.5)
    assert await use("bash", command="sleep 60") == "[Stopped after 1 s.]"


async def test_a_full_workspace_stops_a_command_and_can_be_cleared(use):
    fill = "for n in {1..999}; do head -c 2M /dev/urandom >$n; sleep 0.05; done"
    assert "workspace size limit" in await use("bash", command=fill)
    assert "No file can be written" in await use("bash", command="echo >more")
    assert "Not written" in await use("write_file", path="1", content="short")
    cleared = await use("bash", command="sleep 1; rm [0-9]*; echo >more")
    assert cleared.endswith("so it could write no file. The next one can.]")
    assert await use("bash", command="echo >more") == "[Exit code 0.]"


async def test_a_reset_leaves_nothing(use):
    await use("bash", command="mkdir -p .a/b; touch .a/b/c; chmod 0 .a/b .a")
    Path("shown/round-1.cpp").touch()
    await use(None)
    assert await use("bash", command="find . -mindepth 1") == "./submissions\n[Exit code 0.]"
