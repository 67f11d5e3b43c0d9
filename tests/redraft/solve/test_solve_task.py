import json
from pathlib import Path
from types import SimpleNamespace

import pytest

from in_process import redraft
from redraft.solve.task_folder import _noise
from redraft_core.store.outcomes import Verdict
from scripted import EXAMPLE
from support import MockEndpoint, completion


def solve(folder, *flags, status=0):
    return redraft("solve", folder, "--save-path", "run", "--json", *flags, status=status)


@pytest.fixture(autouse=True)
def _home(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize("is_better", [True, False])
def test_a_scripted_task_is_compared_with_its_start(is_better):
    (file,) = EXAMPLE.glob("solutions/reference*" if is_better else "workspace/solution.py")
    with MockEndpoint() as server:
        server.respond = lambda body: completion(f"```python\n{file.read_text()}```")
        model = "--model", "teacher-large", "--base-url", server.url, "--actions", "reply"
        result = json.loads(solve(EXAMPLE, *model, "--rounds", 1)[0])
    assert result["improved"] == is_better == (result["best"] != result["baseline"])
    assert Path(result["files"]["best"]).read_text().strip() == file.read_text().strip()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("source", "name"),
    [
        ("--tables=iris", "best.py"),
        ("--families=packing", "best.cpp"),
        ("--environments=rooms", "best.txt"),
    ],
)
def test_each_kind_of_task_gives_a_file_that_gets_the_same_grade(source, name):
    redraft("synth", "tasks", "--builtin", source, "--variants", 1, "--save-path", "tasks")
    assert "a folder of tasks" in solve("tasks", "--model", "rule-based", status=2)[1]
    (task,) = Path("tasks").glob("*/admission.json")
    result = json.loads(solve(task.parent, "--model", "rule-based")[0])
    assert result["files"] == {"best": f"run/{name}"}
    graded = json.loads(redraft("grade", task.parent, f"run/{name}", "--json")[0])
    assert graded["score"] == pytest.approx(result["score"])


@pytest.mark.slow
def test_without_a_valid_candidate_the_start_is_the_best():
    with MockEndpoint() as server:
        model = "--model", "teacher-large", "--base-url", server.url, "--actions", "reply"
        result = json.loads(solve(EXAMPLE, *model, "--rounds", 1)[0])
    assert result["best"] == result["baseline"] is not None
    assert (result["improved"], result["files"]) == (False, {})


def test_a_perfect_score_on_a_few_rows_is_as_noisy_as_the_start():
    perfect, start = (
        Verdict("ok", s, details={"standard_error": e}) for s, e in [(100, 0), (90, 9)]
    )
    assert _noise(SimpleNamespace(calibration=None), perfect, start) == 18


def test_flags_for_other_problems_are_refused():
    assert (
        "--target does not go with a task's folder" in solve(EXAMPLE, "--target", "y", status=2)[1]
    )
