"""Starts a model server, probes it, and stops it."""

import asyncio
import ipaddress
import os
import re
import signal
import socket
import tempfile
import time
from collections.abc import AsyncIterator, Coroutine, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, TypeVar

import msgspec
import psutil

from redraft_core.base.console import notify
from redraft_core.base.errors import Failure, UsageError
from redraft_core.models.http import CONNECT_SECONDS, Refusal, open_session, read_key, send
from redraft_core.sandbox.scratch import Scratch
from redraft_core.store.checkpoint import require_train_extra
from redraft_core.store.run import now
from redraft_serving import FACTS_VARIABLE, KEY_VARIABLE
from redraft_serving.adapters import check_adapter
from redraft_serving.crashes import START_MARK, explain_crash, last_lines
from redraft_serving.devices import kept_apart, split_cores
from redraft_serving.engines import llama_cpp as llama_engine
from redraft_serving.engines import transformers as transformers_engine
from redraft_serving.engines import vllm as vllm_engine
from redraft_serving.engines.llama_probes import LlamaProber
from redraft_serving.layout import Layout, describe, plan_layout, require_fit
from redraft_serving.model import ServedModel, architecture
from redraft_serving.origin import layout_for, origin_under
from redraft_serving.probes import Probe, Prober, describe_probes
from redraft_serving.settings import LOOPBACK, ServeSettings

START_SECONDS, STOP_SECONDS, PROGRESS_SECONDS = 3600, 20, 60
T = TypeVar("T")
# Only Redraft holds the other end of stdin, so it closes however Redraft ends. A shell then kills
# the whole process group, and needs nothing of the program that it starts.
_LIFELINE = 'exec 3<&0 </dev/null; (trap "" TERM; read _ <&3; kill -9 0) & exec "$@" 3<&-'


@dataclass(frozen=True)
class Server:
    base_url: str
    process: asyncio.subprocess.Process
    log: Path
    probes: list[Probe] = field(default_factory=list)

    async def crash(self) -> Failure:
        """Wait until the server ends by itself."""
        code = await self.process.wait()
        hint = " Memory may have run out." if code == -signal.SIGKILL else ""
        return Failure("server", f"it stopped with status {code}.{hint} {explain_crash(self.log)}")

    async def unless_it_crashes(self, work: Coroutine[Any, Any, T]) -> T:
        """Do `work`, but stop it at once if the server dies, rather than retry every request."""
        job, crash = asyncio.create_task(work), asyncio.create_task(self.crash())
        try:
            await asyncio.wait([job, crash], return_when=asyncio.FIRST_COMPLETED)
            if not job.done():
                raise crash.result()
            return job.result()
        finally:
            job.cancel()
            crash.cancel()
            await asyncio.wait([job, crash])


def check_serving(checkpoint: str, settings: ServeSettings) -> Layout:
    """Raise UsageError if `checkpoint` could not be served here. No weights are needed."""
    layout = plan_layout(*architecture(checkpoint), settings)
    _check(layout, settings)
    return layout


def _check(layout: Layout, settings: ServeSettings) -> int:
    """Returns the port."""
    check_layout(layout, settings)
    return free_port(settings.port, settings.host)


def check_layout(layout: Layout, settings: ServeSettings) -> None:
    if not read_key(settings.server_key_env) and not _address(settings).is_loopback:
        raise UsageError(
            f"Anyone who reaches {settings.host} could use the model. Put a key in an environment "
            "variable, and name that with --server-key-env."
        )
    split_cores(layout, settings)
    if settings.check_memory:
        require_fit(layout)
    if layout.engine == "vllm":
        vllm_engine.find_program(settings)
    elif layout.engine == "llama.cpp":
        llama_engine.find_program(settings)
    else:
        require_train_extra()


@asynccontextmanager
async def serve(
    model: ServedModel, settings: ServeSettings, log: Path | None = None
) -> AsyncIterator[Server]:
    if not re.fullmatch(r"\w[\w.-]*(/\w[\w.-]*)?", model.name):
        raise UsageError(f"'{model.name}' cannot name a model. Give a plain one with --name.")
    if model.adapter:
        check_adapter(model.adapter, model.folder)
    layout = layout_for(model, settings)
    port = _check(layout, settings)
    if layout.engine == "vllm":
        notify(describe(layout))
    with Scratch() as scratch, _log_file(log) as log:
        async with _process(model, settings, layout, port, scratch, log) as process:
            server = Server(f"http://{_reachable(settings)}:{port}/v1", process, log)
            probes = await server.unless_it_crashes(_probe(server, model, settings, layout))
            notify(describe_probes(probes))
            if failed := [probe for probe in probes if probe.status == "failed"]:
                await _refuse(server, failed[0], settings)
            yield replace(server, probes=probes)


@contextmanager
def _log_file(log: Path | None) -> Iterator[Path]:
    """`log`, or a temporary file that is kept only if something fails."""
    if log:
        log.parent.mkdir(parents=True, exist_ok=True)
        yield log
        return
    descriptor, name = tempfile.mkstemp(".log", "redraft-serve-")
    os.close(descriptor)
    has_failed = False
    try:
        yield Path(name)
    except Failure:
        has_failed = True
        raise
    finally:
        if not has_failed:
            Path(name).unlink(missing_ok=True)


@asynccontextmanager
async def _process(
    model: ServedModel, settings: ServeSettings, layout: Layout, port: int, scratch: Path, log: Path
) -> AsyncIterator[asyncio.subprocess.Process]:
    environment, is_vllm = _environment(model, settings, layout), layout.engine == "vllm"
    if is_vllm:
        program = vllm_engine.find_program(settings)
        command = [str(program), *vllm_engine.arguments(model, settings, layout, port)]
        environment |= vllm_engine.environment(program, scratch)
    elif layout.engine == "llama.cpp":
        program, origin = llama_engine.find_program(settings), origin_under(model, settings, layout)
        command = llama_engine.command(program, model, settings, origin, port)
        environment = llama_engine.environment(environment, read_key(settings.server_key_env))
    else:
        transformers_engine.stage(model, scratch)
        command = transformers_engine.command(model, settings, layout, port)
    reader, writer = os.pipe()
    with os.fdopen(writer, "wb"), kept_apart(layout, settings) as pinned:
        with os.fdopen(reader, "rb") as lifeline, log.open("ab", buffering=0) as output:
            output.write(f"\n{START_MARK} {now()}\n".encode())
            process = await asyncio.create_subprocess_exec(
                *("/bin/sh", "-c", _LIFELINE, "sh", *pinned, *command),
                cwd=None if is_vllm else scratch,
                env=environment,
                stdin=lifeline,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
        try:
            yield process
        finally:
            # vLLM has shared memory to remove. transformers would only wait for open requests.
            await _stop(process, gently=is_vllm)


def _environment(model: ServedModel, settings: ServeSettings, layout: Layout) -> dict[str, str]:
    facts = {
        "name": model.name,
        "origin": origin_under(model, settings, layout),
        "folder": str(model.folder.absolute()),
        "adapter": model.adapter and str(model.adapter.absolute()),
        "template_kwargs": dict(model.template_kwargs),
    }
    environment = os.environ | {
        FACTS_VARIABLE: msgspec.json.encode(facts).decode(),
        KEY_VARIABLE: read_key(settings.server_key_env),
        "HF_HUB_DISABLE_TELEMETRY": "1",
        "PYTHONUNBUFFERED": "1",
    }
    if settings.server_gpu_ids:
        environment["CUDA_DEVICE_ORDER"] = "PCI_BUS_ID"
        environment["CUDA_VISIBLE_DEVICES"] = ",".join(gpu.number for gpu in layout.gpus)
    return environment


async def _stop(process: asyncio.subprocess.Process, gently: bool) -> None:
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


async def _probe(
    server: Server, model: ServedModel, settings: ServeSettings, layout: Layout
) -> list[Probe]:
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
        key = read_key(settings.server_key_env)
        prober = LlamaProber if layout.engine == "llama.cpp" else Prober
        return await prober(session, address, key, model, settings, layout.engine).run()


async def _refuse(server: Server, probe: Probe, settings: ServeSettings) -> None:
    with suppress(TimeoutError):  # A first request can be what kills it.
        raise await asyncio.wait_for(server.crash(), 1)
    if settings.check_probes:
        raise Failure(
            "server",
            f"the probe '{probe.name}' failed: {probe.detail} --check-probes=false goes on. "
            + explain_crash(server.log),
        )


def _address(settings: ServeSettings) -> ipaddress.IPv4Address | ipaddress.IPv6Address:
    return ipaddress.ip_address(settings.host)


def _reachable(settings: ServeSettings) -> str:
    """The server's host in a URL, from this machine."""
    address = _address(settings)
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
