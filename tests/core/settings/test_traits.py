import tarfile
from pathlib import Path
from typing import Annotated

import pytest
import yaml

from redraft.recipes.recipe import Recipe
from redraft_core.base.errors import UsageError
from redraft_core.runner.batch import Batch
from redraft_core.settings.presets import load_preset
from redraft_core.settings.traits import Trait, defining
from redraft_tasks.settings import RunSettings
from running import run_with
from support import ROOT, NumberTask, Script, submit


class LaterSettings(RunSettings):
    lookahead: Annotated[int, Trait.ADDED] = 4


async def test_a_setting_that_a_later_release_adds_blocks_no_resume_at_its_default():
    def batch(settings):
        return Batch({"numbers": [NumberTask()]}, settings, Path("run"))

    await run_with(batch(RunSettings(rounds=1)), {"agent": Script(submit("1 1"))})
    await run_with(later := batch(LaterSettings(rounds=2)), {"agent": Script(submit("2 2"))})
    assert later.unfinished() == []
    assert repr(defining(LaterSettings())) == repr(defining(RunSettings()))
    with pytest.raises(UsageError, match=r"lookahead was .*, now 2"):
        batch(LaterSettings(rounds=2, lookahead=2))


def paths(values, prefix=""):
    for key, value in values.items():
        yield prefix + key
        if isinstance(value, dict):
            yield from paths(value, f"{prefix}{key}.")


def test_every_setting_that_format_1_lacks_is_marked_as_added_or_operational():
    """Or it would enter the stored checksums, and no earlier run would resume."""
    with tarfile.open(ROOT / "tests/formats/1.tar.xz") as sample:
        run, recipe = (
            yaml.safe_load(sample.extractfile(f"settings/{name}.yaml"))
            for name in ("run", "recipe")
        )
    assert set(paths(defining(RunSettings.parse(run)))) <= set(paths(run))
    assert set(paths(defining(Recipe.parse(recipe)))) <= set(paths(recipe))


def test_keys_that_the_user_chose_count_whatever_they_are_named():
    teachers = {"ray": {"model": "a", "base_url": "http://127.0.0.1:9/v1"}}
    values = load_preset("recipes", "tiny") | {"teachers": teachers}
    values["train"] |= {"template_kwargs": {"timeout": 1}}
    kept = defining(Recipe.parse(values))
    assert (kept["teachers"]["ray"]["model"], kept["train"]["template_kwargs"]) == (
        "a",
        {"timeout": 1},
    )
    assert "base_url" not in kept["teachers"]["ray"]
