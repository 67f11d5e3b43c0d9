"""Nodes without a network: staging, and stages run one by one."""

import asyncio
import json
import os
import zipfile
from pathlib import Path

import pytest

import support
from in_process import redraft
from isolated import isolated
from redraft_core.base.errors import UsageError
from redraft_core.sandbox.base import Access
from redraft_core.store.checkpoint import locate_model, stage_model
from redraft_synth.sources.collections import COLLECTIONS
from redraft_tasks.folders.resources import TaskResources
from redraft_tasks.settings import RunSettings
from scripted import write_scripted

SMALL = """
extends: tiny
train_tasks: {tables: [iris], variants: 3}
train: {epochs: 1, batch_size: 2}
eval: {controls: [], rounds: 1, max_output_tokens: 8}
"""


@pytest.mark.slow
@isolated
def test_the_tiny_recipe_finishes_without_a_network_and_trains_on_two_nodes(monkeypatch):
    monkeypatch.delenv("HF_HUB_OFFLINE")
    Path("small.yaml").write_text(SMALL)
    redraft("download", "--recipe", "small.yaml")
    run = "run", "small.yaml", "--save-path", "out"
    assert "needs the stage tasks" in redraft(*run, "--stage", "dataset", status=2)[1]
    redraft(*run, "--until", "rollouts")
    more = "--set", "rollouts.seeds=2"
    assert "needs the stage rollouts" in redraft(*run, *more, "--stage", "dataset", status=2)[1]
    assert "== rollouts" not in redraft(*run, "--stage", "dataset")[1]

    nodes = *run, "--stage", "train", "--nodes", 2, "--main-address", "127.0.0.1:29500"
    second = support.start(*nodes, "--node-rank", 1)
    redraft(*nodes)
    assert second.wait() == 0
    assert json.loads(Path("out/checkpoint/job.json").read_text())["ranks"] == 2

    results = json.loads(redraft(*run, "--json")[0])["results"]
    assert [(r["model"], r["cases"], r["failed"]) for r in results] == [
        ("base", 2, 0),
        ("tuned", 2, 0),
    ]


def test_a_recipes_download_names_its_weights_tracks_and_supplies():
    wanted = "--set", "tracks.mle-lite.packages=timm", "--set", "tracks.hle=false"
    plans = json.loads(redraft("download", "--recipe", "arex2-27b", *wanted, "--dry-run")[0])
    *named, supplies = plans
    collections = [name for name in named if plans[name]["kind"] == "collection"]
    assert {*collections} == COLLECTIONS.keys() - {"job-shop"}
    assert named[: -len(collections)] == [
        "Qwen/Qwen3.8-27B",
        "frontier-cs",
        "mle-lite",
        "browsecomp",
        "gaia",
        "deepsearchqa",
    ]
    assert plans[supplies]["packages"] == ["timm"]


@pytest.mark.parametrize(
    ("recipe", "role"),
    [
        ("arex2-27b", "tracks.hle.roles.judge"),
        ("agent-reflex-8b", "rollouts.roles.user"),
        ("agent-reflex-8b", "eval.roles.user"),
        ("agent-reflex-8b", "orpo.rollouts.roles.user"),
        ("agent-reflex-8b", "mining.analyzer"),
        ("agent-reflex-8b", "resft.analyzer"),
        ("agent-reflex-8b", "dataset.reviewer"),
    ],
)
def test_a_recipes_download_includes_the_checkpoint_of_any_role(recipe, role):
    words = "download", "--recipe", recipe, "--set", f"{role}.checkpoint=owner/model", "--dry-run"
    words += ("--set", "rollouts.user_noise=plain") if role == "rollouts.roles.user" else ()
    assert json.loads(redraft(*words)[0])["owner/model"] == {"kind": "weights"}


def test_the_hub_is_never_asked_for_staged_weights(monkeypatch):
    asked, snapshot = [], Path("snapshot").absolute()
    snapshot.mkdir()
    (snapshot / "config.json").write_text("{}")
    monkeypatch.setenv("XDG_CACHE_HOME", str(Path.cwd()))
    monkeypatch.setattr(
        "huggingface_hub.snapshot_download", lambda name, **_: asked.append(name) or snapshot
    )
    assert stage_model("some/model") == stage_model("some/model") == locate_model("some/model")
    assert asked == ["some/model"]


def write_wheel(version):
    with zipfile.ZipFile(f"throwkit-{version}-py3-none-any.whl", "w") as wheel:
        about = f"throwkit-{version}.dist-info"
        wheel.writestr("throwkit.py", f"VERSION = {version}")
        wheel.writestr(
            f"{about}/METADATA", f"Metadata-Version: 2.1\nName: throwkit\nVersion: {version}"
        )
        wheel.writestr(
            f"{about}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any"
        )
        wheel.writestr(f"{about}/RECORD", "")


def test_staged_packages_are_told_of_usable_read_only_and_part_of_the_experiment():
    async def use(**given):
        async with TaskResources(RunSettings(packages="throwkit>=1,<3", **given)) as resources:
            task, workspaces = await resources.task(folder), resources.workspaces
            command = (
                "python -c 'import throwkit as t; print(t.VERSION)'; touch /supplies/packages/x"
            )
            return task, (await workspaces.execute(command, workspaces.limits, Access())).text

    folder, local = write_scripted("task"), {"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": str(Path.cwd())}
    with pytest.raises(UsageError, match="have not been downloaded"):
        asyncio.run(use())
    staging = "download", "--set", "packages=throwkit>=1,<3"
    assert "needs a wheel" in support.redraft(*staging, env=local, status=1)[1]
    write_wheel(1)
    umask = os.umask(0o077)
    support.redraft(*staging, env=local)
    os.umask(umask)
    task, said = asyncio.run(use())
    assert "GiB. Also installed: throwkit>=1,<3." in task.brief
    assert said.startswith("1\n")
    assert "Read-only file system" in said
    write_wheel(2)
    support.redraft(*staging, "--data-root", "later", env=local)
    assert asyncio.run(use(data_root="later"))[0].info.image != task.info.image


@pytest.mark.parametrize(
    "typed",
    ["-r x.txt", "./folder", "a @ https://u:key@host/a.whl", "a;b", "a;os_name=='nt'", "a===./x"],
)
def test_packages_are_names_alone(typed):
    assert RunSettings(packages="b[x,y] >= 1, <2, a").packages == ("a", "b[x,y]>=1,<2")
    with pytest.raises(UsageError, match="no paths or URLs"):
        RunSettings.parse({"packages": typed})
