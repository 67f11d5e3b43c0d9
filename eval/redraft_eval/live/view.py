"""Keeps the view up to date on stderr: in a terminal, or as plain lines."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from redraft_core.base.console import Screen, notify, screen
from redraft_eval.live import words
from redraft_eval.live.frame import frame
from redraft_eval.live.lines import Log
from redraft_eval.live.runs import FollowedFolder, FollowedRun

FRAME_SECONDS, LOG_SECONDS = 0.25, 1.0
CPU_SHARE = 0.02
"""Of one core. A large run is looked at less often."""


class View:
    def __init__(self, followed: FollowedFolder, terminal: Screen | None) -> None:
        self._followed, self._terminal = followed, terminal
        self._logs: dict[FollowedRun, Log] = {}
        self._has_waited = False

    def refresh(self, is_last: bool = False) -> float:
        """Returns the seconds until it should be called again."""
        began = time.thread_time()
        self._followed.update()
        self.show(is_last)
        least = FRAME_SECONDS if self._terminal else LOG_SECONDS
        return min(30, max(least, (time.thread_time() - began) / CPU_SHARE))

    def show(self, is_last: bool = False) -> None:
        followed = self._followed
        if self._terminal:
            self._terminal.draw(frame(followed, *self._terminal.size, is_last))
            return
        if not (followed.runs or self._has_waited):
            self._has_waited = True
            notify(f"No run has begun in {followed.path}.")
        for run in followed.runs:
            if run not in self._logs:
                name = "" if followed.is_one_run else str(run.folder.relative_to(followed.path))
                self._logs[run] = Log(run, words.plain(name))
            for line in self._logs[run].news(is_last):
                notify(line)


@contextmanager
def shown(run: Path) -> Iterator[None]:
    """Shows a run from a thread, while this process plays it."""
    is_over = threading.Event()

    def keep_up(terminal: Screen | None) -> None:
        try:
            view = View(FollowedFolder(run), terminal)
            view.show()
            pause = FRAME_SECONDS
            while not is_over.wait(pause):
                pause = view.refresh()
            view.refresh(is_last=True)
        except OSError:  # The terminal has gone.
            pass
        except Exception as error:  # No fault of the view may cost the run.
            notify(f"Warning: the live view has stopped, and the run goes on: {error!r}")

    with screen() as terminal:
        thread = threading.Thread(target=keep_up, args=(terminal,), daemon=True)
        thread.start()
        try:
            yield
        finally:
            is_over.set()
            thread.join()
