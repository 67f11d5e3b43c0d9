"""Several pieces of work at once."""

import asyncio
import gc
import sys
from collections.abc import Awaitable, Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import TypeVar

FILES_PER_CASE = 16
OBJECTS_PER_COLLECTION = 20_000
T = TypeVar("T")
_thresholds: list[tuple[int, int, int]] = []
"""The collector's own, once for each run that is under way."""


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

    try:
        async with asyncio.TaskGroup() as group:
            for number in range(at_once):
                group.create_task(worker(number * gap_seconds))
    except ExceptionGroup as errors:
        raise errors.exceptions[0] from None


@contextmanager
def raise_file_limit(cases: int) -> Iterator[None]:
    """Python's and Linux's defaults suit a few things at once, and not a thousand."""
    _allow_open_files(512 + FILES_PER_CASE * cases)
    _thresholds.append(usual := _thresholds[0] if _thresholds else gc.get_threshold())
    gc.set_threshold(usual[0] and max(usual[0], OBJECTS_PER_COLLECTION))
    try:
        yield
    finally:
        _thresholds.pop()
        if not _thresholds:
            gc.set_threshold(*usual)


def _allow_open_files(wanted: int) -> None:
    if sys.platform != "win32":
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        wanted = wanted if hard == resource.RLIM_INFINITY else min(wanted, hard)
        if 0 < soft < wanted:
            with suppress(ValueError, OSError):
                resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
