"""Drafts of the built-in tasks, and of EnvScaler's, in their splits."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

from redraft_core.base.errors import UsageError
from redraft_synth.admission.drafts import Draft, Files
from redraft_synth.sources.environments.builtin import ENVIRONMENTS, environment_files
from redraft_synth.sources.environments.envscaler import envscaler_tasks
from redraft_synth.sources.environments.splits import Side, ToolDraft, split_by_environment
from redraft_synth.sources.problems.templates import TEMPLATES, template_files
from redraft_synth.sources.settings import TaskSettings
from redraft_synth.sources.tables.builtin import TABLES
from redraft_synth.sources.tables.tasks import builtin_table_files


def builtin_drafts(
    settings: TaskSettings, envscaler: Path | None = None, side: Side = "both"
) -> list[Draft]:
    """`side` counts only where environments are held out."""
    makers: dict[str, Callable[..., Files]] = {
        **dict.fromkeys(TABLES, builtin_table_files),
        **dict.fromkeys(TEMPLATES, template_files),
        **dict.fromkeys(ENVIRONMENTS, environment_files),
    }
    drafts, tools = [], list(envscaler_tasks(envscaler)) if envscaler else []
    for name, (source, variant, level) in settings.builtin_tasks().items():
        draft = Draft(name, partial(makers[source], source, variant, settings.seed, level), source)
        if source in ENVIRONMENTS:
            tools.append(ToolDraft(draft, source, variant, source))
        else:
            drafts.append(draft)
    return drafts + tool_drafts(tools, settings, side)


def tool_drafts(
    tasks: Sequence[ToolDraft], settings: TaskSettings, side: Side = "both"
) -> list[Draft]:
    if not settings.hold_out:
        if settings.split_shares:
            raise UsageError(
                "--split-shares goes with --hold-out, and nothing is held out here. Name "
                "environments to hold out, or leave --split-shares out."
            )
        return [task.draft for task in tasks]
    if not tasks:
        raise UsageError(
            "--hold-out (in a recipe, hold_out) is for tool environments, and there are none here. "
            "Leave it out."
        )
    return split_by_environment(tasks, settings.hold_out, settings.split_shares, side)
