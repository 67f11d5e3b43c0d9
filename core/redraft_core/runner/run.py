"""The runner of evaluation, synthesis and reinforcement learning.

The same call starts, resumes or extends a run, and retries its failed cases.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import AsyncExitStack, nullcontext
from functools import partial
from itertools import takewhile

from redraft_core.base.allocator import rare_garbage_collection
from redraft_core.base.concurrency import for_each, raise_file_limit
from redraft_core.base.console import notify, progress
from redraft_core.base.errors import Failure, UsageError
from redraft_core.base.files import claim, mark_private
from redraft_core.chat.replies import Usage
from redraft_core.chat.roles import JUDGE
from redraft_core.costs.spending import CapReached, SpendingMeter
from redraft_core.runner.batch import Batch
from redraft_core.runner.executors import PlayCase, Work
from redraft_core.runner.guards import guarded
from redraft_core.runner.resuming import record_machine
from redraft_core.runner.settings import BatchSettings
from redraft_core.runner.sources import Connection, EndpointSource
from redraft_core.store.heartbeat import beating
from redraft_core.store.run import MANIFEST, Case
from redraft_core.store.spent import Spent

FAILURES_SHOWN = 3
MOST_RESTARTS = 5
"""Of a server that crashes, within one run."""
START_GAP_SECONDS = 0.003
"""Staggers the first cases. Started together, their replies would all arrive at the same time."""


def meter_for(batches: Sequence[Batch]) -> SpendingMeter:
    meter = SpendingMeter(batches[0].settings.spending_cap)
    for batch in batches:
        meter.count(batch.folder, batch.settings)
    return meter


async def run_all(batches: Sequence[Batch], meter: SpendingMeter | None = None) -> None:
    """Runs them in turn under one spending cap. Raises Failure if the cap stops that."""
    meter = meter or meter_for(batches)
    waiting = [batch for batch in batches if batch.unfinished()]
    await _check_sources([batch for batch in waiting if batch.starts_a_server])
    for batch in sorted(batches, key=lambda batch: batch.starts_a_server):
        if batch in waiting:
            await _run_through_crashes(batch, meter)
        elif not batch.starts_a_server:  # A finished run asks no model, but records new settings.
            await _run(batch, {}, meter)
    if meter.spent:
        notify(f"{meter}.")


async def run_share(share: Sequence[tuple[Batch, Case]], attempts: int) -> None:
    """Runs these cases side by side, while other processes run the rest of their batches."""
    plays, meter = dict[Batch, PlayCase](), SpendingMeter()

    async def work(each: tuple[Batch, Case]) -> None:
        batch, case = each
        result = case.result()
        for _ in range(attempts):
            if result is None or result.status == "failed":
                result = await plays[batch](case)

    async with AsyncExitStack() as stack:
        for batch in dict(share):
            connections = await stack.enter_async_context(batch.connected())
            workers = batch.executor.open(_work(batch, connections, meter))
            plays[batch] = (await stack.enter_async_context(workers)).play
        await for_each(share, work, min(len(share), share[0][0].settings.concurrency))


async def play_queue(
    queue: Sequence[Case],
    play: PlayCase,
    settings: BatchSettings,
    meter: SpendingMeter,
    total: int,
    label: str | None = "",
) -> bool:
    """Tells whether all were played within the cap.

    Unless `label` is None, it shows progress toward `total` cases.
    """
    left, failed = len(queue), 0

    async def work(case: Case) -> None:
        nonlocal failed, left
        try:
            result = await play(case)
        except CapReached:  # Raising would cancel the calls that are being paid for.
            return
        left -= 1
        if result.status == "failed":
            failed += 1
            if failed <= FAILURES_SHOWN:
                notify(f"Task {case.task.id} failed: {result.ending}")
        if advance:
            advance()

    who = settings.model, settings.strategy_label, settings.control
    name = " ".join(filter(None, [*who, "cases", label]))
    bar = nullcontext(None) if label is None else progress(name, total, total - len(queue))
    at_once = min(settings.concurrency, len(queue))
    raise_file_limit(settings.concurrency if settings.width else at_once)
    with rare_garbage_collection(), bar as advance:
        affordable = takewhile(lambda _: not meter.is_at_cap, queue)
        await for_each(affordable, work, at_once, START_GAP_SECONDS)
    return not left


async def _check_sources(batches: Sequence[Batch]) -> None:
    uses = defaultdict(list)
    for batch in batches:
        for role, source in batch.sources.items():
            uses[source].append(batch.use_of(role))
    # Checkpoints come first, since checking one needs no paid request.
    for source in sorted(uses, key=lambda source: not source.starts_a_server):
        await source.check(uses[source])


async def _run_through_crashes(batch: Batch, meter: SpendingMeter) -> None:
    for restarts in range(MOST_RESTARTS + 1):
        meter.stop_if_at_cap()
        replies = meter.replies
        try:
            async with batch.connected() as connections:
                await _run(batch, connections, meter)
            return
        except Failure as failure:
            if failure.party != "server" or meter.replies == replies or restarts == MOST_RESTARTS:
                raise
            notify(
                f"Warning: {failure}\nRestart {restarts + 1} of at most {MOST_RESTARTS} follows."
            )


async def _run(batch: Batch, connections: Mapping[str, Connection], meter: SpendingMeter) -> None:
    async with AsyncExitStack() as stack:
        stack.enter_context(claim(folder := batch.folder, MANIFEST))
        batch.manifest = batch.plan()  # Another command may have got here first.
        is_new = not (folder / MANIFEST).exists()
        _check_prices(batch)
        meter.count(folder, batch.settings)
        work = _work(batch, connections, meter)
        play = work.play_here
        if queue := batch.unfinished():  # A machine that only reads a run is not recorded.
            play, machine = await stack.enter_async_context(batch.executor.open(work))
            record_machine(batch.manifest, machine, is_new)
        stack.enter_context(beating(folder))
        batch.save()
        if batch.manifest.is_private:
            mark_private(folder)
        name = f"{folder.parent.name}/{folder.name}".removeprefix(".")
        label: str | None = f"of {name}" if batch.is_derived else ""
        if queue and batch.view:
            stack.enter_context(batch.view(folder))
            label = None
        if not await play_queue(queue, play, batch.settings, meter, batch.size, label):
            meter.stop_if_at_cap()


def _work(batch: Batch, connections: Mapping[str, Connection], meter: SpendingMeter) -> Work:
    settings, folder = batch.settings, batch.folder
    models_for = guarded(connections, settings, folder, meter, batch.manifest.served, batch.save)
    sources = {
        role: EndpointSource(each.endpoint) if each.endpoint else batch.sources[role]
        for role, each in connections.items()
    }
    return Work(settings, folder, sources, meter, partial(batch.run_case, models_for=models_for))


def _check_prices(batch: Batch) -> None:
    settings = batch.settings
    some = Spent({role: Usage(1, 1) for role in settings.endpoints.keys() - {JUDGE}}, 1, 1, 1)
    if settings.max_cost and not batch.prices.of(some):
        lacking = "; ".join(batch.prices.lacking(some))
        raise UsageError(
            f"--max-cost needs {lacking or 'a price above 0, such as --gpu-hour-price'}."
        )
