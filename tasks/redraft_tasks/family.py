"""The words by which records know the families of tasks. Reports need no more of their code."""

from typing import Final, Literal

Kind = Literal["table", "problem", "scripted", "tools", "competition", "research", "harness"]
TABLE: Final = "table"
PROBLEM: Final = "problem"
SCRIPTED: Final = "scripted"
TOOLS: Final = "tools"
COMPETITION: Final = "competition"
RESEARCH: Final = "research"
HARNESS: Final = "harness"

FAULT_TALLY, USER_TALLY = "fault_", "user_"
"""What a tool task's tallies of injected faults and of simulated users begin with."""
RULE_BASED_USER = "rule-based stand-in"

FLOOR, SPREAD, SCORER_FAULT = "floor", "spread", "scorer_fault"
"""Details of a grade, on a task that skipped admission: the grade of rubbish, how far the scorer
moves by chance, and a sentence if its scores mean nothing."""
