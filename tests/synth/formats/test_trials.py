"""ATIF as other agents write it."""

import gzip
import json
from pathlib import Path

import pytest

from in_process import redraft
from redraft_core.base.errors import UsageError
from redraft_core.store.dataset import read_rows
from redraft_synth.formats.atif import export_runs
from redraft_synth.formats.importing.runs import import_runs
from trajectories import DATA, RUN, build, fates, rows

JOB = Path("job")
ASK = {"source": "user", "message": "Mend the build."}
DONE = {"source": "agent", "message": "Done."}
GOOD, UNKNOWN = "final_score_only", "context_unknown"


def runs(text, **more):
    call = {"tool_call_id": text, "function_name": "bash", "arguments": {"command": text}}
    results = {"results": [{"source_call_id": text, "content": f"ran {text}"}]}
    return {"source": "agent", "message": "", "tool_calls": [call], "observation": results, **more}


def tokens(count):
    return {"metrics": {"prompt_tokens": count, "completion_tokens": 1}}


def write(file, *steps, **more):
    numbered = [{"step_id": number, **step} for number, step in enumerate(steps, 1)]
    agent = {"name": "some-agent", "version": "1", "model_name": "some-model"}
    data = json.dumps({"schema_version": "ATIF-v1.6", "agent": agent, "steps": numbered, **more})
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_bytes(gzip.compress(data.encode()) if file.suffix == ".gz" else data.encode())


def trial(name, reward, *steps, file="trajectory.json", source="builds", **more):
    write(JOB / name / "agent" / file, *(steps or (ASK, runs(name), DONE)), **more)
    rewards = None if reward is None else {"rewards": {"reward": reward}}
    result = {"task_name": name.partition("__")[0], "source": source, "verifier_result": rewards}
    (JOB / name / "result.json").write_text(json.dumps(result))
    return JOB / name / "agent"


def report():
    return json.loads(redraft("report", RUN, "--json")[0])["results"][0]


def test_trials_have_a_final_score_and_no_curve_and_are_trained_on_only_when_asked():
    trial("a__1", 1)
    trial("a__2", 0.5, file="trajectory.json.gz")
    trial("b__1", None)
    import_runs(JOB, "atif", RUN)
    result = report()
    assert (result["score"], result["curve"], result["gains"]) == (37.5, [], None)
    assert (result["cases"], result["failed"], result["unfinished"]) == (3, 1, 0)
    assert any("no scores for its rounds" in warning for warning in result["warnings"])
    with pytest.raises(UsageError, match=r"2 no_round_scores.*--min-final-score"):
        build()
    build(min_final_score=100)
    assert fates() == ["kept", "low_score", "failed"]
    assert rows()[0]["reasons"] == [GOOD, GOOD]
    assert [each["role"] for each in rows()[0]["messages"]][1:3] == ["assistant", "tool"]
    assert export_runs(RUN, Path("out")).cases == 3
    assert import_runs(Path("out"), "atif", Path("back")).runs[0].cases == 3


@pytest.mark.parametrize("reward", [None, 2.5])
def test_without_a_reward_from_0_to_1_there_is_no_score(reward):
    trial("a__1", reward) if reward else write(JOB / "alone.json", ASK, DONE)
    import_runs(JOB, "atif", RUN)
    assert report()["score"] is None
    with pytest.raises(UsageError, match=r"1 no_round_scores. These logs have no final score"):
        build(min_final_score=0)


def test_trials_of_a_benchmark_are_no_training_data():
    trial("0__1", 1, source="frontier-cs-algorithmic")
    import_runs(JOB, "atif", RUN)
    with pytest.raises(UsageError, match="the benchmark frontier-cs"):
        build(min_final_score=100)


SUMMARY = {"source": "system", "message": "Summarised.", "extra": {"context_management": {}}}
PICTURE = {"source": "user", "message": [{"type": "image", "source": {"path": "a.png"}}]}


@pytest.mark.parametrize("train_on", ["progress", "everything"])
@pytest.mark.parametrize(
    ("steps", "unknown"),
    [
        ([SUMMARY, runs("b")], 2),
        ([PICTURE, runs("b")], 2),
        ([runs("b", **tokens(400))], 2),
        ([runs("b", observation=None)], 1),
    ],
)
def test_a_turn_whose_prompt_is_not_in_the_log_gets_no_loss(steps, unknown, train_on):
    trial("a__1", 1, ASK, runs("a", **tokens(1000)), *steps, DONE)
    assert len(import_runs(JOB, "atif", RUN).runs[0].notes) == 4
    assert build(min_final_score=100, train_on=train_on).turns[UNKNOWN] == unknown
    assert len(rows()[0]["reasons"]) == 3 - unknown


def test_continuations_and_subagents_are_no_cases_and_copies_get_no_loss():
    helper = {"subagent_trajectory_ref": [{"trajectory_path": "/logs/trajectory.sub.json"}]}
    summary = SUMMARY | {"observation": {"results": [helper]}}
    home = trial(
        "a__1", 1, ASK, runs("a"), summary, continued_trajectory_ref="trajectory.cont-1.json"
    )
    copied = [step | {"is_copied_context": True} for step in (ASK, DONE, ASK)]
    write(home / "trajectory.cont-1.json.gz", *copied, runs("b"))
    write(home / "trajectory.sub.json", ASK, DONE)
    done = import_runs(JOB, "atif", RUN)
    assert (done.runs[0].cases, done.skipped) == (1, {})
    build(min_final_score=100)
    assert [row["reasons"] for row in rows()] == [[GOOD], ["copied_context", GOOD]]


def test_a_trials_reward_counts_once_whatever_lies_beside_its_trajectory():
    write(trial("a__1", 1) / "trajectory.helper.json", ASK, DONE)
    trial("a__2", 0)
    assert len(import_runs(JOB, "atif", RUN).skipped) == 1
    assert report()["score"] == 50


def test_trainers_take_each_turn_that_the_card_counts():
    system = {"source": "system", "message": "Take care."}
    trial("a__1", 1, system, system, ASK, runs("a"), DONE)
    trial("b__1", 1, ASK, runs("b"), system, DONE)
    trial("c__1", 1, ASK, DONE, runs("c"), DONE)
    import_runs(JOB, "atif", RUN)
    assert build(min_final_score=100).turns == {GOOD: 4, UNKNOWN: 3}
    assert [len(row.supervised) for row in read_rows(DATA / "train.jsonl")] == [2, 1, 1]


def test_one_reply_in_several_steps_is_one_turn_without_the_logs_own_words():
    aside = DONE | {"extra": {"is_sidechain": True}}
    parts = [runs(name, message=f"Executed bash {name}", **tokens(9)) for name in "ab"]
    trial("a__1", 1, aside, ASK, {"source": "agent", "message": "Look.", **tokens(9)}, *parts, DONE)
    import_runs(JOB, "atif", RUN)
    build(min_final_score=100)
    messages = rows()[0]["messages"]
    assert [m["content"] for m in messages] == [ASK["message"], "Look.", "ran a", "ran b", "Done."]
    assert len(messages[1]["tool_calls"]) == 2


def test_bad_files_are_named_and_the_rest_is_imported():
    trial("good__1", 1)
    (trial("torn__1", 1) / "trajectory.json").write_text('{"schema_version": "ATIF-v1.6", "ag')
    (trial("lost__1", 1) / "trajectory.json").unlink()
    (trial("zip__1", 1, file="trajectory.json.gz") / "trajectory.json.gz").write_bytes(b"\x1f\x8b")
    trial("new__1", 1, schema_version="ATIF-v2.0")
    trial("odd__1", 1, ASK, {"source": "robot"})
    trial("loop__1", 1, continued_trajectory_ref="trajectory.json")
    trial("away__1", 1, continued_trajectory_ref="../../good__1/result.json")
    done = import_runs(JOB, "atif", RUN)
    why = {Path(file).parts[1][:-3]: reason for file, reason in done.skipped.items()}
    assert (done.runs[0].cases, len(why)) == (1, 7)
    assert "ATIF-v2.0" in why["new"]
    assert "steps[1].source" in why["odd"]
    assert "circle" in why["loop"]
    assert "is missing" in why["away"]
    assert "the import skipped 7 files" in " ".join(report()["warnings"])
    _, err = redraft("import", JOB / "torn__1", "--save-path", "none", status=2)
    assert "Nothing could be imported" in err
    assert not Path("none").exists()
