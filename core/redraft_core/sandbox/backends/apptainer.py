"""The Apptainer sandbox: one container for each process, without a daemon or root."""

import asyncio
import csv
import hashlib
import io
import os
import shutil
import stat
import subprocess
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from redraft_core.base.errors import UsageError
from redraft_core.base.nvidia import gpu_device, gpu_names
from redraft_core.sandbox.base import (
    HOME,
    IMAGE_TRIAL,
    NOBODY,
    OWN_USER_NAMESPACE,
    Access,
    Limits,
    Process,
    Sandbox,
    under_limits,
)
from redraft_core.sandbox.scratch import Scratch
from redraft_core.sandbox.settings import IMAGE
from redraft_core.sandbox.usage import disk_use

_CONFINED = (
    *("--containall", "--no-home", "--no-eval", "--no-umask", "--cwd", "/"),
    *("--no-mount", "home,cwd,tmp,hostfs,bind-paths", "--hostname", "sandbox"),
)
_SUPERVISOR = (sys.executable, "-I", "-S", str(Path(__file__).with_name("supervisor.py")))
_INHERITED_VARIABLES = "PATH", "TMPDIR", "LD_LIBRARY_PATH"
"""All that Apptainer itself gets, since APPTAINER_BIND and the like would add mounts."""
_DISK_POLL_SECONDS = 0.5


class _Container(Process):
    """Without root, Apptainer cannot size a scratch folder. So it lies on disk, and is measured."""

    scratch: Scratch

    async def wait(self) -> int:
        return await super().wait() or int(await self._is_full())

    async def watch(self, workspace: Path | None = None) -> str:
        others = asyncio.create_task(super().watch(workspace))
        try:
            while not (await asyncio.wait([others], timeout=_DISK_POLL_SECONDS))[0]:
                if await self._is_full():
                    return "memory_limit"  # As in the other sandboxes, where it lies in memory.
            return others.result()
        finally:
            others.cancel()

    async def stop(self) -> None:
        await super().stop()
        await asyncio.to_thread(self.scratch.remove)

    async def _is_full(self) -> bool:
        folders = self.scratch.path / "files", self.scratch.path / "shm"
        sizes = await asyncio.to_thread(list, map(disk_use, folders))
        return max(sizes) > self.limits.scratch_bytes


class Apptainer(Sandbox):
    python = "python3"

    def __init__(self, image: str) -> None:
        super().__init__()
        if not (program := shutil.which("apptainer")):
            raise UsageError(
                "There is no `apptainer` on PATH. Try `module load apptainer`, or without root "
                "`conda install -c conda-forge apptainer`."
            )
        self._program = str(Path(program).absolute())
        self._file = _reachable(_find(image))
        self.image = _identity(self._file)
        self._environment = {k: v for k, v in os.environ.items() if k in _INHERITED_VARIABLES}
        self._counts_processes = False
        self.package_folders = set(map(Path, self._run_trial().splitlines()))
        self._counts_processes = True
        try:
            self._run_trial()
        except UsageError:  # No user namespaces. The limit is then polled alone.
            self._counts_processes = False

    def check_gpu(self, index: int) -> None:
        self._run_trial([index])

    async def start(self, argv: Sequence[str], limits: Limits, access: Access) -> Process:
        scratch = Scratch()
        try:
            command = self.command(argv, limits, access, scratch.path)
            container = await _Container.start(command, limits, self._environment)
        except BaseException:
            scratch.remove()
            raise
        container.scratch = scratch
        return container

    def command(
        self, argv: Sequence[str], limits: Limits, access: Access, scratch: Path
    ) -> list[str]:
        access.unlock_workspace()
        command = [*_SUPERVISOR, self._program, "--silent", "--nocolor", "exec", *_CONFINED]
        command += _mounts(access, scratch)
        command += [] if access.network else ["--net", "--network", "none"]
        command += ["--nv"] if access.gpus else ["--no-mount", "sys"]
        command.append(str(self._file))
        if self._counts_processes:
            command += [*OWN_USER_NAMESPACE, "prlimit", f"--nproc={limits.processes}", "--"]
        gpus = f"CUDA_VISIBLE_DEVICES={','.join(gpu_names(access.gpus).values())}"
        return [*command, "env", "-C", HOME, gpus, *under_limits(argv, limits, access, HOME)]

    def _run_trial(self, gpus: Sequence[int] = ()) -> str:
        with Scratch() as scratch:
            argv = [self.python, "-c", IMAGE_TRIAL]
            command = self.command(argv, Limits(), Access(gpus=gpus), scratch)
            trial = subprocess.run(
                command, input="", capture_output=True, text=True, env=self._environment
            )
        if trial.returncode:
            raise UsageError(
                f"A container of {self._file} does not work ({trial.stderr.strip()[-300:]}). The "
                "image needs bash, python3 and util-linux, and Apptainer needs user namespaces or "
                "an administrator's installation."
            )
        return trial.stdout


def _find(image: str) -> Path:
    for path in (Path(image).expanduser(), Path(f"{image}.sif").expanduser()):
        if path.exists():
            return path.resolve()
    raise UsageError(
        f"Apptainer has no image {image}. Give a .sif file or a folder as --image, or run "
        f"`apptainer build {IMAGE}.sif image/apptainer.def` in Redraft's checkout."
    )


def _reachable(path: Path) -> Path:
    """Refuses a path that the container's user, who opens Apptainer's mounts, cannot reach."""
    path = path.resolve()
    for folder in path.parents if os.geteuid() == 0 else ():
        facts = folder.stat()
        if facts.st_uid != NOBODY and not facts.st_mode & stat.S_IXOTH:
            raise UsageError(
                f"For root, Apptainer runs as `nobody`, who may not enter {folder} to reach "
                f"{path.name}. Run Redraft as another user, or use `--backend bubblewrap`."
            )
    return path


def _identity(image: Path) -> str:
    """A SIF file begins with the UUID and the time of its build."""
    if image.is_dir():
        return str(image)
    with image.open("rb") as file:
        return f"sif:{hashlib.sha256(file.read(2**16)).hexdigest()[:16]}"


def _mounts(access: Access, scratch: Path) -> list[str]:
    own = {name: scratch / name for name in ("files", "shm", "empty")}
    for folder in own.values():
        folder.mkdir()
    for folder in (scratch, *own.values()) if os.geteuid() == 0 else ():
        os.chown(folder, NOBODY, NOBODY)
    home = access.workspace or own["files"]
    writable = {HOME: home, "/dev/shm": own["shm"]}
    writable |= {"/tmp": own["files"]} if access.workspace else {}
    for name, path in access.read_only.items():  # Apptainer makes no mount point in a mount.
        with suppress(FileExistsError):
            (home / name).mkdir() if path.is_dir() else (home / name).touch(exist_ok=False)
    read_only = access.mounts | dict.fromkeys(map(str, access.hidden), own["empty"])
    if access.gpus:  # --nv mounts every GPU.
        others = set(map(str, Path("/dev").glob("nvidia[0-9]*"))) - {*map(gpu_device, access.gpus)}
        read_only |= dict.fromkeys(sorted(others), Path(os.devnull))
    flags = []
    for inside, path in (writable | read_only).items():
        fields = ["type=bind", f"src={_reachable(path)}", f"dst={inside}"]
        line = io.StringIO()  # As CSV, since a path may hold a comma.
        csv.writer(line, lineterminator="").writerow(fields + ["ro"] * (inside in read_only))
        flags += ["--mount", line.getvalue()]
    return flags
