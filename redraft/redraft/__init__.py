"""Train and measure agents that turn more rounds into better solutions.

The names in `__all__` are the Python API. All others, here and in `redraft_*`, are internal.
"""

from importlib import import_module
from typing import TYPE_CHECKING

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
_MODULES = {
    "redraft.api": ("evaluate", "evaluate_async"),
    "redraft_core.base.errors": ("Failure", "UsageError"),
    "redraft_tasks.families.custom.api": ("Attempt", "Feedback", "Task", "Tool", "Verdict"),
    "redraft_train.orpo.loss": ("orpo_loss",),
}

if TYPE_CHECKING:
    from redraft.api import evaluate, evaluate_async
    from redraft_core.base.errors import Failure, UsageError
    from redraft_tasks.families.custom.api import Attempt, Feedback, Task, Tool, Verdict
    from redraft_train.orpo.loss import orpo_loss
else:

    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module 'redraft' has no attribute {name!r}")
        from redraft_core.base.allocator import rare_garbage_collection

        (module,) = (module for module, names in _MODULES.items() if name in names)
        with rare_garbage_collection():
            return getattr(import_module(module), name)

    def __dir__() -> list[str]:
        return __all__
