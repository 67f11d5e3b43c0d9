"""The sandboxed processes that run environments' code. No two environments share one.

Unlike the sandbox's `Workers`, they do not fork for each job, which would cost more than a call.
"""

import asyncio
from datetime import UTC
from pathlib import Path
from typing import Any

import msgspec

from redraft_core.sandbox.base import MIB, Process, Sandbox
from redraft_core.sandbox.pool import Pool
from redraft_tasks.families.tools.folder import ToolSpec

_PROGRAM = Path(__file__).with_name("in_sandbox.py")
SPARE_HOSTS, LONGEST_REPLY = 32, 64 * MIB


class WorkerReply(msgspec.Struct):
    returns: list[tuple[str, bool]] = []
    """Of each call, and whether it raised."""
    texts_alone: list[str] = []
    """Of each call to an MCP server, in the form that a stored run may have recorded."""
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


class EnvironmentWorkers:
    """`in_sandbox.py` is the other end of the pipes."""

    def __init__(self, sandbox: Sandbox) -> None:
        self._cores = sandbox.cores
        self._pool = Pool(sandbox, _PROGRAM, spare=SPARE_HOSTS)

    async def close(self) -> None:
        await self._pool.close()

    async def ask(self, spec: ToolSpec, **request: Any) -> WorkerReply:
        now = spec.now.replace(tzinfo=spec.now.tzinfo or UTC).timestamp()
        line = msgspec.json.encode(request | {"now": now, "class_name": spec.class_name}) + b"\n"
        async with self._cores.take():
            for _ in range(2):  # The second time, it was the code that ended the process.
                async with self._pool.check_out(
                    spec.limits, (spec.source, request.get("code"))
                ) as checkout:
                    try:
                        async with asyncio.timeout(spec.limits.seconds):
                            answer, checkout.is_reusable = await _exchange(checkout.process, line)
                        return answer
                    except TimeoutError:
                        return WorkerReply(stopped=f"timed out after {spec.limits.seconds:g} s")
                    except (ValueError, EOFError, ConnectionError):
                        continue
        return WorkerReply(stopped="crashed")


async def _exchange(host: Process, request: bytes) -> tuple[WorkerReply, bool]:
    """Also whether the process may be used again."""
    host.stdin.write(request)
    size, has_leftovers = map(int, (await host.stdout.readline()).split())
    if size > LONGEST_REPLY:
        return WorkerReply(stopped="returned too much"), False
    return msgspec.json.decode(
        await host.stdout.readexactly(size), type=WorkerReply
    ), not has_leftovers
