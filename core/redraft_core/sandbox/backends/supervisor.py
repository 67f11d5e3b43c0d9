"""Runs Apptainer, and kills it when Redraft is killed. Left alone, a container would run on."""

import ctypes
import os
import signal
import subprocess
import sys
from contextlib import suppress

PR_SET_PDEATHSIG = 1
NOBODY = 65534


def kill_session(*_: object) -> None:
    """Not just the process group, which the helper that mounts a SIF file leaves."""
    me = os.getpid()
    for pid in map(int, filter(str.isdigit, os.listdir("/proc"))):  # noqa: PTH208
        with suppress(OSError):
            if pid != me and os.getsid(pid) == me:
                os.kill(pid, signal.SIGKILL)


def main() -> None:
    if os.getsid(0) != os.getpid():
        os.setsid()
    signal.signal(signal.SIGTERM, kill_session)
    ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal.SIGTERM)
    # A container runs as whoever starts it, and that must never be root.
    user, groups = (NOBODY, ()) if os.geteuid() == 0 else (None, None)
    try:
        status = subprocess.call(sys.argv[1:], cwd="/", user=user, group=user, extra_groups=groups)
    except OSError as error:
        sys.exit(str(error))
    sys.exit(status if status >= 0 else 128 - status)


if __name__ == "__main__":
    main()
