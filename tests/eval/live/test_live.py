"""The live view, of real runs whose model is held at a chosen reply."""

import asyncio
import json
import os
import shlex
import shutil
import subprocess
import sys
import threading
import time
from contextlib import asynccontextmanager, suppress
from pathlib import Path

import pytest

import redraft as api
from in_process import redraft
from redraft_core.base.errors import Failure
from redraft_core.chat.messages import Message
from redraft_core.chat.replies import Reply, Usage
from redraft_core.runner.batch import Batch
from redraft_core.runner.run import run_all
from redraft_core.store.heartbeat import HEARTBEAT
from redraft_core.store.outcomes import Calibration, Feedback
from redraft_eval.live import words
from redraft_eval.live.curve import chart
from redraft_eval.live.frame import frame
from redraft_eval.live.lines import Log
from redraft_eval.live.runs import FollowedFolder
from redraft_tasks.settings import RunSettings
from running import given
from simulated_runs import Drifter, scripted_run, simulated_run, summarise
from support import ROOT, NumberTask, Script, calling, calls, completion, submit, wait_for

ESCAPES = "\x1b[2J\x1b]0;title\x07\x9b\r\n\u202e[red]灯台"
QUESTION = "id,question,answer\nbird,Which bird?,heron\n"


class Timing(NumberTask):
    """A candidate's first number is its seconds. The start takes 8."""

    def start_feedback(self):
        return Feedback("", 0, metric="seconds", value=8)

    async def feedback(self, round_number, candidate):
        if candidate.startswith("bad"):
            return Feedback(f"error in {candidate}")
        value = float(candidate.split()[0])
        return Feedback("Timed.", 8 - value, metric="seconds", value=value)


class Held(Script):
    """Never answers once its replies are used up."""

    async def answer(self, request):
        if not self.replies:
            self.is_held = True
            await asyncio.Event().wait()
        return await super().answer(request)


@asynccontextmanager
async def held(*replies, tasks=None, folder="run", **settings):
    model = Held(*(submit(each) if isinstance(each, str) else each for each in replies))
    chosen = RunSettings(**{"model": "m", "rounds": 6, "concurrency": 1, **settings})
    batch = Batch({"numbers": tasks or [Timing()]}, chosen, Path(folder), given({"agent": model}))
    running = asyncio.create_task(run_all([batch]))
    while not hasattr(model, "is_held"):
        assert not running.done(), running.result()
        await asyncio.sleep(0.005)
    try:
        yield FollowedFolder(Path(folder))
    finally:
        running.cancel()
        with suppress(asyncio.CancelledError):
            await running


def picture(followed, width=80, height=22):
    followed.update()
    return "\n".join(line.plain for line in frame(followed, width, height))


def files(folder):
    return {path: path.stat().st_mtime_ns for path in [Path(folder), *Path(folder).rglob("*")]}


async def test_one_case_shows_its_round_best_curve_spending_and_steps():
    replies = "6 0", "bad one", "2 0", "9 0", calls(("look", {"at": "the clock"}))
    async with held(*replies, input_price=1000, output_price=2000, spending_cap=5) as followed:
        shown = picture(followed)
    assert "round 5 of 6" in shown
    assert "seconds 2 in round 3, 4 times below the start's 8\n         Feedback that" in shown
    assert "75 tokens, 0.1 at your prices (cap 5)" in shown
    assert "Round 2  not valid: error in bad one\nRound 3  seconds 2, a new best\n" in shown
    assert "Round 4  seconds 9\n         look  the clock\nNow" in shown
    assert "waiting for the model" in shown
    assert "       8 ┤  ●──────╮                        ↑" in shown
    assert "       2 ┤                         ╰●────────\n" in shown


async def test_a_blind_agent_is_not_said_to_see_the_feedback():
    async with held("6 0", control="blind") as followed:
        assert "Feedback that this control keeps from the agent." in picture(followed, width=100)


async def test_a_tree_shows_where_rounds_start_and_which_branches_are_awaited():
    replies = "6 0", "2 0", "9 0", "5 0"
    async with held(*replies, strategy="parallel", width=3, concurrency=8) as followed:
        shown = picture(followed)
    assert "m, parallel width 3" in shown
    assert "Round 2  seconds 2, a new best (a draft)\n" in shown
    assert "waiting for the model  (1 of 3 branches handed in)" in shown
    async with held("1 0", "7 0", "8 0", strategy="greedy", folder="greedy") as followed:
        assert "Round 3  seconds 8 (from round 1)" in picture(followed)


async def test_a_candidate_that_is_no_better_than_the_start_is_not_shown_as_the_best():
    async with held("9 0", "8 0") as followed:
        assert "Best     seconds 8 at the start, which no round has beaten" in picture(followed)


@pytest.mark.parametrize(("seconds", "said"), [(7.6, "within the noise of"), (6, "25% below")])
async def test_a_gain_within_the_known_noise_is_not_called_one(seconds, said):
    (task := Timing()).info.calibration = Calibration(0, noise=0.5)
    async with held(f"{seconds} 0", tasks=[task]) as followed:
        shown = picture(followed)
    assert f"in round 1, {said} the start's 8" in shown
    assert ("a new best" in shown) == (seconds == 6)


@pytest.mark.parametrize("names", ["a", ["a" * 90, "灯台" * 20, ESCAPES]])
async def test_it_fits_any_window_and_no_text_drives_the_terminal(names):
    said = Reply(Message("assistant", ESCAPES * 99), Usage(1, 1))
    replies = "1e300 0", "-1e300 0", said, calls((ESCAPES, ESCAPES), ("look", {"at": ESCAPES}))
    tasks = [Timing(name) for name in names]
    async with held(*replies, f"bad {ESCAPES}", tasks=tasks, model=ESCAPES) as followed:
        for width in (1, 12, 31, 50, 61, 80, 300):
            for height in (1, 3, 7, 12, 22):
                lines = frame(followed, width, height)
                assert 0 < len(lines) <= height
                assert all(line.cell_len < max(2, width) for line in lines)
                assert all(line.plain.isprintable() for line in lines)
        assert all(line.isprintable() for line in Log(followed.latest).news())


async def test_a_private_run_shows_no_text_of_the_model_or_the_task():
    (task := Timing()).info.is_private = True
    said = Reply(Message("assistant", "secret"), Usage(1, 1))
    replies = "bad secret", said, calls(("secret", {}), ("look", {"at": "secret"}))
    async with held(*replies, tasks=[task]) as followed:
        shown = picture(followed)
    assert "Round 1  not valid\n         writes a reply\n         a tool\n         look\n" in shown
    await scripted_run("failed", Failure("endpoint", "secret"), tasks=[task])
    for flag in "--once", "--json":
        shown += "".join(redraft("watch", ".", flag))
    assert "retries what failed (endpoint)." in shown
    assert "secret" not in shown


async def test_a_line_counts_only_once_it_is_whole_and_damage_is_named():
    async with held("6 0", "2 0") as followed:
        record = next(Path("run").rglob("events.jsonl"))
        whole = record.read_bytes()
        record.write_bytes(whole[:-9])
        followed = FollowedFolder(Path("run"))
        assert "seconds 6 in round 1" in picture(followed)
        assert "measuring the candidate" in picture(followed)
        record.write_bytes(whole[:-9] + b"\0" * 8 + b"\n")
        assert "its record is damaged" in picture(followed)
        record.write_bytes(whole)
        assert "seconds 2 in round 2" in picture(followed)
        assert followed.latest.spent.tokens == 30


async def test_many_cases_give_the_reports_figures_in_a_bounded_log():
    settings = {"tasks": 60, "seeds": 2, "rounds": 3, "input_price": 1, "output_price": 3}
    running = asyncio.create_task(simulated_run("run", Slow(), concurrency=4, **settings))
    while not Path("run/run.json").exists():
        await asyncio.sleep(0)
    followed, lines, rows = FollowedFolder(Path("run")), [], set()
    log = Log(run := followed.latest)
    while not followed.is_over:
        await asyncio.sleep(0.02)
        rows.add(picture(followed).count("waiting for the model"))
        lines += log.news()
    (report,) = summarise([await running]).results
    assert max(rows) == 4
    assert 2 < len(lines) <= 12
    assert f"120 of 120 cases done; grade {report.score:.1f} of 100 at 3 rounds" in lines[-1]
    assert run.grades[0].curve == {point.rounds: point.score for point in report.curve}
    assert run.spent.tokens == report.curve[-1].tokens
    assert run.cost == pytest.approx(report.curve[-1].cost)


class Slow(Drifter):
    async def answer(self, request):
        await asyncio.sleep(0.001)
        return await super().answer(request)


async def test_a_failed_case_is_at_work_again_once_it_is_retried():
    await scripted_run("a", "1 50", "2 80", Failure("endpoint", "HTTP 500"))
    shown = picture(followed := FollowedFolder(Path("runs/a")))
    assert "1 of 2 cases done, 1 failed\nGrade    40.0 of 100" in shown
    assert "(endpoint: HTTP 500)" in shown
    async with held(tasks=[NumberTask("a"), NumberTask("b")], folder="runs/a", rounds=2):
        assert "failed" not in picture(followed)
        assert [case.case.task.id for case in followed.latest.at_work] == ["b"]


async def test_a_gain_that_the_final_check_did_not_confirm_is_shown_as_none():
    (task := Timing()).info.family = "repository"
    await scripted_run("a", "6 0", tasks=[task], rounds=1)
    assert "Grade    no gain in the final check" in picture(FollowedFolder(Path("runs/a")))


async def test_a_larger_budget_reopens_a_finished_run():
    await scripted_run("a", "1 50", "2 80", tasks="a")
    followed = FollowedFolder(Path("runs/a"))
    assert "finished after 2 rounds" in picture(followed)
    async with held("3 90", tasks=[NumberTask("a")], folder="runs/a"):
        shown = picture(followed)
    assert "round 4 of 6" in shown
    assert "rank 3 in round 3" in shown
    assert "Grade" not in shown


async def test_watch_tells_a_killed_run_from_a_running_one_and_changes_nothing():
    async with held("2 0"):
        shutil.copytree("run", "killed")
        (run,) = json.loads(redraft("watch", "run", "--json")[0])["runs"]
    assert (run["state"], run["tokens"]) == ("running", 15)
    assert run["followed"][0]["best"] == {"round": 1, "rank": 6, "metric": "seconds", "value": 2}
    os.utime(Path("killed", HEARTBEAT), (time.time() - 60,) * 2)
    for folder in "run", "killed":
        before = files(folder)
        out, err = redraft("watch", folder)
        assert (out, files(folder)) == ("", before)
        assert "round 1 of 6, seconds 2\n" in err
        assert "Not running." in err


async def test_a_recipe_is_followed_from_before_its_first_run_to_its_report():
    Path("runs").mkdir()
    Path("runs/recipe.json").write_text("{}")
    followed = FollowedFolder(Path("runs"))
    assert "Waiting for a run" in picture(followed)
    await scripted_run("rollouts/teacher", "99 50", tasks="a")
    assert "Waiting for the next run" in picture(followed)
    assert not followed.is_over
    async with held(folder="runs/eval/tuned/numbers"):
        shown = picture(followed)
    assert "rollouts/teacher    finished      1/1  grade 50.0" in shown
    assert "eval/tuned/numbers  running       0/1" in shown
    shutil.rmtree("runs/eval")
    Path("runs/report.json").write_text("{}")
    followed.update()
    assert followed.is_over


def test_watch_refuses_what_is_no_run():
    Path("notes.txt").write_text("Mine.")
    assert "add --follow" in redraft("watch", "nowhere", status=2)[1]
    for path in ".", "notes.txt":
        assert "is not a run" in redraft("watch", path, status=2)[1]


def test_a_long_curve_keeps_to_its_width():
    line = {number: float(number // 100) for number in range(1, 1001)}
    rows = chart(line, line, range(1, 1001), (79, 6), words.number)
    assert max(row.cell_len for row in rows) <= 79
    assert rows[-1].plain.split() == ["round", "1", *map(str, range(100, 1001, 100))]


def research(endpoint):
    Path("q.csv").write_text(QUESTION)
    corpus = str(ROOT / "examples/research/corpus")
    return {"data_path": "q.csv", "corpus": corpus, "model": "m", "base_url": endpoint.url}


def as_flags(settings):
    return [f"--{name.replace('_', '-')}={value}" for name, value in settings.items()]


def answer(body):
    finish = ("finish", {"answer": "heron", "confidence": 99, "evidences": []})
    return calling(finish) if body.get("tools") else completion()


def test_a_command_logs_its_rounds_and_the_python_api_does_not(endpoint, capsys):
    endpoint.respond, settings = answer, research(endpoint) | {"rounds": 1}
    _, err = redraft("eval", "questions", *as_flags(settings))
    assert "bird by m: round 1 of 1, confidence 99\n" in err
    api.evaluate("questions", "own", **settings)
    assert "confidence" not in capsys.readouterr().err


@pytest.mark.skipif(not shutil.which("tmux"), reason="tmux is not on PATH")
def test_in_a_terminal_notices_and_bars_go_around_it_and_a_resize_leaves_no_remains(endpoint):
    go_on = threading.Event()

    def respond(body):
        if "Which bird?" in str(body):
            go_on.wait(300)
        return answer(body)

    def tmux(*words):
        command = ["tmux", "-u", "-f", os.devnull, "-S", "tmux", *words]
        return subprocess.check_output(command, text=True)

    def screen_with(text):
        return wait_for(lambda: text in (seen := tmux("capture-pane", "-p")) and seen, 120)

    endpoint.respond = respond
    Path("noisy.py").write_text(
        "import pathlib, threading, time\n"
        "from redraft.cli import main\n"
        "from redraft_core.base.console import notify, progress\n"
        "def interrupt():\n"
        "    while not pathlib.Path('now').exists(): time.sleep(0.02)\n"
        "    notify('A notice.')\n"
        "    with progress('measured', 8, 3):\n"
        "        while pathlib.Path('now').exists(): time.sleep(0.02)\n"
        "threading.Thread(target=interrupt, daemon=True).start()\n"
        "main()\n"
    )
    flags = as_flags(research(endpoint) | {"rounds": 1, "save_path": "run"})
    command = shlex.join([sys.executable, "noisy.py", "eval", "questions", *flags])
    tmux("new", "-d", "-x", "80", "-y", "50", f"seq 9; LC_ALL=C.UTF-8 {command}; sleep 300")
    try:
        screen_with("waiting for the model")
        Path("now").touch()
        seen = screen_with("3/8")
        assert seen.index("A notice.") < seen.index("bird · m") < seen.index("measured")
        assert seen.count("bird · m") == 1
        Path("now").unlink()
        wait_for(lambda: (s := screen_with("3/8")).index("measured") < s.find("bird · m"))
        tmux("resize-window", "-x", "50")
        wait_for(lambda: "round 1 of 1" in screen_with("bird · m").split("bird")[1][:50], 120)
        tmux("resize-window", "-x", "200")
        go_on.set()
        seen = screen_with("Open run/report.html")
        assert seen.count("bird · m") == 1
        assert "finished after 1 round" in seen
        assert "waiting" not in seen
    finally:
        go_on.set()
        tmux("kill-session")
