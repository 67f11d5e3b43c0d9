"""Calls a function in other processes under a time limit, since CUDA and NCCL can hang for good.

As a program, `timed_call FOLDER PARENT_PID`, it is one of those processes.
"""

import os
import pickle
import pkgutil
import signal
import sys
import time
import traceback
from pathlib import Path
from typing import Any

from redraft_core.base.errors import UsageError
from redraft_core.base.files import write_whole
from redraft_core.base.processes import end_with_parent
from redraft_core.sandbox.scratch import Scratch
from redraft_train.ranks.launch import Ranks, signal_process_tree, start_ranks

_ALONE = Ranks(gpus=1)
_CALL, _FAULT, _LOG = "call", "fault", "log"


class Fault(RuntimeError):
    """The function raised, crashed or hung, and the error names no fix."""

    def __init__(self, cause: str, output: str) -> None:
        super().__init__(cause)
        self.output = output


def call(function: str, *arguments: object, seconds: float, ranks: Ranks = _ALONE) -> Any:
    """`function` is `module:name`, so that only the ranks import it. Returns rank 0's result."""
    deadline = time.monotonic() + seconds
    with Scratch() as folder:
        (folder / _CALL).write_bytes(pickle.dumps((function, arguments)))
        process = start_ranks(__name__, folder, ranks, folder / _LOG)
        try:
            while (status := process.poll()) is None and time.monotonic() < deadline:
                if _first_fault(folder):
                    break
                time.sleep(0.1)
            # Read first: what ranks say while they are being ended is not the cause.
            return _outcome(folder, ranks, status, seconds)
        finally:
            # Gently first: a killed build leaves a lock, for which a training waits for ever.
            signal_process_tree(process, signal.SIGTERM, signal.SIGKILL)


def _first_fault(folder: Path) -> Path | None:
    """The first rank to fail knows the cause. The others only lose that rank."""
    return min(folder.glob(f"{_FAULT}-*"), key=lambda path: path.stat().st_mtime_ns, default=None)


def _outcome(folder: Path, ranks: Ranks, status: int | None, seconds: float) -> Any:
    output = (folder / _LOG).read_text(errors="replace")
    if first := _first_fault(folder):
        fault = pickle.loads(first.read_bytes())
        raise fault if isinstance(fault, UsageError) else Fault(fault, output)
    results = [folder / str(rank) for rank in range(ranks.gpus or 1)]
    if all(result.exists() for result in results):
        return pickle.loads(results[0].read_bytes())
    if status is None:
        raise Fault(f"No answer within {seconds:g} seconds (--time-limit).", output)
    ending = f"signal {-status} ({signal.strsignal(-status)})" if status < 0 else f"status {status}"
    # A launcher's last lines are a frame around its report.
    errors = [line for line in output.splitlines() if "Error: " in line or "Signal " in line]
    cause = " ".join(errors[:1] or output.strip().splitlines()[-1:]).strip()
    raise Fault(f"Its process ended with {ending}. {cause}".strip(), output)


def _main(folder: Path, parent: int) -> int:
    end_with_parent(parent, os.getppid())  # In its own session, a rank would outlive a kill.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    os.dup2(2, 1)
    rank = os.environ["LOCAL_RANK"]
    function, arguments = pickle.loads((folder / _CALL).read_bytes())
    try:
        result = pkgutil.resolve_name(function)(*arguments)
    except Exception as error:
        traceback.print_exc()
        cause = f"{type(error).__name__}: {' '.join(str(error).split())[:600].rstrip('.')}."
        fault = error if isinstance(error, UsageError) else cause
        write_whole(folder / f"{_FAULT}-{rank}", pickle.dumps(fault))
        return 1
    write_whole(folder / rank, pickle.dumps(result))
    return 0


if __name__ == "__main__":
    sys.exit(_main(Path(sys.argv[1]), int(sys.argv[2])))
