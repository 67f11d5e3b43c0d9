"""What Redraft must know of a harness's benchmark. Each has its spec in `benchmarks/`."""

import os
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NoReturn, cast

from redraft_core.base.errors import UsageError, suggest
from redraft_core.chat.roles import USER
from redraft_tasks.family import HARNESS, Track, TrackSpec
from redraft_tasks.noise.settings import condition_of
from redraft_tasks.registry import family_named, spec_named
from redraft_tasks.selection import TrackSettings

UNUSABLE = "unusable_reply"
"""The ending of a case in which the harness, or the endpoint, could not read the agent's reply."""
REPLIES_SPENT = "replies_spent"
"""The ending of a case that --max-replies stopped before the harness's own limit."""
CALLS_AS_TEXT = "calls_as_text"
"""The tally of replies with a tool call that the server did not parse."""


@dataclass(frozen=True, kw_only=True)
class HarnessSpec(TrackSpec):
    """Its bridge is the module `bridges/run_NAME.py`."""

    family = HARNESS
    is_tool_benchmark = True
    variable: str
    """The environment variable that names the installation."""
    set_up: str
    """What to set that variable to, in words."""
    checked: str
    """The start of the revision on which Redraft's figures equalled the harness's own."""
    sizes: Mapping[str, int]
    """The tasks of each category. With any other numbers, a run is not the benchmark."""
    groups: Mapping[str, Sequence[str]]
    """The harness's own names for several categories."""
    parts: Mapping[str, tuple[float, Mapping[str, float]]]
    """By part of the benchmark: its weight overall, and its categories' weights within it.
    A part without weight is only shown."""
    on_unusable: str
    """A sentence on how the harness itself counts a reply that it cannot use."""
    roles: Mapping[str, str] = field(default_factory=dict)
    """The roles besides the agent, each with the model that the harness itself would use."""
    role_defaults: Mapping[str, Any] = field(default_factory=lambda: {"temperature": 0})
    """The harness's own sampling for those roles."""
    without_user: Sequence[str] = ()
    """The categories that are played without its simulated user."""
    optional: Sequence[str] = ()
    """The categories that run only if they are named, and that the whole benchmark lacks."""
    is_fractional: bool = False
    """A case has a score from 0 to 100, and does not just pass or fail."""
    runs_replies: bool = False
    """It executes what the model wrote, and so needs a sandbox."""
    single_turn: Sequence[str] = ()
    """The categories that take one reply and execute nothing."""
    loads_models: bool = False
    """It needs Hugging Face's downloaded models, in the sandbox too."""
    own_settings: Sequence[str] = ()
    """Those of `HarnessSettings` that it takes. Its bridge gets them in `describe` and `run`."""

    @property
    def required(self) -> dict[str, int]:
        """The sizes of the categories that make the whole benchmark."""
        return {name: size for name, size in self.sizes.items() if name not in self.optional}

    def environment(self, scratch: Path) -> dict[str, str]:
        """The harness's own variables. `scratch` is the one folder in which it may write."""
        return {}

    def keys(self, categories: Collection[str]) -> dict[str, str]:
        """By variable, the keys of the services that these call. With any, there is a network."""
        return {}

    def load(self, data: Path, settings: TrackSettings, runs: Path | None) -> Track:
        self.chosen_categories(settings.tasks)
        return Track(self.name, family_named(HARNESS), spec=self)

    def check_installed(self) -> None:
        self.find_python()

    def installed_at(self) -> Path | None:
        return self.find_python() if os.environ.get(self.variable) else None

    def download_plan(
        self, settings: TrackSettings, source: str | None, revision: str | None
    ) -> NoReturn:
        raise UsageError(
            f"{self.name} comes with its harness. Set {self.variable} to {self.set_up}."
        )

    def find_python(self) -> Path:
        fix = f"Set {self.variable} to {self.set_up}."
        if not (named := os.environ.get(self.variable)):
            raise UsageError(f"The track {self.name} is run by its official harness. {fix}")
        place = Path(named).expanduser().absolute()
        for python in place, *(place / home / "bin" / "python" for home in (".venv", "venv", ".")):
            if python.is_file() and os.access(python, os.X_OK):
                return python.with_name("python") if python.name == self.name else python
        raise UsageError(f"{self.variable} is {place}, where there is no Python. {fix}")

    def chosen_categories(self, words: Sequence[str]) -> dict[str, tuple[str, ...]]:
        """The categories in --tasks, each with its named tasks, or with () if all are meant."""
        whole, single = set[str](), []
        for word in words or self.required:
            if word in self.sizes or word in self.groups:
                whole.update(self.groups.get(word, [word]))
            elif category_of(word) in self.sizes and word.rpartition("_")[2][:1].isdigit():
                single.append(word)
            else:
                hint = suggest(word, [*self.sizes, *self.groups])
                raise UsageError(f"{self.name} has no category or task '{word}'. {hint}")
        named = {c: tuple(task for task in single if category_of(task) == c) for c in self.sizes}
        return {c: () if c in whole else own for c, own in named.items() if own or c in whole}

    def needs_user(self, words: Sequence[str]) -> bool:
        return USER in self.roles and not {*self.chosen_categories(words)} <= {*self.without_user}

    def weights(self) -> dict[str, float]:
        """Each category's share of the overall score."""
        whole = sum(weight for weight, _ in self.parts.values())
        return {
            category: weight / whole * own / sum(within.values())
            for weight, within in self.parts.values()
            for category, own in within.items()
            if weight
        }

    def whole_categories(self, tasks: Sequence[str]) -> set[str]:
        counts = Counter(map(category_of, tasks))
        return {category for category, size in self.sizes.items() if counts[category] == size}


def category_of(task: str) -> str:
    return task.rpartition("_")[0]


def harness_named(track: str) -> HarnessSpec:
    return cast(HarnessSpec, spec_named(condition_of(track)[0]))
