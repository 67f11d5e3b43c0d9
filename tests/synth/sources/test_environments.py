import asyncio
import json
from collections import Counter
from pathlib import Path

import pytest

from in_process import redraft
from redraft_core.base.errors import UsageError
from redraft_synth.admission.checks import admit
from redraft_synth.admission.settings import AdmissionSettings
from redraft_synth.sources.environments.builtin import environment_files
from redraft_synth.sources.environments.envscaler import envscaler_tasks
from redraft_tasks.families.tools.folder import ToolFolder
from redraft_tasks.folders.resources import TaskResources
from redraft_tasks.settings import RunSettings
from support import Script, calling, calls, completion, write_files
from tool_tasks import COUNTER, IS_THREE, play, results_of, says, write_counter

LIBRARY = """
from typing import Dict, TypedDict

class Loan(TypedDict):
    member: str

class Lending:
    def __init__(self):
        self.loans: Dict[str, Loan] = {}
        self.members = set()

    def lend(self, book, member):
        if book in self.loans:
            return {"success": False, "error": "Book is on loan"}
        self.loans[book] = {"member": member}
        self.members.add(member)
        return {"success": True, "data": self.members}
"""
LEND = {"name": "lend", "description": "Lend.", "parameters": {"type": "object", "properties": {}}}


def synth_tasks(*flags, **options):
    out, err = redraft("synth", "tasks", *flags, "--save-path", "tasks", "--json", **options)
    made = json.loads(out)
    return made["tasks"], {each["task"]: each["reason"] for each in made["rejected"]}, err


def test_builtin_tools_gives_three_environments_of_60_seeded_tasks_in_disjoint_splits():
    names, rejected, _ = synth_tasks("--builtin", "tools")
    folders = [ToolFolder(Path("tasks", name)) for name in names]
    assert (len({folder.checksum for folder in folders}), rejected) == (180, {})
    assert Counter(folder.spec.held_out_as for folder in folders) == {
        f"{name}/{split}": count
        for name in ("billing", "rooms", "warehouse")
        for split, count in (("mining", 30), ("selection", 15), ("evaluation", 15))
    }
    assert environment_files("rooms", 3, 0) == environment_files("rooms", 3, 0)
    assert environment_files("rooms", 3, 0) != environment_files("rooms", 3, 1)


def step(tool, **arguments):
    return [{"name": tool, "arguments": arguments}]


@pytest.mark.parametrize(
    ("parts", "reason"),
    [
        ({"solution": step("add", amount=3)}, None),
        ({"solution": step("add", amount=2)}, "reference_failed"),
        ({"solution": step("hidden")}, "reference_failed"),
        ({"solution": {"add": 3}}, "malformed"),
        ({"checks": IS_THREE.replace("3", "0")}, "nothing_to_do"),
        ({"checks": "def verify(before, after): ..."}, "malformed"),
        ({"checks": "def check_("}, "malformed"),
        ({"code": COUNTER.replace("def run", "async def run")}, "malformed"),
        ({"class_name": "Other"}, "malformed"),
        ({"code": "import no_such_package"}, "malformed"),
        ({"code": COUNTER.replace("def run", "def walk")}, "malformed"),
        (
            {"code": COUNTER + "    def __init__(s): s.x = open('/dev/urandom', 'rb').read(9)"},
            "flaky",
        ),
    ],
)
async def test_admission(parts, reason):
    async with TaskResources(RunSettings()) as resources:
        admission = await admit(write_counter("task", **parts), resources, AdmissionSettings())
    assert admission.reason == reason, admission.detail


def write_envscaler(tmp_path):
    def scenario(number, *checks, **others):
        listed = [
            {"check_item": "", "check_func": f"def check_func(final_state): {c}"} for c in checks
        ]
        fixed = {"task_id": f"t{number}", "env_id": "env_1_rl", "task": "Lend Emma to Bo."}
        config = {"loans": {"Dune": {"member": f"Al{number}"}}}
        return fixed | {"init_config": config, "checklist_with_func": listed} | others

    lent = "return final_state['members'] == {'Bo'}"
    kept = "return final_state['loans']['Dune'] == initial_state['loans']['Dune']"
    environment = {
        "env_id": "env_1_rl",
        "env_class_name": "Lending",
        "env_class_code": LIBRARY + f"\ntry: open('{tmp_path}/ran', 'w')\nexcept OSError: pass",
        "environment_introduction": "A library.",
        "constraints_rules": ["One loan a book."],
        "tools": [{"type": "function", "function": LEND}],
    }
    scenarios = [
        scenario(0, lent, kept),
        scenario(1, lent, "return final_state[0]", init_config='{"loans": {}}'),
        scenario(2, kept),
        scenario(3, lent, env_id="env_9"),
        scenario(4),
    ]
    files = {"envs.json": json.dumps({"1": environment}), "rl.json": json.dumps(scenarios)}
    return write_files(Path("data"), files)


def test_envscalers_files_run_with_its_semantics_and_only_in_the_sandbox(tmp_path):
    names, rejected, err = synth_tasks("--from-envscaler", write_envscaler(tmp_path))
    assert names == ["000-env_1_rl", "001-env_1_rl"]
    assert rejected == {"000-env_9": "malformed", "002-env_1_rl": "nothing_to_do"}
    assert "are left out: 1." in err
    lend = calls(("lend", {"book": "Emma", "member": "Bo"}))
    agent = Script(*[calls(("lend", {})), lend, lend, says("Done.")] * 2)
    (first, trajectory), (second, _) = asyncio.run(play("tasks", agent, concurrency=1))
    assert (first.score(1), second.score(1), second.rounds[0].grade.value) == (100, 0, 0.5)
    assert [json.loads(said)["success"] for said in results_of(trajectory)] == [False, True, False]
    assert trajectory.messages[0].content.endswith("A library.\n- One loan a book.")
    assert not (tmp_path / "ran").exists()
    Path("data/envs.json").unlink()
    with pytest.raises(UsageError, match="holds environments"):
        list(envscaler_tasks(Path("data/rl.json")))


def test_a_teacher_builds_an_environment_that_keeps_only_the_tested_tools(endpoint):
    listed = [
        {"name": n, "inputSchema": {"type": "object"}} for n in ("add", "run", "hidden", "gone")
    ]
    Path("counter.json").write_text(json.dumps({"jsonrpc": "2.0", "result": {"tools": listed}}))
    tests = (
        "def test_add():\n    assert make({'total': 1, 'log': []}).add(2)['total'] == %d\n"
        "def test_run():\n    assert make({}).run('1') == 2\n"
        "def test_hidden():\n    assert True\n"
    )
    task = {"request": "Count to 3.", "state": {"total": 0, "log": []}, "checks": IS_THREE}
    tasks = [task | {"solution": step("add", amount=3)}, task | {"solution": step("hidden")}]

    def handing_in(files):
        writes = (("write_file", {"path": f"task/{n}", "content": t}) for n, t in files.items())
        return calling(*writes, ("submit", {}))

    first = {"about.md": "A counter.", "environment.py": COUNTER, "tasks.json": json.dumps(tasks)}
    endpoint.play(
        completion(),
        handing_in(first | {"tests.py": tests % 4}),
        handing_in({"tests.py": tests % 3}),
        handing_in({"environment.py": "broken("}),
    )
    teacher = "--model", "teacher-large", "--base-url", endpoint.url, "--repairs", 2
    names, rejected, err = synth_tasks(
        "--from-tool-list", "counter.json", "--variants", 2, *teacher
    )
    assert (names, rejected) == (["000-counter"], {"001-counter": "reference_failed"})
    assert [tool.name for tool in ToolFolder(Path("tasks/000-counter")).tools] == ["add"]
    assert "add: test_add fails in line 2" in endpoint.bodies[2]["messages"][-1]["content"]
    for problem in ("run: test_run fails", "test_hidden never calls it", "gone: the class has no"):
        assert problem in err
