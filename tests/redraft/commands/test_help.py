"""`--help` and `--help-all`."""

import json
import re
import shlex
import subprocess
import sys
from functools import cache
from pathlib import Path

import pytest

from in_process import redraft
from redraft.cli import app
from redraft.help.defaults import BY_TRACK, as_typed
from redraft.help.flags import flags_by_topic
from redraft.help.pages import PAGES
from surface import flags_by_command

EXAMPLES = Path(__file__).parents[3] / "examples"
MODEL = "--model m --base-url http://127.0.0.1:1/v1"
BY_KIND = r"\d+ for a \w+"
each_command = pytest.mark.parametrize("name", PAGES)


@cache
def shown(name, flag="--help"):
    return redraft(*name.split(), flag, env={"COLUMNS": "80"})[0]


def flags_of(name):
    topics = flags_by_topic(app.parse_commands(name.split())[1][-1], name)
    return [flag for flags in topics.values() for flag in flags]


def test_every_command_has_a_page():
    assert {f"redraft {name}" for name in PAGES} == flags_by_command().keys()


@pytest.mark.parametrize("name", ["", "synth", "train", *PAGES])
def test_help_fits_70_lines_of_80_columns(name):
    lines = shown(name).splitlines()
    assert len(lines) <= 70
    assert max(map(len, lines)) <= 80
    assert not any("…" in line for line in lines)


def test_commands_are_grouped_by_job():
    order = "Get started", "demo", "Solve your", " ask ", "Evaluate a", "report", "Train a model"
    assert sorted(order, key=shown("").index) == list(order)
    assert shown("synth", "--help-all") == shown("synth")


@each_command
def test_the_examples_parse_as_they_are_shown(name):
    text = shown(name).replace("\\\n", "").replace(" URL", " http://127.0.0.1:1/v1")
    examples = re.findall(r"(?m)^  redraft (.*)", text)
    assert len(examples) == len(PAGES[name].examples) > 0
    for words in map(shlex.split, examples):
        assert app.parse_commands(words)[0] == tuple(name.split())
        app.parse_args(words, exit_on_error=False, print_error=False)


@each_command
def test_help_all_has_every_flag_with_a_meaning(name):
    listed = set(re.findall(r"--[\w.-]+", shown(name, "--help-all")))
    # `--roles` and `--serve` are only given with a key after a dot.
    starts = {flag.rsplit(".", n)[0] for flag in listed for n in range(3)}
    taken = flags_by_command(app.parse_commands(name.split())[1][-1], name)[name]
    assert {flag for flag in taken if not re.search(r"[-.](no|empty)-", flag)} <= starts
    assert [flag.name for flag in flags_of(name) if not flag.meaning.endswith(".")] == []
    assert (f"redraft {name} --help-all" in shown(name)) == bool(PAGES[name].common)


def test_flags_that_do_not_apply_are_only_named():
    described, _, named = shown("ask", "--help-all").partition("do not apply here")
    assert "--replay" in described
    assert "--data-path" in named
    assert "--data-path" not in described


def test_a_flag_outside_the_short_help_is_suggested():
    assert "--compact-at" not in shown("eval")
    assert "--compact-at" in redraft("eval", "gaia", "--compat-at", "9", status=2)[1]


def wrong_defaults(name, line, part=None, kind=""):
    """The flags whose default in help is not what `--dry-run` resolves."""
    values = json.loads(redraft(*name.split(), *shlex.split(line), "--dry-run")[0])
    values = part(values) if part else values
    wrong = {}
    for flag in flags_of(name):
        key = flag.name.removeprefix("--").replace("-", "_")
        is_fixed = flag.is_used and flag.default != BY_TRACK and "Default:" not in flag.meaning
        if is_fixed and key in values and flag.name not in line and values[key] != {}:
            by_kind = dict(
                part.split(" for a ")[::-1] for part in re.findall(BY_KIND, flag.default)
            )
            if as_typed(values[key]) != by_kind.get(kind, flag.default.split(", or ")[0]):
                wrong[flag.name] = values[key]
    return wrong


def test_the_defaults_are_those_that_a_command_resolves():
    Path("sales.csv").write_text("a,sold\n" + "".join(f"{n},{n % 2}\n" for n in range(80)))
    folder = f"{EXAMPLES / 'folder'} --run true --metric seconds --minimize {MODEL}"
    assert wrong_defaults("solve", folder, kind="folder") == {}
    assert wrong_defaults("solve", f"sales.csv --target sold {MODEL}", kind="table") == {}
    assert wrong_defaults("ask", f"Why? --corpus {EXAMPLES / 'research/corpus'} {MODEL}") == {}
    for track in "frontier-cs", "mle-lite", "bfcl", EXAMPLES / "scripted":
        assert wrong_defaults("eval", f"{track} {MODEL}") == {}
    assert wrong_defaults("eval", f"gaia {MODEL}") == {"--profile": "refine-equal"}


def test_the_defaults_of_the_commands_for_tool_tasks_are_those_that_they_resolve():
    making = "synth tasks --builtin tools --environments billing --variants 4 --save-path tools"
    redraft(*making.split())
    Path("skills.jsonl").touch()
    assert wrong_defaults("synth experience", "tools", lambda values: values["policy"]) == {}
    resft = "tools --skills skills.jsonl"
    assert wrong_defaults("synth resft", resft, lambda values: values["policy"]) == {}
    mining = f"tools {MODEL} --analyzer.model rule-based"
    assert wrong_defaults("synth skills", mining, lambda values: values["teachers"]["policy"]) == {}


def test_code_keeps_its_backticks_where_no_colour_sets_it_apart():
    assert "`redraft list`" in shown("eval")


def test_a_command_loads_no_help():
    command = [sys.executable, "-X", "importtime", "-m", "redraft", "list"]
    assert "redraft.help" not in subprocess.run(command, capture_output=True, text=True).stderr
