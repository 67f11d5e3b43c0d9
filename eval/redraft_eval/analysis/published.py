"""The figures that AREX-2 and Agent-Reflex published, and the settings behind them."""

from collections.abc import Sequence

from msgspec import Struct

from redraft_eval.analysis.arms import Arm
from redraft_tasks.family import PublishedScore
from redraft_tasks.registry import all_specs, spec_named

MODEL = "AREX-2, 27B"
SOURCE = "the project page of arXiv 2609.38288"

REFLEX_SOURCE = "Agent-Reflex (Dong et al., arXiv 2610.17953)"
REFLEX_SETTINGS = {
    "vitabench": "742e240, user gpt-4.1, judge claude-sonnet-4-6, in Chinese, temperature 0, "
    "4 trials",
    "tau2": "672227c, user gpt-4.1, temperature 0",
    "bfcl": "6ea5797, its own handler, Serper for search, temperature 0.001",
    "acebench": "EnvScaler's harness, user gpt-4.1, temperature 0.7",
    "toolsandbox": "c8571d7, 200 stratified scenarios (its scripts take the first 200 that run "
    "offline), user gpt-4.1, temperature 0.6",
}
"""By benchmark, in the order of its table. They are from the paper and its released scripts."""
_REFLEX_ROWS = {
    "Qwen3-8B": (11.4, 26.2, 40.4, 54.0, 69.1, 40.2),
    "Reflexion": (6.8, 34.5, 42.7, 64.0, 75.4, 44.7),
    "ExpeL": (7.3, 33.6, 41.7, 44.0, 63.0, 37.9),
    "Agent-R": (7.3, 30.6, 38.7, 50.0, 73.7, 40.1),
    "NoisyAgent": (15.3, 42.8, 35.6, 52.0, 71.5, 43.4),
    "Simulator-8B": (1.8, 31.8, 23.9, 32.0, 61.7, 30.2),
    "TOUCAN-7B": (2.8, 17.7, 36.6, 44.0, 61.9, 32.6),
    "AWM-8B": (10.2, 34.4, 40.0, 52.0, 71.5, 41.6),
    "EnvACE-8B": (16.0, 36.7, 46.0, 48.0, 71.6, 43.7),
    "EnvScaler-8B": (15.8, 37.9, 47.6, 72.5, 80.5, 50.9),
    "Agent-World-8B": (14.5, 54.6, 51.4, 72.0, 75.6, 53.6),
    "Agent-Reflex": (17.5, 62.1, 52.9, 78.0, 82.5, 58.6),
}


class Published(Struct):
    """A figure that Redraft has not reproduced."""

    track: str
    model: str
    score: float
    source: str
    setting: str
    our_settings: list[str]
    """The facts of `setting`, for the runs in the report."""


class PublishedOverall(Struct):
    """A row of Agent-Reflex's table, which Redraft has not reproduced."""

    model: str
    score: float
    benchmarks: dict[str, float]
    source: str


def published_overalls() -> list[PublishedOverall]:
    return [
        PublishedOverall(model, score, dict(zip(REFLEX_SETTINGS, own, strict=True)), REFLEX_SOURCE)
        for model, (*own, score) in _REFLEX_ROWS.items()
    ]


def published_scores() -> dict[str, PublishedScore]:
    """By track, in the order of the published table."""
    scores = {name: spec.published for name, spec in all_specs().items() if spec.published}
    return dict(sorted(scores.items(), key=lambda item: item[1].column))


def published(arms: Sequence[Arm]) -> list[Published]:
    """Empty unless one of those tracks was run. A track that ran on other data gets no figure."""
    own = (arm for arm in arms if not arm.is_foreign)
    specs = {arm: spec for arm in own if (spec := spec_named(arm.track)) and spec.published}
    found = []
    for track, figure in published_scores().items() if specs else ():
        runs = [spec.describe(arm) for arm, spec in specs.items() if arm.track == track]
        if all(runs):
            ours = list(dict.fromkeys(map(", ".join, runs)))
            found.append(Published(track, MODEL, figure.score, SOURCE, figure.setting, ours))
    return found
