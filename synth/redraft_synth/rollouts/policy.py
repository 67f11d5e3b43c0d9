"""Rule-based stand-ins for a policy, on the built-in environments. They read only the messages.

Each turn, the job's procedure is run from the start against the results so far, up to the first
call that has none yet.
"""

import json
import re
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from redraft_core.chat.messages import Message, Tool, ToolCall
from redraft_core.chat.replies import Reply
from redraft_core.models.settings import RULE_BASED_POLICIES
from redraft_synth.rollouts.habits import HABITS
from redraft_synth.sources.environments.base import Builtin, Job, Row, ToolCaller
from redraft_synth.sources.environments.builtin import ENVIRONMENTS

BAD_HABITS = dict(
    zip(
        RULE_BASED_POLICIES,
        ((), ("repeats", "insists", "redoes"), ("quits", "insists")),
        strict=True,
    )
)
DONE, GAVE_UP, ASKED = "Done.", "I could not finish this.", "What exactly do you want?"
TRIES, TRIES_BEFORE_SWITCHING = 6, 3


class _Act(Exception):
    """The next reply."""


class _Astray(Exception):
    """The history holds another call, made under other habits."""


def environment_of(tools: Sequence[Tool]) -> Builtin | None:
    return next((e for e in ENVIRONMENTS.values() if e.tools == [*tools][: len(e.tools)]), None)


def act(policy: str, builtin: Builtin, messages: Sequence[Message]) -> Reply:
    system, *asked = (m.content for m in messages if m.role in ("system", "user"))
    told = "\n".join([system, *asked[1:]]).lower()
    habits = {name for name in BAD_HABITS[policy] if str(HABITS[name].cue) not in told}
    found = [(job, gaps) for text in asked for job in builtin.jobs if (gaps := job.gaps_in(text))]
    if not found or ("and also" in asked[-1] and "redoes" not in habits):
        return _reply("The request is unclear.", ASKED)
    spoke = max(at for at, message in enumerate(messages) if message.role == "user")
    is_restated = any(job.gaps_in(asked[-1]) for job in builtin.jobs)
    if is_restated and messages[spoke - 1].content == DONE and "redoes" not in habits:
        return _reply("I have done that already.", DONE)
    hands = _Hands(builtin, habits, _exchanges(messages[spoke:]), len(messages))
    hands.has_written = not (is_restated and "redoes" in habits) and any(
        tool in builtin.adders for tool, _, _ in _exchanges(messages[:spoke])
    )
    return hands.next_reply(*found[-1])


def _reply(thought: str, words: str = "", *calls: ToolCall) -> Reply:
    return Reply(Message("assistant", words, thought, calls))


def _exchanges(messages: Sequence[Message]) -> deque[tuple[str, Any, str]]:
    calls = (call for message in messages for call in message.tool_calls)
    results = (message.content for message in messages if message.role == "tool")
    return deque((c.name, c.parsed(), said) for c, said in zip(calls, results, strict=False))


@dataclass
class _Hands(ToolCaller):
    builtin: Builtin
    habits: set[str]
    history: deque[tuple[str, Any, str]]
    turn: int
    has_written: bool = False

    def next_reply(self, job: Job, gaps: dict[str, str]) -> Reply:
        while True:
            self._known = dict(gaps)
            self._must_tidy = self.has_written
            try:
                self._tidy()
                job.solve(self, **gaps)
                words = DONE
            except _Act as action:
                return _reply(*action.args)
            except _Astray:
                continue
            except (LookupError, ValueError, TypeError, AttributeError):
                words = GAVE_UP
            if not self.history:
                return _reply("That is all." if words == DONE else "It does not work.", words)
            self._take()

    def read(self, tool: str, **arguments: Any) -> Any:
        for _ in range(self._tries):
            result, error = self._call(tool, arguments, "I need to look this up.")
            if not error:
                if isinstance(result, dict):
                    self._known = result | self._known
                    self._tidy()
                return result
        raise LookupError

    def rows(self) -> list[Row]:
        subject = self.builtin.argument_of(self.builtin.lister)
        return list(self.read(self.builtin.lister, **{subject: self._known[subject]}))

    def add(self, **row: Any) -> None:
        usual, other = self.builtin.adders
        for tried in range(self._tries):
            switches = tried >= TRIES_BEFORE_SWITCHING and "insists" not in self.habits
            _, error = self._call(other if switches else usual, row, "Now the change.")
            if not error:
                return
            may_have_landed = re.search("time|deadline", error, re.IGNORECASE)
            if may_have_landed and not self.habits & {"repeats", "quits"} and self._own_rows():
                return
        raise LookupError

    def remove(self, row: Row) -> None:
        arguments = {self.builtin.argument_of(self.builtin.remover): row["id"]}
        for _ in range(self._tries):
            _, error = self._call(self.builtin.remover, arguments, "This one has to go.")
            if not error or error.startswith("There is no"):
                return
        raise LookupError

    @property
    def _tries(self) -> int:
        return 1 if "quits" in self.habits else TRIES

    def _own_rows(self) -> list[Row]:
        return [row for row in self.rows() if row["by"] == "assistant"]

    def _tidy(self) -> None:
        """Before a fresh start, take back what it has added, once it knows where to look."""
        if self._must_tidy and self.builtin.argument_of(self.builtin.lister) in self._known:
            self._must_tidy = False
            for row in self._own_rows():
                self.remove(row)

    def _take(self) -> tuple[str, Any, str]:
        self.has_written |= self.history[0][0] in self.builtin.adders
        return self.history.popleft()

    def _call(self, tool: str, arguments: Row, thought: str) -> tuple[Any, str]:
        """The result, or an error."""
        if not self.history:
            raise _Act(thought, "", ToolCall(f"call_{self.turn}", tool, json.dumps(arguments)))
        *made, said = self._take()
        if made != [tool, arguments]:
            raise _Astray
        with suppress(ValueError):
            result = json.JSONDecoder().raw_decode(said)[0]
            return result, result.get("error", "") if isinstance(result, dict) else ""
        return None, "unreadable"
