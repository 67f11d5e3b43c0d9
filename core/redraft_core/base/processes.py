"""Work in other processes, which end with this one."""

import gc
import multiprocessing
import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures.process import BrokenProcessPool, ProcessPoolExecutor
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import Any, TypeVar

import psutil

from redraft_core.base.console import notify, stop_on_hang_up
from redraft_core.base.errors import Failure, UsageError

T = TypeVar("T")
MOST_FORKS, FEWEST_PER_FORK = 8, 50
_fork_work: list[Callable[[int], Any]] = []


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


def end_with_parent(*pids: int) -> None:
    """End this process as soon as any of these has ended, even if that one was killed."""

    def watch() -> None:
        with suppress(psutil.NoSuchProcess):
            parents = [psutil.Process(pid) for pid in pids]
            while all(each.status() != psutil.STATUS_ZOMBIE for each in parents):
                time.sleep(0.2)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


def in_child(stage: str, work: Callable[[], T]) -> T:
    """Run `work` in a new process, so that all its memory is free for the next stage.

    Ctrl-C reaches `work` as SIGTERM, and it gets the time to save. A second one kills it.
    """
    context = multiprocessing.get_context("spawn")
    reader, writer = context.Pipe(duplex=False)
    child = context.Process(target=_run_in_child, args=(work, writer))
    child.start()
    writer.close()
    try:
        outcome: T | BaseException = reader.recv()
        child.join()
    except EOFError:
        child.join()
        hint = " Memory may have run out." if child.exitcode == -signal.SIGKILL else ""
        raise Failure(stage, f"its process ended with status {child.exitcode}.{hint}") from None
    except KeyboardInterrupt:
        reader.close()  # Or the child would block for ever on sending a large result.
        child.terminate()
        notify(f"Waiting for the {stage} to stop. Another Ctrl-C ends it at once, unsaved.")
        child.join()
        raise
    finally:
        child.kill()
        child.join()
    if isinstance(outcome, BaseException):
        raise outcome
    return outcome


def in_forks(work: Callable[[int], T], count: int) -> Iterator[T]:
    """`work` for each number below `count`, in order. What it changes stays in its own process."""
    forks = min(MOST_FORKS, count // FEWEST_PER_FORK, usable_cores())
    if sys.platform != "linux" or forks < 2:
        yield from map(work, range(count))
        return
    gc.freeze()  # Or each fork's collector would touch, and so copy, all of this memory.
    pool = ProcessPoolExecutor(forks, multiprocessing.get_context("fork"), _start_fork, (work,))
    try:
        yield from pool.map(_run_in_fork, range(count), chunksize=FEWEST_PER_FORK // 2)
    except BrokenProcessPool:
        raise Failure("a worker", "its process was killed. Memory may have run out.") from None
    finally:
        pool.shutdown(cancel_futures=True)
        gc.unfreeze()


def _start_fork(work: Callable[[int], Any]) -> None:
    _become_child()
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    _fork_work.append(work)


def _run_in_fork(number: int) -> Any:
    return _fork_work[0](number)


def _become_child() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent gets Ctrl-C, and ends this process.
    if (parent := multiprocessing.parent_process()) and parent.pid:
        end_with_parent(parent.pid)


def _run_in_child(work: Callable[[], object], writer: "Connection[object, object]") -> None:
    _become_child()
    signal.signal(signal.SIGTERM, _interrupt_once)
    stop_on_hang_up()
    try:
        outcome = work()
    except (UsageError, Failure, OSError, KeyboardInterrupt) as error:
        outcome = error
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    with suppress(BrokenPipeError):
        writer.send(outcome)


def _interrupt_once(number: int, frame: object) -> None:
    # A scheduler signals every process, and the parent then passes its own signal on as well.
    signal.signal(signal.SIGTERM, lambda *_: None)
    raise KeyboardInterrupt
