"""What is particular to Apptainer. Its contract is in test_sandbox.py."""

import os
import stat
import subprocess
import sys
from pathlib import Path

import pytest

from redraft_core.base.errors import UsageError
from redraft_core.sandbox.base import NOBODY, Access, Limits
from redraft_core.sandbox.choice import make_sandbox
from redraft_core.sandbox.commands import run, shell
from redraft_core.sandbox.workers import Workers
from support import descendants, is_alive, wait_for

SLEEPER = """
import asyncio
from redraft_core.sandbox.choice import make_sandbox
from redraft_core.sandbox.base import Access, Limits
from redraft_core.sandbox.commands import run, shell
script, tell = shell("setsid sleep 600 & echo; sleep 600"), lambda _: print(flush=True)
asyncio.run(run(make_sandbox("apptainer"), script, Limits(), Access(), tell))
"""


async def test_the_users_home_and_own_bindings_stay_outside(apptainer, tmp_path, monkeypatch):
    (data := tmp_path / 'odd, "name":ro').mkdir()
    (data / "rows").write_text("1\n")
    for name, value in ("APPTAINER_BIND", f"{tmp_path}:/mnt"), ("APPTAINERENV_KEY", "hunter2"):
        monkeypatch.setenv(name, value)
    # An image may have such folders of its own, so look at what is mounted.
    outside = f" (/mnt|{Path.home()}|/etc/hosts|/sys) "
    script = f"cat data/rows; grep -E '{outside}' /proc/mounts; echo $KEY; touch /tmp/x || echo no"
    out, access = bytearray(), Access(read_only={"data": data})
    await run(make_sandbox("apptainer"), shell(script), Limits(), access, out.extend)
    assert out == b"1\n\nno\n"


async def test_a_scratch_folder_that_keeps_growing_is_stopped(apptainer):
    script = shell("for n in {1..9}; do head -c 1M /dev/zero >$n; done; sleep 60")
    ended = await run(make_sandbox("apptainer"), script, Limits(disk_mib=4), Access(), len)
    assert ended.limit == "memory_limit"


async def test_a_scratch_folder_is_removed_and_what_it_links_to_is_untouched(
    apptainer, tmp_path, monkeypatch
):
    (mine := tmp_path / "mine").touch(0o400)
    (scratch := tmp_path / "scratch").mkdir()
    monkeypatch.setattr("tempfile.tempdir", str(scratch))
    script = shell(f"mkdir a && python3 -c \"import os; os.symlink('{mine}', 'a/b')\"; chmod 5 a")
    ended = await run(make_sandbox("apptainer"), script, Limits(), Access(), len)
    assert (ended.errors, list(scratch.iterdir()), mine.stat().st_mode & 0o777) == (b"", [], 0o400)


@pytest.mark.parametrize("path", ["/dev/left", "/etc/passwd"])
async def test_a_job_leaves_nothing_in_the_files_that_apptainer_adds(apptainer, path):
    workers = Workers(make_sandbox("apptainer"))
    code = f"with open('{path}', 'a+') as f: f.write('mark'); f.seek(0); print(f.read())"
    first, second = [await workers.run(code, Limits()) for _ in "ab"]
    await workers.close()
    assert first == second


@pytest.mark.skipif(os.geteuid() != 0, reason="for root")
async def test_root_is_told_of_a_folder_that_is_closed_to_nobody(apptainer, tmp_path):
    (tmp_path / "closed").mkdir(0o700)
    (work := tmp_path / "closed/work").mkdir()
    with pytest.raises(UsageError, match=r"may not enter .*closed"):
        await run(make_sandbox("apptainer"), shell("true"), Limits(), Access(work), len)


@pytest.mark.slow
def test_a_sif_file_runs_and_ends_when_redraft_is_killed(apptainer, tmp_path, monkeypatch):
    if not (fuse := Path("/dev/fuse")).exists() or not fuse.stat().st_mode & stat.S_IWOTH:
        pytest.skip("/dev/fuse, which mounts the file, is closed to ordinary users")
    if (image := Path("redraft-ml").resolve()).is_dir():
        Path("redraft-ml").unlink()
        build = ["apptainer", "build", "--mksquashfs-args=-noI -noD -noF", "redraft-ml.sif", image]
        subprocess.run(build, check=True, env=os.environ | {"HOME": str(tmp_path)})
    monkeypatch.setenv("TMPDIR", str(tmp_path))  # Its scratch folder stays, until it is swept.
    with subprocess.Popen([sys.executable, "-c", SLEEPER], stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        family = descendants(process)
        users = {member.uids().real for member in family if member.name() == "sleep"}
        assert users == {os.geteuid() or NOBODY}
        process.kill()
    wait_for(lambda: not any(map(is_alive, family)))


def test_what_is_missing_is_named(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(UsageError, match="conda-forge apptainer"):
        make_sandbox("apptainer")
    (tmp_path / "apptainer").write_text("#!/bin/sh\necho 'FATAL: no namespaces' >&2; exit 255")
    (tmp_path / "apptainer").chmod(0o755)
    monkeypatch.setattr(os, "geteuid", lambda: 1000)
    with pytest.raises(UsageError, match=r"apptainer build redraft-ml\.sif"):
        make_sandbox("apptainer")
    (tmp_path / "redraft-ml.sif").touch()
    with pytest.raises(UsageError, match="FATAL: no namespaces"):
        make_sandbox("apptainer")
