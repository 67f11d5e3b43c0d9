"""What each released format stored opens whole. Mend the code or migrate; never edit a sample."""

import json
import shlex
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest

import faults
from in_process import redraft
from redraft_core.store.dataset import read_card, read_rows
from redraft_core.store.record import replay
from redraft_core.store.run import RUN_FORMAT, read_manifest
from redraft_tasks.families.repository.stored import read_task
from surface import flags_by_command

newest_is_slow = pytest.mark.parametrize(
    "version", [*range(1, RUN_FORMAT), pytest.param(RUN_FORMAT, marks=pytest.mark.slow)]
)


def since(version):
    return pytest.mark.parametrize("version", range(version, RUN_FORMAT + 1))


@pytest.fixture(params=range(1, RUN_FORMAT + 1))
def version(request):
    return request.param


@pytest.fixture
def expected(version):
    with tarfile.open(Path(__file__).with_name(f"{version}.tar.xz")) as sample:
        sample.extractall(filter="data")
    return json.loads(Path("expected.json").read_text())


def printed(*command, **options):
    return json.loads(redraft(*command, "--json", **options)[0])


def assert_holds(now, then, place=""):
    """Keys may be added, and sentences reworded. Times vary."""
    if isinstance(then, dict):
        for key in then.keys() - {"warnings", "message", "milliseconds", "memory_mib", "details"}:
            assert_holds(now[key], then[key], f"{place}.{key}")
    elif isinstance(then, list):
        for number, pair in enumerate(zip(now, then, strict=True)):
            assert_holds(*pair, f"{place}.{number}")
    else:
        assert now == pytest.approx(then), place


def records(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("events.jsonl")}


def test_each_command_and_flag_is_still_there(expected):
    now = flags_by_command()
    assert len(expected["flags"]) > 15
    for command, flags in expected["flags"].items():
        assert not set(flags) - set(now[command]), command


def test_each_key_of_a_config_is_still_taken(expected):
    assert "rounds" in printed("run", "settings/recipe.yaml", "--dry-run")["eval"]
    assert redraft("eval", "tasks/tools", "--config", "settings/run.yaml", "--dry-run")[0]


@newest_is_slow
def test_each_kind_of_task_gives_the_same_grade(expected):
    assert len(expected["grades"]) == 4
    for pair, verdict in expected["grades"].items():
        assert printed("grade", *pair.split(":"))["score"] == pytest.approx(verdict["score"], abs=1)


def test_runs_give_the_same_figures_and_whole_trajectories(expected):
    for run, report in expected["reports"].items():
        assert_holds(printed("report", run), report)
    for record, content in records(".").items():
        assert replay(record.parent)[1] == len(content)
    redraft("export", "runs/research", "--format", "atif", "--save-path", "atif")
    assert len(list(Path("atif").rglob("*.json"))) >= 3


def test_a_run_resumes_where_it_failed(expected, endpoint):
    before, paid_for = records("runs/research"), set(faults.recorded_stamps("runs/research"))
    flags, endpoint.respond = faults.research()
    (result,) = printed(*faults.command(flags, endpoint.url, "runs/research"))["results"]
    assert (expected["reports"]["runs/research"]["results"][0]["failed"], result["failed"]) == (
        1,
        0,
    )
    assert all(path.read_bytes().startswith(content) for path, content in before.items())
    assert not paid_for.intersection(map(faults.stamp_of, endpoint.bodies))


def test_a_regraded_run_has_the_format_of_its_new_settings(expected, endpoint):
    endpoint.respond = faults.research()[1]
    judge = "--judge-model", "judge", "--judge-base-url", endpoint.url
    redraft("regrade", "runs/research", *judge, status=1)  # The sample has a failed case.
    assert read_manifest(Path("runs/research")).format == RUN_FORMAT


def test_a_program_of_that_release_runs_and_finds_its_run_done(expected, endpoint, version):
    printed = subprocess.check_output([sys.executable, "sequences.py", "m", endpoint.url])
    lines = {1: b"1 rounds: 8.3\n2 rounds: 8.3\n", 2: b"After round 1: 8.3\nAfter round 2: 8.3\n"}
    assert (printed, endpoint.bodies) == (lines[version], [])


def test_the_library_reaches_the_agent(expected):
    agent = "--model", "rule-based", "--skills", "skills.jsonl", "--n", 1, "--split", "all"
    redraft("eval", "tasks/tools", *agent, "--save-path", "skilled")
    (skill, *_) = json.loads(Path("skills.jsonl").read_text())["skills"]
    (record,) = records("skilled")
    assert skill in replay(record.parent)[0].messages[0].content


def test_the_dataset_opens(expected):
    rows = list(read_rows(Path("output/dataset/train.jsonl")))
    assert len(rows) == read_card(Path("output/dataset")).rows["train"] > 0
    assert all(row.supervised for row in rows)


@since(2)
def test_each_command_finds_its_work_done(expected, endpoint):
    for file in Path("runs").rglob("*.json"):  # `solve` remembers where its input was.
        file.write_text(file.read_text().replace("/elsewhere", str(Path.cwd())))
    before = records(".")
    assert len(expected["commands"]) > 5
    for command, then in expected["commands"].items():
        if command.startswith("solve folder"):  # Its task's checksum holds the folder's place.
            assert read_task(Path("runs/folder/.task"))[2].value == then["baseline"]
            continue
        assert_holds(printed(*shlex.split(command.replace("URL", endpoint.url))), then, command)
    assert records(".") == before
    assert all(map(faults.is_check, endpoint.bodies))


@since(2)
def test_a_tree_grows_further(expected):
    (command,) = (command for command in expected["commands"] if "greedy" in command)
    (before,) = records("runs/greedy").values()
    (result,) = printed(*shlex.split(command.replace("--rounds 4", "--rounds 5")))["results"]
    (after,) = records("runs/greedy").values()
    assert (result["strategy"], result["failed"]) == ("greedy", 0)
    assert after.startswith(before)
    assert len(after) > len(before)


@newest_is_slow
def test_the_recipe_finds_its_work_done_and_its_checkpoint_serves_more(expected, version):
    before = records("output")
    command = "run", "recipe.yaml", "--save-path", "output", "--set", "eval.seeds=2"
    if version == 1:
        refusal = redraft(*command, status=2)[1]
        assert "corrected" in refusal
        assert "rollouts.wording" in refusal
        command += "--set", "rollouts.wording=short", "--set", "eval.wording=short"
    report = printed(*command)
    assert [result["cases"] for result in report["results"]] == [2, 2, 2]
    assert records("output").items() > before.items()
