"""Plays a run's cases on the nodes of a Ray cluster, which the user has started."""

import asyncio
import logging
import os
import signal
import socket
import sys
import threading
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, redirect_stdout, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import ray
from ray.exceptions import RayError, RayTaskError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from redraft.cluster.ray_node import Node
from redraft_core.base.concurrency import for_each
from redraft_core.base.console import counted, notify
from redraft_core.base.errors import Failure, UsageError
from redraft_core.models.http import CONNECT_SECONDS
from redraft_core.runner.executors import Work, Workers
from redraft_core.store.run import Case, Result
from redraft_tasks.planning import RunPlan
from redraft_tasks.settings import RunSettings

SYNC_SECONDS, CLOSE_SECONDS = 1, 30
MOST_DEATHS = 3
"""Of a node's worker, after which the node is left out."""


@dataclass(eq=False)
class _Worker:
    node: str
    host: str
    actor: Any
    opening: "asyncio.Future[Exception | None] | None" = None
    cases: int = 0
    spent: float = 0
    replies: int = 0


class RayExecutor:
    def __init__(self, plan: RunPlan) -> None:
        """Each node opens the plan's tasks for itself."""
        self._plan = plan

    @asynccontextmanager
    async def open(self, work: Work) -> AsyncIterator[Workers]:
        _join(str(work.settings.ray))
        self._work, self._workers = work, dict[str, _Worker]()
        self._deaths, self._has_begun = Counter[str](), False
        self._start_workers()
        syncing = asyncio.create_task(self._keep_syncing())
        try:
            machine = await self._weakest_machine()
            notify(f"{counted(len(self._workers), 'Ray node')} will share the cases.")
            yield Workers(self._play, machine)
        finally:
            syncing.cancel()
            await for_each(list(self._workers.values()), self._stop, len(self._workers))

    async def _play(self, case: Case) -> Result:
        while True:
            worker = self._least_busy()
            worker.cases += 1
            try:
                worker.opening = worker.opening or asyncio.ensure_future(worker.actor.open.remote())
                outcome: Result | Exception | None = await asyncio.shield(worker.opening)
                if outcome is None:
                    self._has_begun = True
                    await self._sync_spending(worker)
                    outcome = await worker.actor.play.remote(case.folder)
                    await self._sync_spending(worker)
                elif isinstance(outcome, Exception) and self._has_begun:
                    self._replace(worker, outcome)  # One node's trouble must not stop the others.
                    continue
            except RayTaskError:  # A fault of ours, which another node would repeat.
                raise
            except RayError as error:
                self._replace(worker, error)  # The case goes on from its record.
                continue
            finally:
                worker.cases -= 1
            if isinstance(outcome, Exception):
                raise outcome
            assert outcome
            return outcome

    def _least_busy(self) -> _Worker:
        if not self._workers:
            raise Failure("ray", "no node with a CPU is left. The same command resumes.")
        return min(self._workers.values(), key=lambda worker: worker.cases)

    def _start_workers(self) -> None:
        """A worker for each node that has none, unless Ray was told that it has no CPUs."""
        work, home = self._work, Path.cwd()
        for node in ray.nodes():
            name = node["NodeID"]
            is_wanted = node["Alive"] and node["Resources"].get("CPU") and name not in self._workers
            if is_wanted and self._deaths[name] < MOST_DEATHS:
                kind = ray.remote(Node).options(
                    num_cpus=0,  # Commands lease their own cores.
                    max_concurrency=2 * work.settings.concurrency + 8,
                    scheduling_strategy=NodeAffinitySchedulingStrategy(name, soft=False),
                )
                actor = kind.remote(self._plan, work.settings, work.folder, work.sources, home)
                self._workers[name] = _Worker(name, node["NodeManagerHostname"], actor)

    def _replace(self, worker: _Worker, error: Exception) -> None:
        if self._workers.get(worker.node) is worker:
            del self._workers[worker.node]
            self._deaths[worker.node] += 1
            ray.kill(worker.actor)
            cause = str(error).strip().rpartition("\n")[2][:300]
            notify(f"Warning: the worker on {worker.host} is lost, and its cases move on. {cause}")
            self._start_workers()

    async def _weakest_machine(self) -> dict[str, Any]:
        machines: dict[str, dict[str, Any]] = {}
        while worker := next((w for w in self._workers.values() if w.node not in machines), None):
            try:
                machines[worker.node] = await worker.actor.machine.remote()
            except RayError as error:
                self._replace(worker, error)
        self._least_busy()  # Fails if no node is left.
        processors = sorted({machine["processor"] for machine in machines.values()})
        if len(processors) > 1:
            notify("Warning: the nodes' processors differ, and a timed program's score with them.")
        least = {
            key: min(machine[key] for machine in machines.values())
            for key in ("cores", "usable_memory_gib", "gpus")
        }
        return {"processor": "; ".join(processors), **least}

    async def _keep_syncing(self) -> None:
        async def sync_spending(worker: _Worker) -> None:
            with suppress(RayError, TimeoutError):
                await asyncio.wait_for(self._sync_spending(worker), CONNECT_SECONDS)

        while True:
            await asyncio.sleep(SYNC_SECONDS)
            await for_each(list(self._workers.values()), sync_spending, len(self._workers))

    async def _sync_spending(self, worker: _Worker) -> None:
        meter = self._work.meter
        left = None if meter.cap is None else meter.cap - meter.spent
        spent, replies = await worker.actor.sync_spending.remote(left)
        if replies > worker.replies:  # Answers may come out of order.
            meter.add(self._work.folder, spent - worker.spent, replies - worker.replies)
            worker.spent, worker.replies = spent, replies

    async def _stop(self, worker: _Worker) -> None:
        with suppress(RayError, TimeoutError):
            async with asyncio.timeout(CLOSE_SECONDS):
                await worker.actor.close.remote()
        ray.kill(worker.actor)


def _join(address: str) -> None:
    if ray.is_initialized():
        return
    if address == "auto":  # Ray would follow this variable, even to start a cluster.
        named = {"ray": os.environ.get("RAY_ADDRESS") or address}
        address = str(RunSettings.parse(named, "RAY_ADDRESS").ray)
    is_main = threading.current_thread() is threading.main_thread()
    on_termination = signal.getsignal(signal.SIGTERM)
    try:
        if address != "auto":  # Ray itself would keep trying for minutes.
            host, _, port = address.rpartition(":")
            socket.create_connection((host, int(port)), CONNECT_SECONDS).close()
        with redirect_stdout(sys.stderr):
            ray.init(address, log_to_driver=False, logging_level=logging.ERROR)
    except (OSError, OverflowError, RuntimeError, RayError) as error:
        cause = str(error).strip().partition("\n")[0][:300].rstrip(".")
        raise UsageError(
            f"Cannot join a Ray cluster at {address}: {cause}. Start one with `ray start`, and "
            "run this on one of its nodes."
        ) from None
    finally:
        if is_main:  # Ray's own would leave sandboxes and servers running.
            signal.signal(signal.SIGTERM, on_termination)
