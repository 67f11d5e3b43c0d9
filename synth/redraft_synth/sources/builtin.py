"""Drafts of the built-in tasks."""

from collections.abc import Callable
from functools import partial

from redraft_synth.admission.drafts import Draft, Files
from redraft_synth.sources.environments.builtin import ENVIRONMENTS, environment_files
from redraft_synth.sources.problems.templates import TEMPLATES, template_files
from redraft_synth.sources.settings import TaskSettings
from redraft_synth.sources.tables.builtin import TABLES
from redraft_synth.sources.tables.tasks import builtin_table_files


def builtin_drafts(settings: TaskSettings) -> list[Draft]:
    makers: dict[str, Callable[..., Files]] = {
        **dict.fromkeys(TABLES, builtin_table_files),
        **dict.fromkeys(TEMPLATES, template_files),
        **dict.fromkeys(ENVIRONMENTS, environment_files),
    }
    return [
        Draft(name, partial(makers[source], source, variant, settings.seed, level))
        for name, (source, variant, level) in settings.builtin_tasks().items()
    ]
