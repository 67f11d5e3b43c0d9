"""Runs Apptainer, and kills it when Redraft is killed. Left alone, a container would run on."""

import ctypes
import os
import signal
import subprocess
import sys

PR_SET_PDEATHSIG = 1
NOBODY = 65534


def main() -> None:
    if os.getpgrp() != os.getpid():
        os.setpgrp()
    signal.signal(signal.SIGTERM, lambda *_: os.killpg(os.getpid(), signal.SIGKILL))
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
