"""Runs the commands of the README and the manual as a reader would, page by page.

A page's `sh` blocks run in order in one shell, with a scripted endpoint in place of `URL`. A block
of another language is saved if its first line is a comment with a file's name. On the line before
a block, `<!-- slow -->` leaves it to `make test-all`, and after `<!-- not run: REASON -->` its
commands are only parsed.
"""

import os
import re
import shlex
import shutil
import subprocess
import sys
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

import pytest
from markdown_it import MarkdownIt

from manual_model import respond
from redraft.cli import _with_replicas_joined, app
from support import ROOT

# The page on extending changes the source, and so has a test of its own.
PAGES = [ROOT / "README.md", *sorted({*ROOT.glob("docs/**/*.md")} - {*ROOT.glob("docs/develop/*")})]
MARK = re.compile(r"<!-- (slow|not run(?=: \w))(: .+)? -->")
NETWORK = re.compile(r"git clone|pip install|redraft download(?!.*--dry-run)")


@dataclass
class Block:
    script: str
    mark: str | None
    is_file: bool = False


def blocks_of(page):
    blocks = []
    for before, token in pairwise(MarkdownIt().parse(page.read_text())):
        mark = before.type == "html_block" and MARK.match(before.content)
        if token.info == "sh":
            blocks.append(Block(token.content, mark[1] if mark else None))
        elif token.type == "fence" and (name := re.match(r"# ([\w./-]+\.\w+)\n", token.content)):
            file, text = shlex.quote(name[1]), shlex.quote(token.content)
            blocks.append(
                Block(f"mkdir -p $(dirname {file}); printf %s {text} >{file}", None, True)
            )
    return blocks


def commands_of(script):
    """The words of each `redraft` command."""
    lines = script.replace("\\\n", " ")
    for command in re.findall(
        r"(?:^|[\s(/])redraft (?=[a-z-])(.+)", re.sub(r"(?m)^#.*", "", lines)
    ):
        words = shlex.split(command, comments=True)
        ends = [n for n, word in enumerate(words) if re.match(r"[|&;>]|2>", word)]
        yield words[: min(ends, default=None)]


def pages_to_run():
    for page in PAGES:
        name = str(page.relative_to(ROOT))
        marks = {block.mark for block in blocks_of(page) if not block.is_file}
        if None in marks:
            yield pytest.param(page, {None}, id=name)
        if "slow" in marks:
            yield pytest.param(page, {None, "slow"}, id=f"{name}-whole", marks=pytest.mark.slow)


def run(page, marks, endpoint):
    shutil.copytree(ROOT / "examples", "examples")
    Path(".venv").symlink_to(sys.prefix)
    endpoint.respond = respond
    endpoint.get = lambda path: (200, {"data": [{"id": "NAME"}]})
    script = "\n".join(block.script for block in blocks_of(page) if block.mark in marks)
    return subprocess.run(
        ["bash", "-exo", "pipefail", "-c", re.sub(r"\bURL\d?\b", endpoint.url, script)],
        env=os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )


@pytest.mark.parametrize(("page", "marks"), list(pages_to_run()))
def test_the_commands_run(page, marks, endpoint):
    scripts = "\n".join(block.script for block in blocks_of(page) if block.mark in marks)
    assert not NETWORK.search(scripts), "Mark that block as not run."
    done = run(page, marks, endpoint)
    print(done.stdout)
    assert done.returncode == 0, done.stdout[-3000:]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_commands_that_are_not_run_parse(page):
    assert "code_block" not in {token.type for token in MarkdownIt().parse(page.read_text())}
    for block in blocks_of(page):
        for words in commands_of(block.script) if block.mark else ():
            words = [re.sub(r"\bURL(\d?)\b", r"http://127.0.0.1/v1\1", word) for word in words]
            command, _, _ = app.parse_args(
                _with_replicas_joined(words), exit_on_error=False, print_error=False
            )
            assert callable(command)


def test_a_command_that_fails_is_noticed(tmp_path, endpoint):
    page = tmp_path / "page.md"
    page.write_text(
        "# A\n\n```yaml\n# a.yaml\nb: 'c'\n```\n\n<!-- not run: no GPU -->\n```sh\nexit 3\n```\n\n"
        "```sh\ngrep -q \"b: 'c'\" a.yaml\nredraft no-such-command | cat\nexit 0\n```\n"
    )
    assert run(page, {None}, endpoint).returncode == 2


def test_commands_are_found_in_a_script():
    script = "# redraft a\nA=b redraft eval \\\n 'c d' | jq  # e\ncd redraft && redraft list # f"
    assert list(commands_of(script)) == [["eval", "c d"], ["list"]]
