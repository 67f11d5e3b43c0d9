"""The sandboxes that run this machine's own programs: bubblewrap, and none."""

import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from redraft_core.base.errors import UsageError
from redraft_core.base.nvidia import gpu_device
from redraft_core.sandbox.backends.diagnosis import LAST_RESORT, fix_for
from redraft_core.sandbox.base import (
    HOME,
    NOBODY,
    OWN_USER_NAMESPACE,
    SUPPLIES,
    Access,
    Limits,
    Process,
    Sandbox,
    under_limits,
)
from redraft_core.sandbox.scratch import Scratch

SYSTEM_PATH = "/usr/bin:/bin"
_SYSTEM = (
    *("/bin", "/sbin", "/lib", "/lib64", "/etc/alternatives", "/etc/ld.so.cache", "/usr/include"),
    *("/usr/bin", "/usr/sbin", "/usr/lib", "/usr/lib64", "/usr/libexec", "/usr/share/zoneinfo"),
)
_FOR_NETWORK = (
    *("/etc/resolv.conf", "/etc/hosts", "/etc/nsswitch.conf", "/etc/ssl/certs"),
    *("/etc/pki/tls/certs", "/etc/pki/ca-trust", "/usr/share/ca-certificates"),
)
_FOR_GPUS = ("/dev/nvidiactl", "/dev/nvidia-uvm", "/dev/nvidia-uvm-tools")


def _on_host(
    argv: Sequence[str], limits: Limits, access: Access, home: str, folder: str, *variables: str
) -> list[str]:
    """A command that runs `argv` in `folder`, under the limits and in a clean environment."""
    path = [Path(sys.executable).parent, SYSTEM_PATH]
    if project := access.project:
        path = [*project.path, *reversed(path)]
        variables += tuple(f"{name}={value}" for name, value in project.variables.items())
    variables += (f"PATH={':'.join(map(str, path))}",)
    limited = under_limits(argv, limits, access, home)
    return ["/usr/bin/env", "-i", "-C", folder, *variables, *limited]


def _home(access: Access) -> str:
    return str(access.project.home) if access.project else HOME


class Bubblewrap(Sandbox):
    def __init__(self) -> None:
        super().__init__()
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
            self.command([sys.executable, "-I", "-S", "-c", "pass"], Limits(), Access()),
            capture_output=True,
            text=True,
            stdin=subprocess.DEVNULL,
        )
        if trial.returncode:
            error = trial.stderr.strip()
            raise UsageError(f"The sandbox cannot start ({error}). {fix_for(error, program)}")

    def check_hides(self, answers: Path) -> None:
        if any(answers.resolve().is_relative_to(shown.resolve()) for shown in self._shown):
            raise UsageError(
                f"The sandbox would show the answers in {answers}. Move them elsewhere."
            )

    def check_gpu(self, index: int) -> None:
        gpu_device(index)

    async def start(self, argv: Sequence[str], limits: Limits, access: Access) -> Process:
        access.unlock_workspace()
        process = await Process.start(self.command(argv, limits, access), limits)
        process.in_memory = access.scratch_folders
        return process

    def command(self, argv: Sequence[str], limits: Limits, access: Access) -> list[str]:
        command = [self._program, "--die-with-parent", "--new-session", "--cap-drop", "ALL"]
        command += [] if access.network else ["--unshare-net"]
        command += ["--unshare-pid", "--unshare-ipc", "--unshare-cgroup-try"]
        command += ["--unshare-uts", "--hostname", "sandbox", "--proc", "/proc", "--dev", "/dev"]
        command += self._mounts(limits, access)
        command += ["--remount-ro", "/dev", "--remount-ro", "/", "--chdir", "/"]
        command += ["--setenv", "PATH", SYSTEM_PATH]
        nobody = str(NOBODY)
        if os.geteuid() == 0:
            # The kernel ignores root's process limit, even inside a user namespace.
            command += ["--cap-add", "CAP_SETUID", "--cap-add", "CAP_SETGID", "--", "setpriv"]
            command += ["--reuid", nobody, "--regid", nobody, "--clear-groups", "--inh-caps=-all"]
            command += OWN_USER_NAMESPACE
        else:
            command += ["--unshare-user", "--uid", nobody, "--gid", nobody, "--"]
        command += ["prlimit", f"--nproc={limits.processes}", "--"]
        return command + _on_host(argv, limits, access, HOME, _home(access))

    def _mounts(self, limits: Limits, access: Access) -> list[str]:
        mounts: list[str] = []
        size = ["--size", str(limits.scratch_bytes)] if self._can_size else []
        for scratch in access.scratch_folders:
            mounts += [*size, "--perms", "1777", "--tmpfs", scratch]
        extra = [*(_FOR_NETWORK if access.network else ()), *(["/sys"] if access.gpus else ())]
        system = {path: path for path in (*self._shown, *filter(Path.exists, map(Path, extra)))}
        for place, path in (system | dict(access.project.mounts if access.project else {})).items():
            mounts += ["--perms", "755", "--dir", str(place.parent)]
            mounts += ["--ro-bind", str(path), str(place)]
        if access.workspace:
            mounts += ["--perms", "755", "--dir", _home(access)]
            mounts += ["--bind", str(access.workspace), _home(access)]
        for inside, path in access.mounts.items():
            own = _home(access) + inside.removeprefix(HOME) if inside != SUPPLIES else inside
            mounts += ["--ro-bind", str(path), own]
        for device in (*_FOR_GPUS, *map(gpu_device, access.gpus)) if access.gpus else ():
            mounts += ["--dev-bind-try", device, device]
        # Links such as /lib show one folder under several names, and each must be covered.
        for folder in {path.resolve() for path in access.hidden if path.is_dir()}:
            for shown in self._shown:
                if folder.is_relative_to(shown.resolve()):
                    inside = str(shown / folder.relative_to(shown.resolve()))
                    mounts += ["--tmpfs", inside, "--remount-ro", inside]
        return mounts


class Unconfined(Sandbox):
    """Limits and a clean environment, but the user's files and the network are in reach."""

    def __init__(self) -> None:
        super().__init__()
        self._scratch = Scratch()

    async def start(self, argv: Sequence[str], limits: Limits, access: Access) -> Process:
        home = access.workspace or Path(tempfile.mkdtemp(dir=self._scratch.path))
        for name, path in access.read_only.items():
            with suppress(FileExistsError):
                (home / name).parent.mkdir(parents=True, exist_ok=True)
                (home / name).symlink_to(path.absolute())
        gpus = f"CUDA_VISIBLE_DEVICES={','.join(map(str, access.gpus))}"
        folder = str(home.absolute())
        command = _on_host(argv, limits, access, folder, folder, gpus)
        return await Process.start(command, limits)
