"""Connects each role of a run to its model, and checks the endpoints."""

from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager

from redraft_core.batch import Batch
from redraft_core.calls import offered_tools
from redraft_core.client import ChatClient
from redraft_core.messages import Tool
from redraft_core.protocols import Model, Reply
from redraft_core.settings import AGENT, RunSettings
from redraft_core.text_tools import TextTools


@asynccontextmanager
async def connect(
    settings: RunSettings, tools: Sequence[Tool] = ()
) -> AsyncIterator[dict[str, Model]]:
    """Each role's model. Every endpoint has answered one request with its fields."""
    models: dict[str, Model] = {}
    async with AsyncExitStack() as stack:
        for role, endpoint in settings.endpoints.items():
            if endpoint.is_rule_based:
                from redraft_synth.teacher import RuleBasedTeacher

                models[role] = RuleBasedTeacher(str(endpoint.model))
                continue
            models[role] = client = await stack.enter_async_context(ChatClient(endpoint))
            await check(client, tools if role == AGENT else ())
            if endpoint.tool_format == "text" and role == AGENT:
                models[role] = TextTools(client)
        yield models


@asynccontextmanager
async def connect_batch(batch: Batch) -> AsyncIterator[dict[str, Model]]:
    """Also tells the batch what its server says of the model."""
    tools = list(offered_tools(next(iter(batch.tasks.values())), batch.settings).values())
    async with connect(batch.settings, tools) as models:
        agent = models[AGENT]
        client = agent.model if isinstance(agent, TextTools) else agent
        if batch.origin is None and isinstance(client, ChatClient):
            batch.origin = await client.origin()
        yield models


async def check(client: ChatClient, tools: Sequence[Tool]) -> Reply:
    """One request with the fields that a run will send."""
    return await client.check(() if client.endpoint.tool_format == "text" else tools)
