import io
import json
from pathlib import Path

import pandas as pd
import pytest
import yaml

from in_process import redraft
from redraft.recipes.level_fit import LevelFit, describe_fits
from redraft_synth.sources.environments.builtin import ENVIRONMENTS, environment_files
from redraft_synth.sources.levels import LEVELS
from redraft_synth.sources.problems.templates import TEMPLATES, template_files
from redraft_synth.sources.tables.builtin import TABLES
from redraft_synth.sources.tables.tasks import builtin_table_files
from support import completion


@pytest.mark.parametrize("table", TABLES)
def test_an_easy_table_is_all_numbers_and_a_medium_one_has_one_defect(table):
    easy, medium = (builtin_table_files(table, 0, 0, level) for level in ("easy", "medium"))
    train = pd.read_csv(io.StringIO(easy["prepared/public/train.csv"]))
    assert "def fit_predict" in easy["prepared/public/start.py"]
    assert train.notna().all().all()
    assert train.drop(columns="target").astype(float).abs().max().max() < 1e6
    assert len(yaml.safe_load(medium["task.yaml"])["defects"]) == 1


@pytest.mark.parametrize("template", TEMPLATES)
def test_lower_levels_of_a_problem_show_more_code_to_start_from(template):
    easy, medium, hard = (template_files(template, 0, 0, level) for level in LEVELS)
    assert easy["solutions/baseline.cpp"].strip() in easy["statement.txt"]
    assert "cin >>" in medium["statement.txt"]
    assert "int main" not in medium["statement.txt"]
    assert "```" not in hard["statement.txt"]


@pytest.mark.parametrize("name", ENVIRONMENTS)
def test_lower_levels_of_an_environment_have_fewer_jobs(name):
    def jobs(level):
        specs = (environment_files(name, n, 0, level)["task.yaml"] for n in range(16))
        requests = [yaml.safe_load(spec)["request"] for spec in specs]
        return {job.request for job in ENVIRONMENTS[name].jobs if any(map(job.slots_in, requests))}

    assert set() < jobs("easy") < jobs("medium") < jobs("hard")


def test_a_pilot_names_the_level_that_its_teacher_can_climb(endpoint):
    def on_clean_tables_at_the_second_try(body):
        model = "LogisticRegression" if len(body["messages"]) > 2 else "DummyClassifier"
        code = f"def fit_predict(X, y, test):\n    return {model}().fit(X, y).predict(test)"
        return completion(f"```python\n{code}\n```")

    endpoint.respond = on_clean_tables_at_the_second_try
    tasks = {"tables": "iris", "levels": "easy,medium", "variants": 1, "repeats": 2}
    teacher = {"model": "m", "base_url": endpoint.url, "actions": "reply", "rounds": 2}
    Path("r.yaml").write_text(json.dumps({"train_tasks": tasks, "rollouts": teacher}))
    out, _ = redraft("run", "r.yaml", "--pilot", "--until", "rollouts", "--save-path", "out")
    assert "suggests train_tasks.levels=easy." in " ".join(out.split())
    levels = json.loads(Path("out/pilot/projection.json").read_text())["levels"]
    assert [(each["level"], each["fit"], each["valid_share"]) for each in levels] == [
        ("easy", "fits", 1),
        ("medium", "too hard", 0),
    ]


@pytest.mark.parametrize(
    ("tried", "advice"),
    [
        ({"hard": "too hard"}, "Try train_tasks.levels=easy,medium."),
        ({"easy": "too easy", "hard": "too hard"}, "Try train_tasks.levels=medium."),
        ({"easy": "too hard"}, "Take a stronger teacher."),
        ({"hard": "too easy"}, "the nearest level is hard"),
    ],
)
def test_without_a_fitting_level_the_pilot_says_where_to_look(tried, advice):
    facts = {"model": "m", "track": "t", "cases": 2, "valid_share": 1, "first": 0, "last": 0}
    fits = [LevelFit(level=level, fit=fit, **facts) for level, fit in tried.items()]
    assert advice in describe_fits(fits)[0]
