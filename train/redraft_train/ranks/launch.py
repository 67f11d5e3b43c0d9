"""Where a training's ranks run, and starting this node's through accelerate."""

import os
import re
import signal
import socket
import subprocess
import sys
import time
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import psutil

from redraft_core.base.console import counted, notify
from redraft_core.base.errors import Failure, UsageError
from redraft_core.base.processes import usable_cores
from redraft_train.installed import visible_gpus
from redraft_train.job import LOGS
from redraft_train.ranks.stopping import on_termination
from redraft_train.settings import TrainSettings

WAIT_FOR_LEAD_SECONDS = 6 * 3600
SAVE_SECONDS = 2 * 3600
"""Enough for a 27B model's 300 GiB, on a disk that takes 50 MB a second."""
_EXIT_SECONDS = 3
_FAILURE = f"{LOGS}/failure.txt"
_WORKER = "redraft_train.ranks.worker"
_LOOPBACK = "127.0.0.1"


@dataclass(frozen=True)
class Ranks:
    gpus: int | None = None
    """How many GPUs of each node to train on, or without GPUs, how many CPU processes. Default: all
    GPUs that can share a batch."""
    nodes: int = 1
    """How many machines train together. Run the command on each of them."""
    node_rank: int = 0
    """This machine's number among them, from 0."""
    main_address: str | None = None
    """The `HOST:PORT` at which the other machines reach number 0."""

    def resolved(self, settings: TrainSettings, visible: int | None = None) -> "Ranks":
        """`visible` is the number of this machine's GPUs, if it has been counted already."""
        ranks = self._of_launcher() if is_under_launcher() else self._of_flags(settings, visible)
        settings.accumulation(ranks.total)
        return ranks

    @property
    def total(self) -> int:
        return (self.gpus or 1) * self.nodes

    @property
    def is_lead(self) -> bool:
        """The one process that prepares the job and exports its result."""
        return os.environ["RANK"] == "0" if is_under_launcher() else self.node_rank == 0

    def _of_launcher(self) -> "Ranks":
        total = int(os.environ["WORLD_SIZE"])
        gpus = int(os.environ.get("LOCAL_WORLD_SIZE") or min(total, visible_gpus() or total))
        if self.gpus not in (None, gpus) or self.nodes not in (1, total // gpus):
            raise UsageError(
                f"The launcher started {counted(total, 'rank')}. Leave out --gpus and --nodes."
            )
        return Ranks(gpus, total // gpus)

    def check_flags(self) -> None:
        """Refuses those that suit no machine."""
        if (self.gpus is not None and self.gpus < 1) or not 0 <= self.node_rank < self.nodes:
            raise UsageError(
                "--gpus and --nodes start at 1, and --node-rank goes from 0 to one below --nodes."
            )
        port = re.fullmatch(r"[^\s:]+:([0-9]{1,5})", self.main_address or "")
        is_needed = self.nodes > 1 or self.main_address is not None
        if is_needed and not (port and 0 < int(port[1]) < 2**16):
            raise UsageError(
                "--main-address is missing or is not HOST:PORT. Run the command on each node, with "
                "its own --node-rank, and with --main-address HOST:PORT of node 0."
            )

    def _of_flags(self, settings: TrainSettings, visible: int | None) -> "Ranks":
        self.check_flags()
        visible = visible_gpus() if visible is None else visible
        if (self.gpus or 0) > visible > 0:
            raise UsageError(
                f"--gpus is {self.gpus}, and this machine shows {visible}. Lower it, or check "
                "CUDA_VISIBLE_DEVICES."
            )
        gpus = self.gpus or settings.usable_gpus(visible, self.nodes)
        if not self.gpus and gpus < visible:
            notify(
                f"Warning: batch_size can be shared among only {gpus} of the {visible} GPUs, so "
                "the others stay idle. Change batch_size to use them all."
            )
        return replace(self, gpus=gpus)


ONE_NODE = Ranks()
"""This machine alone, with as many of its GPUs as can share a batch."""


def is_under_launcher() -> bool:
    # Some clusters set RANK and WORLD_SIZE once for each node, and then there is no LOCAL_RANK.
    return all(name in os.environ for name in ("RANK", "LOCAL_RANK", "WORLD_SIZE", "MASTER_ADDR"))


def record_failure(folder: Path, error: BaseException) -> None:
    """Every node stops when it sees this. Only the first failure is kept, as the root cause."""
    message = error.detail if isinstance(error, Failure) else f"{type(error).__name__}: {error}"
    message = "another node was stopped." if isinstance(error, KeyboardInterrupt) else message
    (folder / LOGS).mkdir(exist_ok=True)
    with suppress(FileExistsError), (folder / _FAILURE).open("x") as file:
        file.write(message)


def forget_failure(folder: Path) -> None:
    (folder / _FAILURE).unlink(missing_ok=True)


def launch(folder: Path, ranks: Ranks) -> None:
    """Run this node's ranks to their end. Raises KeyboardInterrupt if they were told to stop."""
    log = folder / LOGS / f"node-{ranks.node_rank}.log"
    log.parent.mkdir(parents=True, exist_ok=True)
    if ranks.is_lead:
        forget_failure(folder)
    earlier = _failure(folder)
    process = start_ranks(_WORKER, folder, ranks, log)
    try:
        with on_termination(partial(_ask_to_save, process.pid)) as stop:
            while process.poll() is None and _failure(folder) in (None, earlier):
                time.sleep(0.2)
    finally:
        signal_process_tree(process, signal.SIGKILL)
    if stop.is_set() and process.returncode:  # Its ranks were not training yet.
        record_failure(folder, KeyboardInterrupt())
    elif (failure := _failure(folder)) and failure != earlier:
        _raise(failure[1], log)
    if stop.is_set():
        raise KeyboardInterrupt
    if process.returncode:
        message = _explain_exit(log, process.returncode)
        record_failure(folder, Failure("training", f"on node {ranks.node_rank}, {message}"))
        _raise(message, log)


def start_ranks(module: str, folder: Path, ranks: Ranks, log: Path) -> "subprocess.Popen[bytes]":
    """Each of this node's ranks runs `module FOLDER PARENT_PID`, with its stderr in `log`."""
    host, _, port = (ranks.main_address or f"{_LOOPBACK}:{_free_port()}").rpartition(":")
    worker = ["-m", module, str(folder.resolve()), str(os.getpid())]
    with log.open("ab") as stderr:
        return subprocess.Popen(
            [sys.executable, *_accelerate(ranks, host, port), *worker],
            env=_environment(ranks, host, port),
            stdin=subprocess.DEVNULL,
            stdout=2,
            stderr=stderr,
            start_new_session=True,
        )


def _ask_to_save(launcher: int) -> None:
    """Signal the ranks. If their launcher ended first, other nodes' ranks would wait in vain."""
    with suppress(psutil.NoSuchProcess):
        process = psutil.Process(launcher)
        ranks = [child for child in process.children() if _WORKER in child.cmdline()]
        for each in ranks or [process]:
            each.terminate()


def _failure(folder: Path) -> tuple[int, str] | None:
    """The failure's time, which tells it from an earlier attempt's, and its message."""
    with suppress(OSError):
        if message := (folder / _FAILURE).read_text():
            return (folder / _FAILURE).stat().st_mtime_ns, message
    return None


def _accelerate(ranks: Ranks, host: str, port: str) -> list[str]:
    if ranks.total == 1:  # accelerate refuses a group of one, which ZeRO needs in order to offload.
        return []
    options = {
        # The user's own accelerate settings would otherwise fill in what is left unsaid.
        "config_file": Path(__file__).with_name("accelerate.yaml"),
        "num_processes": ranks.total,
        "num_machines": ranks.nodes,
        "machine_rank": ranks.node_rank,
        "main_process_ip": host,
        "main_process_port": port,
        "rdzv_conf": f"timeout={WAIT_FOR_LEAD_SECONDS}",
        "num_cpu_threads_per_process": _threads(ranks),
    }
    flags = [f"--{name}={value}" for name, value in options.items()]
    return ["-m", "accelerate.commands.launch", *flags]


def _environment(ranks: Ranks, host: str, port: str) -> dict[str, str]:
    defaults = {"TORCH_ELASTIC_SHUTDOWN_TIMEOUT": str(SAVE_SECONDS), "PYTHONSAFEPATH": "1"}
    if host == _LOOPBACK and sys.platform == "linux":
        defaults["GLOO_SOCKET_IFNAME"] = "lo"
    alone = {"RANK": "0", "LOCAL_RANK": "0", "WORLD_SIZE": "1", "LOCAL_WORLD_SIZE": "1"}
    alone |= {"MASTER_ADDR": host, "MASTER_PORT": port}
    return defaults | dict(os.environ) | (alone if ranks.total == 1 else {})


def _threads(ranks: Ranks) -> int:
    """A launcher's default of one would leave an offloaded optimizer a single core."""
    asked = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0]  # One for each nested level.
    return max(1, int(asked) if asked.isdecimal() else usable_cores() // (ranks.gpus or 1))


def _free_port() -> int:
    with socket.create_server((_LOOPBACK, 0)) as listener:
        return int(listener.getsockname()[1])


def signal_process_tree(process: "subprocess.Popen[bytes]", *signals: signal.Signals) -> None:
    """Send each signal to a launcher and its descendants, with a moment to obey it."""
    if process.poll() is not None:
        return
    launcher = psutil.Process(process.pid)
    members = [*launcher.children(recursive=True), launcher]
    for number in signals:
        for member in members:
            with suppress(psutil.NoSuchProcess):
                member.send_signal(number)
        with suppress(subprocess.TimeoutExpired):  # Inside a stuck driver, even a kill waits.
            process.wait(_EXIT_SECONDS)


def _explain_exit(log: Path, status: int) -> str:
    tail = log.read_text(errors="replace").splitlines()[-15:]
    if status == -signal.SIGKILL or any("SIGKILL" in line for line in tail):
        return "a rank was killed. The host's memory may have run out."
    return "\n".join([f"its launcher ended with status {status}:", *tail])


def _raise(message: str, log: Path) -> None:
    usage = f"{UsageError.__name__}: "  # As `record_failure` wrote it.
    if message.startswith(usage):
        raise UsageError(message.removeprefix(usage))
    raise Failure("training", f"{message}\nThe ranks' output is in {log}.")
