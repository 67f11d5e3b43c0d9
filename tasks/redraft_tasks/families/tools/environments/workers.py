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
SPARE_WORKERS, LONGEST_REPLY = 32, 64 * MIB


class WorkerReply(msgspec.Struct):
    returns: list[tuple[str, bool]] = []
    """Each call's result, and whether the call raised."""
    plain_texts: list[str] = []
    """Each MCP call's result without links or structured data, as older records hashed it."""
    state: str = ""
    checks: dict[str, tuple[bool, bool]] = {}
    """By check, whether it held at the start and whether it holds at the end."""
    raised: dict[str, str] = {}
    """By check, the exception that it raised on the final state."""
    problem: str | None = None
    """Why a tool's tests did not pass."""
    broken: str | None = None
    """Why the environment or its checks did not load."""
    stopped: str | None = None
    """Why there was no answer."""


class EnvironmentWorkers:
    """`in_sandbox.py` is the other end of the pipes."""

    def __init__(self, sandbox: Sandbox) -> None:
        self._cores = sandbox.cores
        self._pool = Pool(sandbox, _PROGRAM, spare=SPARE_WORKERS)

    async def close(self) -> None:
        await self._pool.close()

    async def ask(self, spec: ToolSpec, **request: Any) -> WorkerReply:
        now = spec.now.replace(tzinfo=spec.now.tzinfo or UTC).timestamp()
        line = msgspec.json.encode(request | {"now": now, "class_name": spec.class_name}) + b"\n"
        purpose = spec.source, request.get("code")
        async with self._cores.take():
            for _ in range(2):  # If a new process dies too, the code itself is at fault.
                async with self._pool.check_out(spec.limits, purpose) as checkout:
                    try:
                        async with asyncio.timeout(spec.limits.seconds):
                            reply, checkout.is_reusable = await _exchange(checkout.process, line)
                        return reply
                    except TimeoutError:
                        return WorkerReply(stopped=f"timed out after {spec.limits.seconds:g} s")
                    except (ValueError, EOFError, ConnectionError):
                        continue
        return WorkerReply(stopped="crashed")


async def _exchange(worker: Process, request: bytes) -> tuple[WorkerReply, bool]:
    """The reply, and whether the process may be used again."""
    worker.stdin.write(request)
    size, has_leftovers = map(int, (await worker.stdout.readline()).split())
    if size > LONGEST_REPLY:
        return WorkerReply(stopped="returned too much"), False
    body = await worker.stdout.readexactly(size)
    return msgspec.json.decode(body, type=WorkerReply), not has_leftovers
