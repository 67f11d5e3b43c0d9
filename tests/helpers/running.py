"""Runs cases and loops with models that a test makes."""

import asyncio
from pathlib import Path
from types import SimpleNamespace

from redraft.wiring.sources import CommandWiring
from redraft_core.costs.prices import RunPrices
from redraft_core.loop.loop import Loop
from redraft_core.runner.run import run_all
from redraft_core.runner.sources import GivenModel
from redraft_core.strategies.choice import strategy_for
from redraft_serving.server import Server


def given(models, origin=None):
    return {role: GivenModel(model, origin) for role, model in models.items()}


async def run_with(batch, models, meter=None):
    batch.sources = given(models)
    await run_all([batch], meter)


def wired_batch(tasks, settings, folder):
    """With the endpoints or stand-ins that the settings name."""
    return CommandWiring(Path("logs")).batch(tasks, settings, folder)


def loop_of(task, models, settings, record, skills=None):
    strategy = strategy_for(task, settings)
    return Loop(task, models, settings, record, strategy, RunPrices(settings), skills)


def stand_in_server(url):
    """What `serve` yields, for a mock endpoint that never crashes."""
    process = SimpleNamespace(returncode=None, wait=asyncio.Event().wait)
    return Server(url, process, Path("server.log"))
