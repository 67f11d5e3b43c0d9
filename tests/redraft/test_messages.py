"""What a message tells the user to type exists."""

import ast
import re
from pathlib import Path

from redraft.cli import app

ROOT = Path(__file__).parents[2]
PACKAGES = "core", "eval", "graders", "redraft", "serving", "synth", "tasks", "train"
OF_OTHER_PROGRAMS = {
    *("--privileged", "--security-opt", "--nv"),  # Docker and Apptainer.
    *("--speculative-config", "--hf-overrides", "--gpu-memory-utilization"),  # vLLM.
    *("--train", "--output"),  # The script that `solve` writes for a table.
}


def flags_of(command):
    if command.default_command:
        return {name for each in command.assemble_argument_collection() for name in each.names}
    return {flag for name in command if name[0] != "-" for flag in flags_of(command[name])}


def sentences_in(node):
    """The strings that end a sentence, but for docstrings. `{}` stands for a value."""
    if isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant):
        return
    if isinstance(node, ast.JoinedStr | ast.Constant):
        parts = node.values if isinstance(node, ast.JoinedStr) else [node]
        text = "".join(
            str(each.value) if isinstance(each, ast.Constant) else "{}" for each in parts
        )
        if re.search(r"\w[`)]?\.( [A-Z`-]|$)", text):
            yield text
    else:
        for child in ast.iter_child_nodes(node):
            yield from sentences_in(child)


def test_every_flag_that_a_message_names_exists():
    named = {
        flag: path.name
        for package in PACKAGES
        for path in (ROOT / package).glob("redraft*/**/*.py")
        for text in sentences_in(ast.parse(path.read_text()))
        for flag in re.findall(r"(?<![\w-])--[a-z][\w.{}-]*[\w}]", text)
        if "{" not in flag
    }
    # The names of roles are the user's own, so only the key after one is a flag's name.
    known = flags_of(app) | OF_OTHER_PROGRAMS | {"--help", "--help-all"}
    unknown = {f: at for f, at in named.items() if re.sub(r"roles\.\w+\.", "", f) not in known}
    assert len(named) > 100
    assert not unknown
