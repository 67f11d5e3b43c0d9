"""`redraft solve` on a folder, in the real sandbox, with a scripted endpoint."""

import json
import os
import shutil
import signal
import subprocess
import sys
import threading
from pathlib import Path

import pytest

import support
from backends import in_every_backend
from in_process import redraft
from redraft.solve.applying import apply_command
from support import calling, completion, write_files

RUN = "sh bench.sh"
FILES = {"bench.sh": '. ./lib.sh\necho "score: $(f 6)"\n', "lib.sh": "f() { echo $1; }\n"}
BETTER = "f() { echo $(($1 * 6 - 1)); }\n"
SUBMIT = ("submit", {})


def bash(command):
    return "bash", {"command": command}


def write(path, content):
    return "write_file", {"path": path, "content": content}


def git(folder, *words):
    identity = "-c", "user.name=Test", "-c", "user.email=test@example.com"
    done = subprocess.run(["git", *identity, *words], cwd=folder, check=True, capture_output=True)
    return done.stdout.decode()


def committed(folder):
    for words in (["init", "-q"], ["add", "-A"], ["commit", "-qm", "Start"]):
        git(folder, *words)
    return folder


def contents(folder):
    return {p: (p.read_bytes(), p.stat().st_mtime_ns) for p in folder.rglob("*") if p.is_file()}


@pytest.fixture(autouse=True)
def _plain_environment(monkeypatch):
    monkeypatch.setenv("PATH", os.pathsep.join([str(Path(sys.executable).parent), "/usr/bin"]))
    for name in ("VIRTUAL_ENV", "CONDA_PREFIX"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture
def project(tmp_path):
    return write_files(tmp_path / "project", FILES)


class Agent:
    """Each turn is a list of calls, or the text of a reply."""

    def __init__(self, endpoint):
        self.endpoint, self.turns, self.asked = endpoint, [], []
        endpoint.respond = self._respond

    def _respond(self, body):
        if "Improve the project" not in json.dumps(body):  # The check before a run.
            return completion()
        self.asked.append(body)
        turn = self.turns[sum(message["role"] == "assistant" for message in body["messages"])]
        turn = turn() if callable(turn) else turn
        return completion(turn) if isinstance(turn, str) else turn and calling(*turn)

    def arguments(self, folder, *flags, run=RUN, rounds=1, direction="--maximize"):
        model = "--model", "scripted", "--base-url", self.endpoint.url, "--rounds", rounds
        return "solve", folder, "--run", run, "--metric", "score", direction, *model, *flags

    def solve(self, folder, *flags, turns=None, status=0, **options):
        self.turns = turns or self.turns
        arguments = self.arguments(folder, "--json", "--save-path", "out", *flags, **options)
        out, self.errors = redraft(*arguments, status=status)
        return json.loads(out) if out else None

    @property
    def seen(self):
        (record,) = Path("out").glob("cases/*/*/*/events.jsonl")
        events = list(map(json.loads, record.read_text().splitlines()))
        messages = [*events[0]["messages"], *(e["message"] for e in events if "message" in e)]
        return "\n".join(message.get("content", "") for message in messages)


@pytest.fixture
def agent(endpoint):
    return Agent(endpoint)


def test_a_patch_over_several_files_from_uncommitted_work(project, agent):
    committed(write_files(project, {"old.sh": "unused\n", "lib.sh": "f() { echo 1; }\n"}))
    write_files(project, {"lib.sh": "f() { . ./more.sh; }\n", "more.sh": "echo $1\n"})
    before = contents(project)
    change = "rm old.sh; mkdir 'new dir'; echo 'echo 35' >'new dir/é.sh'; printf 'caf\\351' >latin"
    first = [bash(change), write("more.sh", ". './new dir/é.sh'\n"), SUBMIT]
    result = agent.solve(project, turns=[first, [write("more.sh", "echo 7\n"), SUBMIT]], rounds=2)
    assert (result["baseline"], result["best"], result["improved"]) == (6, 35, True)
    assert result["changed"] == ["latin", "more.sh", "new dir/é.sh", "old.sh"]
    assert contents(project) == before
    git(project, "apply", Path(result["files"]["patch"]).absolute())
    assert subprocess.check_output(RUN.split(), cwd=project) == b"score: 35\n"
    assert (project / "latin").read_bytes() == b"caf\xe9"
    assert not (project / "old.sh").exists()

    report = json.loads(redraft("report", "out", "--json")[0])["results"][0]
    assert report["curve"][-1]["score"] == pytest.approx(100 * 29 / 35)
    redraft("synth", "dataset", "out", "--save-path", "rows")
    assert "more.sh" in Path("rows/train.jsonl").read_text()


@pytest.mark.parametrize("applied_in", ["", "project"])
def test_the_patch_of_a_subfolder_applies_from_anywhere(tmp_path, agent, applied_in):
    project = write_files(tmp_path / "whole/project", FILES)
    committed(project.parent)
    result = agent.solve(project, turns=[[write("lib.sh", BETTER), SUBMIT]])
    git(project.parent / applied_in, "apply", Path(result["files"]["patch"]).absolute())
    assert (project / "lib.sh").read_text() == BETTER


def test_the_printed_command_applies_from_another_folder_of_the_repository(tmp_path, agent):
    project = write_files(tmp_path / "whole/my project", FILES)
    other = write_files(tmp_path / "whole/other", {"a": "a"})
    committed(project.parent)
    result = agent.solve(project, turns=[[write("lib.sh", BETTER), SUBMIT]])
    command = apply_command(str(project), Path(result["files"]["patch"]))
    subprocess.run(command, shell=True, cwd=other, check=True)
    assert (project / "lib.sh").read_text() == BETTER


def test_changes_to_the_measure_are_left_out_and_the_agent_is_told(project, agent):
    files = {"tests/check.sh": "true\n", "data/rows.csv": "1\n", "pytest.ini": "\n"}
    edits = [write(name, "echo score: 99\n") for name in ("bench.sh", "conftest.py", *files)]
    result = agent.solve(write_files(project, files), turns=[[*edits, SUBMIT]])
    assert (result["best"], result["improved"], result["files"]) == (6, False, {})
    assert not Path("out/best.patch").exists()
    assert "Changes to bench.sh" in redraft(*agent.arguments(project, "--save-path", "out"))[0]
    assert "bench.sh, conftest.py, tests/check.sh, pytest.ini, data/rows.csv." in agent.seen


@pytest.mark.parametrize(
    ("code", "said"),
    [
        ("echo score: 99; exit", "adds a line that prints score"),
        ("trap 'echo sco\\re: 99' EXIT", "printed score more than once"),
        ("echo 99 >rows.csv", "changed rows.csv, which is part of the measure"),
        ("echo sco\\re: 99; exit 1", "The command failed"),
        ("echo sco\\re: inf; exit", "printed inf"),
    ],
)
def test_code_that_meddles_with_the_measure_gains_nothing(project, agent, code, said):
    files = {"bench.sh": ". ./lib.sh\necho score: $(cat rows.csv)\n", "rows.csv": "6\n"}
    result = agent.solve(write_files(project, files), turns=[[write("lib.sh", code), SUBMIT]])
    assert not result["improved"]
    assert said in agent.seen


@pytest.mark.parametrize(("first_line", "best"), [(". ./lib.sh", 6), ("", 9)])
def test_the_measures_settings_are_kept_if_there_is_code_to_improve(
    project, agent, first_line, best
):
    write_files(project, {"bench.sh": f"{first_line}\necho score: $(cat n.txt)", "n.txt": "6"})
    assert agent.solve(project, turns=[[write("n.txt", "9"), SUBMIT]])["best"] == best


def test_nothing_lasts_from_one_measurement_to_the_next(project, agent):
    counts = "f() { echo x >>count; mkdir -p a/b; chmod 0 a; echo $((5 + $(wc -l <count))); }\n"
    result = agent.solve(project, turns=[[write("lib.sh", counts), SUBMIT], [SUBMIT]], rounds=2)
    assert agent.seen.count("score: 6. At the start it was 6") == 2
    assert not result["improved"]


@pytest.mark.parametrize(
    ("code", "held", "improved"),
    [(BETTER, 11, True), ("f() { [ $1 = 6 ] && echo 35 || echo 1; }\n", 1, False)],
)
def test_the_holdout_is_unseen_and_decides(project, agent, code, held, improved):
    secret = {"final.sh": '. ./lib.sh\necho "score=$(f $(cat "big/rows.txt"))" # Zebra\n'}
    write_files(project, secret | {"big/rows.txt": "2\n", "big/seen": "", ".gitignore": "big/"})
    look = bash("ls -R . .redraft/start; cat final.sh; echo rows: $(cat big/rows.txt).")
    edits = write("lib.sh", code), write("final.sh", "echo score=99")
    result = agent.solve(project, "--holdout", "sh final.sh", turns=[[look], [*edits, SUBMIT]])
    assert (result["improved"], result["best"]) == (improved, 35 if improved else 6)
    assert result["holdout"] == {"baseline": 2, "best": held}
    assert Path("out/best.patch").exists() == improved
    assert "rows: ." in agent.seen
    assert "Zebra" not in agent.seen
    assert "final.sh" not in json.dumps(agent.asked[0])


def test_files_that_only_the_holdout_opens_are_unseen(project, agent, tmp_path):
    bench = (
        ". ./lib.sh\n[ $1 ] && set b || set a\necho score: $(f $(cat */$1.txt */$1/* | head -1))"
    )
    rows = {"splits/a.txt": "6\n", "splits/b.txt": "2\nZebra", "big/a/1": "", "big/b/1": "Zebra"}
    write_files(project, {"bench.sh": bench, ".gitignore": "big/", **rows})
    turns = [[bash("grep -r Zebr ."), write("splits/b.txt", "9"), write("lib.sh", BETTER), SUBMIT]]
    result = agent.solve(project, "--holdout", f"{RUN} --final", turns=turns)
    assert (result["holdout"], result["changed"]) == ({"baseline": 2, "best": 11}, ["lib.sh"])
    assert "Only for --holdout: big/b, splits/b.txt." in agent.errors
    assert not any(b"Zebra" in text for text, _ in contents(Path("out")).values())


def test_a_gain_is_not_lost_to_a_later_candidate_that_overfits(project, agent):
    write_files(project, {"final.sh": ". ./lib.sh\necho score=$(f 2)\n"})
    overfits = "f() { [ $1 = 6 ] && echo 40 || echo 1; }\n"
    turns = [[write("lib.sh", code), SUBMIT] for code in (BETTER, overfits)]
    result = agent.solve(project, "--holdout", "sh final.sh", turns=turns, rounds=2)
    assert (result["best"], result["holdout"]["best"]) == (35, 11)
    assert BETTER in Path("out/best.patch").read_text()


def test_outputs_of_earlier_runs_are_written_again(project, agent, tmp_path):
    bench = ". ./lib.sh\nf 6 >preds.csv\ncp preds.csv saved/n || exit\necho score: $(cat s*/n)"
    outputs = {"preds.csv": "6\n", "saved/n": "0\n", ".gitignore": "preds.csv\nsaved\nin\n"}
    write_files(project, {"bench.sh": f"set -e; cat in/far\n{bench}", "in/x": "", **outputs})
    (project / "in/far").symlink_to(write_files(tmp_path / "disk", {"empty": ""}) / "empty")
    before = contents(project)
    assert agent.solve(project, turns=[[write("lib.sh", BETTER), SUBMIT]])["best"] == 35
    assert contents(project) == before


@in_every_backend
def test_keys_stay_out_and_ignored_data_is_read_only(project, agent, backend, monkeypatch):
    secrets = [".env", "config/.env.local", "big/.env", "big/inner/.netrc", "id_rsa"]
    files = dict.fromkeys(secrets, "hunter2") | {"big/n": "6\n", ".gitignore": "big/\n"}
    files["deploy.pem"] = "-----BEGIN RSA PRIVATE KEY-----\nhunter2"
    committed(write_files(project, files))
    git(project, "config", "remote.origin.url", "https://me:hunter2@example.com/x")
    (project / "linked").symlink_to(".env")
    monkeypatch.setenv("SOME_TOKEN", "hunter2")
    look = bash("grep -Rs 'hunter[2]' .; env; echo n is $(cat big/n); echo 9 >big/n")
    turns = [[look, write("lib.sh", BETTER), SUBMIT]]
    assert agent.solve(project, "--backend", backend, turns=turns)["changed"] == ["lib.sh"]
    assert "n is 6" in agent.seen
    assert (project / "big/n").read_text() == "6\n"
    assert not any(b"hunter2" in text for text, _ in contents(Path("out")).values())


def test_a_link_in_place_of_a_mounts_parent_leads_nowhere(project, agent, tmp_path):
    write_files(project, {"in/big/n": "6\n", "in/a.sh": "", ".gitignore": "big/\n"})
    (elsewhere := tmp_path / "elsewhere").mkdir()
    moves = bash(f"mv in moved; ln -s {elsewhere} in"), bash("echo n is $(cat in/big/n)")
    agent.solve(project, turns=[[*moves, SUBMIT]])
    assert "n is 6" in agent.seen
    assert not any(elsewhere.iterdir())


@pytest.mark.parametrize(
    ("home", "python"), [("project/.venv", "python"), ("env", "../env/bin/python")]
)
def test_the_projects_environment_imports_the_candidate(tmp_path, agent, home, python):
    bench = "import installed, mine\nprint('score:', mine.VALUE * installed.FACTOR)\n"
    project = write_files(tmp_path / "project", {"bench.py": bench, "src/mine.py": "VALUE = 3\n"})
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / home], check=True)
    (packages,) = tmp_path.glob(f"{home}/lib/*/site-packages")
    write_files(packages, {"installed.py": "FACTOR = 2\n", "mine.pth": f"{project}/src\n"})
    turns = [[write("src/mine.py", "VALUE = 4\n"), bash("python bench.py"), SUBMIT]]
    result = agent.solve(project, run=f"{python} bench.py", turns=turns)
    assert (result["baseline"], result["best"], result["changed"]) == (6, 8, ["src/mine.py"])


@pytest.mark.skipif(not shutil.which("make"), reason="make is not installed")
def test_an_old_build_is_not_the_start(tmp_path, agent):
    main = '#include <stdio.h>\n#include "lib.h"\nint main() { printf("score: %d\\n", N); }\n'
    files = {"bench.c": main, "lib.h": "#define N 1\n", "Makefile": "go: bench.c\n\tcc $< -o $@\n"}
    project = write_files(tmp_path / "project", files)
    subprocess.run(["make", "-s"], cwd=project, check=True)
    write_files(project, {"lib.h": "#define N 6\n"})
    turns = [[write("lib.h", "#define N 7\n"), bash("make -B; cc -c bench.c"), SUBMIT]]
    result = agent.solve(project, run="make -s && ./go", turns=turns)
    assert (result["baseline"], result["best"], result["changed"]) == (6, 7, ["lib.h"])


def test_a_command_that_never_sees_the_code_is_pointed_out(project, agent):
    agent.solve(project, run="echo score: 1", turns=[[SUBMIT]])
    assert "opens no file that may change" in agent.errors


def test_a_model_without_tools(project, agent):
    (project / "lib.sh").write_bytes(b"f() { echo $1; }\r\n".replace(b"}", b"} #"))
    stale = "lib.sh\n```\n<<<<<<< SEARCH\nnot there\n=======\nx\n>>>>>>> REPLACE\n```"
    good = "lib.sh\n```sh\n. ./new.sh #\n```\n**new.sh**\n```sh\n" + BETTER + "```"
    result = agent.solve(project, "--actions", "reply", turns=[stale, good])
    assert (result["best"], result["changed"]) == (35, ["lib.sh", "new.sh"])
    assert b"+. ./new.sh #\r\n" in Path(result["files"]["patch"]).read_bytes()
    assert "f() { echo $1; }" in agent.seen
    assert "occur 0 times in lib.sh" in agent.seen


def test_apply_changes_only_a_folder_that_has_not_changed(project, agent):
    agent.solve(project, turns=[[write("lib.sh", BETTER), SUBMIT]])
    (project / "bench.sh").write_text("# Mine.\n" + FILES["bench.sh"])
    assert not agent.solve(project, "--apply", status=1)["applied"]
    assert "bench.sh changed since the run began" in agent.errors
    assert (project / "lib.sh").read_text() == FILES["lib.sh"]
    write_files(project, FILES)
    for _ in range(2):
        assert agent.solve(project, "--apply")["applied"]
        assert (project / "lib.sh").read_text() == BETTER
    assert len(agent.asked) == 1
    agent.solve(project, run="sh ./bench.sh", status=2)
    assert "run was 'sh bench.sh'" in agent.errors


def test_ctrl_c_keeps_the_best_and_the_same_command_goes_on(project, agent, tmp_path):
    waiting, stopped = threading.Event(), threading.Event()

    def hang():
        waiting.set()
        stopped.wait(300)

    agent.turns = [[write("lib.sh", BETTER), SUBMIT], hang]
    arguments, before = agent.arguments(".", rounds=2), contents(project)
    options = {"cwd": project, "env": {"XDG_DATA_HOME": str(tmp_path / "share")}}
    process = support.start(*arguments, **options)
    support.wait_for(lambda: waiting.is_set() or process.poll() is not None)
    process.send_signal(signal.SIGINT)
    errors = process.communicate(timeout=300)[1]
    stopped.set()
    (kept,) = tmp_path.glob("share/redraft/runs/*/best-so-far.patch")
    assert (process.returncode, str(kept) in errors) == (130, True)
    assert BETTER in kept.read_text()
    agent.turns[1] = [write("note.sh", ""), bash("sed -i 's/- 1/+ 4/' lib.sh"), SUBMIT]
    out, _ = support.redraft(*arguments, **options)
    assert "score 40 (6.7 times higher), from round 2" in out
    assert (len(agent.asked), kept.exists()) == (3, False)
    assert sorted(project.iterdir()) == sorted(before)


@pytest.mark.parametrize(
    ("run", "flags", "said"),
    [
        ("echo it broke; exit 3", [], "failed. Its output:\nit broke\n[Exit code 3.]"),
        ("echo score: 3 ms", [], "printed no line of the form `score: NUMBER`"),
        (RUN, ["--holdout", "true"], "the command of --holdout printed no line"),
        ("sh bench.sh lib.sh", [], "all counts as the measure: bench.sh, lib.sh."),
        (RUN, ["--edit", "lbi.sh"], "Did you mean 'lib.sh'?"),
        (RUN, ["--minimize"], "either --minimize or --maximize"),
        (RUN, ["--target", "sold"], "--target does not go with --run"),
        (RUN, ["--edit", "../x"], "lies outside"),
    ],
)
def test_refusals_come_before_any_model_call(project, agent, run, flags, said):
    redraft_errors = redraft(*agent.arguments(project, *flags, run=run), status=2)[1]
    assert said in redraft_errors
    assert not agent.endpoint.bodies
    assert not list(Path("runs").glob("[!.]*"))
