"""AREX-2's published figures, and what sets its setting apart from a run's."""

from collections.abc import Iterator, Sequence

from msgspec import Struct

from redraft_core.base.console import counted
from redraft_core.chat.roles import JUDGE
from redraft_eval.analysis.arms import Arm
from redraft_eval.analysis.benchmarks import is_another_set
from redraft_tasks.families.competitions.lite import MLE_LITE
from redraft_tasks.families.problems.frontier import FRONTIER_CS, SIZE
from redraft_tasks.families.research.sets import BENCHMARKS, BROWSECOMP, DEEPSEARCHQA, GAIA, HLE

MODEL = "AREX-2, 27B"
SOURCE = "the project page of arXiv 2609.38288"
_RESEARCH = "an unnamed judge, and the live web of its day"
_FIGURES = {
    MLE_LITE: (81.8, "any-medal rate over 3 seeds, up to 12 h a task, with skills for each task"),
    FRONTIER_CS: (70.7, "188 problems, from its authors' copy, 5 h each, an unreleased scaffold"),
    BROWSECOMP: (84.0, f"accuracy, with {_RESEARCH}"),
    HLE: (52.6, f"accuracy on the text-only questions, with {_RESEARCH}"),
    GAIA: (92.2, f"accuracy on 103 text-only questions, with {_RESEARCH}"),
    DEEPSEARCHQA: (93.8, f"F1, with {_RESEARCH}"),
}
TRACKS = tuple(_FIGURES)


class Published(Struct):
    """Others' figure, which Redraft has not reproduced."""

    track: str
    model: str
    score: float
    source: str
    setting: str
    our_settings: list[str]
    """The same facts of the runs at hand."""


def published(arms: Sequence[Arm]) -> list[Published]:
    """Nothing unless one of the six tracks was run, and no figure beside a run on another set."""
    if not any(arm.track in TRACKS for arm in arms):
        return []
    return [
        Published(track, MODEL, score, SOURCE, setting, _settings(track, arms))
        for track, (score, setting) in _FIGURES.items()
        if not any(arm.track == track and is_another_set(arm) for arm in arms)
    ]


def _settings(track: str, arms: Sequence[Arm]) -> list[str]:
    return list(dict.fromkeys(", ".join(_facts(arm)) for arm in arms if arm.track == track))


def _facts(arm: Arm) -> Iterator[str]:
    settings, tasks = arm.settings, len({case.task for case in arm.planned})
    benchmark = BENCHMARKS.get(arm.track)
    size = benchmark.size if benchmark else SIZE if arm.track == FRONTIER_CS else None
    is_known = benchmark or arm.planned[0].task.revision not in (None, "unknown")
    yield f"{tasks} of {size}" if size and is_known else counted(tasks, "task")
    yield counted(settings.seeds, "seed")
    yield counted(arm.budget, "round")
    if benchmark:
        judge = settings.roles.get(JUDGE)
        yield "exact match" if arm.track == GAIA or not judge else f"judged by {judge.model}"
        yield "a replayed web" if settings.replay else f"search by {settings.search}"
    else:
        yield f"{settings.hours:g} h a task" if settings.hours else "no time limit"
        yield "with skills" if settings.skills else "no skills"
