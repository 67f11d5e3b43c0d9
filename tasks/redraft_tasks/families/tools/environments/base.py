"""The state that an episode acts on. A turn's state is restored by repeating the earlier calls."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

from redraft_core.base.errors import Failure
from redraft_core.base.files import checksum
from redraft_core.base.prompts import fill
from redraft_core.store.outcomes import Action
from redraft_tasks.families.tools.environments.workers import EnvironmentWorkers, WorkerReply
from redraft_tasks.families.tools.folder import Call, ToolFolder, ToolSpec

ENVIRONMENT = "environment"
"""The party named in a Failure that an environment causes."""
STABLE_FOLDER = "/redraft-episode"
"""What the agent and the checks see of the folder around `{data}`, which is new in each session."""
_FOLDER_IS_GONE = (
    ". If an earlier Redraft recorded this result, it holds a folder that is gone: "
    "remove the case's folder to start it afresh"
)


class ToolResult(NamedTuple):
    text: str
    is_error: bool
    digest: str | None
    """A checksum of the result. None if the call was stopped, and so changed nothing."""


class Environment(Protocol):
    can_branch: bool = False
    """`verify` can try calls on a copy of the state, quickly and without harm."""

    async def call(
        self, earlier: Sequence[Action], tool: str, arguments: dict[str, Any]
    ) -> ToolResult:
        """Make a call in the state after `earlier`, which all ran."""

    async def verify(self, calls: Sequence[Call]) -> WorkerReply:
        """The state after `calls`, and the checks on it."""

    def argument_error(self, tool: str, arguments: dict[str, Any]) -> str | None:
        """Why the call must not be made. A Python environment checks its own arguments."""
        return None

    async def close(self) -> None:
        return


def calls_of(actions: Sequence[Action]) -> list[Call]:
    return [(action.tool, action.arguments) for action in actions]


def as_error(spec: ToolSpec, tool: str, message: str) -> str:
    """Real and injected errors have one format, so that the agent cannot tell them apart."""
    is_json = spec.error.lstrip().startswith('{"')
    quoted = json.dumps(message, ensure_ascii=False)[1:-1] if is_json else message
    return fill(spec.error, tool=tool, message=quoted)


def check_replay(recorded: Sequence[Action], reply: WorkerReply) -> None:
    """Raises Failure if a repeated call returned something other than the record has."""
    for at, (action, (text, _)) in enumerate(zip(recorded, reply.returns, strict=False)):
        forms = text, *reply.plain_texts[at : at + 1]
        if all(checksum(form) != action.effect.result for form in forms):
            on_folder = _FOLDER_IS_GONE if STABLE_FOLDER in text else ""
            raise Failure(
                ENVIRONMENT,
                f"the state cannot be restored, as {action.tool} now returns something else. Where "
                f"only an MCP server's times differ, match them with `volatile`{on_folder}",
            )


@dataclass
class PythonEnvironment(Environment):
    folder: ToolFolder
    workers: EnvironmentWorkers
    can_branch = True

    async def call(
        self, earlier: Sequence[Action], tool: str, arguments: dict[str, Any]
    ) -> ToolResult:
        spec = self.folder.spec
        reply = await self._play([*calls_of(earlier), (tool, arguments)])
        if reply.broken:
            raise Failure(ENVIRONMENT, f"{spec.source} does not load: {reply.broken}")
        if reply.stopped:
            return ToolResult(as_error(spec, tool, f"The call {reply.stopped}."), True, None)
        check_replay(earlier, reply)
        text, raised = reply.returns[-1]
        return ToolResult(as_error(spec, tool, text) if raised else text, raised, checksum(text))

    async def verify(self, calls: Sequence[Call]) -> WorkerReply:
        return await self._play(calls, checks=self.folder.checks)

    async def _play(self, calls: Sequence[Call], **more: str) -> WorkerReply:
        folder, names = self.folder, [tool.name for tool in self.folder.tools]
        return await self.workers.ask(
            folder.spec, code=folder.code, state=folder.state, tools=names, calls=calls, **more
        )
