"""A coding agent's folder and tools.

Files too are read and written from inside the sandbox, so that no symbolic link leads out of it.
"""

import asyncio
import filecmp
import math
import shutil
import time
from abc import ABC
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from redraft_core.base import clock
from redraft_core.base.errors import Failure, UsageError
from redraft_core.base.files import filling, link_or_copy, read_text, write_whole
from redraft_core.base.nvidia import gpu_names
from redraft_core.base.prompts import Prompts
from redraft_core.base.provenance import usable_memory_gib
from redraft_core.chat.messages import text_tool
from redraft_core.loop.task import BadCall, Episode, Fork
from redraft_core.sandbox.base import MIB, MOST_MIB, Access, Limits, Sandbox, hand_over
from redraft_core.sandbox.commands import Finished, run, run_in_workspace, shell
from redraft_core.sandbox.copying import copy_folder
from redraft_core.sandbox.leases import Leases
from redraft_core.sandbox.usage import disk_use
from redraft_graders.cpp.problem import MAX_SOURCE_BYTES
from redraft_tasks.workspace.dependencies import staging_checksum, staging_folder
from redraft_tasks.workspace.settings import CodingSettings

PROMPTS = Prompts(Path(__file__).with_name("prompts.yaml"))
SHOWN_BYTES = 16_000
LARGEST_EDIT_BYTES = 8 * MIB
_ANY_TEXT = {"type": "string", "minLength": 0}
_COUNT = {"type": "integer", "minimum": 1}
TOOLS = (
    text_tool("bash", PROMPTS("bash_tool"), "command", timeout=_COUNT | {"default": 600}),
    text_tool("read_file", PROMPTS("read_tool"), "path", start=_COUNT | {"default": 1}),
    text_tool("write_file", PROMPTS("write_tool"), "path", content=_ANY_TEXT),
    text_tool("edit_file", PROMPTS("edit_tool"), "path", old=_ANY_TEXT, new=_ANY_TEXT),
)
_IS_FILE = '[ -f "$1" ] || { echo "there is no such file" >&2; exit 1; }'
_IS_INSIDE = (
    '[[ $(realpath -m -- "$1") == "$(pwd -P)"/* ]] || '
    '{ echo "it is outside the workspace, where nothing lasts" >&2; exit 1; }'
)


@dataclass(frozen=True)
class CommandResult:
    finished: Finished
    text: str
    """The start and the end of its output, and how it ended."""
    seconds: float


def give_to_sandbox_user(folder: Path) -> None:
    """Make the sandbox's user the owner of a folder, able to read and write all of it."""
    for path in (folder, *folder.rglob("*")):
        if not path.is_symlink():
            path.chmod(path.stat().st_mode | (0o755 if path.is_dir() else 0o644))
            hand_over(path)


class WorkspaceResources:
    """What the workspaces of one run share."""

    def __init__(self, sandbox: Sandbox, settings: CodingSettings) -> None:
        for index in settings.gpu_ids:
            sandbox.check_gpu(index)
        self.sandbox = sandbox
        self.settings = settings
        self.supplies = staging_folder(settings)
        staged = f"supplies {staging_checksum(self.supplies)}" if self.supplies else None
        self.image = " with ".join(filter(None, [sandbox.image, staged])) or None
        """Identifies all that is installed for commands, which must not change within a run."""
        self.gpus = Leases(gpu_names(settings.gpu_ids))
        self.gpus.usable()
        self.cores = min(settings.cpus, len(sandbox.cores.usable()))
        self.memory_gib = min(settings.memory_gib, usable_memory_gib())
        self.limits = Limits(
            seconds=600,
            memory_mib=max(64, int(self.memory_gib * 1024)),
            processes=256 * self.cores,
            disk_mib=max(1, int(min(settings.disk_gib * 1024, MOST_MIB))),
        )

    async def check_can_read(self, folder: Path) -> None:
        """Unreadable data would look like an agent that scores 0."""
        found = bytearray()
        script = shell("find -L data/ -maxdepth 1 ! -readable -print -quit 2>&1")
        await run(self.sandbox, script, self.limits, Access(None, {"data": folder}), found.extend)
        if found:
            raise UsageError(
                f"The sandbox cannot read all of {folder}. Run `chmod -R a+rX` on it, and replace "
                "links that lead out of it; the folder itself may be a link."
            )

    async def execute(
        self, command: str, limits: Limits, access: Access, sink: Callable[[bytes], object] = len
    ) -> CommandResult:
        """Run a command in a workspace, on cores and a GPU of its own. `sink` gets all output."""
        output = _HeadAndTail()

        def keep(chunk: bytes) -> None:
            output.add(chunk)
            sink(chunk)

        access = replace(access, network=self.settings.network, supplies=self.supplies)
        async with self.gpus.take() as gpus, self.sandbox.cores.take(self.cores) as cores:
            began = time.monotonic()
            finished = await run_in_workspace(
                self.sandbox,
                shell('eval "$(cat)" </dev/null 2>&1'),  # A long script is too big for argv.
                limits,
                replace(access, cores=cores, gpus=gpus),
                keep,
                feed=command.encode(),
                workspace_bytes=self.limits.disk_mib * MIB,
            )
            seconds = time.monotonic() - began
        facts = {"output": str(output).rstrip(), "seconds": limits.seconds, **vars(finished)}
        text = PROMPTS("command_ended", **facts)
        if finished.excess_bytes:
            text += (
                f"\n[The workspace is {math.ceil(finished.excess_bytes / MIB)} MiB over its size "
                "limit. No file can be written until a command has deleted that much.]"
            )
        elif finished.began_full:
            text += (
                "\n[This command began over the workspace size limit, so it could write no file. "
                "The next one can.]"
            )
        return CommandResult(finished, text, seconds)

    def describe(self, suffix: str) -> str:
        facts = {"settings": self.settings, "cores": self.cores, "memory": self.memory_gib}
        return PROMPTS("workspace", suffix=suffix, **facts)


class _HeadAndTail:
    """Keeps the start and the end of a stream, and drops the middle."""

    def __init__(self) -> None:
        self._kept = bytearray()
        self._dropped = 0

    def add(self, chunk: bytes) -> None:
        self._kept += chunk
        surplus = max(0, len(self._kept) - SHOWN_BYTES)
        del self._kept[SHOWN_BYTES // 4 : SHOWN_BYTES // 4 + surplus]
        self._dropped += surplus

    def __str__(self) -> str:
        gap = f"\n[{self._dropped} bytes left out]\n".encode() if self._dropped else b""
        head, tail = self._kept[: SHOWN_BYTES // 4], self._kept[SHOWN_BYTES // 4 :]
        return _text(head + gap + tail)


class Workspace(Episode, ABC):
    """The part of an episode that all coding tasks share."""

    def __init__(
        self,
        resources: WorkspaceResources,
        case_folder: Path,
        read_only: Mapping[str, Path] | None = None,
    ) -> None:
        self._resources, self._read_only = resources, read_only or {}
        self._kept = case_folder / "submissions"
        """Candidates and their results, which the agent cannot reach."""
        self._kept.mkdir(exist_ok=True)
        self._kept.chmod(0o755)
        self._depth: int | None = None
        self._work_in(case_folder)

    def _work_in(self, home: Path) -> None:
        self._folder, self._visible = home / "workspace", home / "shown"
        """The second has the candidates of this attempt, which the agent can only read."""
        if not self._folder.exists():
            with filling(self._folder) as folder:
                self._fill(folder)
        for folder in (self._folder, self._visible):
            folder.mkdir(exist_ok=True)
            folder.chmod(0o755)
        shown = {**self._read_only, "submissions": self._visible}
        self._access = Access(workspace=self._folder, read_only=shown)

    def _fill(self, folder: Path) -> None:
        """Put the starting files into an empty folder."""

    async def restore(self, fork: Fork) -> None:
        if fork.parent and not fork.folder.exists():
            await asyncio.to_thread(copy_folder, fork.parent, fork.folder)
        self._depth = fork.depth
        self._work_in(fork.folder)

    async def reset(self) -> None:
        script = shell("chmod -R u+rwX . ; find . -mindepth 1 -delete")
        sandbox, limits = self._resources.sandbox, self._resources.limits
        await run(sandbox, script, limits, Access(self._folder), len)
        if any(self._folder.iterdir()):
            raise Failure("sandbox", f"{self._folder} could not be emptied")
        for candidate in self._visible.iterdir():
            candidate.unlink()

    async def call(self, tool: str, arguments: dict[str, Any]) -> str:
        try:
            if tool == "bash":
                return await self._bash(**arguments)
            if tool == "read_file":
                return await self._read_lines(**arguments)
            if tool == "write_file":
                return await self._write(arguments["path"], arguments["content"].encode())
            return await self._edit(**arguments)
        except BadCall as error:  # A missing file is a normal result, not a malformed call.
            return str(error)

    def time_limit(self, tool: str, arguments: dict[str, Any]) -> float:
        return float(min(arguments.get("timeout", 0), self._resources.settings.command_seconds))

    async def _copy_out(self, path: str, most_bytes: int) -> Path:
        """Copy a file out of the workspace. The next call overwrites the copy."""
        copy = self._folder.with_name(".latest")
        with copy.open("wb") as file:
            await self._on_file(path, f'{_IS_FILE}; cat <"$1"', file.write, most_bytes=most_bytes)
        return copy

    async def _copy_out_if_new(self, path: str, most_bytes: int) -> Path | None:
        """None if the file cannot be read, or was handed in before."""
        try:
            copy = await self._copy_out(path, most_bytes)
        except BadCall:
            return None
        filecmp.clear_cache()
        same = (filecmp.cmp(copy, shown, shallow=False) for shown in self._visible.iterdir())
        return None if await asyncio.to_thread(any, same) else copy

    def _show(self, candidate: Path, round_number: int) -> None:
        candidate.chmod(0o644)
        name = f"round-{self._depth or round_number}{candidate.suffix}"
        link_or_copy(candidate, self._visible / name)

    async def _bash(self, command: str, timeout: int) -> str:
        resources = self._resources
        seconds = max(1, min(timeout, resources.settings.command_seconds, clock.seconds_left()))
        limits = resources.limits.model_copy(update={"seconds": seconds})
        return (await resources.execute(command, limits, self._access)).text

    async def _read_lines(self, path: str, start: int) -> str:
        content = bytearray()
        script = f'{_IS_FILE}; {{ tail -n +{start} | head -c {SHOWN_BYTES + 1}; }} <"$1"'
        await self._on_file(path, script, content.extend)
        if len(content) <= SHOWN_BYTES:
            return _text(content) or "[No lines.]"
        whole = content[: content.rfind(b"\n", 0, SHOWN_BYTES) + 1] or content[:-1] + b"[cut]\n"
        following = start + whole.count(b"\n")
        return f"{_text(whole)}[To read on, set start to {following}.]"

    async def _write(self, path: str, content: bytes) -> str:
        used = await asyncio.to_thread(disk_use, self._folder)
        if content and used + len(content) > self._resources.limits.disk_mib * MIB:
            raise BadCall("Not written. It would pass the workspace size limit. Delete some files.")
        script = f'{_IS_INSIDE}; mkdir -p -- "$(dirname -- "$1")" && [ ! -p "$1" ] && cat >"$1"'
        await self._on_file(path, script, len, feed=content)
        return f"Wrote {len(content)} bytes."

    async def _edit(self, path: str, old: str, new: str) -> str:
        content = (await self._copy_out(path, LARGEST_EDIT_BYTES)).read_bytes()
        if not old or (count := content.count(old.encode())) == 0:
            raise BadCall("Not changed. `old` is not in the file, letter for letter.")
        if count > 1:
            raise BadCall(f"Not changed. `old` occurs {count} times. Include more around it.")
        return await self._write(path, content.replace(old.encode(), new.encode()))

    async def _on_file(
        self,
        path: str,
        script: str,
        sink: Callable[[bytes], object],
        feed: bytes = b"",
        most_bytes: int = MIB,
    ) -> None:
        """Run `script` with the path as $1."""
        if "\0" in path or len(path) > 4096:
            raise BadCall("That is not a valid path.")
        sandbox, limits = self._resources.sandbox, self._resources.limits
        argv = shell(script, path.removeprefix("~/"))
        finished = await run(
            sandbox, argv, limits, self._access, sink, feed=feed, output_bytes=most_bytes
        )
        if finished.limit == "output_limit":
            raise BadCall(f"{path} is larger than {most_bytes // MIB} MiB.")
        if finished.exit_code != 0:
            cause = finished.limit or _text(finished.errors).strip().rpartition(": ")[2][:200]
            raise BadCall(f"Cannot use {path}: {cause}.")


class SourceWorkspace(Workspace, ABC):
    """A workspace whose candidate is one text file."""

    def __init__(
        self,
        resources: WorkspaceResources,
        case_folder: Path,
        source: str,
        read_only: Mapping[str, Path] | None = None,
        start: Path | None = None,
    ) -> None:
        """`start` holds the files that the workspace begins with."""
        self._source, self._start = source, start
        super().__init__(resources, case_folder, read_only)

    async def reset(self) -> None:
        await super().reset()
        self._fill(self._folder)

    async def candidate(self, arguments: dict[str, Any]) -> str:
        return read_text(await self._copy_out(arguments["path"], MAX_SOURCE_BYTES))

    async def unsubmitted_work(self, last_words: str = "") -> str | None:
        copy = await self._copy_out_if_new(self._source, MAX_SOURCE_BYTES)
        if not copy:
            return None
        start = self._start and self._start / self._source
        is_untouched = start and start.is_file() and filecmp.cmp(copy, start, shallow=False)
        return None if is_untouched else read_text(copy)

    def _fill(self, folder: Path) -> None:
        if self._start:
            shutil.copytree(self._start, folder, symlinks=True, dirs_exist_ok=True)
            give_to_sandbox_user(folder)

    def _keep_source(self, round_number: int, candidate: str) -> None:
        kept = self._kept / f"round-{round_number}{Path(self._source).suffix}"
        write_whole(kept, candidate.encode())
        self._show(kept, round_number)


def _text(raw: bytes | bytearray) -> str:
    return raw.decode(errors="replace").replace("\0", "\N{REPLACEMENT CHARACTER}")
