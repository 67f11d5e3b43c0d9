"""The headings under which flags are shown."""

from redraft.settings.tracks import FOR_MANY_QUESTIONS
from redraft_core.costs.settings import OtherPrices
from redraft_core.loop.settings import LoopSettings
from redraft_core.loop.stopping import StoppingRule
from redraft_core.models.settings import Endpoint, TokenPrices
from redraft_tasks.selection import Selection
from redraft_tasks.settings import CODING, FAMILY_GROUPS, HARNESSES, RESEARCH, TOOLS

ARGUMENTS, OWN = "Arguments", "Flags"
ROLES, SERVER, DATASET = "Other roles", "The server of a checkpoint", "The dataset"
_BY_KEY = {
    "Prices": {*TokenPrices.model_fields, *OtherPrices.model_fields, "spending_cap"},
    "The model": set(Endpoint.model_fields),
    "Stopping early": set(StoppingRule.model_fields),
    "Rounds": set(LoopSettings.model_fields),
    "Which tasks": {*Selection.model_fields, "seeds"},
    "Sandbox and concurrency": {"backend", "image", "concurrency", "ray"},
    ROLES: {"roles"},
    # These come last, since a family's group may inherit all of the above.
    **{topic: set(group.model_fields) for topic, group in FAMILY_GROUPS.items()},
}
"""A run's settings. Each belongs to the first topic that has it."""
_BY_PREFIX = {
    "serve": SERVER,
    "analyzer": "The analyzer",
    "reviewer": "The reviewer",
    "dataset": DATASET,
}
ORDER = (
    *("The model", "Rounds", "Which tasks", "Sandbox and concurrency", "Stopping early", "Prices"),
    *(*FAMILY_GROUPS, "Judge and summariser", ROLES, *_BY_PREFIX.values(), "Flags of AREX-2"),
)
"""These follow a command's own topics."""
NOTES = {
    ROLES: "`NAME` is `judge`, `summariser`, `reviewer`, `user` or `analyzer`. The judge needs its "
    "own model and address. The summariser and the reviewer are the agent's model unless you name "
    "another.",
    SERVER: "These apply when Redraft serves a checkpoint for the command.",
    "The analyzer": "This model reads finished episodes, and writes down what they teach.",
    "The reviewer": "This model reads each row, and may overrule which turns are trained on.",
    "Flags of AREX-2": "These let a command that was written for AREX-2 run here.",
}

_ONLY_TOOLS = CODING, RESEARCH, HARNESSES
NOT_USED = {
    "ask": (CODING, TOOLS, HARNESSES, *FOR_MANY_QUESTIONS, "data_root", "actions", "wording"),
    "solve": (RESEARCH, TOOLS, HARNESSES, *FOR_MANY_QUESTIONS, "ray", "wording"),
    "synth skills": (*_ONLY_TOOLS, "skills", "split", "tasks"),
    "synth resft": _ONLY_TOOLS,
    "synth experience": (*_ONLY_TOOLS, "rounds", "strategy", "control", "independent_budgets"),
}
"""The topics and keys of `eval` that a command refuses or has no use for."""


def topic_of(flag: str, group: str) -> str:
    """`group` is the one that the command gives the flag."""
    key, dot, _ = flag.removeprefix("--").replace("-", "_").partition(".")
    if dot and key in _BY_PREFIX:
        return _BY_PREFIX[key]
    if group == "The run":
        return next(topic for topic, keys in _BY_KEY.items() if key in keys)
    return OWN if group == "Parameters" else group
