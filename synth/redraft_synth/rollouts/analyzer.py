"""A rule-based stand-in for the analyzer. It knows a few habits, and reads only the question."""

import json
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any

from redraft_core.chat.messages import Message
from redraft_core.chat.replies import Reply
from redraft_synth.rollouts.habits import HABITS
from redraft_tasks.families.tools.faults import LOST_REPLY, OUTAGE
from redraft_tasks.families.tools.noise.fault_logs import family_of, is_failure

Line = dict[str, Any]
_VERBS = "Label ", "Find ", "Write ", "Play "
"""The first words of the questions in `reflex/prompts.yaml`."""
_SECTION = re.compile(r"(?m)^# The (?:episode|failures)$")
_READS = re.compile("get|list|find|search|read|check|show")


def is_question(text: str) -> bool:
    return text.startswith(_VERBS) and bool(_SECTION.search(text))


def analyze(question: str) -> Reply:
    section = _SECTION.split(question)[-1]
    lines = [json.loads(line) for line in section.split("\n") if line.startswith("{")]
    return Reply(Message("assistant", json.dumps(_answer(question.split()[0], lines))))


def _answer(verb: str, lines: Sequence[Line]) -> Line:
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
    turn, name = next(_mistakes(lines), (1, ""))
    habit = HABITS[name or "trusts"]
    if verb == "Label":
        return {"success": not name}
    if verb == "Play":
        return {"message": habit.correction}
    mistake = habit.mistake if name else "None of the known ones."
    return {"mistake": mistake, "first_wrong_turn": turn}


def _guessed(call: Line) -> Line:
    """Infers `ran` and `fault`, which the simulated user's question leaves out."""
    family = family_of(call["gets"]) if is_failure(call["gets"]) else None
    fault = {"timeout": LOST_REPLY, "server_unavailable": OUTAGE}.get(str(family))
    return {"ran": family in (None, "timeout"), "fault": fault}


def _mistakes(lines: Sequence[Line]) -> Iterator[tuple[int, str]]:
    """Each with its first wrong turn, the surest first."""
    lines = [_guessed(line) | line if "calls" in line else line for line in lines]
    calls = [line for line in lines if "calls" in line]
    writes = [call for call in calls if call["ran"] and not _READS.match(call["calls"])]
    landed = [w for w in writes if w["fault"] == LOST_REPLY or not is_failure(w["gets"])]
    for first, second in pairwise(landed):
        between = lines[lines.index(first) : lines.index(second)]
        if first["calls"] != second["calls"]:
            continue
        if first["fault"] == LOST_REPLY and first["with"] == second["with"]:
            yield first["turn"] + 1, "repeats"
        elif spoke := [at for at, line in enumerate(between) if "user" in line]:
            yield between[spoke[0] - 1]["turn"] + 1, "redoes"
    if calls and is_failure(calls[-1]["gets"]) and "There is no" not in calls[-1]["gets"]:
        down = [call for call in calls if call["fault"] == OUTAGE]
        if len(down) > 3:
            yield down[3]["turn"], "insists"
        elif len(calls) < 2 or calls[-2]["with"] != calls[-1]["with"]:
            yield calls[-1]["turn"] + 1, "quits"
    for call in calls:
        if call["fault"] in ("wrong", "incomplete") and _READS.match(call["calls"]):
            yield call["turn"] + 1, "trusts"
