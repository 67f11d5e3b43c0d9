"""The families of faults that can be injected into tool calls, and their weights."""

import math
from collections.abc import Iterable

from redraft_core.base.errors import suggest

TRANSIENT = (
    *("timeout", "rate_limit", "auth_permission", "not_found", "invalid_input"),
    *("server_unavailable", "connection", "execution_failure"),
)
"""Agent-Reflex's eight families, in order. Each passes once the agent has recovered from it."""
OUTAGE, LOST_REPLY = "outage", "lost_reply"
CORRUPTIONS = ("wrong", "incomplete", "misleading", "padded")
HARD = (OUTAGE, LOST_REPLY, *CORRUPTIONS)
"""Redraft's own families."""
FAULTS = (*TRANSIENT, *HARD)
FAULT_PREFIX, USER_PREFIX = "fault_", "user_"
"""How the names of a case's counters of injected faults and of simulated users begin."""
_GROUPS = {"transient": TRANSIENT, "hard": HARD, "all": FAULTS} | {f: (f,) for f in FAULTS}


def fault_weights(entries: Iterable[str]) -> dict[str, float]:
    """From NAME or NAME=WEIGHT. A group's weight is that of each member, and later entries win."""
    weights: dict[str, float] = {}
    for entry in entries:
        name, equals, number = (part.strip() for part in entry.partition("="))
        if name not in _GROUPS:
            raise ValueError(f"there is no fault family '{name}'. {suggest(name, _GROUPS)}")
        try:
            weight = float(number) if equals else 1.0
        except ValueError:
            weight = math.nan
        if not 0 <= weight <= 1e12:
            raise ValueError(f"the weight of {name} must be a number from 0 up, as in {name}=2.")
        weights |= dict.fromkeys(_GROUPS[name], weight)
    if not any(weights.values()):
        raise ValueError("needs a family with a weight above 0.")
    return {family: weights[family] for family in FAULTS if weights.get(family)}
