import asyncio
import os
import subprocess
import sys
import uuid
from contextlib import ExitStack, suppress

import pytest

from redraft_core.base.errors import UsageError
from redraft_core.sandbox import base, leases
from redraft_core.sandbox.base import Access, Limits
from redraft_core.sandbox.choice import make_sandbox
from redraft_core.sandbox.commands import run, shell
from redraft_core.sandbox.leases import Leases, served, serving_on
from redraft_core.sandbox.workers import Workers

PRELUDE = """
import asyncio, os, sys
from redraft_core.sandbox.leases import Leases, serving_on
leases = Leases(dict(enumerate(sys.argv[1:])))
"""
TAKER = """
async def work(count):
    async with leases.take(count) as cores:
        for core in cores:
            os.mkdir(f"busy-{core}")  # Raises if another process holds it too.
        await asyncio.sleep(0.005)
        for core in cores:
            os.rmdir(f"busy-{core}")
async def main():
    await asyncio.gather(*map(work, [1, 2, 1] * 10))
print(flush=True)
input()
asyncio.run(main())
"""
HOLDER = """
async def main():
    async with leases.take():
        with serving_on(sys.argv[2:]):
            print(flush=True)
            input()
asyncio.run(main())
"""


@pytest.fixture
def names():
    """Of two devices that no real run on this machine uses."""
    names = {n: f"test-{uuid.uuid4().hex}" for n in range(2)}
    yield names
    for name in names.values():
        for path in leases._folder().glob(f"{name}*"):
            path.unlink()


def other_process(script, names):
    argv = [sys.executable, "-c", PRELUDE + script, *names.values()]
    process = subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    assert process.stdout.readline() == b"\n"
    return process


async def test_no_core_is_leased_twice(names):
    leases, busy = Leases(names | {2: f"{names[0]}-third"}), set()

    async def work(count):
        async with leases.take(count) as cores:
            assert len(cores) == min(count, 3)
            assert busy.isdisjoint(cores)
            busy.update(cores)
            await asyncio.sleep(0)
            busy.difference_update(cores)

    await asyncio.gather(*map(work, [2, 2, 1, 9, 1, 2]))


def test_two_processes_never_hold_the_same_core(names):
    with ExitStack() as stack:
        pair = [stack.enter_context(other_process(TAKER, names)) for _ in "ab"]
        for process in pair:
            os.write(process.stdin.fileno(), b"\n")
    assert [process.returncode for process in pair] == [0, 0]


async def test_a_killed_command_gives_back_its_cores_and_its_servers(names):
    async def take_all():
        async with Leases(names).take(2) as cores:
            return sorted(cores)

    with other_process(HOLDER, names) as holder:
        waiting = asyncio.create_task(take_all())
        await asyncio.sleep(0.1)
        assert (waiting.done(), names[1] in served()) == (False, True)
        waiting.cancel()
        holder.kill()
    assert await asyncio.wait_for(take_all(), 30) == [0, 1]
    for file in leases._folder().glob("servers/*"):
        with suppress(FileNotFoundError):
            assert names[1] not in file.read_text()


async def test_a_servers_cores_are_not_leased_until_it_ends(names):
    pool = Leases(names)
    with serving_on([names[0]]):
        async with pool.take(2) as cores:
            assert cores == [1]
        with serving_on([names[1]]), pytest.raises(UsageError, match="--server-cores"):
            pool.usable()
    assert pool.usable() == [0, 1]


@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="needs two cores")
async def test_commands_and_warm_workers_stay_off_a_servers_cores(names, monkeypatch):
    servers, free = sorted(os.sched_getaffinity(0))[:2]
    for module in base, leases:
        monkeypatch.setattr(module, "core_names", lambda: {servers: names[0], free: names[1]})
    sandbox, out = make_sandbox("bubblewrap"), bytearray()
    workers, look = Workers(sandbox), "import os; print(*os.sched_getaffinity(0))"
    await workers.run(look, Limits())
    with serving_on([names[0]]):
        await run(sandbox, shell(f"python3 -c '{look}'"), Limits(), Access(), out.extend)
        job = await workers.run(look, Limits())
    await workers.close()
    assert out.decode() == job.output == f"{free}\n"
