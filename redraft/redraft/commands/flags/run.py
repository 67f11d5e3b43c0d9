"""A run's settings as flags, which `--help` shows by topic."""

from collections import defaultdict
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from cyclopts import Group, Parameter

from redraft_core.costs.settings import OtherPrices
from redraft_core.loop.stopping import StoppingRule
from redraft_core.models.settings import Endpoint, TokenPrices
from redraft_core.settings.presets import load_preset
from redraft_tasks.settings import CODING, FAMILY_GROUPS, HARNESSES, RESEARCH, TOOLS, RunSettings

if TYPE_CHECKING:
    from cyclopts.help import HelpPanel
    from rich.console import Console, ConsoleOptions

_RUN = "The run"
_PRICES = {*TokenPrices.model_fields, *OtherPrices.model_fields, "spending_cap"}
_TOPICS = {
    "The model": Endpoint.model_fields.keys() - _PRICES,
    "Prices": _PRICES,
    "Stopping early": set(StoppingRule.model_fields),
    **{topic: set(group.model_fields) for topic, group in FAMILY_GROUPS.items()},
    "Other roles": {"roles"},
}
_TOPICS[CODING] |= {"baseline_first"}


def _by_topic(
    hidden: tuple[str, ...],
    preset: str | None,
    console: "Console",
    options: "ConsoleOptions",
    panel: "HelpPanel",
) -> None:
    """`hidden` holds topics and single keys. `preset` has the command's own defaults."""
    from cyclopts.help import DefaultFormatter

    entries, defaults = defaultdict(list), load_preset("tracks", preset) if preset else {}
    for entry in panel.entries:
        key = entry.names[0].removeprefix("--").partition(".")[0].replace("-", "_")
        if key not in hidden:
            own = entry.copy(default=str(defaults[key])) if key in defaults else entry
            entries[next((t for t, keys in _TOPICS.items() if key in keys), _RUN)].append(own)
    for topic in (_RUN, *_TOPICS):
        if topic not in hidden:
            DefaultFormatter()(console, options, panel.copy(title=topic, entries=entries[topic]))


def _as_flags(*hidden: str, preset: str | None = None) -> Parameter:
    formatter = partial(_by_topic, hidden, preset)
    return Parameter(name="*", group=Group(_RUN, help_formatter=formatter))


Config = Annotated[
    Path | None, Parameter(help="A YAML file of these settings, which flags override.")
]
RunFlags = Annotated[RunSettings | None, _as_flags()]
ToolRunFlags = Annotated[RunSettings | None, _as_flags(CODING, RESEARCH, HARNESSES)]
"""For commands that take tool tasks alone."""
FOR_MANY_QUESTIONS = "data_path", "tasks", "n", "start_index", "shuffle", "judge_prompt_file"
_NOT_FOR_ASK = CODING, TOOLS, HARNESSES, *FOR_MANY_QUESTIONS, "data_root", "actions", "wording"
AskFlags = Annotated[RunSettings | None, _as_flags(*_NOT_FOR_ASK, preset="ask")]
_NOT_FOR_SOLVE = RESEARCH, TOOLS, HARNESSES, *FOR_MANY_QUESTIONS, "ray", "wording"
CodingRunFlags = Annotated[RunSettings | None, _as_flags(*_NOT_FOR_SOLVE, preset="repository")]
