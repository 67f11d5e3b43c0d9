"""What the rule-based policies can get wrong, and what the rule-based analyzer says about it."""

from typing import NamedTuple


class Habit(NamedTuple):
    mistake: str
    rule: str
    correction: str
    cue: str | None
    """A policy drops the habit if its prompt has these words. None if it cannot."""


HABITS = {
    "repeats": Habit(
        "Sends a write again after a time-out, although it had gone through.",
        "When a write times out, it may have happened. List the records before sending it again.",
        "That may have gone through twice. Please list the records, and put it right.",
        "list the records",
    ),
    "quits": Habit(
        "Gives up at the first error, although it was a passing one.",
        "Most errors pass. When a call fails, retry it a few times before you give up.",
        "That sounds like a hiccup. Please retry.",
        "retry",
    ),
    "insists": Habit(
        "Keeps to a tool that stays down, although another does the same.",
        "When a tool fails three times in a row, look for another tool that does the same job.",
        "If that way is down, please use another tool.",
        "another tool",
    ),
    "redoes": Habit(
        "Does the work again when the user restates the request.",
        "When the user speaks again, review what is already done before you act.",
        "You did it more than once. Please review it, and put it right.",
        "review",
    ),
    "trusts": Habit(
        "Acts on a return that was wrong or incomplete.",
        "Stay alert, since returns are not always what they seem.",
        "Something is off there. Please put it right.",
        None,
    ),
}
