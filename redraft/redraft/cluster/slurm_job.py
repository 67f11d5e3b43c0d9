"""What runs on each node of a job: one command, which is stopped in time to be requeued."""

import os
import signal
import sys
import time
from contextlib import suppress
from dataclasses import dataclass

import submitit
from submitit.helpers import DelayedSubmission

from redraft_core.base.console import notify

STOPPED = 130


@dataclass
class StageJob:
    words: list[str]
    """After `redraft`."""
    nodes: int
    save_seconds: float
    pid: int | None = None

    def __call__(self) -> None:
        job, words = submitit.JobEnvironment(), self.words
        if self.nodes > 1:
            address = f"{job.hostnames[0]}:{20000 + int(job.job_id) % 10000}"
            words = [*words, f"--nodes={self.nodes}", f"--node-rank={job.global_rank}"]
            words.append(f"--main-address={address}")
        # Not subprocess, whose wait cannot be entered again from a signal's handler.
        command = [sys.executable, "-m", "redraft", *words]
        self.pid = os.posix_spawn(command[0], command, os.environ)
        status = os.waitstatus_to_exitcode(os.waitpid(self.pid, 0)[1])
        self.pid = None
        # A failed task ends the whole job, and the lead may still be saving.
        if status and not (status == STOPPED and job.global_rank):
            sys.exit(status if status > 0 else 128 - status)

    def checkpoint(self) -> DelayedSubmission:
        """submitit calls this on the first node, and then requeues the job."""
        with suppress(ChildProcessError, ProcessLookupError):
            if self.pid:
                self._stop(self.pid)
        return DelayedSubmission(StageJob(self.words, self.nodes, self.save_seconds))

    def _stop(self, pid: int) -> None:
        notify("The job's time is nearly up. It stops here, and goes back into the queue.")
        os.kill(pid, signal.SIGTERM)
        deadline = time.monotonic() + 0.9 * self.save_seconds
        while os.waitpid(pid, os.WNOHANG) == (0, 0):
            if time.monotonic() > deadline:  # At the limit, Slurm would end it for good.
                notify("Warning: it could not save in time. Raise slurm.save_minutes.")
                os.kill(pid, signal.SIGKILL)
                return
            time.sleep(0.2)
