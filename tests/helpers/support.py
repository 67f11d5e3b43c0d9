"""Scripted stand-ins and helpers that the tests share."""

import json
import os
import socket
import struct
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import psutil

from redraft_core.chat.messages import Message, ToolCall, text_tool
from redraft_core.chat.replies import Reply, Request, Usage
from redraft_core.loop.task import Episode, Task, TaskInfo
from redraft_core.store.outcomes import Feedback, Verdict

ROOT = Path(__file__).parents[2]
HELPERS, STAND_INS = ROOT / "tests/helpers", ROOT / "tests/stand_ins"

BASELINE = "model = make_pipeline(SimpleImputer(), StandardScaler(), LogisticRegression())"


def block(code):
    return Reply(Message("assistant", f"```\n{code}\n```"), Usage(10, 5))


def calls(*pairs, **options):
    made = tuple(
        ToolCall(f"c{n}", name, arguments if isinstance(arguments, str) else json.dumps(arguments))
        for n, (name, arguments) in enumerate(pairs)
    )
    return Reply(Message("assistant", tool_calls=made), Usage(10, 5), **options)


def submit(answer):
    return calls(("submit", {"answer": answer}))


class Script:
    """A model that gives these replies in turn, raising those that are exceptions."""

    def __init__(self, *replies):
        self.replies = list(replies)
        self.requests = []

    async def answer(self, request):
        self.requests.append(request)
        reply = self.replies.pop(0)
        if isinstance(reply, BaseException):
            raise reply
        return reply


class NumberTask(Task, Episode):
    """A candidate is `RANK GRADE`, so that a test chooses both. A rank of 99 is accepted."""

    brief = "Say two numbers."
    family = "numbers"
    tools = (text_tool("look", "Look.", "at"),)
    submit = text_tool("submit", "Submit.", "answer")

    def __init__(self, id="task", checksum="data", reviewed=False):
        self.info = TaskInfo(id, self.family, source=id, checksum=checksum, prompts="prompts")
        self.reviewed = reviewed
        self.log = []

    def open(self, folder, ask):
        self.ask = ask
        return self

    async def reset(self):
        self.log.append("reset")

    async def call(self, tool, arguments):
        self.log.append(tool)
        return f"saw {arguments['at']}"

    async def feedback(self, round_number, candidate):
        if candidate.startswith("bad"):
            return Feedback(f"error in {candidate}")
        rank = float(candidate.split()[0])
        text = f"rank {rank:g}"
        if self.reviewed:
            text = (await self.ask("reviewer", Request([Message("user", text)]))).message.content
        return Feedback(text, rank, stop=rank == 99)

    async def grade(self, round_number, candidate):
        self.log.append("grade")
        return Verdict("ok", float(candidate.split()[1]))


def completion(content="OK", finish_reason="stop", usage=None, **message):
    choice = {"message": {"content": content, **message}, "finish_reason": finish_reason}
    return 200, {
        "choices": [choice],
        "usage": usage or {"prompt_tokens": 7, "completion_tokens": 3},
    }


def calling(*pairs, **options):
    made = [{"function": {"name": name, "arguments": json.dumps(given)}} for name, given in pairs]
    return completion("", "tool_calls", tool_calls=made, **options)


def events(*each):
    """A streamed answer. Text is sent as it is."""
    lines = (e if isinstance(e, str) else f"data: {json.dumps(e)}\n\n" for e in each)
    return 200, "".join(lines), {"Content-Type": "text/event-stream"}


class MockEndpoint(ThreadingHTTPServer):
    """A chat endpoint on loopback. `respond(body)` gives status, body and optionally headers.

    A body that is an iterator is sent piece by piece.
    """

    RESET = object()
    """In place of a response."""

    def __init__(self, tls=None, port=0):
        super().__init__(("127.0.0.1", port), _Handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.address = f"{'https' if tls else 'http'}://127.0.0.1:{self.server_port}"
        self.url = f"{self.address}/v1"
        self.respond = lambda body: completion()
        self.get = lambda path: (200, {"data": [{"id": "teacher-large"}]})
        self.gets = []
        self.bodies, self.headers, self.paths = [], [], []
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def play(self, *responses):
        queue = list(responses)
        self.respond = lambda body: queue.pop(0)

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.gets.append((self.path, self.headers))
        if response := self.server.get(self.path):
            self._send(*response)

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.bodies.append(body)
        self.server.headers.append(self.headers)
        self.server.paths.append(self.path)
        if (response := self.server.respond(body)) is MockEndpoint.RESET:
            self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            self.connection.close()
        elif response:
            self._send(*response)

    def _send(self, status, body, headers=None):
        if isinstance(body, Iterator):
            self.send_response(status)
            self.end_headers()
            with suppress(ConnectionError):
                for piece in body:
                    self.wfile.write(piece)
            return
        text = body if isinstance(body, str | bytes) else json.dumps(body)
        data = text if isinstance(text, bytes) else text.encode()
        self.send_response(status)
        fixed = {"Content-Type": "application/json", "Content-Length": str(len(data))}
        for name, value in (fixed | (headers or {})).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(data)

    def log_message(self, *_):
        pass


def start(*arguments, env=None, through=(), **options):
    return subprocess.Popen(
        [*through, sys.executable, "-m", "redraft", *map(str, arguments)],
        env=os.environ | (env or {}),
        text=True,
        **{"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, **options},
    )


def redraft(*arguments, status=0, **options):
    """Run the command line, and return what it printed on stdout and stderr."""
    process = start(*arguments, **options)
    out, err = process.communicate(timeout=900)
    assert process.returncode == status, err
    assert "Traceback" not in err
    return out, err


def wait_for(condition, seconds=300):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.02)
    return value


def descendants(process):
    return psutil.Process(process.pid).children(recursive=True)


def is_alive(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def write_task(folder, metric="balanced_accuracy", extra=""):
    """A clean task whose label follows from x. Ids 0-19 train, 20-23 validate, 24-27 test."""

    def label(n):
        return n if metric == "r2" else ("even", "odd")[n % 2]

    def table(header, ids, *cells):
        return (
            "\n".join([header, *(",".join(str(c(n)) for c in (int, *cells)) for n in ids)]) + "\n"
        )

    def x(n):
        return n if metric == "r2" else n % 2

    files = {
        "task.yaml": f"source: made\ntarget: label\nmetric: {metric}\n{extra}",
        "prepared/public/description.md": "Predict the label.",
        "prepared/public/train.csv": table("id,x,label", range(20), x, label),
        "prepared/public/test.csv": table("id,x", range(20, 28), x),
        "prepared/private/validation.csv": table("id,label", range(20, 24), label),
        "prepared/private/test.csv": table("id,label", range(24, 28), label),
    }
    return write_files(folder, files)


def write_files(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return folder
