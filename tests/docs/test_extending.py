"""Makes the changes of docs/develop/extending.md in a copy of the source, and runs its commands."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from markdown_it import MarkdownIt

from redraft_tasks.settings import RunSettings
from redraft_train.base_models import RANDOM_MODEL, find_base
from support import ROOT, calling, write_files

PACKAGES = "redraft", "synth", "train", "serving", "eval", "tasks", "graders", "core"


def apply_diff(text):
    head, _, hunks = text.partition("\n")
    file = Path(head.removeprefix("--- "))
    for hunk in hunks.split("@@\n"):
        lines = hunk.splitlines(keepends=True)
        old, new = ("".join(line[1:] for line in lines if line[0] != other) for other in "+-")
        assert file.read_text().count(old) == 1
        file.write_text(file.read_text().replace(old, new))


def follow(page, environment):
    """Returns what the commands printed, by the heading that they stand under."""
    printed, tokens = {}, MarkdownIt().parse(page.read_text())
    for place, token in enumerate(tokens):
        if token.type == "heading_open":
            heading = tokens[place + 1].content
        elif token.info == "python":
            write_files(Path(), {re.match("# (.+)", token.content)[1]: token.content})
        elif token.info == "diff":
            apply_diff(token.content)
        elif token.info == "sh":
            command = ["bash", "-ec", token.content]
            done = subprocess.run(command, env=environment, capture_output=True, text=True)
            assert done.returncode == 0, done.stderr
            printed[heading] = done.stdout + done.stderr
    return printed


def result_of(run):
    (result,) = json.loads(Path(run, "report.json").read_text())["results"]
    return result


def respond(body):
    tools = {tool["function"]["name"] for tool in body.get("tools", ())}
    if "search" in tools:
        return calling(("finish", {"answer": "heron", "evidences": [], "confidence": 99}))
    return calling(("submit", {"path": "solution.py"} if "bash" in tools else {"guess": "4"}))


def test_each_example_works(endpoint):
    for folder in *PACKAGES, "configs", "examples":
        shutil.copytree(ROOT / folder, folder)
    endpoint.respond = respond
    environment = os.environ | {
        "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
        "PYTHONPATH": ":".join(map(os.path.abspath, PACKAGES)),
        "MODEL": "mock",
        "URL": endpoint.url,
        "CHECKPOINT": str(find_base(RANDOM_MODEL)),
    }
    printed = follow(ROOT / "docs/develop/extending.md", environment)

    def run(command):
        done = subprocess.run(command, shell=True, env=environment, capture_output=True, text=True)
        return done.stdout + done.stderr

    assert "Predict how far a ball flies." in printed["A track"]
    throws = result_of("runs/throws")
    assert [point["rounds"] for point in throws["curve"]] == [1, 2]
    assert throws["score"] == pytest.approx(13.3, abs=0.05)
    assert "a run of the benchmark throws" in run("redraft synth dataset runs/throws")
    shutil.copytree("data/throws/ball", "copies/renamed")
    run("redraft eval copies --rounds 1 --model $MODEL --base-url $URL --save-path runs/copies")
    said = run("redraft synth dataset runs/copies --train-on everything --save-path rows")
    assert "1 benchmark_overlap (renamed: throws ball" in said

    assert result_of("runs/ferries")["score"] == pytest.approx(100 / 3, abs=0.01)

    extended = result_of("runs/squares")
    assert (extended["cases"], extended["score"], extended["exact"]) == (4, 95, 1)

    assert result_of("runs/mirror")["score"] == 4
    flags = run("redraft eval --help-all")
    own = flags.partition("─ Guessing ─")[2].partition("╰")[0]
    assert re.findall(r"--[\w.-]+", own) == ["--mirror"]
    assert "Other roles" in flags
    keys = run("python -c 'from redraft_tasks.settings import *; print(*RunSettings.model_fields)'")
    assert [key for key in keys.split() if key != "from_best"] == [
        *RunSettings.model_fields,
        "mirror",
    ]

    last_words = [body["messages"][-1]["content"] for body in endpoint.bodies]
    assert last_words.count("Your best so far: 4. Higher.") == 6
    assert result_of("runs/from-best")["score"] == pytest.approx((97 + 100 + 95) / 3, abs=0.01)

    assert "square-5 ended after 2 rounds" in printed["An executor"]
    assert "a rule that halves the range" in printed["An executor"]
    assert result_of("runs/bisector")["exact"] == 10

    assert re.search(r"It read \d+ tokens", printed["An engine"])
    (manifest,) = Path("runs/plain").rglob("run.json")
    assert json.loads(manifest.read_text())["origin"]["serving"]["engine"] == "plain"

    task = Path("tasks/redraft_tasks/families/guessing/task.py")
    again = "redraft eval squares --n 5 --model $MODEL --base-url $URL --save-path runs/squares"
    task.write_text(task.read_text().replace("GRADING_VERSION = 1", "GRADING_VERSION = 20"))
    assert "data of task squares/square-1 changed" in run(again)
