"""Work in other processes, which end with this one."""

import multiprocessing
import os
import signal
import threading
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import TypeVar

from redraft_core.errors import Failure, UsageError

T = TypeVar("T")


def in_child(stage: str, work: Callable[[], T]) -> T:
    """So that all the memory of one stage is free for the next."""
    context = multiprocessing.get_context("spawn")
    reader, writer = context.Pipe(duplex=False)
    child = context.Process(target=_do, args=(work, writer))
    child.start()
    writer.close()
    try:
        outcome: T | Exception = reader.recv()
        child.join()
    except EOFError:
        child.join()
        hint = " Memory may have run out." if child.exitcode == -signal.SIGKILL else ""
        raise Failure(stage, f"its process ended with status {child.exitcode}.{hint}") from None
    finally:
        child.kill()
        child.join()
    if isinstance(outcome, Exception):
        raise outcome
    return outcome


def serve_parent() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent hears Ctrl-C, and ends this process.
    threading.Thread(target=_end_with_parent, daemon=True).start()


def _do(work: Callable[[], object], writer: "Connection[object, object]") -> None:
    serve_parent()
    try:
        writer.send(work())
    except (UsageError, Failure, OSError) as error:
        writer.send(error)


def _end_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)
