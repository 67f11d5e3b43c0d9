"""Which files a command opens. The kernel tells, also through the sandbox's mounts."""

import asyncio
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from inotify_simple import INotify, flags

from redraft_core.base.errors import UsageError


@contextmanager
def opened_files(folders: Mapping[str, Path]) -> Iterator[set[str]]:
    """Watches these folders or files, but not their subfolders. Names begin with their keys."""
    opened: set[str] = set()
    loop, has_missed_some = asyncio.get_running_loop(), False

    def take() -> None:
        nonlocal has_missed_some
        for event in watcher.read(timeout=0):
            has_missed_some |= bool(event.mask & flags.Q_OVERFLOW)
            if event.mask & flags.OPEN and not event.mask & flags.ISDIR:
                opened.add("/".join(filter(None, [names[event.wd], event.name])))

    with INotify() as watcher:
        try:
            names = {watcher.add_watch(path, flags.OPEN): name for name, path in folders.items()}
        except OSError as error:
            raise UsageError(
                f"Cannot watch which files the command opens in {len(folders):,} folders "
                f"({error.strerror}). Raise fs.inotify.max_user_watches, or use --leave-out."
            ) from None
        loop.add_reader(watcher, take)
        try:
            yield opened
            take()
        finally:
            loop.remove_reader(watcher)
    if has_missed_some:
        raise UsageError(
            "The command opened files too fast to list. Raise fs.inotify.max_queued_events."
        )
