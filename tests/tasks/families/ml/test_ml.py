import asyncio
import sys
from pathlib import Path

import pandas as pd
import pytest
import pytest_asyncio

from redraft_core.base.errors import UsageError
from redraft_core.sandbox.choice import make_sandbox
from redraft_tasks.families.ml.folder import TaskFolder
from redraft_tasks.families.ml.runner import Runner
from redraft_tasks.families.ml.task import MLTask
from redraft_tasks.settings import RunSettings
from support import BASELINE, write_task

shared_loop = pytest.mark.asyncio(loop_scope="module")


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def runner():
    async with Runner(make_sandbox("bubblewrap")) as started:
        yield started


@pytest.fixture
def episode(runner, tmp_path):
    folder = TaskFolder(write_task(tmp_path / "task", extra="classes: [even, odd]"))
    return MLTask(folder, runner, RunSettings(wording="short"), "").open(tmp_path / "case", None)


@shared_loop
async def test_feedback_comes_from_one_split_and_the_grade_from_the_other(episode):
    right_on_validation_only = (
        "ids = pd.read_csv('test.csv').id\n"
        "labels = [['even', 'odd'][n % 2] if n < 24 else 'odd' for n in ids]\n"
        "pd.DataFrame({'id': ids, 'label': labels}).to_csv('submission.csv')"
    )
    feedback = await episode.feedback(1, right_on_validation_only)
    assert feedback.text.startswith("Validation score: 100.0. Took under ")
    assert feedback.rank == 100
    grade = await episode.grade(1, right_on_validation_only)
    assert (grade.score, grade.value) == (0, 0.5)


@shared_loop
@pytest.mark.parametrize(
    ("code", "text"),
    [
        (BASELINE, "Validation score: 100.0. Feature range: 0 to 1."),
        (f"print('hi')\n{BASELINE}\nraise SystemExit", " s.\nOutput:\nhi"),
        ("x = 1\n1 / 0", "ZeroDivisionError on line 2: division by zero"),
        ("model = (", "SyntaxError"),
        ("make_pipeline(SVC()).set_params(SVC__C=1)", "'SVC'. make_pipeline's names are lower"),
        ("x = 1", "`model` is not set to an estimator"),
        (f"X['t'] = 'low'\n{BASELINE}", "could not convert string to float: 'low'"),
        (f"y = y.str.upper()\n{BASELINE}", "line 2 has the unknown label 'EVEN'"),
        ("import os; os._exit(0)", "Invalid submission: no header"),
        (f"X = X.loc[y.index]\n{BASELINE}", "X must keep the rows of y and of test.csv"),
        (f"import argparse; argparse.ArgumentParser().parse_args()\n{BASELINE}", "score: 100"),
        (f"import pickle\ndef f(): open(__file__)\npickle.dumps(f), f()\n{BASELINE}", "score: 100"),
        ("import os; os.abort()", "The program crashed."),
        ("import os; os.symlink('train.csv', 'submission.csv')", "Invalid submission"),
    ],
)
async def test_what_the_agent_is_told(episode, code, text):
    feedback = await episode.feedback(1, code)
    assert text in feedback.text
    assert (feedback.rank is not None) == feedback.text.startswith("Validation")


@shared_loop
@pytest.mark.parametrize(
    "code",
    [
        "open({private!r})",
        "from sklearn.datasets import load_iris; load_iris()",
        "import statsmodels.datasets.fair",
        "import sklearn.datasets.tests.data.openml.id_61",
    ],
)
async def test_no_labels_are_in_reach_not_even_the_libraries_copies(episode, tmp_path, code):
    private = str(tmp_path / "task/prepared/private/test.csv")
    seen = await episode.call("python", {"code": code.format(private=private)})
    assert "NotFoundError" in seen


@shared_loop
async def test_one_error_is_the_same_on_any_line_and_with_any_output(episode):
    first, second = [await episode.feedback(1, code) for code in ("X['a']", "print(1)\nX['a']")]
    assert first.error == second.error == "KeyError: 'a'"


@shared_loop
async def test_the_python_tool_sees_training_labels_alone(episode):
    assert await episode.call("python", {"code": "print(len(X), len(y))"}) == "28 20\n"


@shared_loop
async def test_a_task_inside_a_folder_that_the_sandbox_shows_is_refused(runner, tmp_path):
    folder = TaskFolder(write_task(tmp_path / "task"))
    folder.path = Path(sys.prefix) / "lib" / "task"
    with pytest.raises(UsageError, match="would show the answers"):
        MLTask(folder, runner, RunSettings(), "")


@pytest.mark.parametrize(
    ("file", "text", "told"),
    [
        ("task.yaml", "source: a\ntarget: label\nmetrik: r2", "Did you mean 'metric'"),
        (
            "task.yaml",
            f"source: a\ntarget: b\nmetric: r2\nlimits: {{disk_mib: {10**400}}}",
            "at most",
        ),
        ("task.yaml", "format: 2\nnew_key: 1", "needs a newer Redraft"),
        ("task.yaml", "source: a\ntarget: b\nmetric: r2\nclasses: [yes, no]", "in quotes"),
        ("prepared/private/test.csv", "id,label\n23,odd\n24,even", "23 is in both"),
        ("prepared/private/test.csv", "id,label\n24,even", "two different answers"),
        ("prepared/public/train.csv", "id,x,label\n24,0,even", "gives away the label"),
        ("prepared/public/train.csv", "id;x;label\n1;0;even", "no column 'id' between commas"),
        ("prepared/public/train.csv", "id,x,label\n", "two different labels"),
        ("prepared/public/train.csv", "id,x,label\n1,0,\n2,1,", "two different labels"),
        ("prepared/public/train.csv", "id,x,label\n1,0,0\n2,1,1", "no label of train.csv"),
        ("prepared/public/train.csv", "id,X,label\n1,0,even\n2,1,odd", "only one of .* has 'X'"),
        ("prepared/public/train.csv", "id,x,label\n1,0,even\n,,", "data row 2 needs"),
        ("prepared/public/train.csv", "id,x,label\n1,0,5,even\n2,1,5,odd", "Cannot read"),
        ("prepared/public/test.csv", "id,x\n20,0", "must hold the private splits' rows"),
    ],
)
def test_a_broken_task_is_refused_rather_than_scored(tmp_path, file, text, told):
    (write_task(tmp_path / "tasks" / "one") / file).write_text(text)
    with pytest.raises(UsageError, match=told):
        TaskFolder(tmp_path / "tasks" / "one")


@shared_loop
@pytest.mark.parametrize(
    ("even", "odd", "first"),
    [("0", "1", "0"), ("0.0", "1.0", "0"), ("False", "True", "False"), ("00", "07", "'00'")],
)
async def test_labels_have_their_natural_type_unless_it_changes_them(runner, even, odd, first):
    for path in write_task(Path("task")).rglob("*.csv"):
        path.write_text(path.read_text().replace("even", even).replace("odd", odd))
    task = TaskFolder(Path("task"))
    attempt = await runner.attempt(task, f"assert y.iloc[0] == {first}\n{BASELINE}")
    assert (attempt.error, task.grade(attempt.submission).score) == ("", 100)


def test_a_label_that_the_task_never_uses_is_invalid_even_without_classes():
    guesses = "id,label\n" + "".join(f"{n},{n % 2}\n" for n in range(20, 28))
    assert "unknown label '0'" in TaskFolder(write_task(Path("task"))).grade(guesses).message


@shared_loop
@pytest.mark.parametrize(
    ("body", "text"),
    [
        ("return SVC().fit(X_train, y_train[[*range(20)]]).predict(X_test)", "score: 100.0 of 100"),
        ("return pd.DataFrame(X_test.x.map({0: 'even', 1: 'odd'}))", "(balanced accuracy 1)"),
        ("pass", "must return 8 predictions, and returned NoneType"),
        ("return y_train", "returned the shape (20,)"),
        ("return np.zeros((8, 2))", "returned the shape (8, 2)"),
        ("return X_test.x", "unknown label"),
        ("return SVC().fit(X, y)", "name 'X' is not defined\nThat line is: return SVC().fit(X, y)"),
        ("import absent", "Nothing can be installed"),
        ("from sklearn.svm import Absent", "from 'sklearn.svm'\n"),
        ("GridSearchCV(SVC(), {'C': [1]}).fit(X_train.assign(t='a'), y_train)", "to float: 'a'"),
    ],
)
async def test_a_function_is_told_what_went_wrong(runner, tmp_path, body, text):
    task = MLTask(TaskFolder(write_task(tmp_path / "task")), runner, RunSettings(), "")
    code = f"def fit_predict(X_train, y_train, X_test):\n    {body}"
    assert text in (await task.open(tmp_path, None).feedback(1, code)).text


@shared_loop
async def test_a_missing_label_is_told_from_a_missing_feature(runner, tmp_path):
    train = write_task(tmp_path / "task") / "prepared/public/train.csv"
    train.write_text(train.read_text().replace("\n1,1,odd", "\n1,1,"))
    task = MLTask(TaskFolder(tmp_path / "task"), runner, RunSettings(), "")
    assert "y_train is the labels, with 1 missing" in task.brief
    assert "y_train itself is NaN" in (await task.open(tmp_path, None).feedback(1, BASELINE)).text


@shared_loop
async def test_the_brief_explains_the_scale_and_the_feedback_tells_poor_from_wild(runner, tmp_path):
    folder = write_task(tmp_path / "task")
    for path in folder.rglob("*.*"):
        text = path.read_text().replace("even", "0").replace("odd", "1")
        path.write_text(text.replace("balanced_accuracy", "r2"))
    task = MLTask(TaskFolder(folder), runner, RunSettings(), "")
    told = "A constant guess scores 0", "has 20 rows, and X_test has 8", "60 s and 2048 MiB"
    assert all(fact in task.brief for fact in (*told, "'x': 0 to 1"))
    for guess, value in (1, "-1"), (30, "-3481"):
        code = f"def fit_predict(X_train, y_train, X_test):\n    return [{guess}] * 8"
        assert (
            f"0.0 of 100 (R2 {value})" in (await task.open(tmp_path, None).feedback(1, code)).text
        )


@shared_loop
async def test_the_brief_abridges_a_wide_table(runner, tmp_path):
    for path in write_task(tmp_path / "task").glob("prepared/public/t*.csv"):
        table = pd.read_csv(path)
        table.join(pd.DataFrame(1, table.index, range(300))).to_csv(path, index=False)
    brief = MLTask(TaskFolder(tmp_path / "task"), runner, RunSettings(), "").brief
    assert "'98': 1 to 1\nand 201 more." in brief


@shared_loop
@pytest.mark.parametrize(
    ("body", "grade"),
    [("return X_test.x.map({0: 'even', 1: 'odd'})", ("ok", 100)), ("1 / 0", ("crashed", 0))],
)
async def test_the_starting_code_is_graded_once_for_all_seeds(runner, tmp_path, body, grade):
    folder = write_task(tmp_path / "task")

    def starts(**settings):
        task = MLTask(TaskFolder(folder), runner, RunSettings(**settings), "")
        return asyncio.gather(*(task.open(tmp_path / seed, None).grade_start() for seed in "01"))

    assert await starts() == [None, None]
    (folder / "prepared/public/start.py").write_text(f"def fit_predict(X, y, X_test):\n    {body}")
    first, second = await starts()
    assert (first.status, first.score) == grade
    assert first is second
    assert await starts(wording="short") == [None, None]
