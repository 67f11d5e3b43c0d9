"""Recipes, lists of teachers and indexes of checkpoints are read, or refused with a message."""

import json
import shlex
from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from submitit.slurm.slurm import _make_sbatch_string

from in_process import redraft
from redraft.cluster.slurm import recipe_text, sbatch_options
from redraft.cluster.slurm_settings import JobSettings, SlurmSettings
from redraft.recipes.plans import dataset_settings, track_plan
from redraft.recipes.recipe import Recipe
from redraft.stage_names import STAGES
from redraft.wiring.comparison import INDEX, evaluate_checkpoints
from redraft.wiring.teachers import read_teachers
from redraft_core.base.errors import UsageError
from redraft_core.settings.presets import load_preset, merge, shipped
from redraft_core.settings.yaml_files import parse_yaml
from redraft_serving.settings import ServeSettings
from redraft_tasks.settings import RunSettings

WORDS = "gaia", "GAIA", "hle", "bfcl", "restart", "false", "..", "a/b", "a\0", "", "0.001", "1e9"
SCALARS = st.one_of(
    st.none(),
    st.booleans(),
    st.integers(),
    st.floats(),
    st.sampled_from(WORDS),
    st.text(max_size=5),
)
VALUES = st.recursive(
    SCALARS,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(SCALARS, inner, max_size=2),
    max_leaves=3,
)
RECIPES = {name: load_preset("recipes", name) for name in shipped("recipes")}
PLACES = [
    *([key] for key in Recipe.model_fields),
    *(["train_tasks", key] for key in ("path", "also", "tables", "variants")),
    *(["tracks", word] for word in WORDS),
    *(["teachers", word] for word in WORDS),
    *(["tracks", "gaia", key] for key in (*RunSettings.model_fields, "serve", "controls")),
    *(["orpo", "rollouts"], ["resft", "policy"], ["eval", "controls"], ["eval", "roles"]),
]
JOBS = st.dictionaries(st.sampled_from(list(JobSettings.model_fields)), VALUES, max_size=2)


@settings(max_examples=300)
@given(st.sampled_from(sorted(RECIPES)), st.sampled_from(PLACES), VALUES)
def test_any_value_anywhere_in_a_recipe_is_resolved_or_refused(name, place, value):
    for key in reversed(place):
        value = {key: value}
    with suppress(UsageError):
        recipe = Recipe.parse(merge(RECIPES[name], value))
        assert recipe.rollout_settings()
        assert set(recipe.stages()) <= set(STAGES)
        recipe.held_out_settings()
        dataset_settings(recipe)
        track_plan(recipe)


@settings(max_examples=300)
@given(JOBS, st.dictionaries(st.sampled_from(["checks", "train", "eval"]), JOBS, max_size=2))
@example({}, {"checks": {}, "train": {"hours": []}})
@example({"hours": 0.004, "save_minutes": 0.1}, {})
def test_slurm_settings_that_are_read_give_a_job_for_every_stage(shared, stages):
    try:
        read = SlurmSettings.parse(shared | {"stages": stages})
    except UsageError:
        return
    assert all(sbatch_options(read.of(stage), stage)["time"] >= 1 for stage in STAGES)


@given(st.text(max_size=12))
def test_an_option_stays_one_word_of_one_line_of_the_script(text):
    try:
        job = JobSettings.parse({"partition": text, "options": {"comment": text}})
    except UsageError:
        assert not text.isprintable()
        return
    script = _make_sbatch_string("true", "logs", **sbatch_options(job, "train"))
    asked = [shlex.split(line)[1:] for line in script.splitlines() if line.startswith("#SBATCH")]
    assert [f"--partition={text}"] in asked
    assert {len(words) for words in asked} == {1}


@given(st.text(st.characters(codec="utf-8", exclude_characters="\xa0")), st.floats(0, 1e30))
@example("\x85\u2028\x7f", 1e-5)
@example("1e3", 1e22)
def test_the_jobs_read_the_recipe_that_was_submitted(text, number):
    recipe = {"train": {"base_model": text, "learning_rate": number}, "tracks": {"b": {}, "a": {}}}
    again = parse_yaml(recipe_text(recipe), "the copy")
    assert (again, list(again["tracks"])) == (recipe, ["b", "a"])


@given(st.sampled_from(WORDS) | st.text(max_size=8))
def test_a_teachers_name_is_one_visible_folder(name):
    Path("teachers.yaml").write_text(json.dumps({name: {"model": "m"}}))
    with suppress(UsageError):
        (read,) = read_teachers(Path("teachers.yaml"))
        assert (Path(read).name, read.startswith(".")) == (read, False)


@pytest.mark.parametrize("name", ["../other", "/other", ".."])
async def test_an_index_of_checkpoints_names_no_folder_outside_its_own(name):
    entry = {"checkpoint": "c", "weights": None, "is_tuned": True, "settings": {}}
    Path(INDEX).write_text(json.dumps({"format": 1, "models": {name: entry}}))
    with pytest.raises(UsageError, match="is damaged"):
        await evaluate_checkpoints(["c"], [], ServeSettings(), Path())


def test_a_track_is_the_same_under_arexs_name_for_it():
    def recipe(tracks, **more):
        return Recipe.parse(merge(RECIPES["tiny"], {"tracks": tracks, **more}))

    assert (list(recipe({"GAIA": {}}).tracks), recipe(None).tracks) == (["gaia"], {})
    with pytest.raises(UsageError, match="would not be held out"):
        recipe({"GAIA": {}}, dataset={"allow_benchmarks": "gaia"})
    with pytest.raises(UsageError, match="a second time"):
        recipe({"gaia": {}, "GAIA": {}})


@pytest.mark.parametrize(
    ("words", "status", "told"),
    [
        ("hle --source http://127.0.0.1:9/hle.parquet?key=SECRET", 0, "hle.parquet"),
        ("hle --source http://me:SECRET@127.0.0.1:9/hle.parquet", 2, "no login"),
        ("frontier-cs --source http://127.0.0.1:9/cs.git?key=SECRET", 2, "no query"),
        ("mle-lite --revision v2", 2, "other than mle-lite"),
        ("hle --tasks a1", 2, "come whole"),
        ("hle --all", 2, "not both"),
    ],
)
def test_a_download_ignores_no_flag_and_prints_no_key(words, status, told):
    said = "".join(redraft("download", *words.split(), "--dry-run", status=status))
    assert (told in said, "SECRET" in said) == (True, False)
