"""The view as plain lines, for a log. A long run gets no more of them than a short one."""

import time
from collections.abc import Iterator

from redraft_core.base.console import LOG_INTERVAL_SECONDS
from redraft_eval.live import words
from redraft_eval.live.runs import FollowedRun

MOST_ROUNDS, SHARES = 50, 10
LONGEST_SILENCE_SECONDS = 3600


class Log:
    """A line for each round of a lone case, or each tenth of the cases, and ever fewer between."""

    def __init__(self, run: FollowedRun, name: str = "") -> None:
        self._run, self._name = run, name or " by ".join(words.title(run))
        self._rounds = self._share = 0
        self._state = ""
        self._said_at, self._silence = time.monotonic(), float(LOG_INTERVAL_SECONDS)

    def news(self, is_last: bool = False) -> list[str]:
        run = self._run
        lines = list(self._new_rounds())
        share = SHARES * run.ended // max(1, len(run.cases))
        is_due = time.monotonic() - self._said_at > self._silence
        if (run.state, share) != (self._state, self._share) or (
            run.state == "running" and (is_last or (is_due and not lines))
        ):
            is_first = not self._state and run.state == "running"
            lines.insert(0 if is_first and not lines else len(lines), self._status(is_last))
            if is_due:
                self._silence = min(self._silence * 1.5, LONGEST_SILENCE_SECONDS)
        self._state, self._share = run.state, share
        if lines:
            self._said_at = time.monotonic()
        return [f"{self._name}: {line}" for line in lines]

    def _new_rounds(self) -> Iterator[str]:
        run = self._run
        if len(run.cases) != 1 or not run.family.has_rounds:
            return
        rounds, budget = run.cases[0].rounds, run.cases[0].case.budget
        for number, feedback in enumerate(rounds[self._rounds :], self._rounds + 1):
            if number % -(-budget // MOST_ROUNDS) == 0:
                origin = words.origin(run.cases[0], number)
                yield f"round {number} of {budget}{origin}, {words.outcome(run, feedback)}"
        self._rounds = len(rounds)

    def _status(self, is_last: bool) -> str:
        run, parts = self._run, list[str]()
        if len(run.cases) != 1:
            parts.append(words.count(run))
        elif run.at_work and not is_last:
            (case,) = run.cases
            at = f"round {words.round_of(case)} of {case.case.budget}, " * run.family.has_rounds
            parts.append(at + " ".join(filter(None, words.doing(run, case)))[:80])
        else:
            parts.append("failed" if run.failed else "finished" if run.done else "unfinished")
        if len(run.cases) == 1 and run.family.has_rounds and run.cases[0].best:
            parts.append("best feedback: " + " ".join(words.best(run, run.cases[0])))
        parts += [
            "grade " * run.family.has_rounds + " ".join(words.grade(run, g)) for g in run.grades
        ]
        parts += [words.spending(run)] if run.spent.usage else []
        ending = words.ending(run) if not run.since else ""
        return f"{'; '.join(parts)}. {ending}".rstrip()
