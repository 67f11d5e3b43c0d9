"""No rows come from a scorer that ignores the candidate, nor from work that achieves nothing."""

import json
from pathlib import Path

import pytest

from coding import cpp, times, write_problem
from in_process import redraft
from redraft_core.store.run import cases, read_manifest
from redraft_synth.admission.checks import admit
from redraft_synth.admission.drafts import write_files as write_draft
from redraft_synth.admission.settings import AdmissionSettings
from redraft_synth.sources.problems.templates import template_files
from redraft_tasks.folders.resources import TaskResources
from redraft_tasks.settings import RunSettings
from support import completion, write_files
from trajectories import DATA, RUN, fates, rows, weighted

SCORER, START = "private/score.py", "workspace/solution.py"
SPEC = "source: s\nscore: python -S private/score.py\nworst: 0\nbest: 100\n"
RUNS = SPEC + "run: python -S solution.py >out.txt\noutputs: [out.txt]\n"
STALE_RUN = SPEC + "run: python -S solution.py; cp old.txt out.txt\noutputs: [out.txt]\n"
PROSE = "this is not python"


def reading(place="output/out.txt", otherwise="'invalid: no number'", then="number"):
    return f"""
import random
words = open("{place}").read().split()
number = int(words[0]) if len(words) == 1 and words[0].isdigit() else None
print({otherwise} if number is None else {then})
"""


def scripted(files):
    usual = {"task.yaml": RUNS, "description.md": "Print a number.", SCORER: reading()}
    return write_files(Path("task"), usual | files)


def roll_out(endpoint, task, *programs, flags=()):
    """Returns what was said on stderr."""

    def respond(body):
        turn = len(body["messages"]) // 2
        return completion(f"```\n{programs[turn - 1]}\n```" if turn else "OK")

    endpoint.respond = respond
    reach = "--model", "m", "--base-url", endpoint.url, "--save-path", RUN, *flags
    shape = "--actions", "reply", "--rounds", len(programs)
    return redraft("synth", "rollouts", task, *reach, *shape)[1]


def printing(*numbers):
    return [f"print({number})" for number in numbers]


def dataset(status=0):
    return redraft("synth", "dataset", RUN, "--save-path", DATA, status=status)[1]


def weights():
    dataset()
    return weighted(rows()[0])


def results():
    return [case.result() for case in cases(RUN, read_manifest(RUN))]


def forget_the_trials():
    """Leaves the run as a release that tried neither rubbish nor the start would have stored it."""
    for file in RUN.rglob("result.json"):
        result = json.loads(file.read_text())
        del result["start"]
        for ended in result["rounds"]:
            (ended["grade"] or {}).pop("details", None)
        file.write_text(json.dumps(result))


UNSOUND = {
    "constant": ({"task.yaml": SPEC, SCORER: "print(58)"}, "rewards rubbish: garbage output"),
    "random": ({SCORER: "import random; print(random.uniform(0, 1e3) % 100)"}, "The scorer"),
    "seeded by the output": (
        {SCORER: reading(otherwise="random.Random(str(words)).uniform(0, 50)")},
        "is random",
    ),
    "stale file": (
        {SCORER: reading("workspace/out.txt"), "workspace/out.txt": "70"},
        "output scores 70.0",
    ),
    "stale file in the run": (
        {"task.yaml": STALE_RUN, "workspace/old.txt": "70"},
        "a garbage candidate scores 70.0",
    ),
    "constant for the right form": ({SCORER: reading(then="58")}, "3 different outputs scores 58"),
}


@pytest.mark.parametrize(("files", "said"), UNSOUND.values(), ids=UNSOUND)
def test_an_unsound_scorer_is_named_and_gives_no_rows(endpoint, files, said):
    roll_out(endpoint, scripted(files), *printing(60, 70, 80))
    refusal = dataset(status=2)
    assert "1 unsound_scorer (task: " in refusal
    assert said in refusal


@pytest.mark.parametrize("files", [files for files, _ in UNSOUND.values()], ids=UNSOUND)
async def test_admission_names_the_scorer_too(files):
    solutions = {"solutions/baseline.py": "print(20)", "solutions/reference.py": "print(90)"}
    async with TaskResources(RunSettings()) as resources:
        admission = await admit(scripted(files | solutions), resources, AdmissionSettings())
    assert admission.reason in ("accepts_garbage", "no_headroom")
    assert "The scorer " in admission.detail


def test_a_checker_that_accepts_anything_gives_no_rows(endpoint):
    said = roll_out(endpoint, write_problem("task", **{"chk.cc": "int main() {}"}), times(1))
    assert "task task: The scorer rewards rubbish: garbage output scores 100.0." in said
    assert "1 unsound_scorer" in dataset(status=2)


def test_a_scorer_that_refuses_rubbish_and_scores_the_rest_by_chance_is_found(endpoint):
    files = {SCORER: reading(then="random.uniform(1, 99)")}
    files["task.yaml"] = f"{RUNS}grade: python -S private/score.py test\n"
    assert "The scorer is random" in roll_out(endpoint, scripted(files), *printing(60))
    assert "1 unsound_scorer" in dataset(status=2)


def test_one_candidate_that_scores_as_rubbish_does_gives_no_rows(endpoint):
    roll_out(endpoint, scripted({SCORER: "print(30)"}), *printing(60))
    assert "rubbish scores 30.0, and none more" in dataset(status=2)


@pytest.mark.parametrize(("floor", "is_old"), [(0, False), (50, False), (20, True)])
def test_an_honest_scorer_with_a_floor_gives_rows_for_what_beats_it(endpoint, floor, is_old):
    scorer = reading("output/solution.py", floor).replace(".split()", "[6:-1].split()")
    roll_out(endpoint, scripted({"task.yaml": SPEC, SCORER: scorer}), PROSE, *printing(60, 90))
    if is_old:
        forget_the_trials()
    assert weights() == [("achieved_nothing", 0), ("first_valid", 1), ("gain", 1)]


@pytest.mark.parametrize(
    ("files", "programs", "said"),
    [
        ({"task.yaml": SPEC, SCORER: "print(58)"}, [PROSE] * 2, "no Python scores 58.0"),
        ({SCORER: "print(58)"}, printing(1, 2), "2 different outputs scores 58.0"),
    ],
)
def test_a_record_without_trials_can_still_show_the_fault(endpoint, files, programs, said):
    roll_out(endpoint, scripted(files), *programs)
    forget_the_trials()
    assert said in dataset(status=2)


def test_one_output_with_two_scores_shows_a_random_scorer(endpoint):
    roll_out(endpoint, scripted({}), *printing(60, 90))
    (second,) = RUN.rglob("output-2/out.txt")
    second.write_text("60\n")
    assert "is random: its scores for like output differ by 30.0" in dataset(status=2)


def test_the_start_is_graded_unseen_and_an_end_below_it_gives_no_rows(endpoint):
    task = scripted({START: "import random; print(random.randrange(10**7, 10**8))"})
    write_files(task, {SCORER: reading(then="80 + number / 1e8 if number > 100 else number")})
    roll_out(endpoint, task, *printing(30, 60), flags=("--seeds", 3))
    (start,) = {result.start.score for result in results()}  # Run once, and not for each seed.
    assert 80 < start < 81
    assert f"{start:.4g}" not in str([body["messages"][2:] for body in endpoint.bodies])
    assert "3 below_the_start (task: 60.0, and the starting code scores 8" in dataset(status=2)


@pytest.mark.parametrize("is_old", [False, True])
def test_only_what_beats_the_start_carries_loss(endpoint, is_old):
    start = "\n".join([*(f"step_{n} = {n}" for n in range(9)), "print(70)"])
    tries = start.replace("70", "30"), start, f"# Tuned.\n{start}", start.replace("70", "90")
    roll_out(endpoint, scripted({START: start}), *tries)
    if is_old:
        forget_the_trials()
    assert weights() == [*[("no_better_than_start", 0)] * 3, ("first_valid", 1)]


def test_handing_the_start_back_gives_no_rows(endpoint):
    roll_out(endpoint, scripted({START: "print(80)"}), "print(40 + 40)")
    assert "1 only_the_start" in dataset(status=2)


def test_a_start_that_does_not_run_scores_nothing(endpoint):
    roll_out(endpoint, scripted({START: "raise NotImplementedError"}), *printing(60))
    assert (results()[0].start.status, results()[0].start.score) == ("invalid_submission", 0)
    assert (weights(), fates()) == ([("first_valid", 1)], ["kept"])


@pytest.mark.parametrize("level", ["easy", "medium"])
async def test_a_problems_start_is_a_whole_program_in_its_statement(level):
    write_draft(Path("task"), files := template_files("cutting", 0, 0, level))
    async with TaskResources(RunSettings()) as resources:
        task = await resources.task(Path("task"))
        start = await task.grade_start()
        baseline = await task.try_source("the baseline", files["solutions/baseline.cpp"])
    assert baseline.grade.score > 0
    assert (start and start.score) == (baseline.grade.score if level == "easy" else None)


def test_a_program_that_fails_every_test_carries_no_loss_and_its_verdicts_are_counted(endpoint):
    tries = times(4).replace("printf", "prinf"), cpp("abort();"), times(0), times(4)
    roll_out(endpoint, write_problem("task"), *tries)
    *_, crashed, _, wrong = (message["content"] for message in endpoint.bodies[-1]["messages"])
    assert crashed.startswith("Score: 0 of 100. Tests: 2 runtime_error.")
    assert wrong.startswith("Score: 0 of 100. Tests: 2 wrong_answer.")
    assert "secret" not in str(endpoint.bodies)
    forget_the_trials()
    assert weights() == [*[("achieved_nothing", 0)] * 3, ("first_valid", 1)]


def test_the_benchmark_keeps_its_feedback_and_prompts_wherever_its_problems_lie(endpoint):
    write_problem("flat/1")
    roll_out(endpoint, "frontier-cs", times(0), times(4), flags=("--data-path", "flat"))
    assert endpoint.bodies[-1]["messages"][-1]["content"].startswith("Status: ok. Score: 0.\n")
    # With any other, stored runs do not resume.
    assert read_manifest(RUN).tasks[0].prompts == "d547147a2df4af50"


@pytest.mark.parametrize(
    ("scorer", "said"),
    [
        ("print(58)", "scores of task mean nothing"),
        (reading(otherwise="20"), "rubbish scores 20.0"),
    ],
)
def test_the_report_names_such_a_scorer_and_gives_the_start(endpoint, scorer, said):
    roll_out(endpoint, scripted({SCORER: scorer, START: "print(80)"}), *printing(30, 60))
    (result,) = json.loads(redraft("report", RUN, "--json")[0])["results"]
    assert said in str(result["warnings"])
    if "rubbish" in said:
        assert result["start"] == {"tasks": 1, "score": 80, "last": 60}
        assert "scores 80.0 on 1 task, and the agent ends at 60.0" in redraft("report", RUN)[0]
