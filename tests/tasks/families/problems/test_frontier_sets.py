"""Which of Frontier-CS's commits a run uses, and what its report says of that one."""

import json
import shutil
import subprocess
from pathlib import Path

import pytest

from coding import cpp, times, write_problem
from in_process import redraft
from redraft_tasks.families.problems import frontier
from support import completion

DATA = Path("data/frontier-cs")


def commit(*problems, cases):
    for name in problems:
        write_problem(f"origin/algorithmic/problems/{name}", cases=cases)
    git = "git init -q; git add .; git -c user.name=t -c user.email=t@localhost commit -qm x"
    said = subprocess.check_output(f"{git}; git rev-parse HEAD", shell=True, cwd="origin")
    return said.decode().strip()


@pytest.fixture
def evaluate(endpoint):
    endpoint.respond = lambda _: completion(f"```cpp\n{times(8)}```")
    flags = "--model", "m", "--base-url", endpoint.url, "--actions", "reply", "--rounds", 1

    def evaluate(run, *more, status=0):
        return redraft("eval", "frontier-cs", *flags, "--save-path", run, *more, status=status)

    return evaluate


def test_a_run_stays_on_its_own_problems_and_a_new_one_gets_the_latest(evaluate, monkeypatch):
    def facts(*arguments):
        (result,) = json.loads(evaluate(*arguments, "--json")[0])["results"]
        return result["cases"], result["provenance"]["data_revision"]

    download = "download", "frontier-cs", "--source", "origin"
    monkeypatch.setattr(frontier, "FIRST_REVISION", first := commit(1, cases=1))
    redraft(*download, "--revision", first)
    assert facts("old") == (1, first[:12])
    (DATA / ".git/redraft").write_text(first)  # As the first release left it.
    assert "Run `redraft download frontier-cs`" in evaluate("new", status=2)[1]
    assert facts("old") == (1, first[:12])

    monkeypatch.setattr(frontier, "REVISION", latest := commit(1, 2, 3, cases=2))
    redraft(*download)
    assert facts("old", "--seeds", 2) == (2, first[:12])
    redraft("regrade", "old")
    assert facts("new") == (3, latest[:12])

    shutil.rmtree(DATA / ".earlier")
    assert f"--revision {first}" in evaluate("old", "--seeds", 2, status=2)[1]
    (DATA / ".git/redraft").write_text("")
    assert "did not finish" in evaluate("new", status=2)[1]


@pytest.mark.parametrize(
    ("revision", "fault", "figures"),
    [
        (frontier.REVISION, "6 of the 22 tests accept any output", [70.7]),
        (frontier.FIRST_REVISION, "every test accepts any output", []),
    ],
)
def test_a_report_names_what_is_broken_at_its_commit(evaluate, revision, fault, figures):
    for name in ("23", "24"):
        write_problem(DATA / frontier.PROBLEMS / name, cases=1)
    evaluate("run")
    manifest = Path("run/run.json")
    manifest.write_text(manifest.read_text().replace('"unknown"', f'"{revision[:12]}"'))
    report = json.loads(redraft("report", "run", "--json")[0])
    (result,) = report["results"]
    broken = [warning for warning in result["warnings"] if "broken" in warning]
    assert broken == [f"problem 23 is broken at commit {revision[:12]}: {fault}"]
    assert result["frontier"]["iterated_unbounded"] == 150
    assert [p["score"] for p in report["published"] if p["track"] == "frontier-cs"] == figures
    assert ("no published figure" in str(result["warnings"])) == (not figures)


def test_a_ratio_above_one_is_kept_as_on_the_official_judge(evaluate):
    checker = {"chk.cc": cpp('puts("Ratio: 1.25");')}
    write_problem(DATA / frontier.PROBLEMS / "1", cases=1, **checker)
    evaluate("run")
    (result,) = json.loads(redraft("report", "run", "--json")[0])["results"]
    assert result["score"] == 125
