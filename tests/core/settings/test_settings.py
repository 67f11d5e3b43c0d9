import json
import subprocess
import sys
from pathlib import Path

import pytest

from in_process import redraft
from redraft.recipes.recipe import Recipe
from redraft.settings.environment import resolve
from redraft_core.base.errors import UsageError
from redraft_core.settings.presets import assignments, load_preset
from redraft_tasks.settings import RunSettings
from support import write_task


def recipe(text):
    Path("mine.yaml").write_bytes(text if isinstance(text, bytes) else text.encode())
    return resolve(Recipe, {}, load_preset("recipes", "mine.yaml"), "mine.yaml")


def test_flag_then_environment_then_dotenv_then_preset_then_default():
    write_task(Path("task"))
    Path("preset.yaml").write_text("model: preset\nseeds: 2\nretries: 2\nconcurrency: 2")
    Path(".env").write_text("\ufeffREDRAFT_MODEL=file\r\nREDRAFT_SEEDS=3\r\nREDRAFT_RETRIES=3\r\n")
    out, _ = redraft(
        *("eval", "task", "--config", "preset.yaml", "--model", "flag", "--rounds", "4,1,2"),
        "--dry-run",
        env={"REDRAFT_MODEL": "shell", "REDRAFT_SEEDS": "4"},
    )
    expected = {"model": "flag", "seeds": 4, "retries": 3, "concurrency": 2, "start_index": 0}
    assert json.loads(out).items() >= (expected | {"rounds": [1, 2, 4]}).items()
    assert not Path("runs").exists()


@pytest.mark.parametrize("name", ["demo", "tiny"])
def test_shipped_recipes_hold_out_their_tables_and_sample(name):
    loaded = recipe(f"extends: {name}")
    assert not set(loaded.train_tasks.tables) & set(loaded.eval_tasks.tables)
    assert loaded.eval.temperature > 0


def test_a_recipe_overrides_single_keys_of_what_it_extends(monkeypatch):
    monkeypatch.setenv("REDRAFT_ROLLOUTS__MODEL", "teacher")
    monkeypatch.setenv("REDRAFT_MODEL", "not for recipes")
    loaded = recipe("extends: tiny\r\ntrain: {learning_rate: 2e-5}\r\n".encode("utf-16"))
    assert (loaded.train.learning_rate, loaded.train.base_model) == (2e-5, "random-qwen3.8")
    assert (loaded.rollouts.model, loaded.rollouts.rounds) == ("teacher", (2,))
    assert assignments(["a.b=1e-3", "a.c=[x]"]) == {"a": {"b": 0.001, "c": ["x"]}}


@pytest.mark.parametrize(
    ("text", "told"),
    [
        (
            "train: {learning_rte: 1}",
            "train: unknown key 'learning_rte'. Did you mean 'learning_rate'",
        ),
        ("eval: {rounds: 0}", "eval.rounds: must be more than 0"),
        ("eval: {n: 1}\neval: {n: 2}", "line 3: .*'eval' appears twice"),
        ("eval: [", "not valid YAML"),
        ("eval_tasks: {tables: [irsi]}", "Did you mean 'iris'"),
        ("eval: {actions: reply}", "not trained in"),
        ("eval: {model: other}", "does not belong here"),
        ("eval: {temperature: 0}", "every restart"),
        ("train: {extends: tny}", "Did you mean 'tiny'"),
    ],
)
def test_a_mistake_in_a_recipe_is_named(text, told):
    with pytest.raises(UsageError, match=told):
        recipe(f"extends: tiny\n{text}")


def test_a_misspelt_variable_is_named(monkeypatch):
    monkeypatch.setenv("REDRAFT_MODLE", "x")
    with pytest.raises(UsageError, match="Did you mean 'REDRAFT_MODEL'"):
        resolve(RunSettings, {})


@pytest.mark.parametrize(
    "flags",
    [
        ("--api-key-env", "sk-SECRET"),
        ("--api-key-env", "hf_abSECRETcd"),
        ("--base-url", "http://me:SECRET@127.0.0.1/v1"),
        ("--base-url", "http://127.0.0.1/v1?key=SECRET"),
    ],
)
def test_a_key_in_the_wrong_place_is_refused_and_not_repeated(flags):
    out, err = redraft("eval", "task", "--dry-run", *flags, status=2)
    assert flags[0] in err
    assert "SECRET" not in out + err


def test_the_yaml_reader_sets_its_own_rules_for_numbers():
    """In a new process, which has imported nothing else."""
    code = (
        "from redraft_core.settings.yaml_files import parse_yaml\n"
        "print(parse_yaml('[1e-3, 0123, 12:00:00]', 'test'))"
    )
    printed = subprocess.check_output([sys.executable, "-c", code], text=True)
    assert printed.strip() == "[0.001, '0123', '12:00:00']"
