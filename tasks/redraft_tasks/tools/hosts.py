"""The sandboxed processes that run environments' code. No two environments share one.

Unlike the sandbox's `Workers`, they do not fork for each job, which would cost more than a call.
"""

import asyncio
from datetime import UTC
from pathlib import Path
from typing import Any

import msgspec

from redraft_core.sandbox.base import MIB, Access, Limits, Process, Sandbox
from redraft_core.sandbox.workers import start_python
from redraft_tasks.tools.folder import ToolSpec

_PROGRAM = Path(__file__).with_name("host.py")
MOST_IDLE, LONGEST_REPLY = 32, 64 * MIB


class Answer(msgspec.Struct):
    returns: list[tuple[str, bool]] = []
    """Of each call, and whether it raised."""
    state: str = ""
    checks: dict[str, tuple[bool, bool]] = {}
    """Whether each held at the start, and at the end."""
    raised: dict[str, str] = {}
    """By the checks that failed in that way at the end."""
    problem: str | None = None
    """With a tool's tests."""
    broken: str | None = None
    """Why the environment or its checks did not load."""
    stopped: str | None = None
    """Why there was no answer."""


class Hosts:
    """`host.py` is the other end of the pipes."""

    def __init__(self, sandbox: Sandbox) -> None:
        self.sandbox = sandbox
        self._idle: dict[Process, object] = {}
        """Each with what it is for, the longest idle first."""

    async def close(self) -> None:
        while self._idle:
            await self._idle.popitem()[0].stop()

    async def ask(self, spec: ToolSpec, **request: Any) -> Answer:
        now = spec.now.replace(tzinfo=spec.now.tzinfo or UTC).timestamp()
        line = msgspec.json.encode(request | {"now": now, "class_name": spec.class_name}) + b"\n"
        purpose = spec.source, request.get("code"), spec.limits
        async with self.sandbox.cores.take():
            for _ in range(2):  # The second time, it was the code that ended the process.
                host = await self._take(purpose, spec.limits)
                try:
                    async with asyncio.timeout(spec.limits.seconds):
                        answer, is_clean = await _exchange(host, line)
                    if is_clean:
                        self._idle[host] = purpose
                    return answer
                except TimeoutError:
                    return Answer(stopped=f"timed out after {spec.limits.seconds:g} s")
                except (ValueError, EOFError, ConnectionError):
                    continue
                finally:
                    if host not in self._idle:
                        await host.stop()
        return Answer(stopped="crashed")

    async def _take(self, purpose: object, limits: Limits) -> Process:
        if host := next((h for h, own in reversed(self._idle.items()) if own == purpose), None):
            del self._idle[host]
            return host
        if len(self._idle) >= MOST_IDLE:
            del self._idle[oldest := next(iter(self._idle))]
            await oldest.stop()
        return await start_python(self.sandbox, _PROGRAM, limits, Access())


async def _exchange(host: Process, request: bytes) -> tuple[Answer, bool]:
    """Also whether the process may be used again."""
    host.stdin.write(request)
    size, has_leftovers = map(int, (await host.stdout.readline()).split())
    if size > LONGEST_REPLY:
        return Answer(stopped="returned too much"), False
    return msgspec.json.decode(await host.stdout.readexactly(size), type=Answer), not has_leftovers
