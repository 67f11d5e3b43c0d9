"""Runs inside the sandbox: imports libraries once, then forks for each job.

It forks before it reads a job, so no job's data is ever in the memory that later jobs inherit.
It may use only the standard library. `workers.py` is the other end of the pipes.
"""

import ctypes
import json
import os
import resource
import shutil
import signal
import sys
import traceback
from contextlib import suppress
from pathlib import Path
from typing import Any, NoReturn

OUTPUT = Path(".output")
OUTPUT_TAIL_BYTES = 4000
ALSO_WRITABLE = "/dev", "/dev/mqueue", "/etc/passwd", "/etc/group", "/etc/resolv.conf"
"""Apptainer gives each container its own copy of these, which the container's user may change."""
PR_SET_PDEATHSIG, PR_SET_DUMPABLE, PR_SET_CHILD_SUBREAPER = 1, 4, 36
prctl = ctypes.CDLL(None).prctl


def fork() -> int:
    pid = os.fork()
    if pid == 0:
        prctl(PR_SET_PDEATHSIG, signal.SIGKILL)
    return pid


def run_code(code: str, names: dict[str, Any]) -> NoReturn:
    os.setsid()
    prctl(PR_SET_DUMPABLE, 1)  # Or the files that it holds open could not be counted.
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    output = os.open(OUTPUT, os.O_WRONLY | os.O_CREAT | os.O_APPEND)
    os.dup2(output, 1)
    os.dup2(output, 2)
    sys.stdout = sys.stderr  # Line-buffered, so the two streams keep their order.
    status = 1
    try:
        exec(compile(code, "<code>", "exec"), names)
        status = 0
    except SystemExit as stop:
        status = int(bool(stop.code))
    except BaseException:
        traceback.print_exc()
    finally:
        with suppress(Exception):
            sys.stdout.flush()
        os._exit(status)


def read_plain_file(path: Path, tail: int | None = None) -> bytes | None:
    if path.is_symlink() or not path.is_file() or not os.access(path, os.R_OK):
        return None
    with path.open("rb") as file:
        file.seek(max(0, path.stat().st_size - tail) if tail else 0)
        return file.read()


def send(header: object, *bodies: bytes) -> None:
    sys.stdout.buffer.writelines([json.dumps(header).encode() + b"\n", *bodies])
    sys.stdout.buffer.flush()


def serve_one_job(names: dict[str, Any]) -> None:
    send("ready")
    job = json.loads(sys.stdin.buffer.readline())
    for name, size in job["files"].items():
        Path(name).write_bytes(sys.stdin.buffer.read(size))
    send("running")
    pid = fork()
    if pid == 0:
        run_code(job["code"], names)
    status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    with suppress(ProcessLookupError):
        os.killpg(pid, signal.SIGKILL)
    found = {name: read_plain_file(Path(name)) for name in job["collect"]}
    files = {name: body for name, body in found.items() if body is not None}
    output = (read_plain_file(OUTPUT, OUTPUT_TAIL_BYTES) or b"").decode(errors="replace")
    sizes = {name: len(body) for name, body in files.items()}
    send({"exit_code": status, "output": output, "files": sizes}, *files.values())
    for entry in Path().iterdir():
        if entry.is_dir() and not entry.is_symlink():
            shutil.rmtree(entry)
        else:
            entry.unlink()


def lasting_state() -> object:
    """What a job could change that would outlive its processes and files."""
    limits = [resource.getrlimit(v) for k, v in vars(resource).items() if k.startswith("RLIMIT_")]
    shared = [path.read_text() for path in sorted(Path("/proc/sysvipc").glob("*"))]
    scheduling = os.getpriority(os.PRIO_PROCESS, 0), os.sched_getaffinity(0)
    changed = [path.stat().st_ctime_ns for path in map(Path, ALSO_WRITABLE) if path.exists()]
    return limits, shared, scheduling, changed, sorted(Path("/dev/shm").glob("*"))


def has_leftover_processes() -> bool:
    """Whether a job's process lives on. Orphans become this process's children."""
    try:
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass
    except ChildProcessError:
        return False
    return True


def main() -> None:
    resource.setrlimit(resource.RLIMIT_DATA, (int(sys.argv[1]),) * 2)
    prctl(PR_SET_CHILD_SUBREAPER, 1)
    prctl(PR_SET_PDEATHSIG, signal.SIGKILL)
    prctl(PR_SET_DUMPABLE, 0)  # Jobs run as the same user, and must not reach into this process.
    names: dict[str, Any] = {"__name__": "__main__"}
    exec(compile(sys.argv[2], "<preload>", "exec"), names)
    clean = lasting_state()
    while lasting_state() == clean:
        pid = fork()
        if pid == 0:
            status = 1
            try:
                serve_one_job(names)
                status = 0
            finally:
                os._exit(status)
        if os.waitpid(pid, 0)[1]:
            return
        if has_leftover_processes():
            send("dirty")
            signal.pause()  # Until it is stopped, so that those can still be found as its children.


if __name__ == "__main__":
    main()
