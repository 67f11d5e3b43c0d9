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
from redraft_core.skills import read_skills
from redraft_core.spending import Purse
from redraft_serving.server import free_port
from redraft_tasks.ml.task import SUBMIT
from redraft_tasks.tracks import by_kind, find_track
from redraft_train.sft import check_base_model


def check_recipe(recipe: Recipe, folder: Path) -> None:
    trained_on = _sources(recipe.train_tasks, recipe.rollouts)
    held_out = _sources(recipe.eval_tasks, recipe.eval) if recipe.eval_tasks else []
    if shared := shared_sources(trained_on, held_out):
        raise UsageError(
            f"train_tasks and eval_tasks share {', '.join(shared)}, "
            "so the evaluation would not be held out. Give them different sources."
        )
    for image in {recipe.rollouts.image, recipe.eval.image}:
        make_sandbox(recipe.backend, image)
    read_skills(recipe.eval.skills)
    free_port(recipe.serve.port)
    teachers = {} if read_card(folder / "dataset") else recipe.rollout_settings()
    purse = Purse(recipe.rollouts.spending_cap)
    for name, teacher in teachers.items():
        purse.count(folder / "rollouts" / name, teacher)
    reasons = [asyncio.run(_teacher_reasons(t)) for t in teachers.values() if not purse.is_empty]
    if recipe.train and not read_info(folder / "checkpoint"):
        check_base_model(recipe.train, recipe.rollouts.actions == "tools", any(reasons))


async def _teacher_reasons(teacher: RunSettings) -> bool:
    """Check the teacher's endpoint, and tell whether its replies come with reasoning."""
    with_tools = teacher.actions == "tools"
    if is_rule_based(teacher):
        return with_tools
    async with ChatClient(teacher) as client:
        return bool((await client.check([SUBMIT] if with_tools else [])).message.reasoning)


def _sources(tasks: TaskSource, settings: RunSettings) -> list[str]:
    """The source of each task, before any is made."""
    if tasks.path:
        return [s for name in by_kind(tasks.path) for s in find_track(name, settings).sources()]
    planned = tasks.builtin_tasks()
    settings.choose("The recipe", sorted(planned))
    # All of them, as a rejection changes which ones --n takes.
    return [source for source, _ in planned.values()]
