"""Train and measure agents that turn more rounds into better solutions.

The names in `__all__` are the Python API. All others, here and in `redraft_*`, are internal.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from redraft.importing import uncollected

__all__ = [
    "Attempt",
    "Failure",
    "Feedback",
    "Task",
    "Tool",
    "UsageError",
    "Verdict",
    "evaluate",
    "evaluate_async",
    "orpo_loss",
]

# Each is loaded at its first use, so that no command waits for the others.
_HOMES = {
    "Attempt": "redraft_tasks.families.custom.api",
    "Failure": "redraft_core.base.errors",
    "Feedback": "redraft_tasks.families.custom.api",
    "Task": "redraft_tasks.families.custom.api",
    "Tool": "redraft_tasks.families.custom.api",
    "UsageError": "redraft_core.base.errors",
    "Verdict": "redraft_tasks.families.custom.api",
    "evaluate": "redraft.api",
    "evaluate_async": "redraft.api",
    "orpo_loss": "redraft_train.orpo.loss",
}

if TYPE_CHECKING:
    from redraft.api import evaluate, evaluate_async
    from redraft_core.base.errors import Failure, UsageError
    from redraft_tasks.families.custom.api import Attempt, Feedback, Task, Tool, Verdict
    from redraft_train.orpo.loss import orpo_loss
else:

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module 'redraft' has no attribute {name!r}")
        with uncollected():
            return getattr(import_module(_HOMES[name]), name)

    def __dir__() -> list[str]:
        return __all__
