"""Starts a model server on loopback, waits until it answers, and stops it."""

import asyncio
import json
import os
import re
import signal
import socket
import sys
import tempfile
from collections.abc import AsyncIterator, Coroutine
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import aiohttp
import msgspec

from redraft_core.checkpoint import require_train_extra
from redraft_core.client import ChatClient
from redraft_core.errors import Failure, UsageError
from redraft_core.http import open_session
from redraft_core.settings import Endpoint
from redraft_serving.model import ServedModel as ServedModel
from redraft_serving.settings import ServeSettings
from redraft_serving.transformers_server import ORIGIN_VARIABLE

HOST = "127.0.0.1"
START_SECONDS = 1800
BLOCK_TOKENS = 16


@dataclass(frozen=True)
class Server:
    base_url: str
    process: asyncio.subprocess.Process
    log: Path

    async def crash(self) -> Failure:
        """Wait until the server ends by itself."""
        code = await self.process.wait()
        tail = "\n".join(self.log.read_text(errors="replace").splitlines()[-15:])
        return Failure("server", f"it stopped with status {code}. Its last words:\n{tail}")

    async def unless_it_crashes(self, work: Coroutine[Any, Any, object]) -> None:
        """Do `work`, but stop it at once if the server dies, rather than retry every request."""
        job, crash = asyncio.create_task(work), asyncio.create_task(self.crash())
        try:
            await asyncio.wait([job, crash], return_when=asyncio.FIRST_COMPLETED)
            if not job.done():
                raise crash.result()
            job.result()
        finally:
            job.cancel()
            crash.cancel()
            await asyncio.wait([job, crash])


def check_serving(checkpoint: str, settings: ServeSettings) -> None:
    """Raise UsageError if `checkpoint` could not be served here. No weights are needed."""
    require_train_extra()
    free_port(settings.port)


@asynccontextmanager
async def serve(
    model: ServedModel, settings: ServeSettings, log: Path | None = None
) -> AsyncIterator[Server]:
    port = free_port(settings.port)
    with tempfile.TemporaryDirectory(prefix="redraft-") as temporary:
        _stage(model, Path(temporary))
        log = log or Path(temporary) / ".log"
        log.parent.mkdir(parents=True, exist_ok=True)
        with log.open("wb") as output:
            process = await asyncio.create_subprocess_exec(
                *(sys.executable, "-P", "-m", "redraft_serving.transformers_server"),
                *_arguments(model, settings, port),
                cwd=temporary,
                env=os.environ | {ORIGIN_VARIABLE: msgspec.json.encode(model.origin).decode()},
                stdin=asyncio.subprocess.PIPE,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
        try:
            server = Server(f"http://{HOST}:{port}/v1", process, log)
            await _wait_until_ready(server, model.name)
            yield server
        finally:
            # It keeps nothing worth saving, and a gentle stop waits for open requests.
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            await process.wait()


def _arguments(model: ServedModel, settings: ServeSettings, port: int) -> list[str]:
    arguments = ["serve", model.name, "--host", HOST, "--port", str(port)]
    arguments += ["--chat-template-kwargs", json.dumps(model.template_kwargs)]
    if not Path("/dev/nvidiactl").exists():
        arguments += ["--device", "cpu", "--dtype", "float32"]  # Most CPUs are slow at bfloat16.
    config = _text_config(model)
    if "linear_attention" not in (config.get("layer_types") or ()):  # Those cannot be batched.
        longest = min(settings.cache_tokens, config.get("max_position_embeddings", sys.maxsize))
        arguments += ["--continuous-batching", "--max-model-len", str(longest)]
        arguments += ["--cb-block-size", str(BLOCK_TOKENS), "--cb-max-batch-tokens", "256"]
        arguments += ["--cb-num-blocks", str(settings.cache_tokens // BLOCK_TOKENS)]
    return arguments


def _text_config(model: ServedModel) -> dict[str, Any]:
    config = _read(model.folder / "config.json")
    return dict(config.get("text_config", config))


def _read(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_bytes())) if path.exists() else {}
    except (ValueError, TypeError) as error:
        raise UsageError(f"{path} is damaged: {error}.") from None


def _stage(model: ServedModel, temporary: Path) -> None:
    """Link the model under its served name, with sampling that requests can really change.

    The server decodes greedily at any temperature unless the model's own settings say to sample.
    When it batches, it also ignores each request field that those settings leave neutral.
    """
    if not re.fullmatch(r"\w[\w.-]*(/\w[\w.-]*)?", model.name):
        raise UsageError(f"'{model.name}' cannot name a model. Give a plain one with --name.")
    staged = temporary / model.name
    staged.mkdir(parents=True)
    for file in model.folder.iterdir():
        if file.name != "generation_config.json":
            (staged / file.name).symlink_to(file.absolute())
    config = _text_config(model)
    generation = {"eos_token_id": config.get("eos_token_id")}
    generation |= _read(model.folder / "generation_config.json")
    generation |= model.sampling.model_dump(exclude_none=True, include={"temperature", "top_p"})
    generation.pop("_from_model_config", None)
    generation["do_sample"] = True
    adjustable = not model.sampling_is_fixed
    generation["top_k"] = generation.get("top_k") or (config.get("vocab_size") if adjustable else 0)
    if generation.get("temperature") == 0:
        generation["temperature"] = 1e-5  # It refuses 0, and a top_k of 1 would bind all requests.
    for field in ("temperature", "top_p"):
        if adjustable and generation.get(field) in (None, 1):
            generation[field] = 1 - 1e-6
    (staged / "generation_config.json").write_text(json.dumps(generation))


def free_port(port: int) -> int:
    try:
        with socket.create_server((HOST, port)) as listener:
            return int(listener.getsockname()[1])
    except OSError as error:
        reason = os.strerror(error.errno or 0)
        raise UsageError(f"Cannot listen on port {port}: {reason}. Use another --port.") from None


async def _wait_until_ready(server: Server, name: str) -> None:
    """Ready means that it has generated a token, not that its port is open."""
    health = server.base_url.removesuffix("v1") + "health"
    try:
        async with asyncio.timeout(START_SECONDS), open_session(health) as session:
            while True:
                if server.process.returncode is not None:
                    raise await server.crash()
                with suppress(aiohttp.ClientError):
                    async with session.get(health) as response:
                        if response.ok:
                            break
                await asyncio.sleep(0.2)
    except TimeoutError:
        raise Failure("server", f"it was not ready after {START_SECONDS} s") from None
    async with ChatClient(Endpoint(model=name, base_url=server.base_url, max_output_tokens=1)) as c:
        await c.check()
