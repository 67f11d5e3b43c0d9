"""Train and measure agents that turn more rounds into better solutions."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from redraft_train.orpo.loss import orpo_loss as orpo_loss


def __getattr__(name: str) -> Any:
    """The base install has no torch, and no command should wait for it."""
    if name != "orpo_loss":
        raise AttributeError(f"module 'redraft' has no attribute {name!r}")
    from redraft_train.orpo.loss import orpo_loss

    return orpo_loss
