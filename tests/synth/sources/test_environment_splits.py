import json
from collections import Counter
from pathlib import Path

import pytest

from in_process import redraft
from redraft_core.models.origin import shared_sources
from redraft_synth.sources.builtin import builtin_drafts
from redraft_synth.sources.settings import TaskSettings
from redraft_train.orpo.tasks import tasks_for
from redraft_train.orpo_settings import OrpoSettings

MAKE = "synth", "tasks", "--builtin", "tools", "--save-path", "tasks"


def planned(envscaler=None, **settings):
    return {d.name: d.source for d in builtin_drafts(TaskSettings(**settings), envscaler)}


def test_a_task_keeps_its_split_when_tasks_and_environments_are_added():
    few = planned(environments="billing,rooms", variants=20, hold_out="rooms")
    many = planned(environments="warehouse,billing,rooms", hold_out="rooms")
    assert few.items() <= many.items()
    assert Counter(few.values()) == {
        "rooms/whole-evaluation": 20,
        **{"billing/whole-mining": 6, "billing/whole-selection": 4},
        **{"billing/whole-resft": 4, "billing/whole-orpo": 6},
    }
    own = planned(environments="billing", variants=7, hold_out=0, split_shares="orpo=0")
    assert Counter(source.rpartition("-")[2] for source in own.values()) == Counter(
        mining=3, selection=2, resft=2
    )


def test_envscalers_splits_follow_ids_and_keep_environments_of_one_class_together():
    def splits(environments, numbers, hold_out=0.3):
        rows = [
            {"env_id": f"env_{e}", "env_class_name": f"System{e // 2}", "env_class_code": ""}
            for e in environments
        ]
        scenarios = [
            {"env_id": f"env_{e}", "task_id": f"env_{e}-task_{n}", "task": "Do."}
            | {"checklist_with_func": [{"check_func": ""}]}
            for n in numbers
            for e in environments
        ]
        Path("all.json").write_text(json.dumps(rows + scenarios))
        settings = TaskSettings(environments="billing", variants=1, hold_out=hold_out)
        drafts = builtin_drafts(settings, Path())[: len(scenarios)]
        return {row["task_id"]: d.source for row, d in zip(scenarios, drafts, strict=True)}

    few, many = splits(range(20), [7, 2, 3]), splits(range(60), range(10))
    assert few.items() <= many.items()
    held_out = {int(name.split("/")[0][4:]) for name in many.values() if "evaluation" in name}
    assert 8 <= len(held_out) <= 28
    assert held_out == {number ^ 1 for number in held_out}
    named = splits(range(3), [0], "env_1").values()
    assert ["evaluation" in source for source in named] == [True, True, False]


def test_each_command_takes_its_own_split():
    flags = "--environments", "billing,rooms", "--variants", "4", "--hold-out", "rooms"
    out, _ = redraft(*MAKE, *flags)
    assert "evaluation: 4 tasks of 1 environment, held out whole: rooms." in out
    Path("skills.jsonl").write_text(json.dumps({"env_id": "billing", "skills": ["Look first."]}))
    resft = "synth", "resft", "tasks", "--skills", "skills.jsonl", "--seeds", "1", "--noise", "0"
    card = json.loads(redraft(*resft, "--json")[0])
    assert card["training_sources"] == ["billing/whole-resft"]
    (played,) = tasks_for(
        [Path("tasks")], None, OrpoSettings(base_model="m", batch_size=8)
    ).tracks.values()
    assert played.split == "orpo"
    (result,) = json.loads(redraft("eval", "tasks", "--model", "rule-based", "--json")[0])[
        "results"
    ]
    assert (result["cases"], "split" in str(result["warnings"])) == (4, False)
    refused = redraft(*MAKE, *flags[:-1], "billing", status=2)[1]
    assert "already holds other files" in refused


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        (["--hold-out", "room"], "Did you mean 'rooms'"),
        (["--hold-out", "1.5"], "a share from 0 to under 1"),
        (["--hold-out", "0.0001"], "holds out 0 of"),
        (["--split-shares", "orpo=1"], "goes with --hold-out"),
        (["--hold-out", "rooms", "--split-shares", "evaluation=1"], "takes no share"),
        (["--hold-out", "rooms", "--split-shares", "mining=0"], "mining needs a share"),
    ],
)
def test_a_split_that_cannot_be_made_is_refused(flags, said):
    assert said in redraft(*MAKE, *flags, status=2)[1]


@pytest.mark.parametrize(
    ("trained_on", "evaluated_on", "is_shared"),
    [
        ("a/whole-orpo", "a/evaluation", True),
        ("a/mining", "a/whole-evaluation", True),
        ("a/whole-resft", "a/whole-evaluation", True),
        ("a", "a/whole-evaluation", True),
        ("org/a", "org/a/whole-evaluation", True),
        ("a/whole-orpo", "a", True),
        ("a/mining", "a/whole-selection", True),
        ("a/whole-resft", "a/whole-selection", False),
        ("a/whole-resft", "b/whole-evaluation", False),
        ("a/mining", "a/evaluation", False),
    ],
)
def test_tasks_that_were_split_in_another_way_are_not_held_out(trained_on, evaluated_on, is_shared):
    assert bool(shared_sources([trained_on], [evaluated_on])) == is_shared
