"""The program that our launcher starts for each rank: `worker FOLDER PARENT_PID`."""

import io
import os
import signal
import sys
import threading
import time
import traceback
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil

from redraft_core.base.console import speak_to
from redraft_train.ranks.launch import record_failure


class _Terminal(io.FileIO):
    """Once it has hung up, a rank must still save its step."""

    def write(self, data: Any) -> int:
        with suppress(OSError):
            super().write(data)
        return len(data)


def end_with(parent: int) -> None:
    """A launcher starts each rank in its own session, where it would outlive a kill."""
    with suppress(psutil.NoSuchProcess):
        watched = psutil.Process(parent), psutil.Process(os.getppid())
        while all(process.status() != psutil.STATUS_ZOMBIE for process in watched):
            time.sleep(0.2)
    os.kill(os.getpid(), signal.SIGKILL)


def main(folder: Path, parent: int) -> int:
    threading.Thread(target=end_with, args=(parent,), daemon=True).start()
    speak_to(io.TextIOWrapper(_Terminal(os.dup(1), "w"), errors="replace"))
    os.dup2(2, 1)
    try:
        from redraft_train.ranks.rank import run_rank

        run_rank(folder, is_distributed=True)
    except KeyboardInterrupt:
        return 0  # Stopped as asked. A failure would make the launcher cut the others off.
    except Exception as error:
        traceback.print_exc()
        record_failure(folder, error)
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]), int(sys.argv[2])))
