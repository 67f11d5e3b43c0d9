"""The cores and GPUs that a server keeps to itself, so that it and the cases do not compete."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

from redraft_core.base.console import counted
from redraft_core.base.errors import UsageError
from redraft_core.base.nvidia import gpu_names, query_gpus
from redraft_core.sandbox.leases import Leases, core_names, serving_on
from redraft_serving.engines.base import Engine

MOST_CORES_PER_GPU = 8


def split_cores(engine: Engine) -> tuple[list[int], list[int]]:
    """The server's cores, and those left for cases. With none of its own, it shares all."""
    if sys.platform != "linux":
        return [], []
    free, count = Leases(core_names()).usable(), engine.settings.server_cores
    gpus = engine.busy_gpus()
    if count is None and not gpus:
        count = 0
    elif count is None:
        half = len(core_names()) * gpus // (2 * max(gpus, len(query_gpus("index"))))
        count = min(MOST_CORES_PER_GPU * gpus, half)
        # vLLM keeps a core busy for each GPU, and two more.
        count = count if gpus + 2 <= count < len(free) else 0
    elif count >= len(free):
        raise UsageError(
            f"--server-cores must leave a core to the agent's commands, and the machine has "
            f"{counted(len(free), 'free core')}. Lower it."
        )
    return free[len(free) - count :], free[: len(free) - count]


@contextmanager
def reserve_devices(engine: Engine) -> Iterator[list[str]]:
    """Yields what the server's command must begin with."""
    if sys.platform != "linux":
        yield []
        return
    cores, _ = split_cores(engine)
    gpus = gpu_names([int(gpu.number) for gpu in engine.layout.gpus_in_use if gpu.number.isdigit()])
    with serving_on([*map(core_names().__getitem__, cores), *gpus.values()]):
        yield ["taskset", "-c", ",".join(map(str, cores))] if cores else []
