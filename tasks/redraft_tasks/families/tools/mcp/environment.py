"""An MCP server as a world. A turn is restored by a new session, which repeats the calls."""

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
    require_same,
)
from redraft_tasks.families.tools.environments.workers import EnvironmentWorkers, WorkerReply
from redraft_tasks.families.tools.folder import Call, ToolFolder, as_raw
from redraft_tasks.families.tools.mcp.arguments import check_arguments
from redraft_tasks.families.tools.mcp.results import refusal_text, result_text, texts_alone
from redraft_tasks.families.tools.mcp.sessions import Launcher, Session


class McpEnvironment(Environment):
    def __init__(self, folder: ToolFolder, hosts: EnvironmentWorkers, launcher: Launcher) -> None:
        self._folder, self._hosts, self._launcher = folder, hosts, launcher
        self._session: Session | None = None
        self._made: list[Call] = []
        self._played = WorkerReply()
        """The returns so far, without what is volatile."""
        self._tools = {tool.name: tool for tool in folder.tools}
        self._before: Any = None

    async def call(
        self, earlier: Sequence[Action], tool: str, arguments: dict[str, Any]
    ) -> ToolResult:
        if not self._is_at(calls_of(earlier)):
            await self._restart()
            for action in earlier:
                await self._call(action.tool, action.arguments)
                require_same(earlier, self._played)
        return await self._call(tool, arguments)

    async def verify(self, calls: Sequence[Call]) -> WorkerReply:
        if not self._is_at(calls):
            await self._restart()
            for call in calls:
                await self._call(*call)
        assert self._session
        folder, after = self._folder, await self._session.state()
        answer = await self._hosts.ask(
            folder.spec, checks=folder.checks, before=as_raw(self._before), after=as_raw(after)
        )
        answer.state = self._steady(json.dumps(after, sort_keys=True, ensure_ascii=False))
        answer.returns += self._played.returns
        answer.texts_alone += self._played.texts_alone
        return answer

    def argument_error(self, tool: str, arguments: dict[str, Any]) -> str | None:
        return check_arguments(self._tools[tool], arguments)[1]

    async def close(self) -> None:
        session, self._session = self._session, None
        if session:
            await session.__aexit__()

    def _is_at(self, calls: Sequence[Call]) -> bool:
        return self._session is not None and self._made == list(calls)

    async def _restart(self) -> None:
        await self.close()
        self._session = await Session(self._launcher, self._folder.path.name).__aenter__()
        self._made, self._played, self._before = [], WorkerReply(), await self._session.state()

    async def _call(self, tool: str, arguments: dict[str, Any]) -> ToolResult:
        assert self._session
        spec, shown = self._folder.spec, self._session.shown
        try:
            result = await self._session.call(
                tool, check_arguments(self._tools[tool], arguments)[0]
            )
            text, is_error = shown(result_text(result)), result.is_error
            alone = texts_alone(result)
        except MCPError as refusal:
            text, is_error = as_error(spec, tool, shown(refusal_text(refusal))), True
            alone = as_error(spec, tool, refusal.message)
        # Only its form tells the agent that a text is an error.
        if is_error and not text.startswith(fill(spec.error.partition("{message}")[0], tool=tool)):
            text = as_error(spec, tool, text)
        self._made.append((tool, arguments))
        self._played.returns.append((steady := self._steady(text), is_error))
        self._played.texts_alone.append(self._steady(self._launcher.without_secrets(alone)))
        return ToolResult(text, is_error, checksum(steady))

    def _steady(self, text: str) -> str:
        volatile = self._launcher.server.volatile
        return volatile.sub("", text) if volatile else text
