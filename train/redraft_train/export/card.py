"""The model card. It may be published, so it names no path of this machine."""

from pathlib import Path

from redraft_core.base.prompts import Prompts
from redraft_core.store.checkpoint import CheckpointInfo

_TEMPLATES = Prompts(Path(__file__).with_suffix(".yaml"))
_SHOWN_SEPARATELY = ("steps", "planned_steps")


def model_card(info: CheckpointInfo, base: Path, hub_name: str | None, adapter: bool) -> bytes:
    counts = {
        k: v for k, v in info.training.items() if type(v) is int and k not in _SHOWN_SEPARATELY
    }
    card = _TEMPLATES(
        "card",
        info=info,
        training=info.training,
        counts=counts,
        base=hub_name or base.name,
        hub_name=hub_name,
        adapter=adapter,
    )
    return card.encode() + b"\n"
