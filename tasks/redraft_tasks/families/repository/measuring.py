"""Runs the user's command on a candidate, in the sandbox and in a clean copy of the folder."""

import asyncio
import math
import re
from collections.abc import AsyncIterator, Collection
from contextlib import ExitStack, asynccontextmanager
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from redraft_core.base.errors import Failure
from redraft_core.sandbox.base import Access
from redraft_core.sandbox.choice import make_sandbox
from redraft_core.sandbox.scratch import Scratch
from redraft_tasks.families.repository.files import kinds
from redraft_tasks.families.repository.files.commands import with_scripts, words_of
from redraft_tasks.families.repository.files.copies import WorkingCopy, is_folder, list_folder
from redraft_tasks.families.repository.files.environment import project_of
from redraft_tasks.families.repository.files.git import Git, GitError
from redraft_tasks.families.repository.files.protection import Protection
from redraft_tasks.families.repository.files.reads import opened_files
from redraft_tasks.families.repository.stored import FILES, Snapshot, Spec, Start
from redraft_tasks.workspace.settings import CodingSettings
from redraft_tasks.workspace.workspace import WorkspaceResources

SLOWEST_FACTOR, SHORTEST_LIMIT_SECONDS = 10, 60
_NUMBER = r"[-+]?(?:(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?|(?i:nan|inf(?:inity)?))"
_COLOUR = re.compile(r"\x1b\[[\d;]*[mK]")


def values_in(output: str, metric: str) -> list[float]:
    """Of the lines of the form `NAME: NUMBER` or `NAME=NUMBER`."""
    form = re.compile(rf"{re.escape(metric)}\s*[:=]\s*({_NUMBER})", re.ASCII)
    lines = (line.strip() for line in _COLOUR.sub("", output).splitlines())
    return [float(found[1]) for found in map(form.fullmatch, lines) if found]


class Measurement(NamedTuple):
    values: list[float]
    """All that the command printed. The last counts."""
    error: str | None
    log: str
    seconds: float
    written: set[str]
    opened: set[str]


class Measurer:
    def __init__(
        self,
        folder: Path,
        spec: Spec,
        snapshot: Snapshot,
        resources: WorkspaceResources,
        scratch: Path,
    ) -> None:
        self.spec, self.snapshot, self.resources, self.git = spec, snapshot, resources, Git()
        self.original, self._home = folder.absolute() / FILES, Path(spec.folder)
        self.listing = list_folder(self.original)
        self.files = {name for name, facts in self.listing.items() if not is_folder(facts)}
        commands = f"{spec.run}\n{spec.holdout or ''}"
        words = set(words_of(with_scripts(commands, self._home)))
        self.protection = Protection(spec, snapshot, self.files, words)
        self._project = project_of(self._home, list(map(Path, snapshot.environments)), words)
        self._copy = self.copy_in(scratch / "copy")
        self._no_folder, self._no_file = scratch / "no-folder", scratch / "no-file"
        self._no_folder.mkdir()
        self._no_file.touch()
        self._one_at_a_time = asyncio.Lock()

    def copy_in(self, folder: Path) -> WorkingCopy:
        return WorkingCopy(self.original, self.listing, folder)

    def access(self, workspace: Path, is_holdout: bool = False) -> Access:
        snapshot, home = self.snapshot, self._home
        shown = {*snapshot.read_only, *(snapshot.held_out if is_holdout else ())}
        unseen = {*snapshot.left_out, *(() if is_holdout else snapshot.held_out)}
        shown -= unseen
        places = {name: (home / name).resolve() for name in shown}
        for name in unseen:  # What lies in a folder that is shown is covered with an empty one.
            if kinds.is_within(name, shown) and not (home / name).is_symlink():
                places[name] = self._no_folder if (home / name).is_dir() else self._no_file
        places = {name: places[name] for name in sorted(places) if (home / name).exists()}
        outside = {Path(name): path for name, path in places.items() if name.startswith("/")}
        inside = {name: path for name, path in places.items() if not name.startswith("/")}
        project = replace(self._project, mounts={**self._project.mounts, **outside})
        return Access(workspace, inside, project=project)

    def time_limit(self, start: Start | None, is_holdout: bool = False) -> float:
        usual = math.inf if not start else start.holdout_seconds if is_holdout else start.seconds
        wanted = max(SHORTEST_LIMIT_SECONDS, SLOWEST_FACTOR * usual)
        return math.ceil(min(wanted, self.resources.settings.command_seconds))

    async def measure(
        self,
        patch: str,
        start: Start | None,
        is_holdout: bool = False,
        watched: Collection[str] | None = None,
    ) -> Measurement:
        """Without `start`, that is yet to be measured. With `watched`, opened files are noted."""
        spec, output = self.spec, bytearray()
        command = spec.holdout if is_holdout and spec.holdout else spec.run
        limit = {"seconds": self.time_limit(start, is_holdout)}
        limits = self.resources.limits.model_copy(update=limit)
        access = self.access(self._copy.folder, is_holdout)
        async with self._one_at_a_time:
            patched = await asyncio.to_thread(self.prepare, patch)
            with ExitStack() as stack:
                opened: set[str] = set()
                if watched is not None:
                    opened = stack.enter_context(opened_files(self._places(watched)))
                result = await self.resources.execute(command, limits, access, output.extend)
            written = set(
                await asyncio.to_thread(self._copy.changes if start else self._copy.written)
            )
        values = values_in(output.decode(errors="replace"), spec.metric)
        error = None
        if result.finished.exit_code != 0:
            error = "failed"
        elif not values:
            error = f"printed no line of the form `{spec.metric}: NUMBER`"
        elif not math.isfinite(values[-1]):
            error = f"printed {values[-1]} as its {spec.metric}"
        elif start and start.prints_once and values[1:] and not is_holdout:
            error = f"printed {spec.metric} more than once, which only the measure may print"
        elif start and (altered := self._part_of_the_measure(written - patched - {*start.written})):
            error = f"changed {altered}, which is part of the measure"
        return Measurement(values, error, result.text, result.seconds, written, opened)

    def _places(self, data: Collection[str]) -> dict[str, Path]:
        """What must be watched to see each file of the copy, and of this read-only data."""
        folders = ("", *(self.listing.keys() - self.files))
        whole = (n for n in data if n in self.snapshot.read_only or (self._home / n).is_dir())
        in_copy = {name: self._copy.folder / name for name in folders}
        return in_copy | {name: self._home / name for name in whole}

    def _part_of_the_measure(self, written: set[str]) -> str | None:
        return min(filter(self.protection.is_measure, written & self.files), default=None)

    def prepare(self, patch: str) -> set[str]:
        self._copy.restore()
        if not patch:
            return set()
        try:
            self.git.apply(patch, self._copy.folder, self.snapshot.prefix)
        except GitError as error:
            raise Failure("sandbox", f"a candidate's patch did not apply: {error}") from None
        patched = set(self.git.changes(patch, self.snapshot.prefix))
        for name in patched:
            self._copy.hand_over(name)
        return patched


@asynccontextmanager
async def open_measurer(
    folder: Path, spec: Spec, snapshot: Snapshot, settings: CodingSettings
) -> AsyncIterator[Measurer]:
    resources = WorkspaceResources(make_sandbox(settings.backend, settings.image), settings)
    async with Scratch() as scratch:
        measurer = Measurer(folder, spec, snapshot, resources, scratch)
        await asyncio.to_thread(measurer.prepare, "")
        yield measurer
