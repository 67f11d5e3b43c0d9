"""The contract of every confining sandbox, and what is particular to one."""

import asyncio
import os
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from redraft_core.base.errors import Failure, UsageError
from redraft_core.sandbox import process_tree
from redraft_core.sandbox.backends.diagnosis import fix_for
from redraft_core.sandbox.base import MIB, Access, Limits
from redraft_core.sandbox.choice import make_sandbox
from redraft_core.sandbox.commands import run, run_in_workspace, shell
from redraft_core.sandbox.workers import Workers
from support import descendants, wait_for

SMALL = Limits(seconds=60, memory_mib=200, processes=16, disk_mib=4)


@pytest.fixture
def sandbox(backend):
    return make_sandbox(backend)


async def sh(sandbox, script, limits=SMALL, feed=b"", **access):
    """The limit that stopped it or else its exit code, and its output."""
    out = bytearray()
    argv = shell(f"exec 2>&1; {script}")
    done = await run(
        sandbox, argv, limits, Access(**access), out.extend, feed=feed, output_bytes=2**21
    )
    return done.limit or done.exit_code, out.decode()


async def test_streams_and_the_exit_code_pass_but_the_environment_does_not(sandbox, monkeypatch):
    monkeypatch.setenv("SECRET_KEY", "hunter2")
    script = "wc -c; echo ${SECRET_KEY:-unset}; exit 3"
    assert await sh(sandbox, script, feed=bytes(10**6)) == (3, "1000000\nunset\n")


async def test_the_users_files_processes_and_rights_are_out_of_reach(sandbox, tmp_path):
    script = (
        f"ls {tmp_path} {__file__} /proc/{os.getpid()}/fd 2>/dev/null; "
        "touch /planted /usr/lib/planted /dev/null/x 2>&1 | wc -l"
    )
    assert await sh(sandbox, script) == (0, "3\n")


async def test_a_workspace_lasts_and_data_is_read_only(sandbox, tmp_path):
    for name in ("work", "data"):
        (tmp_path / name).mkdir(0o777)
    (tmp_path / "data/rows").write_text("1,2\n")
    access = {"workspace": tmp_path / "work", "read_only": {"data": tmp_path / "data"}}
    await sh(sandbox, "cp data/rows copy; touch /tmp/gone; chmod 0 .", **access)
    status, out = await sh(sandbox, "cat copy; ls /tmp/gone; rm data/rows || mv data x", **access)
    assert (status, out.startswith("1,2\n"), "No such file" in out) == (1, True, True)
    assert (tmp_path / "work/copy").read_text() == (tmp_path / "data/rows").read_text()


async def test_supplies_can_be_imported_and_read_but_not_changed(sandbox, tmp_path):
    files = {"packages/staged.py": "print('imported')", "models/weights": "1\n"}
    for name, text in files.items():
        (path := tmp_path / "supplies" / name).parent.mkdir(parents=True)
        path.write_text(text)
        path.parent.chmod(0o777)  # So that only the mount can refuse a change.
    script = (
        "python3 -c 'import staged'; cat $HF_HUB_CACHE/weights; "
        "touch $PYTHONPATH/planted $HF_HUB_CACHE/planted 2>&1 | grep -c Read-only"
    )
    assert await sh(sandbox, script, supplies=tmp_path / "supplies") == (0, "imported\n1\n2\n")
    assert (await sh(sandbox, "python3 -c 'import staged'"))[0] == 1


async def test_there_is_no_network_unless_it_is_asked_for(sandbox):
    with socket.create_server(("127.0.0.1", 0)) as server:
        connect = f"echo >/dev/tcp/127.0.0.1/{server.getsockname()[1]}"
        # A container with a network has a loopback of its own, and another interface.
        probe = f"{connect} || grep eth /proc/net/dev"
        assert (await sh(sandbox, probe))[0] == 1
        assert (await sh(sandbox, probe, network=True))[0] == 0


async def test_the_limits_on_time_output_and_disk(sandbox):
    assert (await sh(sandbox, "sleep 60", Limits(seconds=0.3)))[0] == "time_limit"
    assert (await sh(sandbox, "yes"))[0] == "output_limit"
    assert (await sh(sandbox, "head -c 5M /dev/zero >big"))[0] != 0
    assert (await sh(sandbox, "set -e; for n in {1..9}; do head -c 1M /dev/zero >$n; done"))[0] != 0


async def test_the_memory_limit_holds_for_all_processes_together(sandbox):
    hold = "import time; held = b'x' * (90 << 20); time.sleep(20)"
    script = f'for n in 1 2 3; do python3 -c "{hold}" & done; wait -n'
    assert (await sh(sandbox, script))[0] in ("memory_limit", 137)


HOLD = "import mmap, os, tempfile, time\nheld = []\nfor n in range({}):\n  {}\ntime.sleep({})"
TIGHT = Limits(seconds=60, memory_mib=48, disk_mib=32)
MEMFD = "os.posix_fallocate(fd := os.memfd_create('a'), 0, 8 << 20)"
SHARED = "os.posix_fallocate(fd := os.open(f'{}/{{n}}', os.O_RDWR | os.O_CREAT), 0, 8 << 20)"


@pytest.mark.parametrize("hold", [MEMFD, SHARED.format('{("/dev/shm", ".")[n % 2]}')])
async def test_files_in_memory_count_toward_its_limit(hold):
    sandbox, code = make_sandbox("bubblewrap"), HOLD.format(7, hold, 30)
    assert (await sh(sandbox, "python3 -S", TIGHT, code.encode()))[0] == "memory_limit"
    workers = Workers(sandbox)
    assert (await workers.run(code, TIGHT)).status == "memory_limit"
    await workers.close()


@pytest.mark.parametrize("hold", [MEMFD, SHARED.format("/dev/shm")])
async def test_a_mapped_file_counts_once(hold):
    code = HOLD.format(3, f"{hold}; held.append(m := mmap.mmap(fd, 0)); m[::4096]", 1)
    assert await sh(make_sandbox("bubblewrap"), "python3 -S", TIGHT, code.encode()) == (0, "")


async def in_workspace(sandbox, script, feed=""):
    Path("work").mkdir(exist_ok=True)
    access, total = Access(Path("work").absolute()), {"workspace_bytes": 4 * MIB}
    done = await run_in_workspace(
        sandbox, shell(script), SMALL, access, len, feed=feed.encode(), **total
    )
    return done.limit or done.exit_code, round(done.excess_bytes / MIB)


async def test_a_workspace_has_one_total_over_all_commands_and_can_be_cleared(sandbox):
    link = "import os; os.link('a', 'same')"
    assert await in_workspace(sandbox, "head -c 3M /dev/zero >a; python3", link) == (0, 0)
    ended = await in_workspace(sandbox, "head -c 3M /dev/zero >b")
    excess = round(Path("work/b").stat().st_size / MIB - 1)  # It may be stopped in mid-write.
    assert ended == ("workspace_size_limit", excess)
    assert await in_workspace(sandbox, "head -c 3M /dev/zero >c; echo >>a; ls") == (153, excess)
    assert await in_workspace(sandbox, "sleep 0.3; rm b") == (0, 0)
    assert await in_workspace(sandbox, "echo >>a") == (0, 0)


async def test_deleted_files_count_while_they_are_open():
    hold = "held.append(f := tempfile.TemporaryFile(dir='.')); f.write(bytes(3 << 20))"
    ended = await in_workspace(make_sandbox("bubblewrap"), "python3", HOLD.format(2, hold, 30))
    assert ended == ("workspace_size_limit", 0)


async def test_the_process_limit(sandbox):
    spawn = "import os, time\nfor n in range(100): os.fork() or time.sleep(20) or os._exit(0)"
    status, out = await sh(sandbox, f'python3 -c "{spawn}"')
    assert status == "process_limit" or "BlockingIOError" in out


async def test_it_has_the_cores_that_it_is_given_and_nothing_outlives_it(sandbox):
    core = min(os.sched_getaffinity(0))
    script = "setsid sleep 600 & unset OMP_NUM_THREADS; nproc"
    assert await sh(sandbox, script, cores=[core]) == (0, "1\n")


async def test_a_command_that_cannot_start_is_the_sandboxs_failure(sandbox):
    with pytest.raises(Failure, match="sandbox: a command did not start"):
        await run(sandbox, ["/no/such/program"], SMALL, Access(), len)


async def test_workers_run_in_it(sandbox):
    workers = Workers(sandbox, "import os")
    first, second = [await workers.run("print(os.listdir())", SMALL, {n: b""}) for n in "ab"]
    await workers.close()
    assert ("'a'" in first.output, "'a'" in second.output) == (True, False)


@pytest.mark.skipif(not shutil.which("nvidia-smi"), reason="needs a GPU")
async def test_a_gpu_is_there_only_when_given(sandbox, request):
    if "stand-in" in request.node.name:
        pytest.skip("the stand-in passes no devices")
    assert (await sh(sandbox, "nvidia-smi -L"))[0] != 0
    assert (await sh(sandbox, "nvidia-smi -L", gpus=[0]))[1].count("GPU-") == 1


async def test_a_container_is_locked_down_and_gets_its_gpu(engine):
    sandbox = make_sandbox("docker")
    await sh(sandbox, "true", gpus=[1])
    request = engine.requests[-1]
    host = request["HostConfig"]
    assert (request["Image"], request["StdinOnce"]) == ("sha256:0123", True)
    assert request["User"].partition(":")[0] != "0"
    assert (host["ReadonlyRootfs"], host["CapDrop"], host["Init"]) == (True, ["ALL"], True)
    assert host["MemorySwap"] == host["Memory"]
    assert [(d["DeviceIDs"], d["Capabilities"]) for d in host["DeviceRequests"]] == [
        (["1"], [["gpu"]])
    ]
    assert "NVIDIA_VISIBLE_DEVICES=void" in engine.requests[0]["Env"]
    assert engine.containers == {}


async def test_a_container_that_the_engine_loses_is_not_the_agents_fault(engine):
    sandbox, printed = make_sandbox("docker"), asyncio.Event()
    argv = shell("echo; sleep 60")
    job = asyncio.create_task(run(sandbox, argv, SMALL, Access(), lambda _: printed.set()))
    await asyncio.wait_for(printed.wait(), 120)
    wait_for(lambda: engine.containers)
    engine.containers.popitem()[1].process.kill()
    with pytest.raises(Failure, match="Docker engine"):
        await job


def test_a_missing_engine_or_image_is_refused_with_a_fix(request):
    with pytest.raises(UsageError, match="No Docker engine answers"):
        make_sandbox("docker")
    request.getfixturevalue("engine").abilities["PidsLimit"] = False
    with pytest.raises(UsageError, match="no image mine"):
        make_sandbox("docker", "mine")
    with pytest.raises(UsageError, match="would ignore a limit"):
        make_sandbox("docker")


def test_bubblewrap_passes_the_device_file_of_the_gpu_and_no_other(tmp_path, monkeypatch):
    (tmp_path / "nvidia-smi").write_text('#!/bin/sh\n[ "$3" = 71 ] && echo " Minor Number  : 5"')
    (tmp_path / "nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    sandbox = make_sandbox("bubblewrap")
    command = sandbox.command(["true"], SMALL, Access(gpus=[71]))
    assert {part for part in command if part.startswith("/dev/nvidia") and part[-1].isdigit()} == {
        "/dev/nvidia5"
    }
    with pytest.raises(UsageError, match="no GPU 72"):
        sandbox.check_gpu(72)


def test_a_missing_or_blocked_bubblewrap_is_refused_with_a_fix(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(UsageError, match="apt install bubblewrap"):
        make_sandbox("bubblewrap")
    (tmp_path / "bwrap").write_text("#!/bin/sh\necho 'bwrap: No permissions' >&2; exit 1")
    (tmp_path / "bwrap").chmod(0o755)
    with pytest.raises(UsageError, match=r"No permissions.*--backend none"):
        make_sandbox("bubblewrap")
    monkeypatch.setattr(sys, "platform", "darwin")
    with pytest.raises(UsageError, match="needs Linux"):
        make_sandbox("bubblewrap")


@pytest.mark.parametrize(
    ("file", "content", "fix"),
    [
        (".dockerenv", "", "--privileged"),
        ("proc/sys/kernel/apparmor_restrict_unprivileged_userns", "1\n", "apparmor_parser"),
        ("proc/sys/kernel/unprivileged_userns_clone", "0\n", "unprivileged_userns_clone=1"),
        ("proc/sys/user/max_user_namespaces", "0\n", "max_user_namespaces=15000"),
    ],
)
def test_each_cause_has_its_own_fix(tmp_path, file, content, fix):
    Path(file).parent.mkdir(parents=True, exist_ok=True)
    Path(file).write_text(content)
    assert fix in fix_for("bwrap: setting up uid map: Permission denied", "bwrap", tmp_path)


def test_watchers_share_one_reading_of_the_machines_processes(monkeypatch):
    monkeypatch.setattr(process_tree, "POLL_SECONDS", 60)
    Path("a) 1 (b").symlink_to(shutil.which("bash"))  # Its name could pass for its parent's id.
    (earlier := process_tree.ProcessTree()).members(os.getpid())
    pipe = subprocess.PIPE
    with subprocess.Popen(["./a) 1 (b", "-c", "(echo; read); :"], stdin=pipe, stdout=pipe) as child:
        child.stdout.readline()
        started = {psutil.Process(child.pid), *descendants(child)}
        assert set(process_tree.ProcessTree().members(child.pid)) == started
        assert (len(started), len(earlier.members(child.pid))) == (2, 1)
