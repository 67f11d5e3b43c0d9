"""An MCP server as an environment. A turn is restored by repeating its calls in a new session."""

import json
from collections.abc import Sequence
from typing import Any

from mcp import MCPError

from redraft_core.base.files import checksum
from redraft_core.base.prompts import fill
from redraft_core.store.outcomes import Action
from redraft_tasks.families.tools.environments.base import (
    Environment,
    ToolResult,
    as_error,
    calls_of,
    check_replay,
)
from redraft_tasks.families.tools.environments.workers import EnvironmentWorkers, WorkerReply
from redraft_tasks.families.tools.folder import Call, ToolFolder, as_raw
from redraft_tasks.families.tools.mcp.arguments import check_arguments
from redraft_tasks.families.tools.mcp.results import plain_texts, refusal_text, result_text
from redraft_tasks.families.tools.mcp.sessions import Launcher, Session


class McpEnvironment(Environment):
    def __init__(self, folder: ToolFolder, workers: EnvironmentWorkers, launcher: Launcher) -> None:
        self._folder, self._workers, self._launcher = folder, workers, launcher
        self._session: Session | None = None
        self._calls: list[Call] = []
        self._results = WorkerReply()
        """The results so far, without their volatile parts."""
        self._tools = {tool.name: tool for tool in folder.tools}
        self._before: Any = None

    async def call(
        self, earlier: Sequence[Action], tool: str, arguments: dict[str, Any]
    ) -> ToolResult:
        await self._restore(calls_of(earlier), earlier)
        return await self._call(tool, arguments)

    async def verify(self, calls: Sequence[Call]) -> WorkerReply:
        await self._restore(calls)
        assert self._session
        folder, after = self._folder, await self._session.state()
        reply = await self._workers.ask(
            folder.spec, checks=folder.checks, before=as_raw(self._before), after=as_raw(after)
        )
        reply.state = self._stable(json.dumps(after, sort_keys=True, ensure_ascii=False))
        reply.returns += self._results.returns
        reply.plain_texts += self._results.plain_texts
        return reply

    def argument_error(self, tool: str, arguments: dict[str, Any]) -> str | None:
        return check_arguments(self._tools[tool], arguments)[1]

    async def close(self) -> None:
        session, self._session = self._session, None
        if session:
            await session.__aexit__()

    async def _restore(self, calls: Sequence[Call], recorded: Sequence[Action] = ()) -> None:
        """Bring a session to the state after `calls`, whose results must match `recorded`."""
        if self._session and self._calls == list(calls):
            return
        await self.close()
        self._session = await Session(self._launcher, self._folder.path.name).__aenter__()
        self._calls, self._results, self._before = [], WorkerReply(), await self._session.state()
        for call in calls:
            await self._call(*call)
            check_replay(recorded, self._results)

    async def _call(self, tool: str, arguments: dict[str, Any]) -> ToolResult:
        assert self._session
        spec, sanitised = self._folder.spec, self._session.sanitised
        coerced, _ = check_arguments(self._tools[tool], arguments)
        try:
            result = await self._session.call(tool, coerced)
            text, is_error = sanitised(result_text(result)), result.is_error
            plain = plain_texts(result)
        except MCPError as refusal:
            text, is_error = as_error(spec, tool, sanitised(refusal_text(refusal))), True
            plain = as_error(spec, tool, refusal.message)
        # Only the format tells the agent that a text is an error.
        if is_error and not text.startswith(fill(spec.error.partition("{message}")[0], tool=tool)):
            text = as_error(spec, tool, text)
        self._calls.append((tool, arguments))
        self._results.returns.append((stable := self._stable(text), is_error))
        self._results.plain_texts.append(self._stable(self._launcher.without_secrets(plain)))
        return ToolResult(text, is_error, checksum(stable))

    def _stable(self, text: str) -> str:
        volatile = self._launcher.server.volatile
        return volatile.sub("", text) if volatile else text
