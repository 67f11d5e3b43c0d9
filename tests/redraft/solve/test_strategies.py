"""Strategies from the command line, in the real sandbox, with a scripted endpoint."""

import json
import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import redraft as api
from in_process import redraft
from redraft_core.base.errors import UsageError
from redraft_core.sandbox.copying import copy_folder
from redraft_core.store.record import replay
from redraft_tasks.families.repository.files.git import Git
from research import finishing
from scripted import example, write_scripted
from support import MockEndpoint, calling, completion, write_files, write_task
from tool_tasks import write_builtin

SUBMIT = "submit", {}


def bash(command):
    return "bash", {"command": command}


def answer_with(endpoint, policy):
    """`policy` gets the number of the request, counted from 1."""
    numbers = iter(range(1, 1000))

    def respond(body):
        is_the_tasks = body["messages"][0]["content"].startswith("Improve a solution")
        return calling(*policy(next(numbers))) if is_the_tasks else completion()

    endpoint.respond = respond
    return "--model", "scripted", "--base-url", endpoint.url, "--save-path", "out"


def printed():
    """By round, the output of its first command."""
    (case,) = Path("out").glob("cases/*/*/*")
    state, found = replay(case)[0], {}
    for turn in (turn for turns in state.contexts for turn in turns):
        if "[Exit code" in turn.message.content and "Rounds left" not in turn.message.content:
            found.setdefault(turn.round_number, turn.message.content.split("[Exit")[0].split())
    return case, found


def test_a_branch_starts_from_its_parents_files_and_sees_no_others(endpoint):
    programs = ["raise SystemExit", *map(example, ["solutions/reference.py"] * 3)]

    def policy(n):
        look = bash(f"ls -d made-* submissions/* 2>/dev/null; mkdir made-{n}; mkfifo made-{n}/pipe")
        return look, ("write_file", {"path": "solution.py", "content": programs[n - 1]}), SUBMIT

    flags = answer_with(endpoint, policy)
    strategy = "--strategy", "greedy", "--width", 2, "--concurrency", 1
    redraft("eval", write_scripted("task"), *flags, *strategy, "--rounds", 4)
    case, found = printed()
    rounds = json.loads((case / "result.json").read_text())["rounds"]
    assert found[1] == found[2] == []
    for number in (3, 4):
        line = replay(case)[0].lineage(rounds[number - 1]["parent"])
        kept = [f"submissions/round-{depth}.py" for depth in range(1, len(line) + 1)]
        assert found[number] == [*(f"made-{n}" for n in line), *kept]


def test_solve_waits_for_its_chains_together_and_patches_build_on_their_own(endpoint, monkeypatch):
    monkeypatch.setenv("PATH", "/usr/bin")
    files = {"bench.sh": '. ./lib.sh\necho "score: $x"\n', "lib.sh": "x=1\n"}
    together = threading.Barrier(3, timeout=60)

    def policy(n):
        together.wait()
        step = f"x=$((x * {n + 1}))" if n <= 3 else "x=$((x + 100))"
        return bash(f"wc -l <lib.sh; echo '{step}' >>lib.sh"), SUBMIT

    problem = write_files(Path("project"), files), "--run", "sh bench.sh", "--metric", "score"
    flags = *answer_with(endpoint, policy), "--strategy", "parallel", "--width", 3, "--rounds", 6
    result = json.loads(redraft("solve", *problem, "--maximize", *flags, "--json")[0])
    assert (result["baseline"], result["best"]) == (1, 104)
    assert "+x=$((x * 4))\n+x=$((x + 100))\n" in Path(result["files"]["patch"]).read_text()
    assert printed()[1] == {n: ["1" if n <= 3 else "2"] for n in range(1, 7)}


def test_patches_that_are_made_at_the_same_time_are_each_their_own(tmp_path):
    git, start = Git(), write_files(tmp_path / "start", {"lib.sh": "x=0\n"})

    def patch(n):
        own = write_files(tmp_path / str(n), {"lib.sh": f"x={n}\n"})
        return git.diff((start, ["lib.sh"]), (own, ["lib.sh"]), "")

    with ThreadPoolExecutor(8) as threads:
        patches = list(threads.map(patch, range(1, 17)))
    assert [each.splitlines()[-1] for each in patches] == [f"+x={n}" for n in range(1, 17)]


def test_greedy_is_told_what_it_has_tried_on_a_folder_as_lines_of_its_files(endpoint, monkeypatch):
    monkeypatch.setenv("PATH", "/usr/bin")
    files = {"bench.sh": '. ./lib.sh\necho "score: $x"\n', "lib.sh": "x=1\n"}
    flags = answer_with(endpoint, lambda n: (bash(f"echo x={9 - n} >lib.sh"), SUBMIT))
    problem = write_files(Path("project"), files), "--run", "sh bench.sh", "--metric", "score"
    strategy = "--strategy", "greedy", "--width", 1, "--rounds", 3
    redraft("solve", *problem, "--maximize", *flags, *strategy)
    assert ":\nlib.sh\n-x=8\n+x=7\nIts feedback: " in endpoint.bodies[-1]["messages"][-1]["content"]
    _, error = redraft("solve", *problem, "--maximize", *flags, "--rounds", 3, status=2)
    assert "strategy was 'greedy', now 'chain'" in " ".join(error.split())


SENTENCE = "The yard closed in 1979 after a long strike."


@pytest.fixture
def web():
    """It holds each answer for a moment, so that chains which ask together overlap."""
    with MockEndpoint() as server:
        hits = {"results": [{"title": "Yard", "url": f"{server.address}/yard", "content": "Old."}]}
        page = 200, f"<html><body><p>{SENTENCE}</p></body></html>", {"Content-Type": "text/html"}
        server.get = lambda path: time.sleep(0.1) or ((200, hits) if "search" in path else page)
        yield server


def ask_two_chains(endpoint, web, policy, *flags):
    def respond(body):
        return policy(body) if "When?" in json.dumps(body) else completion()

    endpoint.respond = respond
    sources = "--searxng-url", web.address, "--allow-hosts", web.address.removeprefix("http://")
    model = "--model", "scripted", "--base-url", endpoint.url, "--save-path", "out", "--json"
    given = "--strategy", "parallel", "--rounds", 2
    return json.loads(redraft("ask", "When?", *sources, *model, *given, *flags)[0])


def test_chains_that_search_together_pay_once_and_each_is_pointed_to_the_hit(endpoint, web):
    url = f"{web.address}/yard"
    steps = calling(("search", {"query": ["yard"]})), calling(("visit", {"url": [url]}))
    answer = finishing("1979", 50, evidences=[{"url": url, "evidence": SENTENCE}])
    ask_two_chains(endpoint, web, lambda body: [*steps, answer][len(body["messages"]) // 2 - 1])
    asked = [path for path, _ in web.gets if "yard" in path]
    assert len(asked) == 2
    assert all(ended.feedback.rank == 50 for ended in replay(printed()[0])[0].rounds)


def test_a_chain_cannot_cite_what_only_another_has_read(endpoint, web):
    cited = [{"url": (url := f"{web.address}/yard"), "evidence": SENTENCE}]
    search = calling(("search", {"query": ["yard"]}))
    first = [search, calling(("visit", {"url": [url]})), finishing("1979", 50, evidences=cited)]
    replies = [*first, search, finishing("made up", 99, evidences=cited)]
    result = ask_two_chains(endpoint, web, lambda _: replies.pop(0), "--concurrency", 1)
    assert result["answer"] == "1979"
    after_searches = [endpoint.bodies[at]["messages"][-1]["content"] for at in (-4, -1)]
    assert after_searches[0] == after_searches[1]


def test_a_copy_keeps_what_code_may_leave_and_follows_no_link(tmp_path):
    source = write_files(tmp_path / "source", {"locked/file": "kept"})
    secret = write_files(tmp_path / "outside", {"secret": "no"}) / "secret"
    secret.chmod(0o200)
    (source / "link").symlink_to(secret)
    with (source / "holes").open("wb") as file:
        file.truncate(2**36)
    os.mkfifo(source / "pipe")
    (source / "locked").chmod(0)
    copy_folder(source, copy := tmp_path / "copy")
    assert (copy / "locked/file").read_text() == "kept"
    assert (copy / "link").readlink() == secret
    assert secret.stat().st_mode & 0o777 == 0o200
    assert (copy / "holes").stat().st_blocks < 1000
    assert (copy / "pipe").is_fifo()


class Notebook(api.Task):
    """Its feedback is the number of candidates that the workspace has seen."""

    async def feedback(self, candidate, attempt):
        attempt.workspace.mkdir(exist_ok=True)
        (attempt.workspace / candidate).touch()
        return api.Feedback("Noted.", len(list(attempt.workspace.iterdir())))

    async def grade(self, candidate, attempt):
        return api.Verdict(0)


def test_a_users_own_task_gets_a_workspace_for_each_branch(endpoint):
    answer_with(endpoint, lambda n: [("submit", {"candidate": f"c{n}"})])
    given = {"model": "scripted", "base_url": endpoint.url, "rounds": 7, "save_path": "out"}
    with pytest.raises(UsageError, match="--width is for --strategy parallel or greedy"):
        api.evaluate([Notebook("a", "Go.")], width=2, **given)
    api.evaluate([Notebook("a", "Go.")], strategy="adaptive", **given)
    state = replay(next(Path("out").glob("cases/*/*/*")))[0]
    depths = [len(state.lineage(number)) for number in range(1, 8)]
    assert [ended.feedback.rank for ended in state.rounds] == depths
    assert max(depths) > 1


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        ("eval tools --strategy parallel", "--strategy parallel does not apply to tools tasks"),
        ("synth rollouts tools --strategy greedy", "--strategy greedy does not apply to tools"),
        ("eval bfcl --strategy adaptive", "--strategy does not apply to bfcl"),
        ("eval gaia --strategy reflexion", "--strategy reflexion does not apply to research"),
        ("eval table --strategy greedy --control blind", "blind withholds the feedback that --str"),
        ("eval table --strategy parallel --control restart", "leaves --strategy parallel nothing"),
        ("eval table --width 2", "--width is for --strategy parallel or greedy, and not chain"),
        ("eval table --strategy adaptive --width 2", "and not adaptive"),
        ("eval table --strategy parallel --width 5 --rounds 4", "--width is 5, and needs as many"),
        ("eval table --strategy parallel --temperature 0", "all drafts of --strategy parallel"),
        ("run tiny --set eval.width=3", "--width is for"),
        ("run tiny --set rollouts.width=3", "--width is for"),
        ("run tiny --set eval.strategy=greedy --set eval.controls=blind", "blind withholds"),
        ("run reflex --set eval.strategy=parallel", "does not apply to tools tasks"),
    ],
)
def test_what_makes_no_sense_is_refused_by_name(arguments, said):
    write_task(Path("table"))
    if "tools" in arguments:
        write_builtin("tools", count=2)
    model = (
        () if arguments.startswith("run") else ("--model", "m", "--base-url", "http://localhost:9")
    )
    _, error = redraft(*arguments.split(), *model, "--dry-run", status=2)
    assert said in " ".join(error.split())
