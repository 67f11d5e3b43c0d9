import json
import shutil
import signal
import subprocess
import sys
import threading
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import mean_absolute_error

from in_process import redraft
from redraft_graders.metric_names import METRICS
from support import MockEndpoint, completion, start, wait_for

LINEAR = """def fit_predict(X_train, y_train, X_test):
    '''A line.'''
    columns = ["a", "b", "c"]
    return LinearRegression().fit(X_train[columns], y_train).predict(X_test[columns])"""
WITHOUT_REDRAFT = (
    "import runpy, sys; sys.modules.update(dict.fromkeys(['redraft', 'redraft_core', "
    "'redraft_tasks'])); del sys.argv[0]; runpy.run_path(sys.argv[0], run_name='__main__')"
)


@pytest.fixture
def server(tmp_path, monkeypatch):
    """Beside sales.csv and new.csv, in which `Sold` is linear in a, b and c."""
    monkeypatch.chdir(tmp_path)
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(170, 3)).round(3), columns=[*"abc"])
    table.insert(0, "order_id", [f"{n:05}" for n in rng.permutation(170)])
    table["shop"] = [*rng.choice(["north", "12"], 160), *["12"] * 10]
    table["open"] = [*rng.choice(["true", "false"], 169), ""]
    table["Sold"] = (10 * table[[*"abc"]].sum(axis=1) + rng.normal(size=170)).round(2)
    table[:160].to_csv("sales.csv", index=False)
    table[160:].iloc[:, ::-1].to_csv("new.csv", index=False)
    with MockEndpoint() as endpoint:
        yield endpoint


def relabel(*labels):
    for name in ("sales.csv", "new.csv"):
        table = pd.read_csv(name, dtype=str)
        edges = np.linspace(-8, 8, len(labels) - 1) if len(labels) > 2 else [0]
        table["Sold"] = np.array(labels)[np.searchsorted(edges, table["Sold"].astype(float))]
        table.to_csv(name, index=False)


def command(server, rounds=1):
    model = "--model", "teacher-large", "--base-url", server.url, "--actions", "reply"
    return (
        "solve",
        "sales.csv",
        "--target",
        "sold",
        "--predict",
        "new.csv",
        *model,
        "--rounds",
        rounds,
    )


def reply(code):
    return completion(f"```python\n{code}\n```")


def solve(server, code, *flags, status=0):
    server.respond = lambda body: reply(code)
    out, _ = redraft(*command(server), "--save-path", "run", "--json", *flags, status=status)
    return json.loads(out), pd.read_csv("run/predictions.csv", dtype=str)


def alone(script, *arguments):
    argv = [sys.executable, "-c", WITHOUT_REDRAFT, script, *arguments]
    return subprocess.run(argv, capture_output=True, text=True)


def test_a_gain_gives_predictions_and_a_script_that_runs_alone(server):
    result, made = solve(server, LINEAR, "--metric", "MAE")
    new = pd.read_csv("new.csv", dtype=str)
    assert list(made) == ["order_id", "Sold"]
    assert made["order_id"].equals(new["order_id"])
    assert mean_absolute_error(new["Sold"].astype(float), made["Sold"].astype(float)) < 1.5
    assert result["improved"]
    assert "to be beaten, has a validation score of" in json.dumps(server.bodies[-1])
    assert result["best"] < result["baseline"] == result["standard"] < result["constant"]
    answers = pd.read_csv("run/.task/sales/prepared/private/test.csv", index_col="id")
    (case,) = Path("run").glob("cases/*/*/*")
    guessed = pd.read_csv(case / "submissions/round-1.csv", index_col="id").loc[answers.index]
    assert result["best"] == pytest.approx(mean_absolute_error(answers, guessed))
    assert (case / "best.py").read_text().strip() == LINEAR

    Path("home").mkdir()
    for name in ("solution.py", "train.csv"):
        shutil.copy(Path("run", name), "home")
    assert alone("home/solution.py", "new.csv").returncode == 0
    again = pd.read_csv("predictions.csv", dtype={"order_id": str})
    pd.testing.assert_frame_equal(again, made.astype({"Sold": float}))


@pytest.mark.slow
def test_the_finished_run_is_reported_trained_on_and_used_for_other_rows(server):
    solve(server, LINEAR)
    redraft("report", "run", "--save-path", "report")
    redraft("synth", "dataset", "run", "--save-path", "dataset")
    assert "LinearRegression" in Path("dataset/train.jsonl").read_text()
    asked = len(server.bodies)
    pd.read_csv("new.csv", dtype=str)[:3].to_csv("new.csv", index=False)
    assert (len(solve(server, LINEAR)[1]), len(server.bodies)) == (3, asked)

    Path("odd.csv").write_text('a,b,c,shop,open\n"1,5",1,1,north,true\n')
    assert "'a' has '1,5'" in alone("run/solution.py", "odd.csv").stderr
    Path("odd.csv").write_text("shop,open,a,b,c\nnorth,true,1,5,1,1\n")
    assert "more cells than its header" in alone("run/solution.py", "odd.csv").stderr
    assert "is an input" in alone("run/solution.py", "new.csv", "--output", "new.csv").stderr
    assert alone("run/solution.py", "--output", "later/made.csv").returncode == 0
    _, err = redraft(*command(server), "--save-path", "run", "--drop", "shop", status=2)
    assert "different experiment" in err


@pytest.mark.slow
def test_a_model_that_is_good_on_the_validation_rows_alone_is_no_gain(server):
    solve(server, LINEAR)
    answers = pd.read_csv("run/.task/sales/prepared/private/validation.csv", index_col="id")
    shutil.rmtree("run")
    code = (
        f"def fit_predict(X_train, y_train, X_test):\n    known = {answers['sold'].to_dict()}\n"
        "    return [known.get(row, 0) for row in pd.read_csv('test.csv')['id']]"
    )
    result, _ = solve(server, code)
    assert (result["improved"], result["best"]) == (False, result["standard"])
    assert result["candidate"] < 0.1
    assert "RandomForestRegressor" in Path(result["files"]["solution"]).read_text()
    assert "known = " in Path(result["files"]["candidate"]).read_text()


@pytest.mark.slow
@pytest.mark.parametrize("ending", ["[:80] * (1 if len(X_test) == 80 else np.nan)", "[range(80)]"])
def test_a_winner_that_fails_on_the_new_rows_gives_way_to_the_standard_model(server, ending):
    result, made = solve(server, LINEAR + ending, status=1)
    assert (result["improved"], result["best"]) == (False, result["standard"])
    assert result["gain_interval"][0] > 0
    assert made["Sold"].astype(float).notna().sum() == 10


@pytest.mark.slow
@pytest.mark.parametrize(
    ("metric", "labels"),
    [
        ("auc", ("2", "10")),
        ("log_loss", ("9", "10", "007")),
        ("log_loss", ("100", "20", "3")),
        ("auc", ("TRUE", "FALSE")),
        ("f1", ("TRUE", "FALSE")),
        ("f1", ("0.5", "1.0")),
        ("f1", ("0", "1")),
        ("balanced_accuracy", ("007", "12")),
        ("accuracy", ("None", "Très bien")),
    ],
)
def test_labels_come_back_as_the_user_spells_them(server, metric, labels):
    relabel(*labels)
    ending = ".predict_proba(" if METRICS[metric].predicts == "probabilities" else ".predict("
    code = LINEAR.replace("LinearRegression(", "LogisticRegression(C=9").replace(
        ".predict(", ending
    )
    result, made = solve(server, code, "--metric", metric)
    made, new = (
        pd.read_csv(f, dtype=str, na_filter=False) for f in ("run/predictions.csv", "new.csv")
    )
    assert (made["Sold"] == new["Sold"]).mean() >= 0.7
    assert result["candidate"] < 0.4 if metric == "log_loss" else result["candidate"] > 0.85
    if "proba" in ending:
        chances = made[[f"Sold_{label}" for label in labels]].astype(float)
        assert chances.idxmax(axis=1).tolist() == ("Sold_" + made["Sold"]).tolist()


@pytest.mark.slow
def test_without_a_valid_candidate_the_standard_model_predicts(server):
    result, made = solve(server, "def fit_predict(X_train, y_train, X_test):\n    1 / 0")
    assert (result["improved"], result["candidate"], len(made)) == (False, None, 10)


@pytest.mark.slow
def test_a_column_that_gives_the_target_away_is_named_in_the_result(server):
    for name in ("sales.csv", "new.csv"):
        pd.read_csv(name).eval("tax = Sold / 5").to_csv(name, index=False)
    assert "--drop 'tax'" in solve(server, LINEAR)[0]["leak"]


@pytest.mark.slow
def test_ctrl_c_leaves_the_best_so_far_and_the_same_command_goes_on(server):
    waiting, released = threading.Event(), threading.Event()

    def respond(body):
        if "Validation score" not in json.dumps(body) or released.is_set():
            return reply(LINEAR)
        waiting.set()
        released.wait()
        return None

    server.respond = respond
    process = start(*command(server, 2))
    wait_for(lambda: waiting.is_set() or process.poll() is not None)
    process.send_signal(signal.SIGINT)
    err = process.communicate()[1]
    released.set()
    (kept,) = Path("runs").glob("*/candidate.py")
    assert f"from round 1, is in {kept}" in err
    assert alone(str(kept)).returncode == 0
    asked = len(server.bodies)
    result = json.loads(redraft(*command(server, 2), "--json")[0])
    assert (result["run"], result["rounds"], result["improved"]) == (str(kept.parent), 2, True)
    assert all(
        "Validation score" in json.dumps(b) for b in server.bodies[asked:] if "Sold" in str(b)
    )
    assert not kept.exists()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("package", "model"),
    [
        ("xgboost", "XGBRegressor(booster='gblinear', n_jobs=-1)"),
        ("xgboost", "XGBRegressor(max_depth=1, n_estimators=400)"),
        ("lightgbm", "LGBMRegressor(min_child_samples=3, num_leaves=2, n_estimators=900)"),
    ],
)
def test_boosting_libraries_work_where_they_are_installed(server, package, model):
    if not find_spec(package):
        pytest.skip(f"{package} is not installed")
    code = f"import {package}\n" + LINEAR.replace("LinearRegression()", f"{package}.{model}")
    result, _ = solve(server, code)
    assert package in json.dumps(server.bodies[-1])
    assert result["candidate"] > 0.8
    assert alone("run/" + ("solution.py" if result["improved"] else "candidate.py")).returncode == 0


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        (("--metric", "speed"), "no metric 'speed'"),
        (("--metric", "rmse", "--maximize"), "its own direction"),
        (("--metric", "auc", "--objective", "regression"), "no metric for a regression"),
        (("--metric", "auc"), "different values"),
        (("--holdout", "make"), "--holdout does not go with a table"),
        (("--drop", "colour"), "no column 'colour'"),
        ((), "it lacks 'b'"),
    ],
)
def test_bad_input_is_refused_before_any_model_call(server, flags, said):
    pd.read_csv("new.csv").drop(columns="b").to_csv("new.csv", index=False)
    assert said in redraft(*command(server), *flags, status=2)[1]
    assert not server.bodies
    assert not list(Path().glob("runs/[!.]*"))


@pytest.mark.slow
@pytest.mark.parametrize("metric", METRICS)
def test_synth_tasks_admits_a_table_under_each_metric(server, metric):
    if METRICS[metric].predicts != "numbers":
        relabel("no", "yes")
    table = "--from-table", "sales.csv", "--target", "sold", "--drop", "order_id"
    redraft("synth", "tasks", *table, "--metric", metric.upper(), "--save-path", "tasks")
    task = Path("tasks/000-sales")
    graded = json.loads(redraft("grade", task, task / "solutions/reference.py", "--json")[0])
    assert (graded["metric"], graded["score"] > 30) == (metric, True)


@pytest.mark.slow
def test_the_result_says_how_many_rows_of_rare_classes_its_figures_leave_out(server):
    relabel("low", "high")
    table = pd.read_csv("sales.csv", dtype=str)
    table.loc[:40, "Sold"] = ["", *(f"kind {n // 2}" for n in range(40))]
    table.to_csv("sales.csv", index=False)
    out, _ = redraft(*command(server), "--save-path", "run")
    assert "The figures leave out 40 of 159 rows" in out


def test_a_file_of_code_is_not_read_as_a_table(server):
    Path("slow.py").write_text("print(1, 2)\n")
    assert "name the folder of slow.py" in redraft("solve", "slow.py", status=2)[1]
