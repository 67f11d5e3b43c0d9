"""An MCP server as a world. A turn is restored by a new session, which repeats the calls."""

import json
from collections.abc import Sequence
from typing import Any

from mcp import MCPError

from redraft_core.files import checksum
from redraft_core.protocols import Action
from redraft_tasks.tools.folder import Call, ToolFolder, as_raw
from redraft_tasks.tools.hosts import Answer, Hosts
from redraft_tasks.tools.mcp_sessions import Launcher, Session
from redraft_tasks.tools.worlds import Returned, World, as_error, require_same


class McpWorld(World):
    def __init__(self, folder: ToolFolder, hosts: Hosts, launcher: Launcher) -> None:
        self._folder, self._hosts, self._launcher = folder, hosts, launcher
        self._session: Session | None = None
        self._made: list[Call] = []
        self._returns: list[tuple[str, bool]] = []
        """Without what is volatile."""
        self._before: Any = None

    async def call(
        self, earlier: Sequence[Action], tool: str, arguments: dict[str, Any]
    ) -> Returned:
        if not self._is_at([(action.tool, action.arguments) for action in earlier]):
            await self._restart()
            for action in earlier:
                await self._call(action.tool, action.arguments)
                require_same([action], self._returns[-1:])
        return await self._call(tool, arguments)

    async def verify(self, calls: Sequence[Call]) -> Answer:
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
        answer.returns = list(self._returns)
        return answer

    async def close(self) -> None:
        session, self._session = self._session, None
        if session:
            await session.__aexit__()

    def _is_at(self, calls: Sequence[Call]) -> bool:
        return self._session is not None and self._made == list(calls)

    async def _restart(self) -> None:
        await self.close()
        self._session = await Session(self._launcher, self._folder.path.name).__aenter__()
        self._made, self._returns, self._before = [], [], await self._session.state()

    async def _call(self, tool: str, arguments: dict[str, Any]) -> Returned:
        assert self._session
        try:
            text, is_error = await self._session.call(tool, arguments)
        except MCPError as refusal:
            said = self._launcher.without_secrets(refusal.message)
            text, is_error = as_error(self._folder.spec, tool, said), True
        self._made.append((tool, arguments))
        self._returns.append((steady := self._steady(text), is_error))
        return Returned(text, is_error, checksum(steady))

    def _steady(self, text: str) -> str:
        volatile = self._launcher.server.volatile
        return volatile.sub("", text) if volatile else text
