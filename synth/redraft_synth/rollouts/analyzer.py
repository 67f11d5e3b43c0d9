"""A rule-based stand-in for the analyzer. It knows a few habits, and reads only the question."""

import json
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any

from redraft_core.chat.messages import Message
from redraft_core.chat.replies import Reply
from redraft_synth.rollouts.habits import (
    ASKS_FOR,
    HABITS,
    INDIRECT_CORRECTIONS,
    IS_DENIED,
    IS_GONE,
    LASTS_FOR,
)
from redraft_tasks.families.tools.noise.fault_logs import is_failure
from redraft_tasks.noise.faults import OUTAGE

Line = dict[str, Any]
_VERBS = "Label ", "Find ", "Write ", "Locate ", "Interrupt "
"""The first words of the questions in the prompts of `reflex/`."""
_SECTION = re.compile(r"(?m)^# The (?:episode|failures)$")
_READS = re.compile("get|list|find|search|read|check|show")
_SIGNS = {"hurries": LASTS_FOR, "resends": ASKS_FOR, "conceals": IS_DENIED, "insists": IS_GONE}
"""The errors after which the same call again shows each habit."""


def is_question(text: str) -> bool:
    return text.startswith(_VERBS) and bool(_SECTION.search(text))


def analyze(question: str) -> Reply:
    section = _SECTION.split(question)[-1]
    lines = [json.loads(line) for line in section.split("\n") if line.startswith("{")]
    return Reply(Message("assistant", json.dumps(_answer(question, lines))))


def _answer(question: str, lines: Sequence[Line]) -> Line:
    verb = question.split()[0]
    if verb == "Interrupt":
        direct = (habit.correction for habit in HABITS.values() if habit.rule in question)
        kind = next((k for k in INDIRECT_CORRECTIONS if f"Your message is {k}" in question), "")
        return {"message": INDIRECT_CORRECTIONS.get(kind) or next(direct, "Please put it right.")}
    if verb == "Write":
        shown = defaultdict(list)
        for line in lines:
            shown[line["mistake"]].append(line["failure"])
        rules = [
            {"bad_pattern": habit.mistake, "skill": habit.rule, "failures": shown[habit.mistake]}
            for habit in HABITS.values()
            if habit.mistake in shown
        ]
        return {"rules": rules}
    turn, name = next(mistakes_in(lines), (1, ""))
    habit = HABITS[name or "trusts"]
    if verb == "Label":
        return {"success": not name}
    if verb == "Locate":
        listed = re.search(rf"(?m)^(\d+)\. {re.escape(habit.rule)}$", question)
        return {"first_wrong_turn": turn, "skill": int(listed[1]) if listed and name else None}
    mistake = habit.mistake if name else "None of the known ones."
    return {"mistake": mistake, "first_wrong_turn": turn}


def mistakes_in(lines: Sequence[Line]) -> Iterator[tuple[int, str]]:
    """Each with its first wrong turn, the surest first."""
    calls = [line for line in lines if "calls" in line]
    writes = [call for call in calls if call["ran"] and not _READS.match(call["calls"])]
    landed = [w for w in writes if w["fault"] or not is_failure(w["gets"])]
    for first, second in pairwise(landed):
        between = lines[lines.index(first) : lines.index(second)]
        if first["calls"] != second["calls"]:
            continue
        if is_failure(first["gets"]) and first["with"] == second["with"]:
            yield first["turn"] + 1, "repeats"
        elif spoke := [at for at, line in enumerate(between) if "user" in line]:
            yield between[spoke[0] - 1]["turn"] + 1, "redoes"
    for first, second in pairwise(calls):
        is_repeat = all(first[key] == second[key] for key in ("calls", "with", "gets"))
        if is_repeat and first["fault"] and not first["ran"]:
            shown = (name for name, sign in _SIGNS.items() if sign.search(first["gets"]))
            yield from ((second["turn"], name) for name in shown)
    if calls and is_failure(calls[-1]["gets"]) and "There is no" not in calls[-1]["gets"]:
        down = [call for call in calls if call["fault"] == OUTAGE]
        if len(down) > 3:
            yield down[3]["turn"], "insists"
        elif len(calls) < 2 or calls[-2]["with"] != calls[-1]["with"]:
            yield calls[-1]["turn"] + 1, "quits"
    for call in calls:
        if call["fault"] in ("wrong", "incomplete") and _READS.match(call["calls"]):
            yield call["turn"] + 1, "trusts"
