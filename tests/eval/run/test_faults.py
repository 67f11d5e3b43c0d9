"""Kills, a full disk and a failing endpoint: each run must end as the undisturbed one does."""

import json
import os
import signal
import subprocess
import threading
import time
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from random import Random

import pytest

import faults
import in_process
from faults import is_check, outcome, recorded_stamps, stamp_of
from redraft_core.chat.messages import Message
from redraft_core.store.events import Observed, Opened
from redraft_core.store.record import Record, replay
from scripted import example, write_scripted
from support import (
    MockEndpoint,
    calling,
    completion,
    descendants,
    is_alive,
    redraft,
    start,
    wait_for,
)


@dataclass
class Undisturbed:
    endpoint: MockEndpoint
    flags: list
    respond: Callable
    outcome: tuple = ()
    stamps: Sequence = ()
    start_up_seconds: float = 0

    def run(self):
        began, process = time.monotonic(), start(*self.command("undisturbed"))
        wait_for(lambda: self.endpoint.bodies or process.poll() is not None)
        self.start_up_seconds = time.monotonic() - began
        _, said = process.communicate()
        assert process.returncode == 0, said
        self.outcome = outcome("undisturbed")
        self.stamps = self.asked()
        assert sorted(set(self.stamps)) == sorted(recorded_stamps("undisturbed"))

    def command(self, folder):
        return faults.command(self.flags, self.endpoint.url, folder)

    def asked(self):
        """Since the last look."""
        bodies, self.endpoint.bodies = self.endpoint.bodies, []
        return [stamp_of(body) for body in bodies if not is_check(body)]

    def is_reached_by_resuming(self, folder):
        paid_for = set(recorded_stamps(folder))
        self.endpoint.respond = self.respond
        self.asked()
        in_process.redraft(*self.command(folder))
        assert not paid_for.intersection(self.asked())
        assert outcome(folder) == self.outcome
        return True


_FINISHED = {}


def undisturbed(endpoint, workload=faults.research):
    """Writes the workload's files here. Each workload is run only once for all tests."""
    flags, endpoint.respond = workload()
    if workload not in _FINISHED:
        (first := Undisturbed(endpoint, flags, endpoint.respond)).run()
        _FINISHED[workload] = first
    return replace(_FINISHED[workload], endpoint=endpoint)


def killed_at(run, folder, request, seconds):
    """SIGKILL, `seconds` after that request came, or after the start. False if it came too late."""
    reached, count = threading.Event(), iter(range(10**6))

    def respond(body):
        if next(count) == request:
            reached.set()
        return run.respond(body)

    run.endpoint.respond = respond
    process = start(*run.command(folder))
    while request is not None and process.poll() is None and not reached.wait(0.05):
        pass
    time.sleep(seconds)
    process.kill()
    _, said = process.communicate()
    assert process.returncode in (0, -signal.SIGKILL), said
    return process.returncode != 0


@pytest.mark.parametrize(
    ("workload", "kills", "longest"),
    [
        (faults.research, 4, 0.02),
        (faults.tools, 2, 0.02),
        (faults.programs, 2, 0.3),
        pytest.param(faults.by_strategy("parallel", 1), 1, 0.1, id="parallel"),
        *(
            pytest.param(
                faults.by_strategy(name, tasks),
                12,
                0.2,
                id=f"{name}-{tasks}",
                marks=pytest.mark.slow,
            )
            for name in ("parallel", "greedy", "adaptive", "reflexion")
            for tasks in (1, 3)
        ),
        pytest.param(faults.parallel_research, 24, 0.02, marks=pytest.mark.slow),
        pytest.param(faults.research, 100, 0.02, marks=pytest.mark.slow),
        pytest.param(faults.tools, 60, 0.02, marks=pytest.mark.slow),
        pytest.param(faults.programs, 40, 0.3, marks=pytest.mark.slow),
    ],
)
def test_kills_at_random_points_change_nothing_and_repeat_no_recorded_call(
    endpoint, workload, kills, longest
):
    run, random, number = undisturbed(endpoint, workload), Random(kills), 0
    while kills:
        folder = f"killed-{(number := number + 1)}"
        for _ in range(min(kills, 4)):
            paid_for = set(recorded_stamps(folder))
            left = len(run.stamps) - len(paid_for)
            if not left:
                break
            if random.random() < 0.15:
                moment = None, random.uniform(0.5, 1) * run.start_up_seconds
            else:
                moment = random.randint(0, left), random.uniform(0, longest)
            kills -= killed_at(run, folder, *moment)
            assert not paid_for.intersection(run.asked())
        assert run.is_reached_by_resuming(folder)


def test_torn_last_lines_cost_one_step_each(endpoint):
    run, random = undisturbed(endpoint), Random(0)
    assert killed_at(run, "torn", request=12, seconds=0)
    records = Path("torn").rglob("events.jsonl")
    under_way = [each for each in records if not each.with_name("result.json").exists()]
    assert under_way
    for record in under_way:
        last = record.read_bytes().splitlines()[-1]
        os.truncate(record, record.stat().st_size - random.randint(1, len(last)))
    assert run.is_reached_by_resuming("torn")


def test_a_second_command_on_a_folder_is_refused_and_disturbs_nothing(endpoint):
    run, go_on = undisturbed(endpoint), threading.Event()
    endpoint.respond = lambda body: (is_check(body) or go_on.wait(300)) and run.respond(body)
    both = [start(*run.command("shared")) for _ in range(2)]
    refused = wait_for(lambda: next((each for each in both if each.poll() is not None), None))
    go_on.set()
    assert "Another command is working in shared" in refused.communicate()[1]
    assert sorted(each.wait() for each in both) == [0, 2]
    assert sorted(run.asked()) == sorted(run.stamps)
    assert outcome("shared") == run.outcome


def test_a_command_that_a_kill_cut_off_ends_and_is_not_run_again(endpoint):
    write_scripted("task")
    endpoint.play(completion(), calling(("bash", {"command": "echo once >> log; sleep 900"})))
    command = faults.command(["task", "--rounds", 1], endpoint.url, "run")
    process = start(*command)
    wait_for(lambda: [log for log in Path("run").rglob("log") if log.read_text()])
    children = descendants(process)
    process.kill()
    process.communicate()
    wait_for(lambda: not any(map(is_alive, children)))

    submit = calling(("submit", {"path": "solution.py"}))
    solution = example("solutions/reference.py")
    write = calling(("bash", {"command": f"cat log; cat > solution.py <<'E'\n{solution}\nE"}))
    endpoint.play(completion(), write, submit)
    out, _ = in_process.redraft(*command, "--json")
    interrupted, shown = (
        m["content"] for m in endpoint.bodies[-1]["messages"] if m["role"] == "tool"
    )
    assert "interrupted" in interrupted.lower()
    assert shown.count("once") == 1
    assert json.loads(out)["results"][0]["score"] > 0


@pytest.fixture
def small_disk():
    """A real file system of 4 MiB: its path from here, and the way into its namespace."""
    Path("mount").mkdir()
    script = "mount -t tmpfs -o size=4m small mount && echo mounted && exec cat"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(["unshare", "-rm", "sh", "-c", script], **pipes) as holder:
        if not holder.stdout.readline():
            pytest.skip("This machine allows no mount namespace.")
        enter = ["nsenter", f"--target={holder.pid}", "-U", "-m", "--preserve-credentials", "--wd"]
        yield Path(f"/proc/{holder.pid}/cwd/mount"), enter


def fill(disk, free):
    room = os.statvfs(disk)
    (filler := disk / "filler").write_bytes(b"x" * (room.f_bavail * room.f_frsize - free))
    return filler


def test_a_full_disk_stops_the_run_which_then_resumes(endpoint, small_disk):
    run, (disk, enter) = undisturbed(endpoint), small_disk
    for free_kib in (0, 40, 120, None):
        filler, paid_for = disk / "filler", set(recorded_stamps(disk / "run"))
        if free_kib is not None:
            fill(disk, free_kib * 1024)
        status = int(free_kib is not None)
        _, said = redraft(*run.command("mount/run"), through=enter, status=status)
        assert ("No space left on device" in said) == bool(status)
        assert not paid_for.intersection(run.asked())
        filler.unlink(missing_ok=True)
    assert outcome(disk / "run") == run.outcome


def test_a_full_disk_is_not_recorded_as_the_agents_fault(small_disk):
    disk, _ = small_disk
    record = Record(disk / "case")
    record.append(Opened((Message("user", "Write a file."),), (), 1))
    crash = Observed(Message("user", "OSError: [Errno 28] No space left on device"))
    filler = fill(disk, 0)
    with pytest.raises(OSError, match="No space"):
        record.append(crash)
    with pytest.raises(OSError, match=r"events\.jsonl"):
        record.append(Observed(Message("user", "x" * 9000)))
    filler.unlink()
    record.append(crash)  # With room here, the agent filled its own workspace.
    assert replay(record.folder)[0].messages[1:] == [crash.message]


def test_an_endpoint_that_fails_a_third_of_its_requests(endpoint):
    run, faulty, turns = undisturbed(endpoint), Counter(), iter(range(10**6))
    soon = {"Retry-After": "0"}
    kinds = {
        "429": lambda reply: (429, "Slow down.", soon),
        "5xx": lambda reply: (503, "<html>Bad gateway", soon),
        "hanging": lambda reply: time.sleep(4),
        "reset": lambda reply: endpoint.RESET,
        "cut JSON": lambda reply: (200, reply[:50]),
        "cut body": lambda reply: (200, reply[:50], {"Content-Length": str(len(reply))}),
    }

    def respond(body):
        status, reply = run.respond(body)
        if is_check(body) or (turn := next(turns)) % 3:
            return status, reply
        faulty[kind := list(kinds)[turn // 3 % len(kinds)]] += 1
        return kinds[kind](json.dumps(reply))

    endpoint.respond = respond
    in_process.redraft(*run.command("faulty"), "--timeout", 2, "--roles.judge.timeout", 2)
    assert faulty.keys() == kinds.keys()
    assert outcome("faulty") == run.outcome


def goes_away(run, after):
    """Its port then refuses connections."""
    turns = iter(range(10**6))

    def respond(body):
        if next(turns) == after:
            run.endpoint.__exit__()
        return run.respond(body)

    run.endpoint.respond = respond


def test_cases_that_an_outage_failed_go_on_from_their_last_step(endpoint):
    run = undisturbed(endpoint)
    goes_away(run, after=20)
    retries = "--retries", 0, "--roles.judge.retries", 0
    _, said = in_process.redraft(*run.command("run"), *retries, status=1)
    assert "The same command retries them" in said
    with MockEndpoint() as run.endpoint:
        assert run.is_reached_by_resuming("run")


@pytest.mark.slow
def test_an_endpoint_that_is_gone_for_three_minutes_fails_no_case(endpoint):
    run = undisturbed(endpoint)
    goes_away(run, after=20)
    process = start(*run.command("run"))
    time.sleep(180)
    assert process.poll() is None
    with MockEndpoint(port=endpoint.server_port) as back:
        back.respond = run.respond
        _, said = process.communicate()
    assert process.returncode == 0, said
    assert outcome("run") == run.outcome
