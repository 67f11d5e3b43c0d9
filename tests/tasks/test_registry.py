"""Families and tracks are known only through the registry."""

import json
import re
from pathlib import Path
from types import SimpleNamespace

import pytest

from coding import write_problem
from in_process import redraft
from redraft.recipes.plans import track_plan
from redraft.recipes.recipe import Recipe
from redraft_core.base.errors import UsageError
from redraft_core.chat.messages import Message
from redraft_core.settings.presets import load_preset
from redraft_synth.dataset.settings import DatasetSettings
from redraft_tasks import registry
from redraft_tasks.contamination.benchmarks import Benchmarks
from redraft_tasks.families import research
from redraft_tasks.family import Track, TrackSpec
from redraft_tasks.folders.finding import folder_track
from redraft_tasks.registry import FAMILIES, TRACKS, all_specs, family_named, family_of
from redraft_tasks.settings import RunSettings
from redraft_tasks.tracks import benchmark_of, find_track
from research import QUESTION, finishing
from scripted import write_scripted
from support import ROOT, write_files, write_task
from tool_tasks import write_counter

TRIAL = """
from redraft_core.store.outcomes import Verdict
from redraft_tasks.families.research.scoring import Scoring
from redraft_tasks.families.research.sets import Benchmark


class Nearness(Scoring):
    rule = "nearness"

    async def grade(self, question, answer, ask):
        error = abs(int(answer) - int(question.gold))
        return Verdict("ok", max(0, 100 - error), "error", error)


SPEC = Benchmark(
    "years",
    "When things happened, by nearness.",
    size=1,
    repository="someone/years",
    file="years.csv",
    scoring=Nearness,
    metrics=lambda run: {"nearness": max(run.scores(run.budget).values())},
    needs_judge=False,
    prompt="Give the year alone. {question}",
    defaults={"plausible_at": 7},
    fetched="by name",
)
"""


def test_a_new_track_is_one_module_and_one_registry_line(monkeypatch, endpoint, web):
    module = write_files(Path("new"), {"years.py": TRIAL}).absolute()
    monkeypatch.setattr(research, "__path__", [*research.__path__, str(module)])
    monkeypatch.setitem(TRACKS, "years", "research.years:SPEC")
    assert "When things happened" in redraft("list")[0]

    web.get = lambda path: (200, f"question,answer\n{QUESTION},1900\n")
    redraft("download", "years", env={"HF_ENDPOINT": web.address})
    assert web.gets[0][0] == "/datasets/someone/years/resolve/main/years.csv"

    endpoint.respond = lambda body: finishing("1910", 99)
    write_files(Path("corpus"), {"ferry.md": "It was built in 1900."})
    flags = "--model", "m", "--base-url", endpoint.url, "--corpus", "corpus", "--save-path", "run"
    for command in ("eval", "years", *flags), ("regrade", "run"), ("report", "run"):
        (result,) = json.loads(redraft(*command, "--json")[0])["results"]
        assert (result["score"], result["research"]) == (90, {"nearness": 90})
    assert f"Give the year alone. {QUESTION}" in str(endpoint.bodies[-1])

    recipe = Recipe.parse(load_preset("recipes", "tiny") | {"tracks": {"years": {}}})
    assert track_plan(recipe)["years"][0].plausible_at == 7
    assert "years 0" in Benchmarks(DatasetSettings()).by_text([Message("user", QUESTION)])
    assert "years" in redraft("synth", "dataset", "run", "--save-path", "rows", status=2)[1]


def add_track(monkeypatch, family, **facts):
    class Own(TrackSpec):
        def load(self, data, settings, runs):
            if family == "custom":
                return Track(self.name, family_named(family), rows=["a"], spec=self)
            return folder_track(data, settings, spec=self)

    Own.family = family
    monkeypatch.setattr(research, "OWN", Own("own", "", **facts), raising=False)
    monkeypatch.setitem(TRACKS, "own", "research:OWN")
    monkeypatch.setattr(registry, "_load", registry._load.__wrapped__)


@pytest.mark.parametrize(
    ("family", "write", "file"),
    [
        ("scripted", write_scripted, "description.md"),
        ("problem", write_problem, "statement.txt"),
        ("table", write_task, "prepared/public/description.md"),
        ("tools", write_counter, None),
    ],
)
def test_a_benchmark_of_folders_needs_only_load_to_be_checked(monkeypatch, family, write, file):
    add_track(monkeypatch, family, is_benchmark=True)
    assert Benchmarks(DatasetSettings()).checked["own"] == "not at hand"
    text = (
        "Find the square root of each prime below ninety, to twelve decimal places, by bisection."
    )
    folder = Path("data/own/first")
    write(folder, **({} if file else {"request": text, "source": "Roots"}))
    write_files(folder, {file: text} if file else {})
    benchmarks = Benchmarks(DatasetSettings())
    assert benchmarks.checked["own"] == "1 item"
    assert benchmarks.by_text([Message("user", text)]).startswith("own first, by its text")
    source = family_named(family).source_of(folder)
    assert benchmarks.by_name("renamed", source) == "own first, by id or source"


def test_a_benchmark_whose_texts_are_unknown_is_not_passed_over(monkeypatch):
    add_track(monkeypatch, "custom", is_benchmark=True)
    write_files(Path("data/own"), {"rows.csv": "a"})
    with pytest.raises(UsageError, match="Give Own a method `benchmark_items`"):
        Benchmarks(DatasetSettings())


@pytest.mark.parametrize(
    ("fetched", "step"), [(None, "Put the tasks there"), ("by name", "Run `redraft download own`")]
)
def test_a_track_without_its_data_says_how_to_give_it(monkeypatch, fetched, step):
    add_track(monkeypatch, "scripted", fetched=fetched)
    with pytest.raises(UsageError, match=f"data/own holds no task.* {step}, or .* --data-path"):
        find_track("own", RunSettings())
    write_problem("data/own/a")
    with pytest.raises(
        UsageError, match=r"kind 'problem', and own takes only 'scripted'.*data-path"
    ):
        find_track("own", RunSettings())


def test_a_benchmark_is_known_under_each_of_its_conditions(monkeypatch):
    bills = TrackSpec("bills", "Tool tasks.", is_benchmark=True)
    monkeypatch.setattr("redraft_tasks.tracks.spec_named", {"bills": bills}.get)
    for track in "bills", "bills+tool-noise":
        assert benchmark_of(SimpleNamespace(track=track, family="tools")) == "bills"


def test_the_registry_has_each_under_its_own_name():
    assert [family_named(name).name for name in FAMILIES] == list(FAMILIES)
    assert [spec.name for spec in all_specs().values()] == list(TRACKS)
    assert {spec.family for spec in all_specs().values()} <= FAMILIES.keys()


@pytest.mark.parametrize(
    ("name", "files", "family"),
    [
        ("leaf-classification", "prepared/a", "competition"),
        ("leaf-classification", "prepared/a task.yaml", "table"),
        ("task", "prepared/a config.yaml", "table"),
        ("task", "config.yaml task.yaml tools.json", "problem"),
        ("task", "task.yaml tools.json", "tools"),
        ("task", "task.yaml", "scripted"),
        ("task", "tools.json", None),
    ],
)
def test_a_folder_belongs_to_the_first_family_that_recognises_it(name, files, family):
    found = family_of(write_files(Path(name), dict.fromkeys(files.split(), "")))
    assert (found and found.name) == family


def test_only_a_familys_own_code_asks_which_family_or_track_it_has():
    names = [*FAMILIES, *TRACKS]
    quoted = "|".join(f'"{name}"' for name in names)
    constants = "|".join(name.upper().replace("-", "_") for name in names)
    named = rf"(?:{quoted}|\b(?:{constants})\b(?!\.))"
    asks = re.compile(
        rf"\.family(\.name)? (==|!=|in|not in) [^a-z]|isinstance\([\w.]+, [A-Z]\w*Task\)"
        rf"|(family|kind|track|name)s?\)? (==|!=|in|not in) [({{]?{named}"
        rf"|{named} (not )?in \w*(famil|kind|track|names)"
    )
    packages = "redraft", "core", "tasks", "graders", "synth", "train", "eval", "serving"
    exempt = ROOT / "tasks/redraft_tasks/families", ROOT / "synth/redraft_synth/reflex"
    found = [
        f"{file.relative_to(ROOT)}: {line.strip()}"
        for package in packages
        for file in (ROOT / package).rglob("*.py")
        if not any(map(file.is_relative_to, exempt))
        for line in file.read_text().splitlines()
        if asks.search(line)
    ]
    assert found == []
