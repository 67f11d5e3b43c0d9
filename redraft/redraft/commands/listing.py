"""`list`."""

import textwrap
from pathlib import Path

from redraft.commands.output import Json, print_result
from redraft_core.base.console import output_width
from redraft_core.settings.presets import shipped
from redraft_synth.sources.collections import COLLECTIONS
from redraft_synth.sources.environments.builtin import ENVIRONMENTS
from redraft_synth.sources.problems.templates import TEMPLATES
from redraft_synth.sources.tables.builtin import TABLES
from redraft_tasks.registry import all_specs

_TITLES = {
    "tracks": "Tracks (redraft download NAME, redraft eval NAME)",
    "recipes": "Recipes (redraft run NAME)",
    "sft": "Fine-tuning presets (redraft train sft NAME)",
    "orpo": "Reinforcement learning presets (redraft train orpo NAME)",
    "tables": "Tables (redraft synth tasks --builtin --tables NAME)",
    "families": "Problem families (redraft synth tasks --builtin --families NAME)",
    "environments": "Tool environments (redraft synth tasks --builtin tools --environments NAME)",
    "collections": "Collections of real tasks (redraft synth tasks --from-collection NAME)",
}


def list_builtins(*, json: Json = False) -> None:
    found = {
        "tracks": {name: spec.about for name, spec in all_specs().items()},
        "recipes": {name: _headline(path) for name, path in shipped("recipes").items()},
        "sft": {name: _headline(path) for name, path in shipped("sft").items()},
        "orpo": {name: _headline(path) for name, path in shipped("orpo").items()},
        "tables": {name: table.goal for name, table in TABLES.items()},
        "families": {name: family.about for name, family in TEMPLATES.items()},
        "environments": {name: each.about for name, each in ENVIRONMENTS.items()},
        "collections": {name: each.about for name, each in COLLECTIONS.items()},
    }
    print_result(json, found, "\n\n".join(_section(*each) for each in found.items()))


def _section(kind: str, entries: dict[str, str]) -> str:
    indent, width = max(map(len, entries)) + 4, output_width()
    lines = (
        textwrap.fill(
            about,
            max(width, indent + 20),
            initial_indent=f"  {name}".ljust(indent),
            subsequent_indent=" " * indent,
            break_on_hyphens=False,
        )
        for name, about in entries.items()
    )
    return "\n".join([_TITLES[kind], *lines])


def _headline(preset: Path) -> str:
    return preset.read_text().partition("\n")[0].removeprefix("# ")
