"""What each harness's benchmark consists of, and how its owners weigh that."""

import os
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NoReturn, cast

from redraft_core.base.errors import UsageError, suggest
from redraft_core.chat.roles import JUDGE, USER
from redraft_tasks.family import HARNESS, Track, TrackSpec
from redraft_tasks.registry import family_named, spec_named
from redraft_tasks.reports import FamilyReport, RunView
from redraft_tasks.selection import TrackSettings

UNUSABLE = "unusable_reply"
"""The ending of a case in which the harness, or the endpoint, could not read the agent's reply."""
CALLS_AS_TEXT = "calls_as_text"
"""The tally of replies with a tool call that the server did not parse."""


@dataclass(frozen=True, kw_only=True)
class HarnessSpec(TrackSpec):
    """Its bridge is the module `bridges/run_NAME.py`."""

    family = HARNESS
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
    """By part of the benchmark: its weight overall, and its categories' weights within it."""
    on_unusable: str
    """A sentence on how the harness itself counts a reply that it cannot use."""
    roles: Mapping[str, str] = field(default_factory=dict)
    """The roles besides the agent, each with the model that the harness itself would use."""
    runs_replies: bool = False
    """It executes what the model wrote, and so needs a sandbox."""

    def load(self, data: Path, settings: TrackSettings, runs: Path | None) -> Track:
        self.chosen_categories(settings.tasks)
        return Track(self.name, family_named(HARNESS), spec=self)

    def check_installed(self) -> None:
        self.find_python()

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
        for word in words or self.sizes:
            if word in self.sizes or word in self.groups:
                whole.update(self.groups.get(word, [word]))
            elif category_of(word) in self.sizes and word.rpartition("_")[2][:1].isdigit():
                single.append(word)
            else:
                hint = suggest(word, [*self.sizes, *self.groups])
                raise UsageError(f"{self.name} has no category or task '{word}'. {hint}")
        named = {c: tuple(task for task in single if category_of(task) == c) for c in self.sizes}
        return {c: () if c in whole else own for c, own in named.items() if own or c in whole}

    def weights(self) -> dict[str, float]:
        """Each category's share of the overall score."""
        whole = sum(weight for weight, _ in self.parts.values())
        return {
            category: weight / whole * own / sum(within.values())
            for weight, within in self.parts.values()
            for category, own in within.items()
        }

    def whole_categories(self, tasks: Sequence[str]) -> set[str]:
        counts = Counter(map(category_of, tasks))
        return {category for category, size in self.sizes.items() if counts[category] == size}


class Bfcl(HarnessSpec):
    def amend_report(self, run: RunView, report: FamilyReport) -> None:
        memories = [task.source for task in run.scores(1) if task.id.startswith("memory")]
        if len(set(memories)) < len(memories):
            report.warnings.append(
                "the intervals of the memory rows hold for these few scenarios, not for others"
            )


def category_of(task: str) -> str:
    return task.rpartition("_")[0]


_SIMPLE = {"simple_python": 400, "simple_java": 100, "simple_javascript": 50}
_SEVERAL = dict.fromkeys(("multiple", "parallel", "parallel_multiple"), 200)
_LIVE = {
    "live_simple": 258,
    "live_multiple": 1053,
    "live_parallel": 16,
    "live_parallel_multiple": 24,
}
_TURNS = {f"multi_turn_{k}": 200 for k in ("base", "miss_func", "miss_param", "long_context")}
_SEARCH = {"web_search_base": 100, "web_search_no_snippet": 100}
_MEMORY = {"memory_kv": 155, "memory_vector": 155, "memory_rec_sum": 155}
_ALL_NON_LIVE = _SIMPLE | _SEVERAL | {"irrelevance": 240}
_ALL_LIVE = _LIVE | {"live_irrelevance": 884, "live_relevance": 16}
_DOMAINS = {"airline": 50, "retail": 114, "telecom": 114}

BFCL_SPEC = Bfcl(
    "bfcl",
    "Berkeley Function Calling Leaderboard v4, run by your installation of its harness.",
    variable="BFCL_EVAL",
    set_up="a virtual environment of its own, "
    "with `pip install bfcl-eval==2026.3.23 soundfile` done",
    checked="bfcl-eval 2026.3.23",
    sizes=_ALL_NON_LIVE | _ALL_LIVE | _TURNS | _SEARCH | _MEMORY,
    groups={
        "non_live": [*_ALL_NON_LIVE],
        "live": [*_ALL_LIVE],
        "single_turn": [*_ALL_NON_LIVE, *_ALL_LIVE],
        "multi_turn": [*_TURNS],
        "web_search": [*_SEARCH],
        "memory": [*_MEMORY],
        "agentic": [*_SEARCH, *_MEMORY],
    },
    parts={
        "non-live": (10, dict.fromkeys(_SIMPLE, 1) | dict.fromkeys(_SEVERAL, 3)),
        "live": (10, _LIVE),
        "irrelevance": (10, {"irrelevance": 1, "live_irrelevance": 1}),
        "multi-turn": (30, _TURNS),
        "web search": (20, _SEARCH),
        "memory": (20, _MEMORY),
    },
    on_unusable="BFCL grades the endpoint's refusal as the answer, which passes in irrelevance",
    runs_replies=True,
    defaults={"temperature": 0.001},  # The harness's own.
)
TAU2_SPEC = HarnessSpec(
    "tau2",
    "τ²-bench's airline, retail and telecom, run by your installation of its harness.",
    variable="TAU2_BENCH",
    set_up="your clone of sierra-research/tau2-bench, at a2c0247, with `uv sync` done "
    "(PyPI's `tau2` is an unrelated package)",
    checked="tau2-bench 1.0.1 at a2c0247",
    sizes=_DOMAINS,
    groups={},
    parts={domain: (1, {domain: 1}) for domain in _DOMAINS},
    on_unusable="Here that is 0. "
    "`tau2 run` would retry and then leave them out, so it may show more",
    roles=dict.fromkeys((USER, JUDGE), "gpt-4.1-2025-04-14"),
    defaults={"temperature": 0},  # The harness's own.
)


def harness_named(track: str) -> HarnessSpec:
    return cast(HarnessSpec, spec_named(track))
