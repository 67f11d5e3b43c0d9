"""Runs a harness's cases in threads, and passes their model requests to Redraft.

    job_server.py MODULE

The first line in holds the environment. Each later line, in and out, is a JSON object with the
number of its `job`. In: `{"call", "arguments"}` starts a function of MODULE, or `installation`.
`{"status", "body"}` answers a request, and anything else abandons the job. Out: `{"request"}`, then
`{"returned"}` or `{"raised"}`.
"""

import importlib
import json
import os
import queue
import sys
import threading
from typing import Any

_thread = threading.local()
_inboxes: dict[int, "queue.SimpleQueue[dict[str, Any]]"] = {}
_writing = threading.Lock()


class Abandoned(BaseException):
    """Not an Exception, which a harness would retry or grade as the model's answer."""


def _send(**fields: Any) -> None:
    line = json.dumps({"job": _thread.job, **fields}, ensure_ascii=False, default=str)
    with _writing:
        _output.write(line + "\n")
        _output.flush()


def _ask(body: dict[str, Any]) -> tuple[int, Any]:
    _send(request=body)
    answer = _inboxes[_thread.job].get()
    if "status" not in answer:
        raise Abandoned
    return answer["status"], answer["body"]


def installation() -> list[str]:
    """The files and folders that this Python runs from."""
    parts = "bin", "lib", "lib64", "pyvenv.cfg"
    own = [f"{prefix}/{part}" for prefix in (sys.prefix, sys.base_prefix) for part in parts]
    return [*own, *filter(os.path.isabs, sys.path)]


def _work(module: Any, command: dict[str, Any]) -> None:
    _thread.job = command["job"]
    try:
        name = command["call"]
        function = installation if name == "installation" else getattr(module, name)
        _send(returned=function(**command["arguments"]))
    except BaseException as error:
        _send(raised=f"{type(error).__name__}: {error}")
    finally:
        del _inboxes[command["job"]]


def _http_client() -> Any:
    """A client that sends requests over the pipe, so the harness needs no address or key."""
    import httpx

    def respond(request: Any) -> Any:
        status, body = _ask(json.loads(request.read()))
        return httpx.Response(status, json=body)

    return httpx.Client(transport=httpx.MockTransport(respond))


if __name__ == "__main__":
    # Keep the pipes private: harnesses print, and model-written code might read stdin.
    _input = os.fdopen(os.dup(0), encoding="utf-8")
    _output = os.fdopen(os.dup(1), "w", encoding="utf-8", errors="replace")
    for number in 0, 1:
        os.dup2(os.open(os.devnull, os.O_RDWR), number)
    os.environ.update(json.loads(_input.readline()))
    harness = importlib.import_module(sys.argv[1])
    harness.connect(_http_client())
    for command in map(json.loads, _input):
        if "call" in command:
            _inboxes[command["job"]] = queue.SimpleQueue()
            threading.Thread(target=_work, args=(harness, command), daemon=True).start()
        elif inbox := _inboxes.get(command["job"]):
            inbox.put(command)
    os._exit(0)
