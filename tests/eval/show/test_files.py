import asyncio
import csv
import io
import json
import re
import sys
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

import support
from in_process import redraft
from redraft_core.base.console import printable
from redraft_core.base.errors import Failure
from redraft_core.chat.messages import Message
from redraft_core.chat.replies import Reply
from redraft_eval.show import sheets
from simulated_runs import scripted_run
from support import NumberTask, submit
from trajectories import DATA, build, play, rows

HOSTILE = "=1+1;@A1 <img src=x> [a](http://b.example) *c* `d` | [red]$x_$\x1b[2J"
# Its children share the wandb process that it starts, in another folder than theirs.
USES_WANDB = """
import contextlib, subprocess, sys, wandb
with contextlib.chdir("runs"):
    wandb.setup()
sys.exit(subprocess.call(sys.argv[1:]))
"""


def test_a_run_in_progress_is_reported_and_names_stay_text_everywhere():
    answers = "1 10", "2 20", OSError("full")
    with pytest.raises(OSError, match="full"):
        asyncio.run(scripted_run("1", *answers, model=HOSTILE, tasks=["-2+3", "b"]))
    printed, _ = redraft("report", "runs/1")
    folder, shown = Path("runs/1"), HOSTILE.replace("\x1b", "?")
    assert f"{shown}: 1 unfinished case left out" in printed
    assert "read off one long run" in printed
    html = MarkdownIt("commonmark").enable("table").render((folder / "report.md").read_text())
    assert html.count("<img") == 1
    assert not any(tag in html for tag in ("<a ", "<em>", "<code>"))
    assert f'left">{shown.replace("<", "&lt;").replace(">", "&gt;")}</td>' in html
    (first, second) = csv.DictReader((folder / "cases.csv").open())
    assert (first["task"], first["score"], second["score"]) == ("'-2+3", "10.0", "20.0")
    assert first["model"].startswith("'=1+1;'@A1 ")
    curve = list(csv.DictReader((folder / "report.csv").open()))
    assert [(row["rounds"], row["tokens"]) for row in curve] == [("1", "15"), ("2", "30")]
    assert (folder / "curve.png").read_bytes().startswith(b"\x89PNG")
    for name in "curve.svg", "report.html":
        assert "Round budget" in (text := (folder / name).read_text())
        assert "<img" not in text


def test_private_questions_enter_a_report_only_while_they_are_asked_for():
    class Private(NumberTask):
        brief = "The secret question."

        def __init__(self, *given):
            super().__init__(*given)
            self.info.is_private = True

    def holders():
        files = filter(Path.is_file, Path("out").rglob("*"))
        return [path.parent.name for path in files if b"secret" in path.read_bytes()]

    musing = Reply(Message("assistant", "A secret."))
    answers = "1 10 secret", musing, Failure("endpoint", "it refused the secret question")
    asyncio.run(scripted_run("1", *answers, tasks=[Private()]))
    assert "secret" not in "".join(redraft("report", "runs", "--save-path", "out"))
    assert holders() == []
    redraft("report", "runs", "--save-path", "out", "--transcripts", "all")
    assert (holders(), Path("out/transcripts/PRIVATE.txt").exists()) == (["transcripts"], True)
    redraft("report", "runs", "--save-path", "out")
    assert (holders(), list(Path("out/transcripts").iterdir())) == ([], [])


def test_a_controls_transcript_says_that_its_feedback_was_withheld():
    asyncio.run(scripted_run("1", "1 10", "2 20", tasks="a", control="blind"))
    redraft("report", "runs/1")
    (transcript,) = Path("runs/1/transcripts").glob("*.js")
    assert "Under blind, the agent could not use the feedback." in transcript.read_text()


def test_no_transcript_is_written_through_a_link():
    asyncio.run(scripted_run("1", "1 40", tasks="a", rounds=1))
    Path("mine").mkdir()
    Path("runs/1/transcripts").symlink_to(Path("mine").resolve())
    assert "is a link" in redraft("report", "runs/1", status=2)[1]
    assert not any(Path("mine").iterdir())


@pytest.mark.parametrize("parent", [(), (sys.executable, "-c", USES_WANDB)], ids=["alone", "child"])
def test_figures_go_to_wandb_only_when_asked(parent):
    asyncio.run(scripted_run("1", "1 10", "2 30", "1 30", "2 50"))
    offline = {"WANDB_MODE": "offline", "WANDB_ERROR_REPORTING": "false"}
    redraft("report", "runs", env=offline)
    assert not any(Path().rglob("*.wandb"))
    support.redraft("report", "runs", "--wandb-project", "mine", env=offline, through=parent)
    (path,) = Path("runs").rglob("*.wandb")
    assert re.findall(rb"score\x82\x01.([\d.]+)", path.read_bytes())[:2] == [b"20", b"40"]


def test_a_lone_point_gets_no_plot_and_loads_no_numerical_library():
    asyncio.run(scripted_run("1", "1 40", tasks="a", rounds=1))
    Path("runs/curve.png").write_text("An earlier report's.")
    printed, imports = support.redraft("report", "runs", env={"PYTHONPROFILEIMPORTTIME": "1"})
    assert "One task is too few for an interval." in printed
    assert "redraft_eval.show.page" in imports
    assert not re.findall(r"\| +(numpy|scipy|pandas|PIL|sklearn|statsmodels)\b", imports)
    assert not re.findall(r"redraft_tasks\.families\.\w+\.(report|task)\b", imports)
    assert not list(Path("runs").glob("curve.*"))
    page = Path("runs/report.html").read_text()
    assert ("<figure" in page, "40.0" in page) == (False, True)


def test_a_dataset_with_rows_added_by_hand_is_shown_and_a_damaged_one_is_named():
    asyncio.run(play(submit("1 50"), rounds=1))
    build()
    (row,) = rows()

    def report_with(added, **options):
        (DATA / "train.jsonl").write_text(f"{json.dumps(row)}\n{json.dumps(added)}\n")
        return redraft("report", DATA, **options)[1]

    report_with({"messages": row["messages"], "origin": None})
    assert '"name":"row 2"' in (DATA / "report.html").read_text()
    assert "line 2" in report_with(row | {"reasons": 3}, status=2)


NAMES = st.text() | st.text("ab1 .:/@w=+-;\t\n\"'<>[]()*_`|\\&#!~$")


@given(NAMES)
def test_any_name_stays_plain_text_in_markdown(name):
    parts = MarkdownIt("commonmark").parse(sheets._list([f"{name}: 1 case."]))
    assert [part.type for part in parts if part.type.endswith("_open")] == [
        *("bullet_list_open", "list_item_open", "paragraph_open")
    ]
    (line,) = (part for part in parts if part.children)
    assert [(part.type, part.content) for part in line.children] == [
        ("text", " ".join(printable(f"{name}: 1 case.").split()))
    ]


@given(NAMES)
def test_no_name_begins_a_formula_in_a_sheet(name):
    text = sheets.as_csv([{"name": name, "score": -1.5}])
    _, (cell, score) = csv.reader(io.StringIO(text))
    assert (cell.replace("'", ""), score) == (printable(name).replace("'", ""), "-1.5")
    assert not any(part.lstrip(' "')[:1] in [*"=+-@"] for part in re.split("[;\t\n]", cell))
