"""Which process started which. That is slow to read on a large machine, so watchers share it."""

import os
import time
from collections import defaultdict
from contextlib import suppress

import psutil

POLL_SECONDS = 0.05
IDLE_FACTOR = 20
"""Polling sleeps for this many times as long as it took, to leave the event loop to the model."""


class ProcessTree:
    def __init__(self) -> None:
        self._children: dict[int, list[int]] = {}
        self._expires = 0.0

    def members(self, root: int) -> list[psutil.Process]:
        """`root` and its descendants, as of a moment ago."""
        if (now := time.monotonic()) >= self._expires:
            began = time.thread_time()
            self._children = _read_children()
            self._expires = now + max(POLL_SECONDS, IDLE_FACTOR * (time.thread_time() - began))
        members, waiting = {}, [root]
        while waiting:
            if (pid := waiting.pop()) not in members:  # A reused id could close a circle.
                with suppress(psutil.Error):
                    members[pid] = psutil.Process(pid)
                    waiting += self._children.get(pid, ())
        return list(members.values())


def _read_children() -> dict[int, list[int]]:
    children = defaultdict(list)
    for name in filter(str.isdigit, os.listdir("/proc")):  # noqa: PTH208
        with suppress(OSError, IndexError):
            with open(f"/proc/{name}/stat", "rb", buffering=0) as file:  # noqa: PTH123
                after_its_name = file.read(1024).rpartition(b")")[2]
            children[int(after_its_name.split(maxsplit=2)[1])].append(int(name))
    return children
