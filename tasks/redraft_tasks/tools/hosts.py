"""The sandboxed processes that run environments' code, one for each core. See `host.py`."""

import asyncio
import json
from contextlib import suppress
from datetime import UTC
from pathlib import Path
from typing import Any

import msgspec

from redraft_core.errors import Failure
from redraft_core.sandbox.base import MIB, Access, Limits, Process, Sandbox
from redraft_core.sandbox.workers import wait_until_ready
from redraft_tasks.tools.folder import ToolSpec

_PROGRAM = Path(__file__).with_name("host.py")


class Answer(msgspec.Struct):
    returns: list[tuple[str, bool]] = []
    """Of each call, and whether it raised."""
    state: str = ""
    checks: dict[str, tuple[bool, bool]] = {}
    """Whether each held at the start, and at the end."""
    problem: str | None = None
    """With a tool's tests."""
    broken: str | None = None
    """Why the environment or its checks did not load."""
    stopped: str | None = None
    """Why there was no answer."""


class Hosts:
    def __init__(self, sandbox: Sandbox) -> None:
        self.sandbox = sandbox
        self._idle: list[Process] = []

    async def close(self) -> None:
        while self._idle:
            await self._idle.pop().stop()

    async def ask(self, spec: ToolSpec, **request: Any) -> Answer:
        now = spec.now.replace(tzinfo=spec.now.tzinfo or UTC).timestamp()
        request |= {
            "now": now,
            "class_name": spec.class_name,
            "memory": spec.limits.memory_mib * MIB,
        }
        async with self.sandbox.cores.take():
            host = await self._take()
            try:
                async with asyncio.timeout(spec.limits.seconds):
                    return await self._exchange(host, json.dumps(request).encode() + b"\n")
            except TimeoutError:
                return Answer(stopped=f"timed out after {spec.limits.seconds:g} s")
            finally:
                if host not in self._idle:
                    await host.stop()

    async def _exchange(self, host: Process, request: bytes) -> Answer:
        try:
            host.stdin.write(request)
            size, is_dirty = map(int, (await host.stdout.readline()).split())
            said = await host.stdout.readexactly(size)
        except (ValueError, EOFError, ConnectionError):
            raise Failure("sandbox", "the process that runs environments died") from None
        with suppress(msgspec.DecodeError):
            answer = msgspec.json.decode(said, type=Answer)
            if not is_dirty:  # Files that were left would reach the next episode.
                self._idle.append(host)
            return answer
        return Answer(stopped="crashed, or returned too much")

    async def _take(self) -> Process:
        while self._idle:
            if not (host := self._idle.pop()).stdout.at_eof():
                return host
            await host.stop()
        argv = [self.sandbox.python, "-s", "-P", "-c", _PROGRAM.read_text()]
        host = await self.sandbox.start(argv, Limits(), Access())
        await wait_until_ready(host, b"ready\n")
        return host
