"""What the sample of unfinished work and its tests share.

The release that made the sample also resumed a copy of each command, and its model calls and
results were stored. Today's code must make the same calls and reach the same results.
"""

import hashlib
import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

from faults import is_check
from in_process import redraft
from support import STAND_INS

ADDRESS = "MOCK_ADDRESS"
"""Stands for the endpoint's address in the sample's commands and files."""
OUTPUTS = "skills.jsonl", "train.jsonl", "validation.jsonl", "selection.jsonl"


def timeless(text):
    return re.sub(r"(?i)took (under )?[\d.]+ s|Time left: \d+ min", "", text)


def request_key(body):
    return hashlib.sha256(timeless(json.dumps(body, sort_keys=True)).encode()).hexdigest()[:16]


def model_calls(bodies):
    """Without the checks that an endpoint answers."""
    return [body for body in bodies if not is_check(body)]


def copy_here(folder, url, former_url):
    """Input files get the endpoint's address. Stored settings get one that must not be used."""
    shutil.copytree(folder, ".", dirs_exist_ok=True)
    for pattern, address in (("*.yaml", url), ("**/*.json", former_url)):
        for file in Path().glob(pattern):
            if ADDRESS in (text := file.read_text()):
                file.write_text(text.replace(ADDRESS, address))


def stand_ins():
    """The environment in which the harnesses and MLE-bench are stand-ins."""
    (python := Path("env/bin/python")).parent.mkdir(parents=True, exist_ok=True)
    Path("env/code").write_text("1")
    program = STAND_INS / "stand_in_harness.py"
    harness = f"CODE='{Path.cwd()}/env/code' exec '{sys.executable}' '{program}'"
    python.write_text(f'#!/bin/sh\n{harness} "$@"\n')
    python.chmod(0o755)
    harnesses = {"BFCL_EVAL": "env", "TAU2_BENCH": "env"}
    return harnesses | {"MLE_BENCH": str(Path("mle-bench").resolve()), "PATH": "/usr/bin:/bin"}


def words_of(command, url):
    return command.replace(ADDRESS, url).split()


def run(command, url, status=0):
    """Runs a command of Redraft's, or a Python program. Returns its stdout and stderr."""
    words, env = words_of(command, url), stand_ins()
    if not words[0].endswith(".py"):
        return redraft(*words, status=status, env=env)
    program = [sys.executable, *words]
    done = subprocess.run(program, env=os.environ | env, capture_output=True, timeout=300)
    assert done.returncode == status, done.stderr.decode()
    return done.stdout.decode(), done.stderr.decode()


def outcome():
    """By file in the working folder, what depends on neither the machine nor the clock."""

    def read(name):
        return {str(path): json.loads(path.read_text()) for path in Path().rglob(name)}

    found = {path: run["tasks"] for path, run in read("run.json").items()}
    for path, result in read("result.json").items():
        scores = [each["grade"] and each["grade"]["score"] for each in result["rounds"]]
        found[path] = [result[key] for key in ("status", "grading", "tallies")] + scores
    for path in (path for name in OUTPUTS for path in Path().rglob(name)):
        found[str(path)] = [json.loads(line) for line in timeless(path.read_text()).splitlines()]
    return found | {path: each["reason"] for path, each in read("admission.json").items()}
