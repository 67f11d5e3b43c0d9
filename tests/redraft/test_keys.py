"""No key reaches a file, a message, an argument list or the sandbox, though servers echo them."""

import json
import os
from contextlib import suppress
from itertools import cycle
from pathlib import Path
from subprocess import TimeoutExpired

import psutil
import pytest

from faults import is_check
from research import finishing
from scripted import example, write_scripted
from support import MockEndpoint, calling, completion, descendants, start

pytestmark = pytest.mark.usefixtures("empty_cache")
KEYS = {
    name: f"{name.lower()[:4]}-5b1e77c0d93a4f28"
    for name in ("MODEL_API_KEY", "JUDGE_API_KEY", "SERPER_API_KEY", "JINA_API_KEY", "HF_TOKEN")
}
IN_DOTENV = "MODEL_API_KEY", "SERPER_API_KEY"
# The sandbox's whole view of its processes, and whatever it can find of the user's folder.
LOOK_AROUND = "env; cat /proc/*/environ /proc/*/cmdline {home}/.env; sleep 1; echo looked"


class Watch:
    """Runs commands with all the keys, and keeps all that was said, asked and passed on."""

    def __init__(self):
        self.seen = []
        Path(".env").write_text("".join(f"{name}={KEYS[name]}\n" for name in IN_DOTENV))
        self.env = {name: key for name, key in KEYS.items() if name not in IN_DOTENV}

    def run(self, *arguments, status=0):
        process, commands = start(*arguments, env=self.env), set()
        while process.poll() is None:
            with suppress(psutil.Error, TimeoutExpired):
                commands.update(" ".join(child.cmdline()) for child in descendants(process))
                process.communicate(timeout=0.03)
        self.seen += [*commands, *process.communicate()]
        assert process.returncode == status, self.seen[-1]

    def echoing(self, server, *replies):
        """Each reply comes after a refusal that quotes the request's headers."""
        queue, is_busy = list(replies), cycle([True, False])

        def respond(body):
            self.seen.append(json.dumps(body))
            if "messages" in body and is_check(body):
                return completion()
            if next(is_busy):
                return 503, f"Busy: {server.headers[-1]}", {"Retry-After": "0"}
            reply = queue.pop(0)
            return (reply, f"Refused: {server.headers[-1]}") if isinstance(reply, int) else reply

        server.respond = respond

    def leaks(self):
        roots = Path(), Path(os.environ["XDG_CACHE_HOME"])
        files = [file for root in roots for file in root.rglob("*") if file.is_file()]
        # Short searches and pages are stored unpacked.
        held = {file: file.read_bytes() for file in files if file != Path(".env")}
        held["what was seen"] = "\n".join(self.seen).encode()
        return [(at, name) for at in held for name, key in KEYS.items() if key.encode() in held[at]]


def test_research_with_four_services(endpoint, web):
    watch = Watch()
    Path("q.jsonl").write_text('{"question": "Which bird?", "answer": "heron"}')
    search = calling(("search", {"query": ["bird"]}))
    visit = calling(("visit", {"url": ["https://birds.example/"], "goal": "The bird."}))
    look = calling(("code_interpreter", {"code": "import os; print(os.environ)"}))
    watch.echoing(endpoint, 404, search, visit, completion(), look, finishing("heron", 99))
    watch.echoing(web, 403, (200, {"organic": [{"link": "https://birds.example/"}]}))
    pages = [lambda: (401, f"Bad: {web.gets[-1][1]}"), lambda: (200, "A heron. " * 100)]
    web.get = lambda path: pages.pop(0)()
    watch.env |= {"SERPER_API_URL": web.address, "JINA_API_URL": web.address}
    with MockEndpoint() as judge:
        verdict = completion("correct: yes")
        watch.echoing(judge, 401, verdict, verdict)
        command = "eval", "questions", "--data-path", "q.jsonl", "--code-interpreter"
        command += "--model", "m", "--base-url", endpoint.url, "--api-key-env", "MODEL_API_KEY"
        judging = "--judge-base-url", judge.url, "--judge-api-key-env", "JUDGE_API_KEY"
        command += "--judge-model", "j", *judging, "--save-path", "run"
        watch.run(*command, "--dry-run")
        for status in (1, 2, 2, 2, 0):
            watch.run(*command, status=status)
        watch.run("regrade", "run", "--judge-model", "other", *judging)
    watch.run("export", "run", "--format", "atif", "--save-path", "atif")
    sent = str([each.values() for each in (web.headers[0], web.gets[0][1], judge.headers[0])])
    assert all(KEYS[f"{name}_API_KEY"] in sent for name in ("SERPER", "JINA", "JUDGE"))
    assert b"A heron." in next(Path("run").rglob("web.log")).read_bytes()
    assert "environ({" in "".join(watch.seen)
    assert "[key]" in next(Path("run").rglob("events.jsonl")).read_text()
    assert watch.leaks() == []


def test_a_coding_agent_that_looks_around(endpoint):
    watch = Watch()
    write_scripted("task")
    look = calling(("bash", {"command": LOOK_AROUND.format(home=Path.cwd())}))
    solution = {"path": "solution.py", "content": example("solutions/reference.py")}
    submit = calling(("write_file", solution), ("submit", {"path": "solution.py"}))
    watch.echoing(endpoint, look, submit)
    reach = "--model", "m", "--base-url", endpoint.url, "--api-key-env", "MODEL_API_KEY"
    watch.run("synth", "rollouts", "task", *reach, "--rounds", 1, "--save-path", "run")
    watch.run("report", "run")
    assert any("bwrap" in each and "looked" in each for each in watch.seen)
    assert "looked" in endpoint.bodies[-1]["messages"][-1]["content"]
    assert endpoint.headers[-1]["Authorization"] == f"Bearer {KEYS['MODEL_API_KEY']}"
    assert watch.leaks() == []
