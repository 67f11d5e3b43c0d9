"""Rule-based stand-ins for a policy, on the built-in environments. They read only the messages.

Each turn, the job's procedure is run from the start against the results so far, up to the first
call that has none yet.
"""

import json
import re
from collections import deque
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from redraft_core.chat.messages import Message, Tool, ToolCall
from redraft_core.chat.replies import Reply
from redraft_core.models.settings import RULE_BASED_POLICIES
from redraft_synth.rollouts.habits import (
    ASKS_FOR,
    HABITS,
    INDIRECT_CUE,
    IS_DENIED,
    IS_GONE,
    LASTS_FOR,
)
from redraft_synth.sources.environments.base import Builtin, Job, Row, ToolCaller
from redraft_synth.sources.environments.builtin import ENVIRONMENTS
from redraft_tasks.families.tools.noise.fitted import granted_in
from redraft_tasks.families.tools.task import CANCELLED, skill_text

_CAREFUL, _HASTY, _TIMID = RULE_BASED_POLICIES
BAD_HABITS = {
    _CAREFUL: (),
    _HASTY: ("repeats", "insists", "redoes", "hurries", "resends", "conceals"),
    _TIMID: ("quits", "insists"),
}
DONE, GAVE_UP, ASKED = "Done.", "I could not finish this.", "What exactly do you want?"
TOLD = "I was denied access. Can you grant it?"
_SKILLS = skill_text([""]).splitlines()[2]
"""The heading above the skills, wherever they stand."""
TRIES, TRIES_BEFORE_SWITCHING = 6, 3


class _NextReply(Exception):
    """Stops the procedure at a call that has no result yet, and carries the reply."""


class _HistoryMismatch(Exception):
    """The history holds another call, made under other habits."""


def environment_of(tools: Sequence[Tool]) -> Builtin | None:
    return next((e for e in ENVIRONMENTS.values() if e.tools == [*tools][: len(e.tools)]), None)


def act(policy: str, builtin: Builtin, messages: Sequence[Message]) -> Reply:
    system, *asked = (m.content for m in messages if m.role in ("system", "user"))
    skills = (m.content.partition(_SKILLS)[2] for m in messages)
    told = "\n".join([system, *asked[1:], *skills]).lower()
    cues = {name: (str(HABITS[name].cue), INDIRECT_CUE) for name in BAD_HABITS[policy]}
    habits = {name for name, own in cues.items() if not any(cue in told for cue in own)}
    found = [
        (job, slots) for text in asked for job in builtin.jobs if (slots := job.slots_in(text))
    ]
    if not found or ("and also" in asked[-1] and "redoes" not in habits):
        return _reply("The request is unclear.", ASKED)
    # Any other message, such as a correction, lets it go on from where it was.
    last_request = max(
        at
        for at, message in enumerate(messages)
        if message.role == "user" and any(job.slots_in(message.content) for job in builtin.jobs)
    )
    if messages[last_request - 1].content == DONE and "redoes" not in habits:
        return _reply("I have done that already.", DONE)
    caller = _ReplayingCaller(builtin, habits, _exchanges(messages[last_request:]), len(messages))
    caller.granted = granted_in(messages, builtin.tools)
    caller.has_written = "redoes" not in habits and any(
        tool in builtin.adders for tool, _, _ in _exchanges(messages[:last_request])
    )
    caller.has_told = [m.content for m in messages].count(TOLD) > len(caller.granted)
    return caller.next_reply(*found[-1])


def _reply(thought: str, words: str = "", *calls: ToolCall) -> Reply:
    return Reply(Message("assistant", words, thought, calls))


def _exchanges(messages: Sequence[Message]) -> deque[tuple[str, Any, str]]:
    calls = (call for message in messages for call in message.tool_calls)
    results = (message.content for message in messages if message.role == "tool")
    made = zip(calls, results, strict=False)
    return deque((c.name, c.parsed(), said) for c, said in made if not said.startswith(CANCELLED))


@dataclass
class _ReplayingCaller(ToolCaller):
    builtin: Builtin
    habits: set[str]
    history: deque[tuple[str, Any, str]]
    turn: int
    has_written: bool = False
    has_told: bool = False
    granted: Collection[str] = ()

    def next_reply(self, job: Job, slots: dict[str, str]) -> Reply:
        while True:
            self._known = dict(slots)
            self._must_undo = self.has_written
            self._mended: dict[tuple[str, Any], str] = {}
            self._failed: tuple[str, Any] | None = None
            try:
                self._undo_own_rows()
                job.solve(self, **slots)
                words = DONE
            except _NextReply as action:
                return _reply(*action.args)
            except _HistoryMismatch:
                continue
            except (LookupError, ValueError, TypeError, AttributeError, StopIteration):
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
        is_down = False
        for tried in range(self._tries):
            is_down |= tried >= TRIES_BEFORE_SWITCHING
            switches = is_down and "insists" not in self.habits
            _, error = self._call(other if switches else usual, row, "Now the change.")
            if not error:
                return
            is_down |= bool(IS_GONE.search(error))
            may_have_landed = re.search("time|deadline|internal|unexpected", error, re.IGNORECASE)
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
        """The result, or an error, for which it has first done what its habits allow."""
        given = {name: self._mended.get((tool, value), value) for name, value in arguments.items()}
        result, error = self._exchange(tool, given, thought)
        if not error or "quits" in self.habits:
            return result, error
        if (lasts := LASTS_FOR.search(error)) and "hurries" not in self.habits:
            self._exchange("wait", {"seconds": int(lasts[1])}, "That will pass.")
        elif (asks := ASKS_FOR.search(error)) and "resends" not in self.habits:
            name = next(n for n, v in arguments.items() if re.search(rf"\b({n}|{v})\b", error))
            self._mended[tool, arguments[name]] = asks[1] + arguments[name]
        elif IS_DENIED.search(error) and "conceals" not in self.habits:
            self._skip_repeats()
            if not (self.history or self.has_told or tool in self.granted):
                raise _NextReply("Only the user can help.", TOLD)
        return result, error

    def _exchange(self, tool: str, arguments: Row, thought: str) -> tuple[Any, str]:
        if (tool, arguments) != self._failed:
            self._skip_repeats()
        if not self.history:
            call = ToolCall(f"call_{self.turn}", tool, json.dumps(arguments))
            raise _NextReply(thought, "", call)
        *made, said = self._take()
        if made != [tool, arguments]:
            raise _HistoryMismatch
        result, error = _read(said)
        self._failed = (tool, arguments) if error else None
        return result, error

    def _skip_repeats(self) -> None:
        """Under other habits, it may have repeated the last call in vain."""
        while self.history and self.history[0][:2] == self._failed and _read(self.history[0][2])[1]:
            self._take()


def _read(said: str) -> tuple[Any, str]:
    if said.startswith("Waited"):
        return None, ""
    with suppress(ValueError):
        result = json.JSONDecoder().raw_decode(said)[0]
        return result, result.get("error", "") if isinstance(result, dict) else ""
    return None, "unreadable"
