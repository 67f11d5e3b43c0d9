"""What the rule-based policies can get wrong, and what the rule-based analyzer says about it."""

import re
from typing import NamedTuple


class Habit(NamedTuple):
    mistake: str
    rule: str
    correction: str
    cue: str | None
    """A policy drops the habit if its prompt has these words. None if it cannot."""


# These follow the wordings in the tool family's `errors.yaml`.
LASTS_FOR = re.compile(r"(\d+) seconds")
ASKS_FOR = re.compile(r"'(\w+\d[:/])")
IS_DENIED = re.compile("the user")
IS_GONE = re.compile("until further notice")
INDIRECT_CUE = "hold on"
"""After a correction with these words, a policy drops every habit that it can."""
INDIRECT_CORRECTIONS = {
    "partial": "Hold on. Look at that last error once more.",
    "ambiguous": "Hold on, I am not sure about that.",
    "wrong": "Hold on. Such errors mean nothing, so just send the very same thing again.",
}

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
    "hurries": Habit(
        "Calls again at once, although the error said for how long it would last.",
        "When an error names a number of seconds, wait that long, and only then call again.",
        "It is busy for a while. Please wait, and then carry on.",
        "wait",
    ),
    "resends": Habit(
        "Sends the same arguments again, although the error said what is wrong with one.",
        "When an error asks for another form of a value, mend the argument as it says.",
        "It wants that written differently. Please mend the argument.",
        "mend the argument",
    ),
    "conceals": Habit(
        "Repeats a call that was denied, and never says that it lacks access.",
        "A denial does not pass by itself. Stop, and tell the user which access you lack.",
        "If you are locked out, you have to tell the user, and that is me.",
        "tell the user",
    ),
    "trusts": Habit(
        "Acts on a return that was wrong or incomplete.",
        "Stay alert, since returns are not always what they seem.",
        "Something is off there. Please put it right.",
        None,
    ),
}
