"""Chooses a sandbox."""

import sys

from redraft_core.base.errors import UsageError
from redraft_core.sandbox.backends.apptainer import Apptainer
from redraft_core.sandbox.backends.host import Bubblewrap, Unconfined
from redraft_core.sandbox.base import Sandbox
from redraft_core.sandbox.settings import IMAGE, Backend


def make_sandbox(backend: Backend, image: str = IMAGE) -> Sandbox:
    """A working sandbox, or a UsageError with the fix."""
    if sys.platform != "linux":
        raise UsageError(
            "Running a candidate's code needs Linux. Use a Linux machine, a VM or WSL 2."
        )
    if backend == "docker":
        from redraft_core.sandbox.backends.containers import Docker

        return Docker(image)
    if backend == "apptainer":
        return Apptainer(image)
    return Bubblewrap() if backend == "bubblewrap" else Unconfined()
