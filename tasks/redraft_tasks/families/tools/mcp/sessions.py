"""Sessions with an MCP server, each on data that the user's command has reset."""

import asyncio
import json
import logging
import os
import re
import signal
from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from pathlib import Path
from typing import Any
from urllib.parse import quote

import httpx2
from mcp import Client, MCPError, StdioServerParameters
from mcp.client.stdio import get_default_environment, stdio_client
from mcp.client.streamable_http import streamable_http_client
from mcp.types import CONNECTION_CLOSED, REQUEST_TIMEOUT, CallToolResult

from redraft_core.base import clock
from redraft_core.base.errors import Failure, UsageError
from redraft_core.base.files import unix_lines, well_formed
from redraft_core.base.prompts import fill
from redraft_core.chat.messages import Tool
from redraft_core.models.http import read_key
from redraft_core.sandbox.leases import Leases, core_names
from redraft_core.sandbox.scratch import Scratch
from redraft_tasks.families.tools.environments.base import ENVIRONMENT, STABLE_FOLDER
from redraft_tasks.families.tools.folder import parse_tools
from redraft_tasks.families.tools.mcp.servers import Server
from redraft_tasks.json_text import parse_value

START_SECONDS = 60
_NO_REPLY = CONNECTION_CLOSED, REQUEST_TIMEOUT
_KEYS_IN_ADDRESS = re.compile(r"(?<=://)[^/?]*(?=@)|(?<=\?).*")
"""The login and the query of a URL, which an HTTP error may quote."""
logging.getLogger("mcp").addHandler(logging.NullHandler())  # Its tracebacks repeat our Failures.


class Launcher:
    """What all sessions with one server share."""

    def __init__(self, server: Server, home: Path) -> None:
        self.server, self._home = server, home
        names = [*server.env, *filter(None, [server.api_key_env])]
        self._secrets = {name: read_key(name) or "" for name in names}
        self._lock = asyncio.Lock() if server.url or server.shared else None
        # Many servers starting at once would be so slow that they seem to hang.
        self._starts = Leases(core_names())

    def without_secrets(self, text: str) -> str:
        in_address = _KEYS_IN_ADDRESS.findall(self.server.url or "")
        for value in (*self._secrets.values(), *in_address):
            for spelt in _spellings(value) if len(value) >= 8 else ():
                text = text.replace(spelt, "[hidden]")
        return well_formed(text)

    def failure(self, what: str) -> Failure:
        return Failure(ENVIRONMENT, self.without_secrets(f"the server {self.server.name} {what}"))

    @asynccontextmanager
    async def session(self, task: str) -> AsyncIterator[tuple[Client, dict[str, str]]]:
        """A client, and the placeholders for the user's commands."""
        async with AsyncExitStack() as stack:
            if self._lock:
                with clock.stopped():
                    await stack.enter_async_context(self._lock)
            scratch = stack.enter_context(Scratch()).resolve()
            (scratch / "data").mkdir()
            placeholders = {"data": str(scratch / "data"), "task": task}
            log = stack.enter_context((scratch / "log").open("w"))
            async with self._starts.take():
                if self.server.reset:
                    await self.run("reset", self.server.reset, placeholders)
                try:
                    async with asyncio.timeout(START_SECONDS):
                        transport = await self._transport(placeholders, log, stack)
                        # A result that breaks its own output schema is still what the tool said.
                        client = Client(transport, validate_tool_results=False)
                        await stack.enter_async_context(client)
                except Exception as error:
                    output = _last_line((scratch / "log").read_bytes()) or _cause(error)
                    raise self.failure(f"did not start: {output}") from None
            yield client, placeholders

    async def run(self, name: str, command: Sequence[str], placeholders: dict[str, str]) -> str:
        pipe, seconds = asyncio.subprocess.PIPE, max(START_SECONDS, self.server.seconds)
        try:
            process = await asyncio.create_subprocess_exec(
                *(fill(word, **placeholders) for word in command),
                stdin=asyncio.subprocess.DEVNULL,
                stdout=pipe,
                stderr=pipe,
                cwd=self._home,
                env=get_default_environment() | self._secrets,
                start_new_session=True,
            )
        except OSError as error:
            raise self.failure(f"has a `{name}` that cannot start: {error}") from None
        try:
            out, errors = await asyncio.wait_for(process.communicate(), seconds)
        except TimeoutError:
            raise self.failure(f"has a `{name}` that took over {seconds:g} s") from None
        finally:
            if process.returncode is None:
                os.killpg(process.pid, signal.SIGKILL)
        if process.returncode:
            raise self.failure(f"has a `{name}` that failed: {_last_line(errors)}")
        return unix_lines(out.decode("utf-8-sig", "replace"))

    async def tools(self, task: str) -> list[Tool]:
        async with Session(self, task) as session:
            return await session.tools()

    async def _transport(
        self, placeholders: dict[str, str], log: Any, stack: AsyncExitStack
    ) -> Any:
        server = self.server
        if server.url:
            token = self._secrets.get(server.api_key_env or "")
            headers = {"Authorization": f"Bearer {token}"} if token else {}
            http = httpx2.AsyncClient(headers=headers, timeout=None)
            await stack.enter_async_context(http)
            return streamable_http_client(server.url, http_client=http)
        program, *words = (fill(word, **placeholders) for word in server.command or ())
        launch = StdioServerParameters(
            command=program, args=words, env=self._secrets, cwd=self._home
        )
        return stdio_client(launch, log)


class Session:
    """The client runs in its own asyncio task, since its errors cancel the task that opened it."""

    def __init__(self, launcher: Launcher, task: str) -> None:
        self._launcher, self._task = launcher, task
        self._closing = asyncio.Event()

    async def __aenter__(self) -> "Session":
        opened: asyncio.Future[tuple[Client, dict[str, str]]] = asyncio.Future()

        async def hold() -> None:
            try:
                async with self._launcher.session(self._task) as parts:
                    opened.set_result(parts)
                    await self._closing.wait()
            except Exception as error:
                if not opened.done():
                    opened.set_exception(error)

        self._holder = asyncio.create_task(hold())
        try:
            self._client, self._placeholders = await opened
        except Failure:
            raise
        except Exception as error:
            raise self._launcher.failure(f"did not start: {_cause(error)}") from None
        except asyncio.CancelledError:
            self._holder.cancel()
            raise
        return self

    async def __aexit__(self, *_: object) -> None:
        self._closing.set()
        with suppress(TimeoutError):
            await asyncio.wait_for(self._holder, START_SECONDS)

    async def tools(self) -> list[Tool]:
        listed, cursor = [], None
        try:
            async with asyncio.timeout(self._launcher.server.seconds):
                while True:
                    page = await self._client.list_tools(cursor=cursor)
                    listed += [tool.model_dump(mode="json", by_alias=True) for tool in page.tools]
                    if not (cursor := page.next_cursor):
                        break
        except Exception as error:
            raise self._launcher.failure(f"did not list its tools: {_cause(error)}") from None
        listed = json.loads(self._with_stable_paths(json.dumps(listed)))
        return parse_tools(listed, f"The server {self._launcher.server.name}")

    async def call(self, tool: str, arguments: dict[str, Any]) -> CallToolResult:
        """Raises MCPError where the server refuses the call."""
        launcher, folder = self._launcher, _in_json(str(Path(self._placeholders["data"]).parent))
        arguments = json.loads(json.dumps(arguments).replace(STABLE_FOLDER, folder))
        try:
            async with asyncio.timeout(launcher.server.seconds):
                return await self._client.call_tool(tool, arguments)
        except TimeoutError:
            raise launcher.failure(f"hung for {launcher.server.seconds:g} s in {tool}") from None
        except Exception as error:
            if isinstance(error, MCPError) and error.code not in _NO_REPLY:
                raise
            raise launcher.failure(f"broke off in {tool}: {_cause(error)}") from None

    def sanitised(self, text: str) -> str:
        return self._launcher.without_secrets(self._with_stable_paths(text))

    async def state(self) -> Any:
        printed = await self._launcher.run("state", self._launcher.server.state, self._placeholders)
        try:
            return parse_value(self._with_stable_paths(printed), "its output")
        except UsageError as error:
            raise self._launcher.failure(f"has a `state` that prints no JSON: {error}") from None

    def _with_stable_paths(self, text: str) -> str:
        folder = Path(self._placeholders["data"]).parent
        for real, stable in ((str(folder), STABLE_FOLDER), (folder.name, STABLE_FOLDER[1:])):
            for spelt, instead in zip(_spellings(real), _spellings(stable), strict=True):
                text = text.replace(spelt, instead)
        return text


def _spellings(text: str) -> list[str]:
    """The text as it is, and as it is escaped in JSON and in URLs."""
    escaped = _in_json(text)
    return [text, escaped, escaped.replace("/", "\\/"), quote(text), quote(text, safe="")]


def _in_json(text: str) -> str:
    return json.dumps(text)[1:-1]


def _last_line(output: bytes) -> str:
    return output.decode(errors="replace").strip().rpartition("\n")[2][-300:]


def _cause(error: BaseException) -> str:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return str(error)[:300] or type(error).__name__
