import sys

import psutil
import pytest

from redraft_core.base.errors import Failure
from redraft_core.sandbox.base import Limits
from redraft_core.sandbox.choice import make_sandbox
from redraft_core.sandbox.pool import Pool
from redraft_core.sandbox.workers import Workers

SMALL = Limits(seconds=30, memory_mib=200, processes=16, disk_mib=4)


@pytest.fixture
async def workers(request):
    pool = Workers(make_sandbox(getattr(request, "param", "bubblewrap")), "import os, time")
    yield pool
    await pool.close()
    assert [
        p for p in psutil.Process().children(recursive=True) if "fork" in str(p.cmdline())
    ] == []


both_backends = pytest.mark.parametrize("workers", ["bubblewrap", "none"], indirect=True)


@both_backends
async def test_files_go_in_and_come_out_but_the_environment_does_not(workers, monkeypatch):
    monkeypatch.setenv("SECRET_KEY", "hunter2")
    code = "open('out', 'w').write(open('in').read() * 2); print(dict(os.environ))"
    outcome = await workers.run(code, SMALL, {"in": b"ab"}, ["out", "absent"])
    assert (outcome.status, outcome.files) == ("ok", {"out": b"abab"})
    assert "PATH" in outcome.output
    assert "hunter2" not in outcome.output


async def test_the_users_files_and_processes_are_out_of_reach(workers, tmp_path):
    paths = [str(tmp_path), __file__, "/etc/passwd"]
    code = f"print([os.path.exists(p) for p in {paths}], os.getuid(), os.getpid() < 10)"
    assert (await workers.run(code, SMALL)).output == "[False, False, False] 65534 True\n"
    for folder in ("/", "/dev", sys.prefix + "/lib"):
        outcome = await workers.run(f"open('{folder}/planted', 'w')", SMALL)
        assert "Read-only" in outcome.output or "Permission denied" in outcome.output


@both_backends
async def test_the_time_limit(workers):
    assert (await workers.run("time.sleep(60)", Limits(seconds=0.3))).status == "time_limit"
    assert (await workers.run("print(1)", SMALL)).output == "1\n"


@both_backends
async def test_the_memory_limit_holds_for_one_process_and_for_all_together(workers):
    assert "MemoryError" in (await workers.run("bytearray(300 << 20)", SMALL)).output
    spread = "os.fork(); os.fork(); held = b'x' * (100 << 20); time.sleep(60)"
    assert (await workers.run(spread, SMALL)).status == "memory_limit"


async def test_the_kernel_holds_the_process_limit(workers):
    code = (
        "started = 0\n"
        "try:\n"
        "    while started < 100:\n"
        "        os.fork() or time.sleep(60) or os._exit(0)\n"
        "        started += 1\n"
        "except BlockingIOError:\n"
        "    print(started)"
    )
    outcome = await workers.run(code, SMALL)
    assert outcome.status == "process_limit" or int(outcome.output) < SMALL.processes


@both_backends
async def test_a_flood_of_output_is_stopped_and_cut(workers):
    outcome = await workers.run("while True: print('x' * 1000)", SMALL)
    assert outcome.status == "crashed"
    assert 0 < len(outcome.output) <= 4000


async def test_the_scratch_folder_is_limited(workers):
    code = "for n in range(9): open(str(n), 'wb').write(bytes(1 << 20))"
    assert (await workers.run(code, SMALL)).status == "crashed"


@pytest.mark.parametrize(
    "mess",
    [
        "time.left = 1; open('left', 'w'); os.makedirs('a/b')",
        "os.makedirs('a/b'); os.chmod('a', 0)",
        "open('/dev/shm/left', 'w')",
        "os.fork() or os.setsid() or time.sleep(60); time.sleep(0.1)",
        "os.kill(os.getppid(), 9)",
    ],
)
async def test_a_job_leaves_nothing_for_the_next(workers, mess):
    look = (
        "print(hasattr(time, 'left'), os.listdir(), os.listdir('/dev/shm'), "
        "sum(name.isdigit() for name in os.listdir('/proc')))"
    )
    clean = await workers.run(look, SMALL)
    await workers.run(mess, SMALL)
    assert await workers.run(look, SMALL) == clean


async def test_a_tidy_job_keeps_its_worker_warm(workers):
    first, second = [int((await workers.run("print(os.getpid())", SMALL)).output) for _ in "ab"]
    assert second > first


async def test_files_that_do_not_fit_are_the_sandboxs_failure_not_the_agents(workers):
    with pytest.raises(Failure, match="sandbox"):
        await workers.run("print(1)", SMALL, {"big": bytes(5 << 20)})


async def test_a_worker_that_cannot_start_is_the_sandboxs_failure():
    with pytest.raises(Failure, match=r"sandbox: .*No module named 'absent'"):
        await Workers(make_sandbox("bubblewrap"), "import absent").run("", SMALL)


async def test_a_pool_reuses_a_process_only_for_its_purpose_and_keeps_few(tmp_path):
    (program := tmp_path / "idle.py").write_text("print('\"ready\"', flush=True); input()")
    pool, lent = Pool(make_sandbox("bubblewrap"), program, spare=1), []
    for purpose in "abac":
        async with pool.check_out(SMALL, purpose) as checkout:
            checkout.is_reusable = True
            lent.append(checkout.process)
    assert (lent[0] is lent[2], len(set(lent))) == (True, 3)
    assert [process.stdout.at_eof() for process in lent] == [False, True, False, False]
    await pool.close()
    assert all(process.stdout.at_eof() for process in lent)
