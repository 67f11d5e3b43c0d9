"""Agent-Reflex's Overall, on a stand-in for the five harnesses and with two tasks a category."""

import csv
import json
import random
import sys
from pathlib import Path
from statistics import fmean

import pytest

from redraft.cli import app
from redraft_core.base.errors import Failure
from redraft_core.base.intervals import mean_of, stratified
from redraft_eval.analysis.overall import BENCHMARKS
from redraft_eval.analysis.published import published_overalls
from redraft_tasks.families.harness.catalogue import harness_named
from support import STAND_INS, completion, write_files

RIGHT = "delivery", "airline", "retail", "multi_turn_base", "agent_multi_step", "single_call"
FIGURES = {"vitabench": 25, "tau2": 200 / 3, "bfcl": 7.5, "acebench": 40, "toolsandbox": 34}
"""Of a model that solves those categories, by each benchmark's own weights."""


@pytest.fixture
def evaluate(endpoint, capsys, monkeypatch, tmp_path):
    program = f"CODE={tmp_path}/bin/python exec {sys.executable} {STAND_INS}/stand_in_harness.py"
    write_files(tmp_path, {"bin/python": f'#!/bin/sh\n{program} "$@"\n'})
    (tmp_path / "bin/python").chmod(0o755)
    monkeypatch.setenv("SERPAPI_API_KEY", "unused")
    for spec in map(harness_named, BENCHMARKS):
        monkeypatch.setenv(spec.variable, str(tmp_path))
        for category in spec.sizes:
            monkeypatch.setitem(spec.sizes, category, 2)

    def respond(body):
        task = body["messages"][0]["content"]
        if body["model"] == "down" and task == "retail_0":
            return 500, "down"
        is_right = body["model"] == "best" or task.startswith(RIGHT)
        right = "100" if task.startswith(tuple(harness_named("vitabench").sizes)) else "right"
        return completion("[]" if body["model"] == "judge" else right if is_right else "no")

    def run(tracks, folder, model="m", flags=""):
        flags += f" --model {model} --base-url {endpoint.url} --retries 0 --backend none --n 2"
        flags += " --roles.user.model user" * ("user" not in flags and tracks != "bfcl")
        if "tau2" in tracks or "vitabench" in tracks:
            flags += f" --judge-model judge --judge-base-url {endpoint.url}"
        app(f"eval {tracks} {flags} --save-path {folder} --json".split())
        return json.loads(capsys.readouterr().out)

    endpoint.respond = respond
    return run


@pytest.fixture
def report(capsys):
    def run(*words):
        capsys.readouterr()
        app(["report", *words, "--transcripts", "none", "--save-path", "both"])
        return capsys.readouterr().out, json.loads(Path("both/report.json").read_text())["overall"]

    return run


def rows(path):
    with Path(path).open() as file:
        return list(csv.DictReader(file))


def test_it_is_the_mean_of_five_official_figures_from_any_runs(evaluate, report):
    (partial,) = evaluate("tau2 bfcl", "first")["overall"]
    assert (partial["score"], [*partial["benchmarks"]]) == (None, ["tau2", "bfcl"])
    assert partial["missing"] == dict.fromkeys(FIGURES.keys() - {"tau2", "bfcl"}, "no clean run")
    evaluate("vitabench acebench toolsandbox", "second")

    printed, (overall,) = report("first", "second")
    scores = {track: each["score"] for track, each in overall["benchmarks"].items()}
    assert scores == pytest.approx(FIGURES)
    assert overall["interval"][0] < overall["score"] < overall["interval"][1]
    assert overall["score"] == pytest.approx(fmean(FIGURES.values()))
    ours, *theirs = rows("both/overall.csv")
    assert (ours["published_by"], float(ours["overall"])) == ("", pytest.approx(overall["score"]))
    assert all("2610.17953" in row["published_by"] for row in theirs)
    for text in printed, *(Path(f"both/report.{kind}").read_text() for kind in ("md", "html")):
        assert all(each in text for each in ("34.6", "Agent-Reflex†", "58.6", "not measured alike"))
        assert "Published: 672227c, user gpt-4.1" in text
        assert "Here: stand-in 1, user user, judge judge" in text


@pytest.mark.slow
def test_subsets_noise_and_a_limit_never_pass_for_it(evaluate, report):
    assert evaluate("bfcl", "part", flags="--tasks parallel")["overall"] == []
    noisy = evaluate("tau2", "noisy", flags="--noise 0.5 --conditions tool-noise")
    (limited,) = evaluate("acebench", "limited", flags="--max-replies 1")["results"]
    assert [each["track"] for each in noisy["results"]] == ["tau2+tool-noise"]
    assert (limited["track"], limited["score"]) == ("acebench-limited", 0)
    printed, (overall,) = report("part", "noisy", "limited")
    assert (overall["score"], overall["benchmarks"]) == (None, {})
    assert "tau2 (no clean run), bfcl (a subset), acebench (cut short by --max-replies)" in printed
    assert "Published" not in printed


@pytest.mark.slow
def test_models_are_paired_and_failures_count(evaluate, report):
    everything = " ".join(BENCHMARKS)
    evaluate(everything, "m")
    evaluate(everything, "best", "best", "--roles.user.model other")
    with pytest.raises(Failure):
        evaluate(everything, "down", "down")
    printed, (first, best, down) = report("m", "best", "down")
    (gap,) = best["differences"]
    assert (gap["points"], gap["is_clear"]) == (pytest.approx(100 - first["score"]), True)
    assert "best against m: +65.4, higher" in printed
    assert "not run as m was on tau2, in its user" in best["warnings"]
    gap = down["differences"][0]
    assert (gap["points"], gap["failed"]) == (pytest.approx(-100 / 2 / 3 / 5), 1)
    gap = down["differences"][1]
    assert gap["widest_interval"][1] > gap["interval"][1]
    assert "not official, with 1 failed case" in down["warnings"][0]
    assert sum(row["track"] == "overall" for row in rows("both/differences.csv")) == 3


@pytest.mark.slow
def test_failures_are_named_also_without_an_overall(evaluate, report):
    with pytest.raises(Failure):
        evaluate("tau2", "down", "down")
    assert "down: not official, with 1 failed case" in report("down")[0]


@pytest.mark.slow
def test_no_difference_is_taken_if_a_release_has_renamed_a_task(evaluate, report):
    for model in "m", "best":
        evaluate(" ".join(BENCHMARKS), model, model)
    (manifest,) = (p for p in Path("best").rglob("run.json") if "retail_0" in p.read_text())
    manifest.write_text(manifest.read_text().replace('"retail_0"', '"retail_9"'))
    (case,) = Path("best").rglob("retail_0")
    case.rename(case.with_name("retail_9"))
    _, best = report("m", "best")[1]
    assert (best["score"], best["differences"]) == (pytest.approx(100), [])
    assert "not compared with m, whose tasks hold other data" in best["warnings"]


@pytest.mark.slow
def test_runs_under_one_name_are_not_mixed(evaluate, report):
    for folder in "one", "two":
        evaluate(" ".join(BENCHMARKS), folder)
    one, two = report("one", "two")[1]
    assert {Path(each["run"]).parent.name for each in two["benchmarks"].values()} == {"two"}
    assert [(gap["against"], gap["points"]) for gap in two["differences"]] == [(one["label"], 0)]

    for folder in "a", "b":
        evaluate("bfcl", folder)
    (overall,) = report("a", "b", "one/tau2")[1]
    assert overall["missing"]["bfcl"] == "2 whole runs, so name only one"


def test_each_published_overall_is_the_mean_of_its_row():
    for row in published_overalls():
        assert fmean(row.benchmarks.values()) == pytest.approx(row.score, abs=0.051)


@pytest.mark.slow
def test_its_interval_covers_the_truth():
    """Simulated. Variants share a source's chance of success, which itself varies widely.

    For speed, no category has more than 155 tasks.
    """
    rates = dict(zip(BENCHMARKS, (0.15, 0.6, 0.5, 0.75, 0.8), strict=True))
    variants = {"memory": 31, "agent_": 4, "single_call": 4, "multi_call": 2}
    draws, covered, trials = random.Random(0), 0, 500
    for _ in range(trials):
        figures = []
        for track, rate in rates.items():
            spec, values, sources, strata = harness_named(track), [], [], []
            for category, weight in spec.weights().items():
                each = next((n for start, n in variants.items() if category.startswith(start)), 1)
                for n in range(min(spec.sizes[category], 155) if weight else 0):
                    if n % each == 0:
                        chance = draws.betavariate(2 * rate, 2 * (1 - rate))
                    values.append(100 * (draws.random() < chance))
                    sources.append(f"{category} {n // each}")
                    strata.append(category)
            figures.append(stratified(values, sources, strata, spec.weights()))
        low, high = mean_of(figures)[1]
        covered += low <= 100 * fmean(rates.values()) <= high
    print(f"{covered} of {trials}, the last {high - low:.1f} wide")
    assert covered > 0.92 * trials
