"""The program that our launcher starts for each rank: `worker FOLDER PARENT_PID`."""

import io
import os
import sys
import traceback
from contextlib import suppress
from pathlib import Path
from typing import Any

from redraft_core.base.console import redirect_notices
from redraft_core.base.processes import end_with_parent
from redraft_train.ranks.launch import record_failure


class _Terminal(io.FileIO):
    """Ignores errors, since a rank must still save its step after the terminal has closed."""

    def write(self, data: Any) -> int:
        with suppress(OSError):
            super().write(data)
        return len(data)


def main(folder: Path, parent: int) -> int:
    end_with_parent(parent, os.getppid())  # In its own session, a rank would outlive a kill.
    redirect_notices(io.TextIOWrapper(_Terminal(os.dup(1), "w"), errors="replace"))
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
