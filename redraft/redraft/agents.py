"""Connects a run's settings to models, and runs its cases."""

from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path

from redraft_core.batch import Batch
from redraft_core.calls import offered_tools
from redraft_core.client import ChatClient
from redraft_core.console import say
from redraft_core.errors import Failure, UsageError
from redraft_core.messages import Tool
from redraft_core.protocols import Model, Origin, Task
from redraft_core.settings import AGENT, RULE_BASED, Endpoint, RunSettings
from redraft_core.spending import Purse
from redraft_synth import teacher


def is_rule_based(endpoint: Endpoint) -> bool:
    return endpoint.model == RULE_BASED


def plan_batch(
    tracks: Mapping[str, Sequence[Task]],
    settings: RunSettings,
    folder: Path,
    origin: Origin | None = None,
) -> Batch:
    if is_rule_based(settings):
        if odd := [t.id for tasks in tracks.values() for t in tasks if not teacher.can_teach(t)]:
            raise UsageError(
                "The rule-based teacher knows only ML tasks on tables and the built-in problems, "
                f"and not {odd[0]}. Give --model and --base-url."
            )
        settings = settings.model_copy(update={"base_url": None})
        origin = Origin(stand_in=teacher.LABEL)
    return Batch(tracks, settings, folder, origin)


@asynccontextmanager
async def connect(
    settings: RunSettings, tools: Sequence[Tool] = ()
) -> AsyncIterator[dict[str, Model]]:
    """Each role's model. Every endpoint has answered one request with its fields."""
    models: dict[str, Model] = {}
    async with AsyncExitStack() as stack:
        for role, endpoint in settings.endpoints.items():
            if is_rule_based(endpoint):
                models[role] = teacher.RuleBasedTeacher()
                continue
            models[role] = client = await stack.enter_async_context(ChatClient(endpoint))
            await client.check(tools if role == AGENT else ())
        yield models


async def run_batches(batches: Sequence[Batch]) -> None:
    """Run what is unfinished, in order and under one cap. A finished run asks no model."""
    purse = Purse(batches[0].settings.spending_cap)
    for batch in batches:
        purse.count(batch.folder, batch.settings)
    for batch in batches:
        if not batch.unfinished():
            await batch.run({}, purse)
            continue
        purse.stop_if_empty()
        tools = list(offered_tools(next(iter(batch.tasks.values())), batch.settings).values())
        async with connect(batch.settings, tools) as models:
            if isinstance(agent := models[AGENT], ChatClient):
                batch.origin = await agent.origin() or batch.origin
            await batch.run(models, purse)
    if purse.spent:
        say(f"{purse}.")


def raise_for_failures(failed: int) -> None:
    if failed:
        raise Failure("cases", f"{failed} did not finish. The same command retries them.")
