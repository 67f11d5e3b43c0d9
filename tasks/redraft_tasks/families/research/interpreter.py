"""Python as a research tool. It is the only part of research that needs a sandbox."""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager

from redraft_core.sandbox.base import Limits
from redraft_core.sandbox.choice import make_sandbox
from redraft_core.sandbox.workers import Workers
from redraft_tasks.selection import TrackSettings

LIMITS = Limits(seconds=120, memory_mib=4096)


@asynccontextmanager
async def open_interpreter(
    settings: TrackSettings,
) -> AsyncIterator[Callable[[str], Awaitable[str]]]:
    workers = Workers(make_sandbox(settings.backend, settings.image))

    async def run(code: str) -> str:
        outcome = await workers.run(code, LIMITS)
        stopped = f"[Stopped at the {outcome.status}.]" if "limit" in outcome.status else ""
        return outcome.output + stopped.replace("_", " ") or "Nothing was printed."

    try:
        yield run
    finally:
        await workers.close()
