"""Connects each role of a run to its model, and checks the endpoints."""

from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager

from redraft_core.batch import Batch
from redraft_core.calls import offered_tools
from redraft_core.client import ChatClient
from redraft_core.console import say
from redraft_core.errors import UsageError
from redraft_core.identity import Server
from redraft_core.messages import Tool
from redraft_core.protocols import Model, Reply, Task
from redraft_core.settings import AGENT
from redraft_core.template_probes import SYSTEM, lost_parts
from redraft_core.text_tools import TextTools
from redraft_tasks.families import HARNESS, RESEARCH


@asynccontextmanager
async def connect_batch(batch: Batch) -> AsyncIterator[dict[str, Model]]:
    """Each role's model. Every endpoint has answered one request with its fields.

    Also tells the batch what its server says of the model.
    """
    task = next(iter(batch.tasks.values()))
    tools = list(offered_tools(task, batch.settings).values())
    models: dict[str, Model] = {}
    async with AsyncExitStack() as stack:
        for role, endpoint in batch.settings.endpoints.items():
            if endpoint.is_rule_based:
                from redraft_synth.teacher import RuleBasedTeacher

                models[role] = RuleBasedTeacher(str(endpoint.model))
                continue
            models[role] = client = await stack.enter_async_context(ChatClient(endpoint))
            if role != AGENT:
                batch.servers[role] = await Server.of(client, await client.check())
                continue
            batch.servers[role] = await Server.of(client, await check_agent(client, tools, task))
            batch.origin = batch.origin or await client.origin()
            if endpoint.tool_format == "text":
                models[role] = TextTools(client)
        yield models


async def check_agent(client: ChatClient, tools: Sequence[Tool], task: Task | None = None) -> Reply:
    """One request with a run's fields. Also refuses a chat template that would lose the tools."""
    endpoint = client.endpoint
    is_text = endpoint.tool_format == "text"
    sent = () if is_text else tools
    reply = await client.check(sent)
    if not (tools and (lost := await lost_parts(client, sent, reply))):
        return reply
    said = (
        f"The chat template of {endpoint.model} drops {' and '.join(lost)}: the server counts as "
        "many tokens without."
    )
    if (task and task.family == HARNESS) or (lost == [SYSTEM] and not is_text):
        say(f"Warning: {said} The scores will reflect that.")
        return reply
    ways = [] if is_text else ["use --tool-format text, which writes tool use into plain messages"]
    if not task or (task.submit and task.family != RESEARCH):
        ways.append("use --actions reply" + " where a task takes a program" * (not task))
    ways.append("give the server another template")
    raise UsageError(f"{said} To go on, {', or '.join(ways)}.")
