"""Plays a run's cases on one node of a Ray cluster, straight into the shared run folder."""

import asyncio
import os
import socket
from collections.abc import Mapping
from contextlib import AsyncExitStack
from pathlib import Path
from typing import Any

import filelock

from redraft.dotenv_file import load_dotenv
from redraft_core.base.errors import Failure, UsageError
from redraft_core.base.files import refuse_changes
from redraft_core.base.provenance import describe_machine
from redraft_core.costs.spending import CapReached, SpendingMeter
from redraft_core.models.origin import Origin, origin_conflicts
from redraft_core.runner.guards import guarded
from redraft_core.runner.sources import ModelSource
from redraft_core.store.run import MANIFEST, Result, cases, read_manifest
from redraft_tasks.planning import RunPlan, plan_batch
from redraft_tasks.settings import RunSettings

TAKEOVER_SECONDS = 120
_EXPECTED = UsageError, Failure, OSError, CapReached


class Node:
    """A Ray actor. It returns the errors that it expects, since Ray would wrap them."""

    def __init__(
        self,
        plan: RunPlan,
        settings: RunSettings,
        folder: Path,
        sources: Mapping[str, ModelSource],
        home: Path,
    ) -> None:
        self._plan, self._settings, self._folder, self._home = plan, settings, folder, home
        self._sources = sources
        self._meter = SpendingMeter(settings.spending_cap)
        self._stack = AsyncExitStack()
        self._playing: set[asyncio.Task[Result]] = set()

    async def machine(self) -> dict[str, Any]:
        return describe_machine()

    async def open(self) -> Exception | None:
        try:
            await self._open()
        except _EXPECTED as error:
            said = f"On the Ray node {socket.gethostname()}: {error}"
            return UsageError(said) if isinstance(error, UsageError) else Failure("ray", said)
        return None

    async def play(self, case_folder: Path) -> Result | Exception:
        self._playing.add(task := asyncio.create_task(self._play(case_folder)))
        try:
            return await task
        except _EXPECTED as error:
            return error
        finally:
            self._playing.discard(task)

    async def sync_spending(self, left: float | None) -> tuple[float, int]:
        """Takes what is left under the cap, and returns its own spending and its replies so far."""
        self._meter.cap = None if left is None else self._meter.spent + left
        return self._meter.spent, self._meter.replies

    async def close(self) -> None:
        for task in self._playing:
            task.cancel()
        await asyncio.gather(*self._playing, return_exceptions=True)
        await self._stack.aclose()

    async def _open(self) -> None:
        if not (self._home.is_dir() and (self._home / self._folder / MANIFEST).exists()):
            raise UsageError(
                f"{self._home / self._folder} is not there. All nodes must share the working "
                "folder, the tasks and the run, under the same paths."
            )
        os.chdir(self._home)
        load_dotenv()  # Keys never travel through Ray.
        settings = self._settings
        tasks = await self._plan.open(self._stack)
        self._batch = batch = plan_batch(tasks, settings, self._folder, self._sources)
        stored, own = read_manifest(self._folder), batch.manifest
        if (stored.version, stored.commit) != (own.version, own.commit):
            raise UsageError(
                f"Redraft is {own.version} ({own.commit}), and the run's is {stored.version} "
                f"({stored.commit}). Start Ray from the same installation."
            )
        connections = await self._stack.enter_async_context(batch.connected())
        refuse_changes(self._folder, origin_conflicts(stored.origin, batch.origin or Origin()))
        self._models = guarded(connections, settings, self._folder, self._meter, stored.served)
        self._cases = {case.folder: case for case in cases(self._folder, stored)}

    async def _play(self, folder: Path) -> Result:
        folder.mkdir(parents=True, exist_ok=True)
        # A node that Ray has given up may still be writing.
        lock = filelock.FileLock(folder / ".lock", timeout=0)
        for _ in range(TAKEOVER_SECONDS):
            try:
                lock.acquire()
            except filelock.Timeout:
                await asyncio.sleep(1)
                continue
            try:
                return await self._batch.run_case(self._cases[folder], self._models)
            finally:
                lock.release()
        raise Failure("ray", f"a lost node still holds {folder}. Stop it, and run this again.")
