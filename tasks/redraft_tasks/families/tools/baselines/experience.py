"""What ExpeL (arXiv 2308.10144) has learned from training tasks, and how an agent is shown it."""

import json
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

from msgspec import Struct

from redraft_core.base.errors import Damaged, UsageError
from redraft_core.base.files import FORMAT, checksum, read_json
from redraft_tasks.families.tools.baselines.prompts import PROMPTS
from redraft_tasks.families.tools.folder import ToolFolder

EXPERIENCE = "experience.json"
UNSEEN, BY_STAND_IN = "experience_of_other_environments", "experience_of_a_stand_in"
"""Counters of episodes, since a report has only the run, and not the experience."""


class Rule(Struct, frozen=True):
    text: str
    votes: int


class Success(Struct, frozen=True):
    task: str
    environment: str
    request: str
    episode: str


class TrainingTask(Struct, frozen=True):
    id: str
    environment: str
    fingerprints: list[str]


class Experience(Struct, frozen=True, kw_only=True):
    format: int = FORMAT
    model: str
    analyzer: str
    """The model that wrote the rules."""
    stand_in: str | None = None
    noise: str
    rules: list[Rule]
    """Those with most votes come first."""
    successes: list[Success]
    tasks: list[TrainingTask]
    """All that were played, solved or not."""


def fingerprints(folder: ToolFolder) -> list[str]:
    """Two tasks that share one are the same task, whatever their names, splits and sources.

    They then start from the same data, and have the same request or the same checks.
    """
    state = json.dumps(json.loads(bytes(folder.state)), sort_keys=True)
    return [checksum([state, _words(text)]) for text in (folder.spec.request, folder.checks)]


def _words(text: str) -> str:
    return " ".join(text.casefold().split())


class Advisor:
    """Gives each task the rules, and the successes whose requests are most like its own."""

    def __init__(self, path: Path, examples: int) -> None:
        self.path = path / EXPERIENCE if path.is_dir() else path
        if not self.path.is_file():
            raise UsageError(f"There is no {self.path}. `redraft synth experience` makes one.")
        try:
            self.experience, self._examples = read_json(self.path, Experience), examples
        except Damaged as error:
            remedy = "Mend it, or repeat `redraft synth experience`, which writes it anew."
            raise Damaged(f"{error} {remedy}") from None
        rules, successes = self.experience.rules, self.experience.successes
        if not (rules or (successes and examples)):
            raise UsageError(
                f"{self.path} has no rule, and no example would be shown. Raise "
                "--experience-examples, or gather more with `redraft synth experience`."
            )
        self.environments = {task.environment for task in self.experience.tasks}
        self.checksum = checksum([PROMPTS.checksum, rules, successes, examples])

    def refuse_own_tasks(self, folders: Sequence[ToolFolder]) -> None:
        known = {mark: task.id for task in self.experience.tasks for mark in task.fingerprints}
        own = {
            f.path.name: known[mark] for f in folders for mark in fingerprints(f) if mark in known
        }
        if own:
            name, there = next(iter(own.items()))
            raise UsageError(
                f"{self.path} was gathered on {len(own)} of the tasks to evaluate, such as {name}, "
                f"which it calls {there}. Evaluate other tasks, or gather it without those."
            )

    def advice(self, environment: str, request: str, said: str) -> str:
        """The end of the system message. `said` is the request as the user has put it."""
        examples = self._most_similar(environment, request, said) if self._examples else []
        rules = self.experience.rules
        return "\n\n" + PROMPTS(
            "experience", rules=rules, examples=examples, environment=environment
        )

    def _most_similar(self, environment: str, request: str, said: str) -> list[Success]:
        """Those of its own environment come first. As in ExpeL, none has the very same request."""
        if not (successes := self.experience.successes):
            return []
        vectorizer, requests = self._index
        similarity = (requests @ vectorizer.transform([said]).T).toarray().ravel()
        ranked = [successes[at] for at in (-similarity).argsort(kind="stable")]
        ranked.sort(key=lambda each: each.environment != environment)
        own = _words(request)
        return [each for each in ranked if _words(each.request) != own][: self._examples]

    @cached_property
    def _index(self) -> tuple[Any, Any]:
        from sklearn.feature_extraction.text import TfidfVectorizer

        # Runs of characters suit any language, also one that is written without spaces.
        vectorizer = TfidfVectorizer(analyzer="char", ngram_range=(1, 4), sublinear_tf=True)
        requests = [f" {each.request} " for each in self.experience.successes]
        return vectorizer, vectorizer.fit_transform(requests)
