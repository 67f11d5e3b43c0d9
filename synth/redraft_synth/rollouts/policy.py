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

_CAREFUL, _HASTY, _TIMID = RULE_BASED_POLICIES
BAD_HABITS = {_CAREFUL: (), _HASTY: ("repeats", "insists", "redoes"), _TIMID: ("quits", "insists")}
DONE, GAVE_UP, ASKED = "Done.", "I could not finish this.", "What exactly do you want?"
TRIES, TRIES_BEFORE_SWITCHING = 6, 3


class _NextReply(Exception):
    """Stops the procedure at a call that has no result yet, and carries the reply."""


class _HistoryMismatch(Exception):
    """The history holds another call, made under other habits."""


def environment_of(tools: Sequence[Tool]) -> Builtin | None:
    return next((e for e in ENVIRONMENTS.values() if e.tools == [*tools][: len(e.tools)]), None)


def act(policy: str, builtin: Builtin, messages: Sequence[Message]) -> Reply:
    system, *asked = (m.content for m in messages if m.role in ("system", "user"))
    told = "\n".join([system, *asked[1:]]).lower()
    habits = {name for name in BAD_HABITS[policy] if str(HABITS[name].cue) not in told}
    found = [
        (job, slots) for text in asked for job in builtin.jobs if (slots := job.slots_in(text))
    ]
    if not found or ("and also" in asked[-1] and "redoes" not in habits):
        return _reply("The request is unclear.", ASKED)
    last_user = max(at for at, message in enumerate(messages) if message.role == "user")
    is_restated = any(job.slots_in(asked[-1]) for job in builtin.jobs)
    if is_restated and messages[last_user - 1].content == DONE and "redoes" not in habits:
        return _reply("I have done that already.", DONE)
    caller = _ReplayingCaller(builtin, habits, _exchanges(messages[last_user:]), len(messages))
    caller.has_written = not (is_restated and "redoes" in habits) and any(
        tool in builtin.adders for tool, _, _ in _exchanges(messages[:last_user])
    )
    return caller.next_reply(*found[-1])


def _reply(thought: str, words: str = "", *calls: ToolCall) -> Reply:
    return Reply(Message("assistant", words, thought, calls))


def _exchanges(messages: Sequence[Message]) -> deque[tuple[str, Any, str]]:
    calls = (call for message in messages for call in message.tool_calls)
    results = (message.content for message in messages if message.role == "tool")
    return deque((c.name, c.parsed(), said) for c, said in zip(calls, results, strict=False))


@dataclass
class _ReplayingCaller(ToolCaller):
    builtin: Builtin
    habits: set[str]
    history: deque[tuple[str, Any, str]]
    turn: int
    has_written: bool = False

    def next_reply(self, job: Job, slots: dict[str, str]) -> Reply:
        while True:
            self._known = dict(slots)
            self._must_undo = self.has_written
            try:
                self._undo_own_rows()
                job.solve(self, **slots)
                words = DONE
            except _NextReply as action:
                return _reply(*action.args)
            except _HistoryMismatch:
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
                    self._undo_own_rows()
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

    def _undo_own_rows(self) -> None:
        """Before starting again, remove the rows that it added, once the subject is known."""
        if self._must_undo and self.builtin.argument_of(self.builtin.lister) in self._known:
            self._must_undo = False
            for row in self._own_rows():
                self.remove(row)

    def _take(self) -> tuple[str, Any, str]:
        self.has_written |= self.history[0][0] in self.builtin.adders
        return self.history.popleft()

    def _call(self, tool: str, arguments: Row, thought: str) -> tuple[Any, str]:
        """The result, or an error."""
        if not self.history:
            call = ToolCall(f"call_{self.turn}", tool, json.dumps(arguments))
            raise _NextReply(thought, "", call)
        *made, said = self._take()
        if made != [tool, arguments]:
            raise _HistoryMismatch
        with suppress(ValueError):
            result = json.JSONDecoder().raw_decode(said)[0]
            return result, result.get("error", "") if isinstance(result, dict) else ""
        return None, "unreadable"
