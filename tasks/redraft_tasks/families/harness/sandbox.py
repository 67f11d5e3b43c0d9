"""The sandbox for a harness that runs what a model wrote."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path

from redraft_core.sandbox.backends.host import Bubblewrap
from redraft_core.sandbox.base import Access, Limits

_LIMITS = Limits(processes=8192, disk_mib=4096, memory_mib=4096)
"""The limit on processes is high, because each running case is a thread."""


class HarnessSandbox(Bubblewrap):
    """Shows the harness's installation, read-only, and none of the user's other files."""

    def __init__(self, installation: Iterable[Path], network: bool) -> None:
        super().__init__()
        shown = {*self._shown, *filter(Path.exists, installation)}
        self._shown = sorted(path for path in shown if shown.isdisjoint(path.parents))
        self._access = Access(network=network)

    def wrap(self, argv: Sequence[str]) -> list[str]:
        return self.command(argv, _LIMITS, self._access)


def model_cache() -> Path:
    """Hugging Face's model cache, but not its parent folder, which holds the user's token."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    home = Path(os.environ.get("HF_HOME") or cache / "huggingface")
    return Path(os.environ.get("HF_HUB_CACHE") or home / "hub").absolute()
