"""The sandboxes: bubblewrap, and none."""

import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from redraft_core.errors import UsageError
from redraft_core.sandbox.base import MIB, Limits, Process, Sandbox
from redraft_core.sandbox.diagnosis import LAST_RESORT, fix_for
from redraft_core.settings import Backend

NOBODY = "65534"
SYSTEM_PATH = "/usr/bin:/bin"
_SYSTEM = (
    *("/bin", "/sbin", "/lib", "/lib64", "/etc/alternatives", "/etc/ld.so.cache"),
    *("/usr/bin", "/usr/sbin", "/usr/lib", "/usr/lib64", "/usr/libexec", "/usr/share/zoneinfo"),
)


def make_sandbox(backend: Backend) -> Sandbox:
    """A working sandbox, or a UsageError with the fix."""
    if sys.platform != "linux":
        raise UsageError(
            "Running a candidate's code needs Linux. Use a Linux machine, a VM or WSL 2."
        )
    return Bubblewrap() if backend == "bubblewrap" else Unconfined()


def _under_limits(argv: Sequence[str], limits: Limits, home: str) -> list[str]:
    """`argv` with a clean environment and the kernel's limits on each process."""
    return [
        *("/usr/bin/env", "-i", "-C", home, f"HOME={home}", f"TMPDIR={home}", "LANG=C.UTF-8"),
        f"PATH={Path(sys.executable).parent}:{SYSTEM_PATH}",
        *("OMP_NUM_THREADS=1", "OPENBLAS_NUM_THREADS=1", "MKL_NUM_THREADS=1", "PYTHONHASHSEED=0"),
        *("prlimit", "--core=0", f"--fsize={limits.disk_mib * MIB}"),
        *(f"--data={limits.memory_mib * MIB}", "--", *argv),
    ]


class Bubblewrap:
    def __init__(self) -> None:
        program = shutil.which("bwrap")
        if program is None:
            raise UsageError(
                "The sandbox needs bubblewrap. Install it: `sudo apt install bubblewrap`, "
                "`sudo dnf install bubblewrap`, or without root "
                f"`conda install -c conda-forge bubblewrap`. {LAST_RESORT}"
            )
        self._program = program
        prefixes = map(Path, {sys.prefix, sys.base_prefix})
        python = [p / part for p in prefixes for part in ("bin", "lib", "lib64", "pyvenv.cfg")]
        self._shown = sorted({p for p in (*map(Path, _SYSTEM), *python) if p.exists()})
        usage = subprocess.run([program, "--help"], capture_output=True, text=True)
        self._can_size = "--size" in usage.stdout  # Ubuntu 22.04's release cannot.
        trial = subprocess.run(
            self._command([sys.executable, "-I", "-S", "-c", "pass"], Limits(), ()),
            capture_output=True,
            text=True,
            stdin=subprocess.DEVNULL,
        )
        if trial.returncode:
            said = trial.stderr.strip()
            raise UsageError(f"The sandbox cannot start ({said}). {fix_for(said, program)}")

    def reveals(self, path: Path) -> bool:
        return any(path.resolve().is_relative_to(shown.resolve()) for shown in self._shown)

    async def start(
        self, argv: Sequence[str], limits: Limits, hidden: Sequence[Path] = ()
    ) -> Process:
        return await Process.start(self._command(argv, limits, hidden), limits)

    def _command(self, argv: Sequence[str], limits: Limits, hidden: Sequence[Path]) -> list[str]:
        command = [self._program, "--die-with-parent", "--new-session", "--cap-drop", "ALL"]
        command += ["--unshare-net", "--unshare-pid", "--unshare-ipc", "--unshare-cgroup-try"]
        command += ["--unshare-uts", "--hostname", "sandbox", "--proc", "/proc", "--dev", "/dev"]
        size = ["--size", str(limits.disk_mib * MIB)] if self._can_size else []
        for scratch in ("/scratch", "/dev/shm"):
            command += [*size, "--perms", "1777", "--tmpfs", scratch]
        for path in self._shown:
            command += ["--perms", "755", "--dir", str(path.parent)]
            command += ["--ro-bind", str(path), str(path)]
        # Links such as /lib show one folder under several names, and each must be covered.
        for folder in {path.resolve() for path in hidden}:
            for shown in self._shown:
                if folder.is_relative_to(shown.resolve()):
                    inside = str(shown / folder.relative_to(shown.resolve()))
                    command += ["--tmpfs", inside, "--remount-ro", inside]
        command += ["--remount-ro", "/dev", "--remount-ro", "/", "--chdir", "/"]
        command += ["--setenv", "PATH", SYSTEM_PATH]
        if os.geteuid() == 0:
            # The kernel ignores root's process limit, even inside a user namespace. So become
            # nobody for real, then take a namespace in which only these processes are counted.
            command += ["--cap-add", "CAP_SETUID", "--cap-add", "CAP_SETGID", "--", "setpriv"]
            command += ["--reuid", NOBODY, "--regid", NOBODY, "--clear-groups", "--inh-caps=-all"]
            command += ["unshare", "--user", "--map-current-user"]
        else:
            command += ["--unshare-user", "--uid", NOBODY, "--gid", NOBODY, "--"]
        command += ["prlimit", f"--nproc={limits.processes}", "--"]
        return command + _under_limits(argv, limits, "/scratch")


class Unconfined:
    """Limits and a clean environment, but the user's files and the network are in reach."""

    def __init__(self) -> None:
        self._scratch = tempfile.TemporaryDirectory(prefix="redraft-", ignore_cleanup_errors=True)

    def reveals(self, path: Path) -> bool:
        return False  # It shows everything, by the user's choice, so no folder is better.

    async def start(
        self, argv: Sequence[str], limits: Limits, hidden: Sequence[Path] = ()
    ) -> Process:
        home = tempfile.mkdtemp(dir=self._scratch.name)
        return await Process.start(_under_limits(argv, limits, home), limits)
