"""Several pieces of work at once."""

import asyncio
import sys
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from contextlib import asynccontextmanager, suppress
from typing import TypeVar

FILES_PER_CASE = 16
T = TypeVar("T")


async def for_each(
    items: Iterable[T], work: Callable[[T], Awaitable[None]], at_once: int, gap_seconds: float = 0
) -> None:
    """`items` is read only as work is taken up. The first error stops the rest, and is raised."""
    shared = iter(items)

    async def worker(delay: float) -> None:
        if delay:
            await asyncio.sleep(delay)
        for item in shared:
            await work(item)

    async with task_group() as group:
        for number in range(at_once):
            group.create_task(worker(number * gap_seconds))


@asynccontextmanager
async def task_group() -> AsyncIterator[asyncio.TaskGroup]:
    """A TaskGroup that raises its first error, and not an ExceptionGroup."""
    try:
        async with asyncio.TaskGroup() as group:
            yield group
    except ExceptionGroup as errors:
        raise errors.exceptions[0] from None


def raise_file_limit(cases: int) -> None:
    """The usual limit on open files suits a few cases at once, and not a thousand."""
    if sys.platform != "win32":
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        wanted = 512 + FILES_PER_CASE * cases
        wanted = wanted if hard == resource.RLIM_INFINITY else min(wanted, hard)
        if 0 < soft < wanted:
            with suppress(ValueError, OSError):
                resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
