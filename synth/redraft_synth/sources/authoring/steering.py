"""What the user wants of a task that a teacher writes, and whether a task keeps to it."""

import re
import unicodedata
from contextlib import suppress
from dataclasses import dataclass
from typing import Self

from redraft_core.base.errors import UsageError
from redraft_graders.metric_names import METRICS, Metric, metric_named
from redraft_tasks.admission import TaskRejected


@dataclass(frozen=True)
class Steering:
    goal: str = ""
    metric: str = ""
    is_loss: bool = False

    @classmethod
    def of(cls, goal: str | None, metric: str | None, minimize: bool, maximize: bool) -> Self:
        """Raises UsageError."""
        if goal is not None and not goal.strip():
            raise UsageError(
                "--goal is empty. Say what the task should ask for, or leave the flag out."
            )
        if metric is None:
            if minimize or maximize:
                raise UsageError("--minimize and --maximize go with --metric.")
            return cls((goal or "").strip())
        if not _words(metric):
            raise UsageError("--metric takes a name, such as accuracy.")
        if known := _known(metric):
            is_loss = METRICS[known].is_loss
            if maximize if is_loss else minimize:
                better = "lower" if is_loss else "higher"
                raise UsageError(
                    f"For {METRICS[known].title}, {better} is better. Leave out --minimize and "
                    "--maximize."
                )
        elif (is_loss := minimize) == maximize:
            raise UsageError("With this --metric, give either --minimize or --maximize.")
        return cls((goal or "").strip(), " ".join(metric.split()), is_loss)

    def __bool__(self) -> bool:
        return bool(self.goal or self.metric)

    def check(self, metric: str, is_loss: bool, description: str) -> None:
        """Raises TaskRejected. What the scorer really computes cannot be seen from here."""
        if not self.metric:
            return
        if not _same(metric, self.metric):
            fault = f"task.yaml has the metric {metric!r}. Have the scorer compute the user's."
        elif is_loss != self.is_loss:
            fault = f"In task.yaml, `best` must be {'below' if self.is_loss else 'above'} `worst`."
        elif not any(f" {_words(n)} " in f" {_words(description)} " for n in (metric, self.metric)):
            fault = "description.md does not name it."
        else:
            return
        raise TaskRejected("wrong_metric", f"The user's metric is {self.metric}. {fault}")


def _words(text: str) -> str:
    return " ".join(re.findall(r"[^\W_]+", unicodedata.normalize("NFKC", text).casefold()))


def _known(name: str) -> Metric | None:
    with suppress(ValueError):
        return metric_named(name)
    return None


def _same(one: str, other: str) -> bool:
    return (_known(one) or _words(one)) == (_known(other) or _words(other))
