"""The check against the tool benchmarks, with a stand-in harness whose texts are made up."""

import json
import os
import sys
from pathlib import Path

import pytest
import yaml

from in_process import redraft
from redraft_core.base.errors import UsageError
from redraft_core.chat.messages import text_tool
from redraft_core.settings.presets import load_preset
from redraft_synth.rollouts.habits import HABITS
from redraft_tasks.contamination.tool_benchmarks import ToolBenchmarks
from redraft_tasks.contamination.tool_index import ToolIndex
from redraft_tasks.family import ToolText
from redraft_tasks.registry import tool_benchmarks
from redraft_train.orpo.tasks import tasks_for
from redraft_train.orpo_settings import OrpoSettings
from support import STAND_INS, calling, completion, write_files
from tool_tasks import read_lines, write_builtin, write_counter

KAYAK = "Swap the orange kayak from booking 4417 for a tandem canoe, and add two small life vests."
NOODLES = "今晚加班到九点，帮我点一份不辣的牛肉米线送到公司前台，再加一杯热豆浆。"  # noqa: RUF001
ABOUT = {
    "swap_rented_boat": "Exchange a rented boat for another hull of equal class, before departure.",
    "add_safety_gear": "Attach vests, helmets or paddles to a rental, charged at the daily rate.",
    "read_tide_table": "Give high and low water at a jetty, with warnings about strong currents.",
    "extend_rental": "Move the return of a boat to a later hour, if nobody has reserved it next.",
}


def tools(**about):
    return [text_tool(name, said, "booking").to_openai() for name, said in about.items()]


GENERIC = [text_tool("get_user", "Get a user by id.", "user_id").to_openai()]
TEXTS = [
    ToolText("retail_0", f"{KAYAK}\nHello there.", tools(**ABOUT)),
    ToolText("retail_1", NOODLES, GENERIC),
    ToolText("retail_2", "What is the time in Paris at 5?", GENERIC),
]


@pytest.fixture(scope="module")
def index():
    return ToolIndex({"tau2": TEXTS})


@pytest.mark.parametrize(
    ("said", "is_found"),
    [
        (f"First pay invoice 7. {KAYAK.replace('4417', '9')} Thanks.", True),
        (f"你好。{NOODLES.replace('九点', '十点')}", True),
        ("what is the time in Paris at 11", True),
        ("Book a room, and tell me what the time is in Paris.", False),
        ("Hello there.", False),
        ("Cancel my kayak booking.", False),
        ("今晚九点到公司前台开会。帮我订一间不大的会议室。再加一份议程。", False),
        ("", False),
    ],
)
def test_a_request_matches_if_it_repeats_an_instruction(index, said, is_found):
    assert bool(index.by_request(said)) == is_found


def test_tools_match_under_other_names_or_in_another_language_but_not_one_by_one(index):
    renamed = {f"tool{n}": said for n, said in enumerate(ABOUT.values())}
    assert "tau2, by its tools (swap_rented_boat" in index.by_tools(tools(**renamed))
    assert index.by_tools(tools(**dict.fromkeys(ABOUT, "租船")))
    assert not index.by_tools(GENERIC)
    assert not index.by_tools(tools(tool0=renamed["tool0"], pay="Pay.", refund="Refund."))


def test_a_skill_matches_if_it_quotes_an_instruction_or_names_tools_that_are_not_its_own(index):
    naming = "先调用read_tide_table再调用swap_rented_boat。"
    assert index.by_skill(f"When asked this, look first: {KAYAK}", [])
    assert index.by_skill(naming, [])
    assert not index.by_skill(naming, list(ABOUT))
    assert not index.by_skill(HABITS["repeats"].rule, [])


def install(monkeypatch, *more):
    """As tau2, of which only retail loads."""
    Path("texts.json").write_text(json.dumps({"retail": list(map(vars, [*TEXTS, *more]))}))
    command = f'{sys.executable} {STAND_INS / "stand_in_harness.py"} "$@"'
    script = f"#!/bin/sh\nTEXTS={Path.cwd()}/texts.json exec {command}\n"
    (write_files(Path("env"), {"bin/python": script}) / "bin/python").chmod(0o755)
    monkeypatch.setenv("TAU2_BENCH", "env")


def test_mining_and_resft_leave_out_what_matches_and_say_what_was_checked(monkeypatch):
    planted = HABITS["repeats"].rule
    spec = write_builtin("tasks", count=16) / "000-billing/task.yaml"
    request = yaml.safe_load(spec.read_text())["request"]
    install(monkeypatch, ToolText("retail_3", request, []), ToolText("retail_4", planted, []))
    noise = "--noise", 0.5, "--faults", "lost_reply", "--seeds", 2
    command = "synth", "skills", "tasks", *noise, "--min-tasks", 2, "--keep", "recurring"
    out, _ = redraft(*command, "--save-path", "skills")
    assert "tau2 (5 tasks; not checked, as they did not load: airline, telecom)" in out
    assert "bfcl (not installed, so not checked)" in out
    found = json.loads(Path("skills/mining.json").read_text())["environments"]["billing"]
    assert {"000-billing", planted} <= found["left_out"].keys()
    assert "000-billing" not in {pair["task"] for pair in found["pairs"]}
    assert planted not in read_lines("skills/skills.jsonl")[0]["skills"]

    out, _ = redraft(*command, "--allow-benchmarks", "tau2", "--save-path", "skills")
    assert "tau2 (allowed, so not checked)" in out
    resft = "synth", "resft", "tasks", "--seeds", 1, "--noise", 0, "--skills"
    assert "matches tau2 retail_4" in redraft(*resft, "skills", status=2)[1]
    Path("other.jsonl").write_text(json.dumps({"env_id": "billing", "skills": ["Look first."]}))
    made = json.loads(redraft(*resft, "other.jsonl", "--save-path", "data", "--json")[0])
    assert made["strategies"]["own"]["benchmark_overlap"] >= 1
    assert made["decontamination"]["tau2"].startswith("5 tasks")
    assert "000-billing" not in {row["origin"]["task"] for row in read_lines("data/train.jsonl")}


def test_a_task_is_found_although_the_simulated_user_reworded_it(monkeypatch, endpoint):
    install(monkeypatch)
    write_counter("tasks/copied", split="mining", request=NOODLES)
    write_counter("tasks/own", split="mining")

    def respond(body):
        is_first = body.get("tools") and body["messages"][-1]["role"] == "user"
        return calling(("add", {"amount": 3})) if is_first else completion("Three. [[DONE]]")

    endpoint.respond = respond
    models = "--model", "m", "--base-url", endpoint.url, "--roles.user.model", "u"
    redraft("synth", "rollouts", "tasks", *models, "--user-noise", "vague", "--save-path", "run")
    redraft("synth", "dataset", "run", "--save-path", "data")
    fates = {line["task"]: line["fate"] for line in read_lines("data/selection.jsonl")}
    assert fates == {"copied": "benchmark_overlap", "own": "kept"}


def test_a_finished_dataset_is_checked_against_a_harness_that_has_come_since(monkeypatch):
    spec = write_builtin("tasks", count=1) / "000-billing/task.yaml"
    redraft("synth", "rollouts", "tasks", "--save-path", "run")
    command = "synth", "dataset", "run", "--save-path", "data"
    redraft(*command)
    install(monkeypatch, ToolText("retail_3", yaml.safe_load(spec.read_text())["request"], GENERIC))
    assert "made without tau2 retail_3" in redraft(*command, status=2)[1]


def test_orpo_leaves_out_a_task_refuses_a_skill_and_names_its_own_keys(monkeypatch):
    def prepare(skill="Add three.", **check):
        Path("skills.jsonl").write_text(json.dumps({"env_id": "counter", "skills": [skill]}))
        values = load_preset("orpo", "tiny-orpo") | {"decontamination": check, "batch_size": 4}
        tasks = tasks_for([Path("tasks")], Path("skills.jsonl"), OrpoSettings.parse(values))
        return tasks.prepare(Path("out"), None)

    install(monkeypatch)
    monkeypatch.setattr("redraft_train.orpo.tasks.reading_tokenizer", lambda *_: None)
    monkeypatch.setattr("redraft_train.orpo.tasks.check_template_kwargs", lambda *_: None)
    write_counter("tasks/own", split="mining")
    write_counter("tasks/copied", split="mining", request=NOODLES)
    assert list(prepare().left_out) == ["tasks/copied"]
    assert not prepare(KAYAK, allow_benchmarks="tau2").left_out
    with pytest.raises(UsageError, match=r"name it in decontamination\.allow_benchmarks"):
        prepare(KAYAK)
    with pytest.raises(UsageError, match=r"^decontamination\.data_root: there is no folder"):
        prepare(data_root="nowhere")


def test_a_harness_that_is_named_and_broken_is_not_passed_over(monkeypatch):
    install(monkeypatch)
    Path("texts.json").unlink()
    with pytest.raises(UsageError, match=r"cannot load it.*Unset it to go on unchecked"):
        ToolBenchmarks()


@pytest.mark.slow
@pytest.mark.parametrize("name", ["bfcl", "tau2"])
def test_a_real_harness_gives_its_instructions_and_tools(name, monkeypatch):
    variable = tool_benchmarks()[name].variable
    if not (place := os.environ.get(f"TEST_{variable}")):
        pytest.skip(f"TEST_{variable} is not set")
    monkeypatch.setenv(variable, place)
    benchmarks = ToolBenchmarks()
    assert int(benchmarks.checked[name].split()[0].replace(",", "")) >= 114
    assert not benchmarks.by_content([KAYAK, NOODLES], [*GENERIC, *tools(**ABOUT)])
