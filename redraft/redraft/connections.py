"""Connects each role of a run to its model, and checks the endpoints."""

from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager

from redraft_core.base.console import notify
from redraft_core.base.errors import UsageError
from redraft_core.chat.messages import Tool
from redraft_core.chat.replies import Model, Reply
from redraft_core.chat.roles import AGENT
from redraft_core.loop.calls import offered_tools
from redraft_core.loop.task import Task
from redraft_core.models.client import ChatClient
from redraft_core.models.identity import Server
from redraft_core.models.text_tools import TextTools
from redraft_core.runner.batch import Batch
from redraft_core.runner.template_probes import CALLS, RESULTS, SYSTEM, TOOL_LIST, lost_parts
from redraft_tasks.family import HARNESS, RESEARCH


@asynccontextmanager
async def connect_batch(batch: Batch) -> AsyncIterator[dict[str, Model]]:
    """Each role's model. Every endpoint has answered one request with its fields.

    Also tells the batch what its server says of the model.
    """
    # Of a harness's tasks, one that needs the most of a template.
    task = min(batch.tasks.values(), key=lambda task: task.is_single_turn)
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
    lost = await lost_parts(client, sent, reply) if tools else []
    if task and task.is_single_turn:
        lost = [part for part in lost if part not in (CALLS, RESULTS)]
    if not lost:
        return reply
    said = (
        f"The chat template of {endpoint.model} drops {' and '.join(lost)}: the server counts as "
        "many tokens without."
    )
    is_harness = bool(task and task.family == HARNESS)
    # So does a gateway that counts only the messages' text, and a harness has no other format.
    if (is_harness and TOOL_LIST in lost) or (lost == [SYSTEM] and not is_text):
        notify(f"Warning: {said} The scores will reflect that.")
        return reply
    ways = (
        []
        if is_text or is_harness
        else ["use --tool-format text, which writes tool use into plain messages"]
    )
    if not task or (task.submit and task.family != RESEARCH):
        ways.append("use --actions reply" + " where a task takes a program" * (not task))
    ways.append("give the server another template")
    raise UsageError(f"{said} To go on, {', or '.join(ways)}.")
