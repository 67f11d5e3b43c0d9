"""A rule-based stand-in for Reflexion's critiques and ExpeL's rules, from the analyzer's habits."""

import json
import re
from collections.abc import Iterator

from redraft_core.chat.messages import Message
from redraft_core.chat.replies import Reply
from redraft_synth.rollouts.analyzer import Line, mistakes_in
from redraft_synth.rollouts.habits import HABITS
from redraft_tasks.families.tools.noise.fault_logs import family_of, is_failure

# These follow `redraft_core/strategies/critique.yaml` and `expel/prompts.yaml`.
_CRITIQUE, _REVISION = "Below is your attempt at a task with tools.", "Below, the agent "
_FAILURE = re.compile(r"(?ms)^# The fail(?:ure|ed attempt)$(.*?)^# (?:The success|What to do now)$")
_MESSAGE = re.compile(r"(?ms)^\[(user|assistant|tool)\] (.*?)(?=^\[(?:user|assistant|tool)\]|\Z)")
_CALL = re.compile(r"(?m)^(\w+)\((\{.*\})\)$")


def is_question(text: str) -> bool:
    return text.startswith((_CRITIQUE, _REVISION))


def answer(question: str) -> Reply:
    """It finds nothing in successes alone."""
    failure = _FAILURE.search(question)
    found = mistakes_in(list(_lines(failure[1]))) if failure else ()
    rule = next((HABITS[name].rule for _, name in found), None)
    if question.startswith(_CRITIQUE):
        return Reply(Message("assistant", rule or "I see no mistake that I know."))
    known = rule and re.search(rf"(?m)^(\d+)\. {re.escape(rule)}$", question)
    operation = {"do": "agree", "rule": int(known[1])} if known else {"do": "add", "text": rule}
    return Reply(Message("assistant", json.dumps({"operations": [operation] if rule else []})))


def _lines(transcript: str) -> Iterator[Line]:
    """As the analyzer reads an episode. What was injected can only be guessed from the errors."""
    turn, calls = 0, []
    for role, text in _MESSAGE.findall(transcript):
        if role == "assistant":
            turn, calls = turn + 1, _CALL.findall(text)
            yield from [] if calls else [{"turn": turn}]
        elif role == "user":
            yield {"user": text}
        elif calls:
            (tool, arguments), gets = calls.pop(0), text.strip()
            fault = family_of(gets) if is_failure(gets) else None
            guesses = {"ran": fault in (None, "timeout"), "fault": fault}
            yield {"turn": turn, "calls": tool, "with": arguments, "gets": gets} | guesses
