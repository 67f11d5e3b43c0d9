"""Against a real llama-server. TEST_LLAMA_SERVER names the program, and TEST_GGUF a small model."""

import json
import os
import shutil
import socket
import subprocess
import urllib.request
from contextlib import ExitStack, suppress
from pathlib import Path

import pytest

from redraft_core.store.record import replay
from scripted import write_scripted
from support import redraft, start, wait_for

PROGRAM, MODEL = (os.environ.get(name, "") for name in ("TEST_LLAMA_SERVER", "TEST_GGUF"))
pytestmark = pytest.mark.skipif(
    not (shutil.which(PROGRAM) and Path(MODEL).is_file()),
    reason="TEST_LLAMA_SERVER and TEST_GGUF name no program and model",
)


class Server(ExitStack):
    def __init__(self):
        super().__init__()
        with socket.socket() as free:
            free.bind(("127.0.0.1", 0))
            self.port = free.getsockname()[1]

    def start(self):
        flags = f"-t 1 -c 1536 -np 1 --jinja --offline --port {self.port}".split()
        log = self.enter_context(Path("server.log").open("ab"))  # noqa: SIM115
        self.process = subprocess.Popen([PROGRAM, "-m", MODEL, *flags], stdout=log, stderr=log)
        self.callback(self.process.wait)
        self.callback(self.process.kill)
        wait_for(lambda: self.get("health"))

    def get(self, path):
        assert self.process.poll() is None, Path("server.log").read_text()
        with suppress(OSError), urllib.request.urlopen(f"http://127.0.0.1:{self.port}/{path}") as r:
            return json.load(r)

    def command(self, program, rounds):
        """A grammar makes any model hand in `program`."""
        reply = json.dumps(f"```python\n{program}\n```")
        return (
            *("eval", write_scripted("task"), "--actions", "reply", "--rounds", rounds, "--json"),
            *("--model", "m", "--base-url", f"http://127.0.0.1:{self.port}/v1"),
            *("--extra-body", json.dumps({"grammar": f"root ::= {reply}"}), "--save-path", "run"),
        )


@pytest.fixture
def server():
    with Server() as server:
        server.start()
        yield server


def record():
    return next(Path("run").rglob("events.jsonl"), Path("none"))


def test_a_full_context_is_compacted(server):
    command = server.command("raise Exception(' a' * 300)", rounds=5)
    (result,) = json.loads(redraft(*command, "--compact-at", 10**6)[0])["results"]
    state, _ = replay(record().parent)
    assert not any(turn.malformed for turns in state.contexts for turn in turns)
    assert state.counters["compactions"]
    assert (result["failed"], state.ending, len(state.rounds)) == (0, "rounds_spent", 5)


def test_a_server_killed_in_mid_reply_costs_no_recorded_call(server):
    program = f"print({'7' * 30})"

    def is_in_mid_reply():
        (slot,) = server.get("slots")
        return slot["is_processing"] and 3 < slot["next_token"][0]["n_decoded"] < 20

    with start(*server.command(program, rounds=3)) as process:
        server.callback(process.kill)
        wait_for(lambda: record().exists() and b'"scored"' in record().read_bytes())
        wait_for(is_in_mid_reply)
        server.process.kill()
        before = record().read_bytes()
        server.start()
        _, err = process.communicate()
    assert process.returncode == 0, err
    assert "Retrying" in err
    assert record().read_bytes().startswith(before)
    state, _ = replay(record().parent)
    assert [ended.candidate.strip() for ended in state.rounds] == [program] * 3
    assert len(state.calls) == 3
