"""Finds in seconds what would otherwise stop a late stage of a recipe."""

import asyncio
from pathlib import Path

from redraft.agents import is_rule_based
from redraft.recipe import Recipe, TaskSource
from redraft_core.checkpoint import read_info
from redraft_core.client import ChatClient
from redraft_core.dataset import read_card
from redraft_core.errors import UsageError
from redraft_core.protocols import shared_sources
from redraft_core.sandbox.backends import make_sandbox
from redraft_core.settings import RunSettings
from redraft_serving.server import free_port
from redraft_tasks.folders import find_tasks
from redraft_tasks.ml.task import SUBMIT
from redraft_train.sft import check_base_model


def check_recipe(recipe: Recipe, folder: Path) -> None:
    held_out = _sources(recipe.eval_tasks)
    if recipe.eval.start_index >= len(held_out):
        raise UsageError(f"There are only {len(held_out)} eval_tasks. Lower eval.start_index.")
    if shared := shared_sources(_sources(recipe.train_tasks), held_out):
        raise UsageError(
            f"train_tasks and eval_tasks share {', '.join(shared)}, "
            "so the evaluation would not be held out. Give them different sources."
        )
    make_sandbox(recipe.backend)
    free_port(recipe.serve.port)
    reasons = not read_card(folder / "dataset") and asyncio.run(_teacher_reasons(recipe.rollouts))
    if not read_info(folder / "checkpoint"):
        check_base_model(recipe.train, recipe.rollouts.actions == "tools", reasons)


async def _teacher_reasons(teacher: RunSettings) -> bool:
    """Check the teacher's endpoint, and tell whether its replies come with reasoning."""
    with_tools = teacher.actions == "tools"
    if is_rule_based(teacher):
        return with_tools
    async with ChatClient(teacher) as client:
        return bool((await client.check([SUBMIT] if with_tools else [])).message.reasoning)


def _sources(source: TaskSource) -> list[str]:
    """The source of each task, before any is made."""
    if source.path:
        return [task.spec.source for task in find_tasks(source.path)]
    return list(source.tables) * source.variants
