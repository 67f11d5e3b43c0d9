"""Which checks a training calls for, and what to try when one crashes or hangs.

This process never imports torch, so that a broken driver cannot hang it.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from redraft_core.base.errors import UsageError
from redraft_train.node.timed_call import Fault, call
from redraft_train.ranks.launch import Ranks, is_under_launcher
from redraft_train.settings import TrainSettings

JOINED = "This rank has joined the others."
_SECONDS, _COMPILING_SECONDS = 120, 600

_DRIVER_FIX = "See whether nvidia-smi answers and `python -c 'import torch'` works."
_MEETING_FIX = (
    "The ranks never met. Start the command on all nodes at once, each with its own --node-rank. "
    "--main-address must name node 0, and a free port that the others can reach."
)
_EXCHANGE_FIX = (
    "The ranks met, but could not exchange data. Name the network interface in NCCL_SOCKET_IFNAME "
    "(GLOO_SOCKET_IFNAME on CPUs), give a container more /dev/shm, or try NCCL_P2P_DISABLE=1 or "
    "NCCL_IB_DISABLE=1. For NCCL's own account, set NCCL_DEBUG=INFO and NCCL_DEBUG_FILE."
)
_BUILD_FIX = (
    "A first build takes minutes. If time is not the cause, remove the folder cpu_adam in "
    "TORCH_EXTENSIONS_DIR, or under ~/.cache/torch_extensions: it may hold the lock of a killed "
    "build, or a build for another CPU."
)
_KERNEL_FIX = (
    "Reinstall the kernels for this PyTorch. Triton needs gcc and Python's headers, and can take "
    "minutes at its first run."
)
_DISK_FIX = "See whether the file system of --save-path answers, or choose another."


class Skipped(Exception):
    """Nothing was tried. The message says why."""


@dataclass(frozen=True)
class Node:
    settings: TrainSettings
    ranks: Ranks
    folder: Path
    time_limit: int | None = None

    def __post_init__(self) -> None:
        if is_under_launcher():
            raise UsageError(
                "--gpu starts its own ranks. Run it once on each node, without torchrun or another "
                "launcher."
            )
        if self.time_limit is not None and self.time_limit < 1:
            raise UsageError("--time-limit is in seconds, and must be at least 1.")
        self.ranks.check_flags()
        if self.ranks.gpus:  # Otherwise they have yet to be counted.
            self.settings.accumulation(self.ranks.total)

    def checks(self) -> dict[str, Callable[[], str]]:
        """The all-reduce comes early, while the nodes are still in step."""
        return {
            "driver": self._driver,
            "all-reduce": self._all_reduce,
            "optimizer": self._optimizer,
            "gradients": self._gradients,
            "disk": self._disk,
        }

    def _driver(self) -> str:
        return str(self._call("node.driver:check", fix=_DRIVER_FIX))

    def _all_reduce(self) -> str:
        ranks = self.ranks.resolved(self.settings, self._visible)
        if ranks.total == 1:
            raise Skipped("There is only one rank. Give --gpus or --nodes to try several.")
        try:
            seconds = self.time_limit or _SECONDS
            return str(call("redraft_train.node.all_reduce:check", seconds=seconds, ranks=ranks))
        except Fault as fault:
            fix = _EXCHANGE_FIX if JOINED in fault.output else _MEETING_FIX
            raise UsageError(f"{fault} {fix}") from None

    def _optimizer(self) -> str:
        if not self.settings.offload_optimizer:
            raise Skipped("This training does not offload its optimizer.")
        return str(self._call("node.optimizer:check", fix=_BUILD_FIX, compiles=True))

    def _gradients(self) -> str:
        if not self._visible:
            raise Skipped("The fused kernels need a GPU, and PyTorch finds none.")
        check = "node.gradients:check"
        return str(self._call(check, self.settings, fix=_KERNEL_FIX, compiles=True))

    def _disk(self) -> str:
        return str(self._call("node.disk:check", self.settings, self.folder, fix=_DISK_FIX))

    @cached_property
    def _visible(self) -> int:
        return int(self._call("installed:visible_gpus", fix=_DRIVER_FIX))

    def _call(self, function: str, *arguments: object, fix: str, compiles: bool = False) -> Any:
        seconds = self.time_limit or (_COMPILING_SECONDS if compiles else _SECONDS)
        try:
            return call(f"redraft_train.{function}", *arguments, seconds=seconds)
        except Fault as fault:
            raise UsageError(f"{fault} {fix}") from None
