"""Both coding tracks, from the command line, with a scripted endpoint as the agent."""

import json
import signal
import subprocess
from pathlib import Path

import pytest

from coding import cpp, predictions, times, write_competition, write_problem
from in_process import redraft
from redraft_tasks.families.competitions.lite import LITE
from support import calling, completion, descendants, is_alive, start, wait_for

SLOW = pytest.mark.slow


def handing_in(content, path="solution.cpp", **arguments):
    return calling(("write_file", {"path": path, "content": content}), ("submit", arguments))


def evaluate(endpoint, track, *flags, **options):
    reach = "--model", "m", "--base-url", endpoint.url, "--save-path", "run"
    return redraft("eval", track, *reach, *flags, **options)[0]


def test_grade_shows_the_cases_and_keeps_judge_errors_apart():
    write_problem("p")
    Path("half.cpp").write_text("\ufeff" + times(2).replace("\n", "\r\n"))
    table = redraft("grade", "p", "half.cpp")[0]
    assert table.count("partial") == 2
    assert "ok: score 50 " in table
    Path("trap.cpp").write_text(cpp('puts("-1");'))
    verdict = json.loads(redraft("grade", "p", "trap.cpp", "--json", status=1)[0])
    assert (verdict["status"], verdict["cases"][0]["status"]) == ("judge_error", "checker_error")
    Path("p/testdata/2.ans").unlink()
    assert "2.ans is missing" in redraft("grade", "p", "half.cpp", status=2)[1]


def test_frontier_from_the_download_to_the_report(endpoint):
    for name in ("10", "9"):
        write_problem(f"origin/algorithmic/problems/{name}")
    Path("origin/large").touch()
    git = "git init -q; git add .; git -c user.name=t -c user.email=t@localhost commit -qm x"
    commit = subprocess.check_output(
        f"{git}; git rev-parse HEAD", shell=True, cwd="origin", text=True
    )
    download = "download", "frontier-cs", "--source", "origin"
    assert "download" in redraft(*download, status=1)[1]  # It lacks the pinned revision.
    redraft(*download, "--revision", commit.strip())
    assert not Path("data/frontier-cs/large").exists()

    endpoint.play(
        completion(),
        handing_in(times(1)),
        calling(
            ("edit_file", {"path": "solution.cpp", "old": "1 *", "new": "3 *"}), ("submit", {})
        ),
        handing_in("oops"),
        calling(("bash", {"command": "cp submissions/round-2.cpp a.cpp; g++ a.cpp; ./a.out <<<5"})),
        handing_in(cpp('puts("-1");')),
    )
    flags = "--n", 1, "--rounds", 4, "--plateau", 1
    (result,) = json.loads(evaluate(endpoint, "frontier-cs", *flags, "--json"))["results"]
    assert [point["score"] for point in result["curve"]] == [25, 75, 75, 75]
    assert result["frontier"].pop("compilers")[0].startswith("g++")
    assert result["frontier"] == {"first_attempt": 25, "iterated": 75, "iterated_unbounded": 75}
    assert commit.startswith(result["provenance"]["data_revision"])
    assert result["tallies"]["plateau_hints"] == 1
    assert "checker crashed" in str(result["warnings"])
    seen = [message["content"] for message in endpoint.bodies[-1]["messages"]]
    assert seen[-1].startswith("15\n[Exit code 0.]")
    assert "does not name a type" in seen[-3]
    assert "No round has beaten round 2" in seen[-3]
    assert "secret" not in Path("run/cases/frontier-cs/9/seed-0/events.jsonl").read_text()
    assert "first attempt 25.00, iterated 75.00" in redraft("report", "run")[0]
    allowed = "--allow-benchmarks", "frontier-cs"
    assert "1 judge_error" in redraft("synth", "dataset", "run", *allowed, status=2)[1]

    Path("data/frontier-cs/algorithmic/problems/9/testdata/1.ans").write_text("1")
    assert "1.ans differs" in redraft(*download, "--revision", commit.strip(), status=2)[1]


@pytest.mark.parametrize(("calls", "ending"), [(2, "calls_spent"), (3, "finished")])
def test_a_solution_that_was_never_handed_in_still_counts(endpoint, calls, ending):
    write_problem("p")
    better = calling(("write_file", {"path": "solution.cpp", "content": times(2)}))
    endpoint.play(completion(), handing_in(times(1)), better, calling(("finish", {})))
    (result,) = json.loads(evaluate(endpoint, "p", "--max-calls", calls, "--json"))["results"]
    assert (result["score"], result["endings"]) == (50, {ending: 1})


def test_a_broken_checker_is_found_before_any_model_call(endpoint):
    write_problem("p", **{"chk.cc": "broken"})
    evaluate(endpoint, "p", status=2)
    assert endpoint.bodies == []


@pytest.mark.parametrize("stop", [pytest.param(signal.SIGINT, marks=SLOW), signal.SIGKILL])
@pytest.mark.parametrize(
    "backend",
    [
        "bubblewrap",
        *(pytest.param(b, marks=SLOW) for b in ("docker-stand-in", "docker", "apptainer")),
    ],
    indirect=True,
)
def test_a_stopped_command_leaves_no_sandbox_and_its_workspace_is_kept(endpoint, backend, stop):
    write_problem("p")
    endpoint.play(completion(), calling(("bash", {"command": "touch kept; sleep 600"})))
    flags = "--backend", backend, "--rounds", "1"
    process = start(
        "eval", "p", "--model", "m", "--base-url", endpoint.url, "--save-path", "run", *flags
    )
    wait_for(lambda: list(Path("run").rglob("kept")))
    family = descendants(process)
    process.send_signal(stop)
    process.communicate()
    wait_for(lambda: not any(map(is_alive, family)), seconds=60)
    endpoint.play(completion(), calling(("bash", {"command": "ls"})), handing_in(times(4)))
    assert json.loads(evaluate(endpoint, "p", *flags, "--json"))["results"][0]["score"] == 100
    seen = [message["content"] for message in endpoint.bodies[-1]["messages"]]
    assert ("interrupted" in seen[3], seen[5].startswith("kept")) == (True, True)


def test_mle_selects_by_the_agents_own_figure_and_never_shows_a_score(endpoint, mlebench):
    write_competition("mine", LITE[0])
    assert (
        f"{LITE[1]}." in redraft("eval", "mle-lite", "--data-path", "mine", "--n", 2, status=2)[1]
    )
    link = Path("mine", LITE[0], "prepared/public/images")
    link.symlink_to(Path.cwd())
    assert (
        "cannot read" in redraft("eval", "mle-lite", "--data-path", "mine", "--n", 1, status=2)[1]
    )
    link.unlink()
    path = "submission.csv"
    endpoint.play(
        completion(),
        calling(("bash", {"command": "ls data data/../private"})),
        handing_in(predictions(0.125), path, validation_score=0.9),
        calling(("submit", {"validation_score": -0.9})),
        handing_in("id,a,b\n", path),
        handing_in(predictions(1.5), path, validation_score="0.8"),
    )
    out = evaluate(endpoint, "mle-lite", "--data-path", "mine", "--n", 1, "--rounds", 3, "--json")
    (result,) = json.loads(out)["results"]
    assert [point["score"] for point in result["curve"]] == [100, 100, 0]
    assert (result["track"], result["metrics"]) == ("mle-subset", {f"{LITE[0]}: error": 1.5})
    assert "the agent states selects its submission, and is unchecked" in str(result["warnings"])
    seen = [message["content"] for message in endpoint.bodies[-1]["messages"]]
    assert ("sample_submission.csv" in seen[3], "test.csv" in seen[3]) == (True, False)
    assert seen[6].startswith("The file is valid. You reported a validation score of 0.9.\nRounds")
    assert "above 0" in seen[8]
    assert "4 of the sample's rows are missing" in seen[11]
    (best,) = Path("run").glob("cases/*/*/seed-0/best.*")
    assert (best.name, best.read_text().split()) == ("best.csv", predictions(1.5).split())


@pytest.mark.slow
def test_all_of_lite_from_the_download_to_the_medal_rate(endpoint, mlebench):
    refusing = {"STAND_IN_REFUSES": LITE[3]}
    assert (
        f"could not prepare {LITE[3]};"
        in redraft("download", "mle-lite", env=refusing, status=1)[1]
    )
    assert f": {LITE[3]}." in redraft("eval", "mle-lite", status=2)[1]
    redraft("download", "mle-lite")
    # Seed 0 wins a medal everywhere, and seed 1 only where the answers leak.
    errors = [e for name in LITE for e in (0, 1 if "pizza" in name or "breed" in name else 9)]
    files = [handing_in(predictions(e), "submission.csv", validation_score=1) for e in errors]
    endpoint.play(completion(), *files)
    printed = evaluate(endpoint, "mle-lite", "--rounds", 1, "--seeds", 2, "--concurrency", 1)
    assert "Track mle-lite" in printed
    assert "any medal 54.55% ± 45.45 over 2 seeds of 22" in printed
    assert "50.00% without those with known leaks" in printed
    assert "random-acts-of-pizza has a known leak" in printed
    assert "needs 3 complete seeds" in printed
