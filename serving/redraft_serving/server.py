"""Starts a model server, probes it, and stops it."""

import asyncio
import os
import re
import signal
import socket
import tempfile
import time
from asyncio.subprocess import Process
from collections.abc import AsyncIterator, Iterator
from contextlib import ExitStack, asynccontextmanager, contextmanager, suppress
from dataclasses import dataclass, field, replace
from ipaddress import ip_address
from pathlib import Path

import psutil

from redraft_core.base.concurrency import task_group
from redraft_core.base.console import notify
from redraft_core.base.errors import Failure, UsageError
from redraft_core.models.http import CONNECT_SECONDS, Refusal, open_session, read_key, send
from redraft_core.sandbox.scratch import Scratch
from redraft_core.store.run import now
from redraft_serving.adapters import check_adapter
from redraft_serving.crashes import START_MARK, explain_crash, last_lines
from redraft_serving.devices import reserve_devices, split_cores
from redraft_serving.drafts import acceptance
from redraft_serving.engines.base import Command, Engine
from redraft_serving.layout import Layout
from redraft_serving.model import ServedModel
from redraft_serving.planning import describe, engine_for, origin_under, plan_engine, require_fit
from redraft_serving.probes import Probe, describe_probes
from redraft_serving.settings import LOOPBACK, ServeSettings

START_SECONDS, STOP_SECONDS, PROGRESS_SECONDS = 3600, 20, 60
# Only Redraft holds the other end of stdin, so it closes however Redraft ends. A shell then kills
# the whole process group, and needs nothing of the program that it starts.
_KILL_AT_EOF = 'exec 3<&0 </dev/null; (trap "" TERM; read _ <&3; kill -9 0) & exec "$@" 3<&-'


@dataclass(frozen=True)
class Server:
    base_url: str
    process: Process
    log: Path
    probes: list[Probe] = field(default_factory=list)

    async def crash(self) -> Failure:
        """Wait until the server ends by itself."""
        code = await self.process.wait()
        hint = " Memory may have run out." if code == -signal.SIGKILL else ""
        return Failure("server", f"it stopped with status {code}.{hint} {explain_crash(self.log)}")

    @asynccontextmanager
    async def watched(self) -> AsyncIterator[None]:
        """If the server dies, stop the block with a Failure, rather than retry every request."""

        async def watch() -> None:
            raise await self.crash()

        async with task_group() as group:
            watching = group.create_task(watch())
            yield
            watching.cancel()


def check_serving(checkpoint: str, settings: ServeSettings) -> Layout:
    """Raise UsageError if `checkpoint` could not be served here. No weights are needed."""
    layout = plan_engine(checkpoint, settings).layout
    check_layout(layout, settings)
    free_port(settings.port, settings.host)
    return layout


def check_layout(layout: Layout, settings: ServeSettings) -> None:
    if not read_key(settings.server_key_env) and not ip_address(settings.host).is_loopback:
        raise UsageError(
            f"Anyone who reaches {settings.host} could use the model. Put a key in an environment "
            "variable, and name that with --server-key-env."
        )
    engine = engine_for(layout, settings)
    split_cores(engine)
    if settings.check_memory:
        require_fit(layout)
    engine.require_installed()


@asynccontextmanager
async def serve(
    model: ServedModel, settings: ServeSettings, log: Path | None = None
) -> AsyncIterator[Server]:
    if not re.fullmatch(r"\w[\w.-]*(/\w[\w.-]*)?", model.name):
        raise UsageError(f"'{model.name}' cannot name a model. Give a plain one with --name.")
    if model.adapter:
        check_adapter(model.adapter, model.folder)
    engine = plan_engine(str(model.folder), settings)
    check_layout(engine.layout, settings)
    port = free_port(settings.port, settings.host)
    if engine.describe(engine.layout):
        notify(describe(engine.layout))
    with Scratch() as scratch, _log_file(log) as log:
        command = engine.command(model, origin_under(model, engine), port, scratch)
        async with _process(engine, command, log) as process:
            server = Server(f"http://{_reachable(settings)}:{port}/v1", process, log)
            async with server.watched():
                probes = await _probe(server, model, engine)
            notify(describe_probes(probes))
            if failed := [probe for probe in probes if probe.status == "failed"]:
                await _refuse(server, failed[0], settings)
            try:
                yield replace(server, probes=probes)
            finally:
                if settings.draft_tokens:
                    await _show_acceptance(server, settings)


async def _show_acceptance(server: Server, settings: ServeSettings) -> None:
    address, key = server.base_url.removesuffix("/v1"), read_key(settings.server_key_env)
    with suppress(Refusal):  # It may have crashed.
        async with open_session() as session:
            if found := await acceptance(session, address, key):
                notify(found)


@contextmanager
def _log_file(log: Path | None) -> Iterator[Path]:
    """`log`, or a temporary file that is kept only if something fails."""
    if log:
        log.parent.mkdir(parents=True, exist_ok=True)
        yield log
        return
    descriptor, name = tempfile.mkstemp(".log", "redraft-serve-")
    os.close(descriptor)
    with ExitStack() as cleanup:
        cleanup.callback(Path(name).unlink, missing_ok=True)
        try:
            yield Path(name)
        except Failure:
            cleanup.pop_all()
            raise


@asynccontextmanager
async def _process(engine: Engine, command: Command, log: Path) -> AsyncIterator[Process]:
    reader, writer = os.pipe()
    with os.fdopen(writer, "wb"), reserve_devices(engine) as pinned:
        with os.fdopen(reader, "rb") as stdin, log.open("ab", buffering=0) as output:
            output.write(f"\n{START_MARK} {now()}\n".encode())
            process = await asyncio.create_subprocess_exec(
                *("/bin/sh", "-c", _KILL_AT_EOF, "sh", *pinned, *command.argv),
                cwd=command.folder,
                env=command.environment,
                stdin=stdin,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
        try:
            yield process
        finally:
            await _stop(process, engine.stops_gently)


async def _stop(process: Process, gently: bool) -> None:
    """Wait for its children too, so that the next server finds the GPUs free."""
    try:
        if gently:
            with suppress(ProcessLookupError, TimeoutError):
                process.terminate()
                await asyncio.wait_for(process.wait(), STOP_SECONDS)
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
    await process.wait()
    deadline = time.monotonic() + STOP_SECONDS
    while _has_members(process.pid) and time.monotonic() < deadline:
        await asyncio.sleep(0.05)


def _has_members(group: int) -> bool:
    for process in psutil.process_iter():
        with suppress(psutil.Error, OSError):
            if os.getpgid(process.pid) == group and process.status() != psutil.STATUS_ZOMBIE:
                return True
    return False


async def _probe(server: Server, model: ServedModel, engine: Engine) -> list[Probe]:
    address, started, reports = server.base_url.removesuffix("/v1"), time.monotonic(), 0
    async with open_session() as session:  # With no proxy: the server is on this machine.
        session.headers["Connection"] = "close"  # Or the server may drop an idle one under a probe.
        while True:
            with suppress(Refusal):
                await send(session, f"{address}/health", CONNECT_SECONDS, "")
                break
            if (waited := time.monotonic() - started) > START_SECONDS:
                late = f"it was not ready after {START_SECONDS} s."
                raise Failure("server", f"{late} {explain_crash(server.log)}")
            if waited // PROGRESS_SECONDS > reports:
                reports += 1
                notify(f"Starting for {waited:.0f} s: {''.join(last_lines(server.log, 1))[:200]}")
            await asyncio.sleep(0.2)
        key = read_key(engine.settings.server_key_env)
        return await engine.prober(session, address, key, model, engine.settings).run()


async def _refuse(server: Server, probe: Probe, settings: ServeSettings) -> None:
    with suppress(TimeoutError):  # A first request can be what kills it.
        raise await asyncio.wait_for(server.crash(), 1)
    if settings.check_probes:
        raise Failure(
            "server",
            (
                f"the probe '{probe.name}' failed: {probe.detail} To go on anyway, give "
                "--check-probes=false, or outside `redraft serve`, --serve.check-probes=false.\n"
            )
            + explain_crash(server.log),
        )


def _reachable(settings: ServeSettings) -> str:
    """The server's host in a URL, from this machine."""
    address = ip_address(settings.host)
    if address.version == 6:
        return "[::1]" if address.is_unspecified else f"[{address}]"
    return LOOPBACK if address.is_unspecified else str(address)


def free_port(port: int, host: str = LOOPBACK) -> int:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        with socket.create_server((host, port), family=family) as listener:
            return int(listener.getsockname()[1])
    except OSError as error:
        reason = os.strerror(error.errno or 0)
        raise UsageError(
            f"Cannot listen on {host}, port {port}: {reason}. Use another --port or --host."
        ) from None
