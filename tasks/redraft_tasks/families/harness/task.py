"""Lists a harness's tasks, and opens those that the settings choose."""

import copy
import os
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

import msgspec
from msgspec import Struct

from redraft_core.base.console import notify
from redraft_core.base.errors import Failure, UsageError
from redraft_core.base.files import checksum, checksum_files
from redraft_core.base.provenance import commit_of
from redraft_core.chat.messages import text_tool
from redraft_core.chat.replies import Ask
from redraft_core.chat.roles import JUDGE
from redraft_core.loop.task import Episode, RoundRules, Task, TaskInfo
from redraft_core.sandbox.scratch import Scratch
from redraft_core.store.outcomes import Feedback, Verdict
from redraft_tasks.families.harness.catalogue import HarnessSpec, category_of
from redraft_tasks.families.harness.noise import PROMPTS, Noise
from redraft_tasks.families.harness.process import Harness
from redraft_tasks.families.harness.settings import HarnessTrackSettings
from redraft_tasks.family import HARNESS
from redraft_tasks.noise.settings import CLEAN, Condition
from redraft_tasks.selection import TrackSettings

_PREREQUISITE = "_prereq"


class _Listed(Struct):
    id: str
    source: str
    data: Any
    needs: str | None = None
    is_judged: bool = False


class _Installed(Struct):
    revision: str
    files: list[str]
    """The harness's code and prompt files."""
    tasks: list[_Listed]
    checkout: str | None = None
    folders: list[str] = []
    """What the sandbox shows of it, if not the one folder that holds all of `files`."""


class Outcome(Struct, omit_defaults=True):
    """The harness's result for a case, which the record keeps as the candidate."""

    passed: bool = False
    ending: str = "finished"
    reason: str | None = None
    error: str | None = None
    name: str | None = None
    """The task's name in the harness, if that differs from its id here."""
    memory: dict[str, str] = {}
    """The files that later cases start from."""
    score: float | None = None
    """From 0 to 100, if the harness gives credit for a part."""

    @classmethod
    def read(cls, candidate: str | None) -> "Outcome":
        return msgspec.json.decode(candidate or "", type=cls)


class HarnessTask(Task, Episode):
    """Played by the harness through `HarnessPlayer`, and not by the loop."""

    brief = ""
    tools = (text_tool("look_up", "Look something up.", "query"),)
    """Only for the check that the endpoint takes tools."""
    submit = None
    noise = Noise()

    def __init__(
        self,
        spec: HarnessSpec,
        listed: _Listed,
        harness: Harness,
        revision: str,
        code: str,
        options: dict[str, Any],
        max_replies: int | None,
    ) -> None:
        self.max_replies = max_replies
        self.harness, self.needs, self.options = harness, listed.needs, options
        self.category = category_of(listed.id).removesuffix(_PREREQUISITE)
        self.info = TaskInfo(
            listed.id,
            HARNESS,
            source=f"{spec.name}/{listed.source}",
            checksum=checksum(listed.data),
            prompts=code,
            revision=revision,
            is_scored=self.category == category_of(listed.id),
        )
        self.rules = RoundRules(is_single_turn=self.category in spec.single_turn)

    def under(self, condition: Condition, settings: HarnessTrackSettings) -> Self:
        """A copy that meets the noise which the settings give to this condition."""
        if condition == CLEAN:
            return self
        other = copy.copy(self)
        other.noise = Noise.under(condition, settings, self.options.get("language", "english"))
        other.info = replace(self.info, prompts=checksum([self.info.prompts, PROMPTS.checksum]))
        return other

    def open(self, folder: Path, ask: Ask) -> Episode:
        return self

    async def feedback(self, round_number: int, candidate: str) -> Feedback:
        return Feedback("", 0)

    async def grade(self, round_number: int, candidate: str) -> Verdict:
        outcome = Outcome.read(candidate)
        details = {"name": outcome.name} if outcome.name else {}
        reason = outcome.error or outcome.reason
        score = 100.0 * outcome.passed if outcome.score is None else outcome.score
        return Verdict("ok", score, message=reason, details=details)


@asynccontextmanager
async def open_harness(
    spec: HarnessSpec, settings: HarnessTrackSettings
) -> AsyncIterator[list[HarnessTask]]:
    """Starts the harness, which loads its code and the data of every chosen category."""
    name, categories = spec.name, spec.chosen_categories(settings.tasks)
    options = {key: getattr(settings, key) for key in spec.own_settings}
    with Scratch() as scratch:
        harness = Harness(spec, scratch, keys := spec.keys(categories))
        try:
            notify(f"Loading the harness of {name}.")
            try:
                found = await harness.call("describe", categories=list(categories), **options)
            except Failure as failure:
                raise UsageError(
                    f"{harness.python} cannot load {name}: {failure.detail.rstrip('.')}. "
                    f"{spec.variable} must be {spec.set_up}."
                ) from None
            installed = msgspec.convert(found, _Installed)
            commit = installed.checkout and commit_of(Path(installed.checkout))
            revision = installed.revision + (f" at {commit}" if commit else "")
            code = checksum_files(map(Path, installed.files))
            chosen = _choose(spec, installed.tasks, categories, settings)
            shared = harness, revision, code, options, settings.max_replies
            tasks = [HarnessTask(spec, each, *shared) for each in chosen]
            if settings.backend != "none" and not all(task.rules.is_single_turn for task in tasks):
                folders = installed.folders or [os.path.commonpath(installed.files)]
                await harness.confine(list(map(Path, folders)), network=bool(keys))
            del found, installed, chosen  # The data is large, and a run is long.
            yield tasks
        finally:
            await harness.close()


def _choose(
    spec: HarnessSpec,
    listed: Sequence[_Listed],
    categories: dict[str, tuple[str, ...]],
    settings: TrackSettings,
) -> list[_Listed]:
    """Prerequisites come first and the tasks that need them last, so that few cases wait."""
    by_id = {task.id: task for task in listed}
    chosen = [
        by_id[name]
        for category, named in categories.items()
        for name in settings.model_copy(update={"tasks": named}).choose(
            category, [name for name in by_id if category_of(name) == category]
        )
    ]
    if (judged := [task.id for task in chosen if task.is_judged]) and JUDGE not in settings.roles:
        raise UsageError(
            f"A model judges {len(judged)} of these tasks, such as {judged[0]}. Give --judge-model "
            f"and --judge-base-url. The harness's own choice is {spec.roles[JUDGE]}."
        )
    needed = dict.fromkeys(task.needs for task in chosen if task.needs)
    return [*(by_id[name] for name in needed), *sorted(chosen, key=lambda task: bool(task.needs))]
