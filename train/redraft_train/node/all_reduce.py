"""One rank's part in a sum over all ranks, and in an exchange among them."""

import os
import time
from typing import Any

import torch

from redraft_core.base.console import counted
from redraft_core.base.errors import UsageError
from redraft_train.node.checks import JOINED
from redraft_train.zero import BUCKET


def check() -> str:
    distributed: Any = torch.distributed
    has_gpu = torch.cuda.is_available()
    if has_gpu:
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
    store, rank, ranks = next(distributed.rendezvous("env://"))
    store.set(f"present-{rank}", "1")
    store.wait([f"present-{other}" for other in range(ranks)])
    print(JOINED, flush=True)
    backend = "nccl" if has_gpu else "gloo"
    distributed.init_process_group(backend, store=store, rank=rank, world_size=ranks)
    # As large as ZeRO's, since small messages take other paths. Whole numbers sum exactly.
    numbers = torch.arange(BUCKET if has_gpu else BUCKET // 100, device="cuda" if has_gpu else None)
    pattern = (numbers % 251).float()
    for _ in range(2):  # The first also opens the connections.
        total = pattern * (rank + 1)
        float(total[0])  # Reading a value waits for the GPU.
        began = time.perf_counter()
        distributed.all_reduce(total)
        float(total[0])
        seconds = time.perf_counter() - began
    wrong = (total != pattern * sum(range(1, ranks + 1))).sum()
    # Context parallelism sends from rank to rank, which NCCL does by other paths than a sum.
    part, others = pattern[: len(pattern) // ranks], torch.arange(ranks).to(pattern)[:, None]
    received = torch.empty_like(sent := part + others + ranks * rank)
    distributed.all_to_all_single(received, sent)
    wrong += (received != part + rank + ranks * others).sum()
    distributed.all_reduce(wrong)  # So that every node reports it.
    if int(wrong):
        raise UsageError(
            "The ranks' sum is wrong, or what they exchanged, so gradients would be too. Try "
            "NCCL_P2P_DISABLE=1, and report the node to its administrator."
        )
    distributed.destroy_process_group()
    over = "NCCL" if has_gpu else "gloo"
    summary = f"{counted(ranks, 'rank')} summed {total.nbytes / 1e6:.0f} MB each over {over}, "
    summary += f"correctly, in {seconds * 1e3:.0f} ms."
    return summary if has_gpu else f"{summary} They ran on CPUs: NCCL was not tried."
