import asyncio
import json
from pathlib import Path

import pytest

from in_process import redraft
from redraft.recipes.plans import eval_plans, resft_plan
from redraft.recipes.recipe import Recipe
from redraft.wiring.sources import CommandWiring
from redraft_core.base.errors import UsageError
from redraft_core.models.settings import Role
from redraft_core.settings.presets import load_preset, merge
from redraft_eval.run.evaluation import ComparedModel, evaluate
from redraft_tasks.families.tools.folder import ToolSpec
from support import write_files
from tool_tasks import COUNTER, TOOLS, read_lines, write_builtin, write_counter

SMALL = (
    *(
        "train_tasks.environments=billing,rooms",
        "train_tasks.hold_out=rooms",
        "train_tasks.variants=50",
    ),
    *("eval_tasks.variants=4", "rollouts.n=10", "rollouts.seeds=2", "mining.trial_seeds=4"),
    *("eval.n=1", "eval.seeds=1", "eval.calls_per_round=1", "eval.max_output_tokens=8"),
    *("orpo.steps=1", "orpo.rollouts.calls_per_round=1", "orpo.rollouts.max_output_tokens=8"),
)
COMMAND = "run", "reflex", *(word for each in SMALL for word in ("--set", each))


def test_a_recipe_mines_skills_and_samples_recoveries_once():
    command = *COMMAND, "--save-path", "out", "--until", "dataset"
    assert "this shows the plumbing" in redraft(*command)[1]
    assert read_lines("out/skills/skills.jsonl")[0]["skills"]
    assert "user-centric" in {
        row["origin"]["track"] for row in read_lines("out/dataset/train.jsonl")
    }
    card = json.loads(Path("out/dataset/dataset.json").read_text())
    assert card["training_sources"] == ["billing/whole-resft"]
    assert not list(Path("out/tasks/training").glob("*-rooms"))
    assert len(list(Path("out/tasks/held-out").glob("*-rooms"))) == 4
    made = Path("out/dataset/train.jsonl").stat().st_mtime_ns
    redraft(*command)
    assert Path("out/dataset/train.jsonl").stat().st_mtime_ns == made
    assert "mining has changed" in redraft(*command, "--set", "mining.min_tasks=2", status=2)[1]
    leaking = redraft(
        *COMMAND, "--set", "eval_tasks.environments=billing", "--until", "checks", status=2
    )
    assert "share billing/whole-mining" in leaking[1]


@pytest.mark.slow
def test_one_recipe_mines_samples_trains_reinforces_and_evaluates_with_no_key():
    out, _ = redraft(*COMMAND, "--save-path", "out", "--json")
    results = json.loads(out)["results"]
    assert {(r["model"], r["tools"]["condition"]) for r in results} == {
        (model, condition)
        for model in ("base", "tuned", "reinforced")
        for condition in ("clean", "tool-noise", "user-noise")
    }
    assert all("rule-based" in r["stand_in"] for r in results if r["model"] != "base")
    assert not any(r["failed"] or "not held out" in str(r["warnings"]) for r in results)


def test_the_8b_recipe_holds_all_three_stages():
    resolved = json.loads(redraft("run", "agent-reflex-8b", "--dry-run")[0])
    assert resolved["resft"]["policy"] in resolved["teachers"]
    assert (resolved["train"]["batch_size"], resolved["orpo"]["batch_size"]) == (32, 512)


def test_the_8b_recipe_divides_envscalers_environments_and_offers_the_five_benchmarks():
    environment = {"env_class_code": f"{COUNTER}\na = b = Environment\n"}
    environment["tools"] = [tool.to_openai() for tool in TOOLS]
    check = {"check_func": "def check_func(state): return state['total'] == 3"}
    scenario = {"init_config": {"total": 0, "log": []}, "checklist_with_func": [check]}
    rows = [environment | {"env_id": name, "env_class_name": name} for name in "ab"]
    rows += [scenario | {"env_id": e, "task": f"Count, {n}."} for e in "ab" for n in range(4)]
    write_files(
        Path("EnvScaler/interact_with_env/envscaler_env/data"), {"a.json": json.dumps(rows)}
    )
    command = "run", "agent-reflex-8b", "--set=train_tasks.hold_out=b", "--until=tasks"
    assert "ORPO needs 64 tasks" in redraft(*command, "--save-path", "out", status=2)[1]
    splits = {
        f"{path.parts[2]} {ToolSpec.read(path).held_out_as}"
        for path in Path("out/tasks").glob("*/*/task.yaml")
    }
    training = {f"training a/whole-{split}" for split in ("mining", "selection", "resft", "orpo")}
    assert splits == {"held-out b/whole-evaluation", *training}

    user = "--set=eval.roles.user.model=u", "--set=eval.roles.user.base_url=http://127.0.0.1:1"
    tracks = json.loads(redraft("run", "agent-reflex-8b-benchmarks", *user, "--dry-run")[0])[
        "tracks"
    ]
    assert [(own["noise"], own["user_noise"]) for own in tracks.values()] == [(0, [])] * 5


def test_resft_takes_the_mining_tasks_of_a_folder_that_has_none_for_it():
    write_counter("training/a", split="resft")
    write_counter("training/b", split="mining")
    write_counter("mine/c", split="mining")
    recipe = Recipe.parse(
        merge(load_preset("recipes", "reflex"), {"train_tasks": {"also": "mine"}})
    )
    plan = resft_plan(recipe, Path(), recipe.rollout_settings()["hasty"])
    assert [folder.name for track in plan.tracks for folder in track.folders] == ["a", "c"]


def test_a_folder_that_is_split_by_task_is_not_passed_off_as_held_out_environments():
    write_builtin("mine", count=4)
    command = "run", "reflex", "--set=train_tasks.path=mine", "--until=tasks", "--save-path=out"
    said = redraft(*command)[1]
    assert "hold_out does not apply to train_tasks.path" in said


def test_orpo_takes_no_task_that_the_rollouts_leave_out():
    values = merge(load_preset("recipes", "reflex"), {"rollouts": {"n": 10, "mcp": "todo.yaml"}})
    played = Recipe.parse(values).orpo_settings("base").rollouts
    assert (played.n, played.mcp) == (10, (Path("todo.yaml"),))
    with pytest.raises(UsageError, match="takes 'n' from"):
        Recipe.parse(merge(values, {"orpo": {"rollouts": {"n": 20}}}))


def test_reflexion_on_tool_tasks_is_paired_with_as_many_restarts():
    write_builtin("held-out", count=4)

    def plans(**own):
        section = {"eval": {"seeds": 1, "noise": 0, "faults": "transient", "user_noise": []} | own}
        recipe = Recipe.parse(merge(load_preset("recipes", "reflex"), section))
        return eval_plans(recipe, Path(), Path("runs"))

    async def run(plans):
        async with CommandWiring(Path("logs")) as wiring:
            source = wiring.source(Role(model="rule-based"))
            model = ComparedModel("m", lambda plan: source, is_tuned=True, has_controls=True)
            return await evaluate(plans, Path("runs"), wiring, [model])

    assert plans()[0].controls == ()
    runs = asyncio.run(run(plans(strategy="reflexion")))
    ours, control = json.loads(redraft("report", *runs, "--json")[0])["results"]
    assert [len(each["curve"]) for each in (ours, control)] == [4, 4]
    assert [gap["against"] for gap in ours["differences"] if gap["kind"] == "control"] == [
        "restart"
    ]
