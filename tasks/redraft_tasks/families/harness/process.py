"""The user's installation of a harness, as one child process that runs many cases."""

import asyncio
import os
import signal
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import Any

import msgspec

from redraft_core.base.errors import Failure
from redraft_core.models.http import quote
from redraft_core.sandbox.base import HOME
from redraft_tasks.families.harness.catalogue import HarnessSpec
from redraft_tasks.families.harness.sandbox import HarnessSandbox, model_cache

Object = dict[str, Any]
Respond = Callable[[Object], Awaitable[tuple[int, Object]]]
"""From a chat completion's request to the status and body of its response."""
PARTY = "harness"
_JOB_SERVER = Path(__file__).with_name("bridges") / "job_server.py"
# A harness may execute what a model writes, so the process gets no variable that it does not need.
_INHERITED = {
    *("PATH", "HOME", "LANG", "LD_LIBRARY_PATH", "XDG_CACHE_HOME"),
    *("HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY", "SSL_CERT_FILE", "REQUESTS_CA_BUNDLE"),
}
_SET = dict.fromkeys(
    ("HF_HUB_DISABLE_TELEMETRY", "PYTHONUTF8", "OMP_NUM_THREADS", "MKL_NUM_THREADS"), "1"
)


class Harness:
    """The process starts at the first call, and again at the next call after it has died."""

    def __init__(self, spec: HarnessSpec, scratch: Path, keys: Mapping[str, str]) -> None:
        self.python, self._spec, self._scratch = spec.find_python(), spec, scratch
        self._env = {
            key: value
            for key, value in os.environ.items()
            if key.upper() in _INHERITED or key.startswith(("HF_HOME", "HF_HUB_", "HF_ENDPOINT"))
        }
        self._env |= {**_SET, "TMPDIR": str(scratch), **spec.environment(scratch), **keys}
        self._jobs, self._starting = count(), asyncio.Lock()
        self._inboxes: dict[int, asyncio.Queue[Object]] = {}
        self._reader: asyncio.Task[None] | None = None
        self._sandbox: HarnessSandbox | None = None

    async def confine(self, code: Sequence[Path], network: bool) -> None:
        """Run all later calls in the sandbox. Loading has downloaded what they need."""
        places = [*map(Path, await self.call("installation")), self.python.parent]
        places += [_JOB_SERVER.parent, *code]
        places += [model_cache()] if self._spec.loads_models else []
        bundles = (self._env.get(name) for name in ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE"))
        places += [Path(bundle).absolute() for bundle in bundles if bundle]
        self._sandbox = HarnessSandbox(places, network)
        self._env |= dict.fromkeys(("HOME", "XDG_CACHE_HOME", "TMPDIR"), HOME)
        self._env |= self._spec.environment(Path(HOME))
        self._env |= {"HF_HOME": HOME, "HF_HUB_CACHE": str(model_cache()), "HF_HUB_OFFLINE": "1"}
        await self.close()

    async def call(self, function: str, respond: Respond | None = None, **arguments: Any) -> Any:
        async with self._starting:
            if self._reader is None or self._reader.done():
                await self._start()
        child, job = self._child, next(self._jobs)
        inbox = self._inboxes[job] = asyncio.Queue()

        def send(**fields: Any) -> None:
            if child.stdin and child.returncode is None and not child.stdin.is_closing():
                child.stdin.write(msgspec.json.encode({"job": job, **fields}) + b"\n")

        send(call=function, arguments=arguments)
        try:
            while "request" in (message := await inbox.get()) and respond:
                status, body = await respond(message["request"])
                send(status=status, body=body)
        except BaseException:
            send()
            raise
        finally:
            del self._inboxes[job]
        if "returned" not in message:
            raise Failure(PARTY, quote(message["raised"]))
        return message["returned"]

    async def close(self) -> None:
        if self._reader:
            self._kill()
            await self._reader

    def _kill(self) -> None:
        if self._child.returncode is None:
            with suppress(ProcessLookupError):
                os.killpg(self._child.pid, signal.SIGKILL)

    async def _start(self) -> None:
        argv = [str(self.python), "-B", str(_JOB_SERVER), f"run_{self._spec.name}"]
        with (self._scratch / "log").open("wb") as log:
            self._child = await asyncio.create_subprocess_exec(
                *(self._sandbox.wrap(argv) if self._sandbox else argv),
                cwd=self._scratch,
                env=self._env,
                stdin=asyncio.subprocess.PIPE,
                stdout=asyncio.subprocess.PIPE,
                stderr=log,
                limit=2**30,
                start_new_session=True,
            )
        assert self._child.stdin
        # The sandbox passes no variable on, and a key may not stand in a command line.
        self._child.stdin.write(msgspec.json.encode(self._env) + b"\n")
        self._reader = asyncio.create_task(self._read())

    async def _read(self) -> None:
        assert self._child.stdout
        async for line in self._child.stdout:
            try:
                message = msgspec.json.decode(line)
                if inbox := self._inboxes.get(message["job"]):
                    inbox.put_nowait(message)
            except (ValueError, LookupError, TypeError):  # Or a case would wait for ever.
                self._kill()
        status = await self._child.wait()
        last_line = (self._scratch / "log").read_text(errors="replace").strip().rpartition("\n")[2]
        for inbox in self._inboxes.values():
            inbox.put_nowait({"raised": f"it ended with status {status}. {last_line}"})
