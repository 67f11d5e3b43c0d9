"""`Family`, `TrackSpec` and `Track`: all that other code knows of a kind of task or a benchmark."""

from collections.abc import Collection, Iterable, Mapping, Sequence, Set
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, Generic, Literal, NamedTuple, TypeVar

from redraft_core.base.errors import UsageError
from redraft_core.chat.roles import ROLES, SUMMARISER
from redraft_core.loop.settings import WITH_WIDTH, LoopSettings, StrategyName
from redraft_core.loop.task import Task
from redraft_core.runner.cases import Player
from redraft_core.settings.presets import load_preset, shipped
from redraft_core.store.run import TaskEntry
from redraft_tasks.admission import AdmissionRules
from redraft_tasks.reports import FamilyReport, RunView, describe_size
from redraft_tasks.selection import TrackSettings
from redraft_tasks.training import TrainingRules

TABLE, PROBLEM, SCRIPTED, TOOLS = "table", "problem", "scripted", "tools"
COMPETITION, RESEARCH, HARNESS = "competition", "research", "harness"
SPEED_LOG, TRIAL_LOG = "speed-log", "trial-log"

RULE_BASED_USER = "rule-based stand-in"

FLOOR, SPREAD, SCORER_FAULT = "floor", "spread", "scorer_fault"
"""Details of a grade, on a task that skipped admission: the grade of rubbish, how far the scorer
moves by chance, and a sentence if its scores mean nothing."""

S = TypeVar("S", bound=TrackSettings)
TasksByTrack = Mapping[str, Sequence[Task]]
Fetched = Literal["by default", "with --all", "by name", "by task"] | None


@dataclass(frozen=True)
class Track:
    """The chosen tasks, as folders or rows of a file. A harness lists its tasks when it opens."""

    name: str
    family: "Family[Any]"
    folders: Sequence[Path] = ()
    rows: Sequence[Any] = field(default=(), repr=False)
    revision: str | None = None
    spec: Any = None
    """The `TrackSpec` that loaded it, unless the user named a folder."""

    def sources(self) -> list[str]:
        return list(map(self.family.source_of, self.folders))


class PublishedScore(NamedTuple):
    """AREX-2's score on a track, which reports show beside ours."""

    score: float
    setting: str
    column: int
    """The track's place in the published table."""


@dataclass(frozen=True)
class ToolText:
    """What a tool benchmark's task shows of itself."""

    id: str
    instruction: str
    tools: list[dict[str, Any]]
    """In OpenAI's form, with or without its wrapper."""


@dataclass(frozen=True)
class TrackSpec:
    """A track that has a name. Its module is imported by `redraft list`, so keep that cheap."""

    name: str
    about: str
    family: ClassVar[str]
    is_tool_benchmark: ClassVar[bool] = False
    """Tool tasks and skills are checked against its family's `tool_texts`."""
    defaults: Mapping[str, Any] = field(default_factory=dict, kw_only=True)
    """Default settings, which override its family's."""
    is_benchmark: bool = field(default=False, kw_only=True)
    """Datasets are checked against its items, and nothing is trained on it."""
    takes_noise: bool = field(default=False, kw_only=True)
    fetched: Fetched = field(default=None, kw_only=True)
    """When `redraft download` takes it. `by task` takes --tasks, and no --source or --revision."""
    published: PublishedScore | None = field(default=None, kw_only=True)

    def load(self, data: Path, settings: Any, runs: Path | None) -> Track:
        """`settings` are its family's. `runs` is the folder that its runs go to."""
        raise NotImplementedError

    def check_installed(self) -> None:
        """Raises UsageError if something is missing that the user must install."""

    def download_plan(
        self, settings: TrackSettings, source: str | None, revision: str | None
    ) -> dict[str, Any] | None:
        """What --dry-run shows, or None if there is nothing to download."""
        return None

    def download(self, plan: Mapping[str, Any], source: str | None, force: bool) -> dict[str, Any]:
        """Fills the folder `plan["path"]`, and returns further facts for --json."""
        raise NotImplementedError

    def benchmark_items(self, data: Path) -> Iterable[tuple[str, str, str]] | None:
        """The id, source and text of each item. None if they are the folders that `load` finds."""
        return None

    def benchmark_ids(self) -> Sequence[str]:
        """Item ids that are known without the data, and distinct enough to search names for."""
        return ()

    def installed_at(self) -> Path | None:
        """Where the user has installed its harness, if they have."""
        return None

    def amend_report(self, run: RunView, report: FamilyReport) -> None:
        """Adds the track's own figures and warnings to those of its family."""

    def describe(self, run: RunView) -> list[str]:
        """The run's counterpart to `published.setting`. Empty if it had other data than that."""
        return describe_size(run)


@dataclass(frozen=True)
class Family(Generic[S]):
    """What is particular to one kind of task. Its module must be cheap to import.

    Each method gets the settings that `narrow` leaves, so reading any other group is an error.
    """

    name: str
    """As `run.json` stores it."""
    settings: type[S]
    """A class that inherits from each group of settings that the family reads."""

    ignores: ClassVar[Set[str]] = frozenset()
    """Single settings of those groups that cannot change its results."""
    refuses: ClassVar[Mapping[str, str]] = {}
    """Settings of other groups that a run may not turn on, each with the message."""
    records_unread: ClassVar[bool] = True
    """Whether `run.json` keeps the values that the user gave to settings that it does not read."""
    roles: ClassVar[Set[str]] = {SUMMARISER}
    """The roles whose models its cases may call, besides the agent."""
    has_rounds: ClassVar[bool] = True
    """If False, a case is one attempt without feedback, and so has no control run."""
    rank_name: ClassVar[str | None] = "rank"
    """What the live view calls the rank of a feedback that has no value. None hides it."""
    measures_again: ClassVar[bool] = False
    """Its grade is the gain over the start that holds when the best is measured again."""
    wants_baseline: ClassVar[bool] = True
    """The default of --baseline-first in rollouts."""
    runs_commands: ClassVar[bool] = True
    """Its cases wait for cores and GPUs, and not only for endpoints."""
    probes_scorer: ClassVar[bool] = False
    """Its tasks are `ProbedTask`s, which test their scorer unless admission has done so."""
    linked_folder: ClassVar[str | None] = None
    """A task's subfolder that may be a link to anywhere, because only sandboxes read it."""

    @property
    def admission(self) -> AdmissionRules[Any]:
        return AdmissionRules()

    @property
    def training(self) -> TrainingRules | None:
        """None if its runs are never trained on."""
        return TrainingRules()

    def reads(self, setting: str) -> bool:
        return setting in self.settings.model_fields and setting not in self.ignores

    def narrow(self, settings: TrackSettings) -> S:
        """A copy that holds only the groups which this family reads."""
        own = {key: getattr(settings, key) for key in self.settings.model_fields}
        return self.settings.model_construct(settings.model_fields_set & own.keys(), **own)

    def unused(self, stored: Mapping[str, Any]) -> set[str]:
        """Settings that the family can read, but a run with the `stored` values never uses."""
        roles = self.roles - (set() if stored["compact_at"] else {SUMMARISER})
        return {f"roles.{role}" for role in ROLES - roles}

    def defaults(self, given: S) -> dict[str, Any]:
        return load_preset("tracks", self.name) if self.name in shipped("tracks") else {}

    def refuse_unfit(
        self, specs: Sequence[Any], given: TrackSettings, roles: Collection[str]
    ) -> None:
        """Raises UsageError for a setting (of any group) or role that these tracks cannot use."""

    def why_not(self, strategy: StrategyName) -> str | None:
        """Why the strategy makes no sense for its tasks."""
        return None if self.has_rounds else "a case is one attempt, without feedback"

    def check_strategy(self, settings: LoopSettings) -> None:
        """For settings that are complete, since the strategy, width and rounds may come apart."""
        strategy, width = settings.strategy, settings.width
        if strategy != "chain" and (reason := self.why_not(strategy)):
            raise UsageError(
                f"--strategy {strategy} does not apply to {self.name} tasks: {reason}. Use "
                "--strategy chain."
            )
        if width and strategy not in WITH_WIDTH:
            raise UsageError(f"--width is for --strategy parallel or greedy, and not {strategy}.")
        if width and width > settings.budget:
            raise UsageError(
                f"--width is {width}, and needs as many --rounds, which count the candidates of "
                f"all branches together. Raise --rounds from {settings.budget} to at least "
                f"{width}, or lower --width, whose default is 2."
            )

    def resolve(self, settings: S, spec: Any, is_evaluation: bool) -> S:
        """Decides what was left open, so that the run records it, and refuses what cannot run."""
        return settings

    def recognises(self, folder: Path) -> bool:
        """Asked only if no family before it in the registry has claimed the folder."""
        return False

    async def tool_texts(self, spec: Any) -> tuple[list[ToolText], list[str]]:
        """The tasks of an installed tool benchmark, and the categories that did not load."""
        raise NotImplementedError

    def source_of(self, folder: Path) -> str:
        return folder.name

    def text_of(self, folder: Path) -> str:
        """What the task asks, by which a copy of a benchmark's task is recognised."""
        return ""

    def open(
        self, track: Track, settings: S, only_grades: bool
    ) -> AbstractAsyncContextManager[Sequence[Task]]:
        """Entering it raises if any of the tasks cannot be worked on."""
        raise UsageError(f"Redraft cannot open the tasks of {track.name}.")

    def by_condition(self, track: str, tasks: Sequence[Task], settings: S) -> TasksByTrack:
        """The tracks that a run records, if each task is played under several conditions."""
        return {track: tasks}

    def without_condition(self, track: str) -> str:
        """Undoes `by_condition`: the track's name without its condition."""
        return track

    async def check_services(self, runs: Sequence[tuple[S, Sequence[Task]]]) -> None:
        """Tries the outside services that these runs need, before a model's server starts."""

    def player(self) -> Player | None:
        """What plays a run's cases in place of the loop. Such a run cannot be regraded."""
        return None

    def report(self, run: RunView) -> FamilyReport:
        return FamilyReport()

    def benchmark_of(self, task: TaskEntry) -> str | None:
        """The benchmark that a task belongs to, whatever its run calls the track."""
        return None

    def with_noise(self, task: Task, settings: S, seed: int, clean_seeds: int) -> Task:
        """For reinforcement learning. The first `clean_seeds` cases meet no noise."""
        return task

    def with_passing_faults(self, task: Task) -> Task:
        """The task as `--fault-mode retry` would have opened it."""
        return task

    def read_skills(self, tasks: Sequence[Task], library: Path) -> Mapping[str, Sequence[str]]:
        """A mined library's skills for these tasks. Only for a family that reads `noise`."""
        return {}

    def skill_prompt(self, task: Task, skills: Mapping[str, Sequence[str]]) -> str:
        """What the result of `read_skills` adds to the task's system message."""
        return ""
