"""A score survives a failed regrade and a damaged file, and shards make one score."""

import csv
import json
import os
import signal
import subprocess
import sys
from contextlib import chdir
from pathlib import Path

import pytest

from in_process import redraft
from own_questions import judged_by, last_result, number, questions, right, verdict
from research import finishing
from support import completion, write_files, write_task

UNSURE, WRONG = completion("I cannot say."), completion("correct: no")


def asked(server, model):
    return [number(b) for b in server.bodies if b["model"] == model and number(b) >= 0]


@pytest.fixture
def judged(endpoint, web):
    """The command of a finished run, in which the judge `j` found all three answers right."""
    endpoint.respond, web.respond = lambda body: right(), lambda body: verdict()
    redraft(*(command := questions(endpoint, 3, "run", *judged_by(web))))
    return command


def test_the_earlier_grading_stands_until_the_new_one_is_complete(judged, web):
    before = last_result("report", "run", "--json")
    web.respond = lambda body: UNSURE if number(body) == 1 else WRONG
    assert "earlier grading stands" in redraft("regrade", "run", "--judge-model", "k", status=1)[1]
    for command in (("report", "run", "--json"), judged):
        result = last_result(*command)
        assert (result["score"], result["failed"]) == (100, 0)
        assert result["spending"] == before["spending"]
        assert result["provenance"]["roles"]["judge"]["model"] == "j"
        assert "regrade is pending" in str(result["warnings"])
    redraft("synth", "dataset", "run", "--validation-share", 0, "--save-path", "rows")
    assert len(Path("rows/train.jsonl").read_text().splitlines()) == 3

    web.respond = lambda body: WRONG
    result = last_result("regrade", "run", "--json")
    assert (result["score"], result["provenance"]["roles"]["judge"]["model"]) == (0, "k")
    assert "pending" not in str(result["warnings"])
    assert asked(web, "k") == [0, 1, 1, 1, 2, 1]
    assert not list(Path("run").rglob("regraded.json"))


def test_a_third_judge_takes_no_verdict_from_an_unfinished_second(judged, web):
    web.respond = lambda body: UNSURE if number(body) == 1 else WRONG
    redraft("regrade", "run", "--judge-model", "k", status=1)
    web.respond = lambda body: verdict()
    assert last_result("regrade", "run", "--judge-model", "l", "--json")["score"] == 100
    assert asked(web, "l") == [0, 1, 2]


def test_a_regrade_that_was_killed_as_it_took_over_survives_the_next_ones_failure(judged, web):
    earlier = {path: path.read_bytes() for path in Path("run").rglob("result.json")}
    web.respond = lambda body: WRONG if number(body) == 1 else verdict()
    score = last_result("regrade", "run", "--judge-model", "k", "--json")["score"]
    for path, result in earlier.items():
        path.rename(path.with_name("regraded.json"))
        path.write_bytes(result)
    web.respond = lambda body: UNSURE
    result = last_result("regrade", "run", "--judge-model", "l", "--json", status=1)
    assert (result["score"], result["cases"], result["failed"]) == (score, 3, 0)


def test_a_run_that_grows_while_a_regrade_is_pending_is_regraded_whole(judged, endpoint, web):
    web.respond = lambda body: UNSURE if number(body) == 1 else WRONG
    redraft("regrade", "run", "--judge-model", "k", status=1)
    web.respond = lambda body: verdict() if body["model"] == "j" else WRONG
    result = last_result(*questions(endpoint, 4, "run", *judged_by(web)))
    assert (result["score"], result["cases"]) == (100, 4)
    result = last_result("regrade", "run", "--json")
    assert (result["score"], result["cases"], result["unfinished"]) == (0, 4, 0)


def test_a_result_is_rebuilt_from_the_standing_verdicts_while_a_regrade_is_pending(judged, web):
    web.respond = lambda body: UNSURE if number(body) == 1 else WRONG
    redraft("regrade", "run", "--judge-model", "k", status=1)
    for result in Path("run").rglob("result.json"):
        result.unlink()
    assert last_result(*judged)["score"] == 100
    assert asked(web, "j") == [0, 1, 2]


def test_a_failed_regrade_keeps_gaias_judged_score(endpoint, web):
    endpoint.respond, web.respond = lambda body: right(), lambda body: verdict()
    _, _, *flags = questions(endpoint, 2, "run", *judged_by(web))
    redraft("eval", "gaia", *flags)
    web.respond = lambda body: UNSURE if number(body) == 1 else WRONG
    result = last_result("regrade", "run", "--judge-model", "k", "--json", status=1)
    assert result["research"]["judged"] == 100
    web.respond = lambda body: WRONG
    assert last_result("regrade", "run", "--json")["research"]["judged"] == 0
    assert asked(web, "k") == [0, 1, 1, 1, 1]


@pytest.mark.parametrize("damage", [b"", b'{"format": 1, "sta', b"[]", b"\0" * 99, b"\xff\xfe1"])
def test_a_damaged_result_blocks_nothing_and_is_rebuilt_for_free(judged, endpoint, web, damage):
    path = next(Path("run").rglob("result.json"))
    whole = path.read_bytes()
    path.write_bytes(damage)
    result = last_result("report", "run", "--json")
    assert (result["cases"], result["unfinished"]) == (2, 1)
    redraft("synth", "dataset", "run", "--validation-share", 0)
    redraft("export", "run", "--format", "atif", "--save-path", "atif")
    assert last_result(*judged)["cases"] == 3
    assert path.read_bytes() == whole
    assert asked(endpoint, "m") == asked(web, "j") == [0, 1, 2]
    path.write_bytes(damage)
    assert last_result("regrade", "run", "--json")["cases"] == 3


def test_a_damaged_result_is_named_with_the_fix(judged):
    next(Path("run").rglob("result.json")).write_text("")
    done = subprocess.run([sys.executable, "-m", "redraft", "report", "run"], capture_output=True)
    assert (done.returncode, done.stderr.count(b"result.json is damaged")) == (0, 1)
    assert b"rebuilds it from the record" in done.stderr


def test_a_damaged_card_and_an_empty_transcript_are_made_again(judged):
    redraft(*(build := ("synth", "dataset", "run", "--validation-share", 0, "--save-path", "rows")))
    files = Path("rows/dataset.json"), next(Path("run/transcripts").glob("*.js"))
    whole = [file.read_bytes() for file in files]
    for file in files:
        file.write_bytes(b"")
    redraft(*build)
    redraft("report", "run")
    assert [file.read_bytes() for file in files] == whole


@pytest.fixture
def five_of_six(endpoint):
    endpoint.respond = lambda body: finishing("crow", 99) if number(body) == 4 else right()


def test_shards_make_one_result_and_meet_a_control_that_was_run_whole(endpoint, five_of_six):
    redraft(*questions(endpoint, 6, "a", "--n", 3))
    redraft(*questions(endpoint, 6, "b", "--start-index", 3))
    whole = last_result(*questions(endpoint, 6, "whole"))
    redraft(*questions(endpoint, 6, "blind", "--control", "blind"))
    pooled, _ = json.loads(redraft("report", "b", "a", "blind", "--json")[0])["results"]
    assert (pooled["label"], pooled["cases"], round(pooled["score"], 1)) == ("m", 6, 83.3)
    assert pooled["interval"] == whole["interval"]
    for key in ("task_range", "task_ids", "data_checksum"):
        assert pooled["provenance"][key] == whole["provenance"][key]
    assert [(gap["against"], gap["tasks"]) for gap in pooled["differences"]] == [("blind", 6)]
    with Path("b/cases.csv").open() as cases:
        assert "".join(row["run"] for row in csv.DictReader(cases)).startswith("aaabbb")


@pytest.mark.parametrize(
    "flags",
    [
        ("--start-index", 2),
        ("--start-index", 3, "--temperature", 0.1),
        ("--start-index", 3, "--seeds", 2),
        ("--start-index", 3, "--control", "blind"),
    ],
)
def test_runs_that_overlap_or_differ_otherwise_stay_apart(endpoint, five_of_six, flags):
    redraft(*questions(endpoint, 6, "a", "--n", 3))
    redraft(*questions(endpoint, 6, "b", *flags))
    assert len(json.loads(redraft("report", "a", "b", "--json")[0])["results"]) == 2


@pytest.mark.parametrize(("track", "score"), [("questions", 0), ("gaia", 100)])
def test_own_questions_are_matched_strictly_and_gaia_by_its_own_rule(endpoint, track, score):
    _, _, *flags = questions(endpoint, 1)
    Path("q.jsonl").write_text('{"question": "How far?", "answer": "2.5 km"}')
    endpoint.respond = lambda body: finishing("25 km", 99)
    assert last_result("eval", track, *flags)["score"] == score


@pytest.mark.parametrize("flag", ["--n", "--num-tasks"])
def test_no_tasks_at_all_is_refused(endpoint, flag):
    assert "more than 0" in redraft(*questions(endpoint, 2, "run", flag, 0), status=2)[1]
    assert endpoint.bodies == []


def test_a_name_that_is_not_utf8_is_refused_before_any_call(endpoint):
    odd = os.fsdecode(b"caf\xe9")
    write_task(Path("tasks", odd))
    agent = "--model", "m", "--base-url", endpoint.url
    for command in (questions(endpoint, 1, odd), ("eval", "tasks", *agent)):
        assert "caf\\xe9 is not UTF-8" in redraft(*command, status=2)[1]
    assert endpoint.bodies == []


def test_a_link_to_a_folder_whose_name_is_not_utf8_works(endpoint):
    (odd := Path(os.fsdecode(b"caf\xe9"))).mkdir()
    Path("link").symlink_to(odd)
    endpoint.respond = lambda body: right()
    assert last_result(*questions(endpoint, 1, "link/run"))["score"] == 100


def test_ctrl_c_during_the_imports_gives_one_line():
    write_files(Path("slow"), {"cyclopts.py": "import time\nprint(flush=True)\ntime.sleep(600)"})
    with subprocess.Popen(
        [Path(sys.executable).with_name("redraft"), "list"],
        env=os.environ | {"PYTHONPATH": f"slow:{os.environ.get('PYTHONPATH', '')}"},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        process.stdout.readline()
        process.send_signal(signal.SIGINT)
        assert (process.stderr.read(), process.wait()) == (b"Stopped.\n", 130)


def test_a_run_under_the_loose_rule_gives_no_rows_and_resumes_once_it_is_regraded(endpoint):
    endpoint.respond = lambda body: right()
    redraft(*(command := questions(endpoint, 2)))
    manifest = Path("run/run.json")
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"grader": None}))
    assert "25 km" in str(last_result("report", "run", "--json")["warnings"])
    for refused in (command, ("synth", "dataset", "run")):
        said = redraft(*refused, status=2)[1]
        assert ("corrected" in said, "redraft regrade run" in said) == (True, True)
    redraft("regrade", "run")
    assert "25 km" not in str(last_result(*command)["warnings"])
    assert asked(endpoint, "m") == [0, 1]


def test_a_right_answer_with_an_invented_citation_gives_no_row(endpoint):
    invented = finishing("heron", 99, evidences=[{"evidence": "So.", "url": "corpus://no.md"}])
    endpoint.respond = lambda body: invented if number(body) == 1 else right()
    redraft(*questions(endpoint, 2))
    redraft("synth", "dataset", "run", "--validation-share", 0, "--save-path", "rows")
    decisions = map(json.loads, Path("rows/selection.jsonl").read_text().splitlines())
    assert [decision["fate"] for decision in decisions] == ["kept", "invented_citation"]


def test_two_files_of_one_name_are_no_shards(endpoint, five_of_six):
    redraft(*questions(endpoint, 6, "a", "--n", 3))
    Path("other").mkdir()
    with chdir("other"):
        redraft(*questions(endpoint, 6, "b", "--start-index", 3))
    assert len(json.loads(redraft("report", "a", "other/b", "--json")[0])["results"]) == 2
