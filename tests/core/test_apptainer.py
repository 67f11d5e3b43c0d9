"""What is particular to Apptainer. Its contract is in test_sandbox.py."""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import psutil
import pytest

from apptainer_image import SMALL_IMAGE_SERVES, find_apptainer
from redraft_core.errors import UsageError
from redraft_core.sandbox.backends import make_sandbox
from redraft_core.sandbox.base import NOBODY, Access, Limits
from redraft_core.sandbox.commands import run, shell
from support import descendants, is_alive, wait_for

SLEEPER = """
import asyncio
from redraft_core.sandbox.backends import make_sandbox
from redraft_core.sandbox.base import Access, Limits
from redraft_core.sandbox.commands import run, shell
script, tell = shell("setsid sleep 600 & echo; sleep 600"), lambda _: print(flush=True)
asyncio.run(run(make_sandbox("apptainer"), script, Limits(), Access(), tell))
"""


@pytest.mark.skipif(os.geteuid() != 0 or not find_apptainer(), reason="for root, with apptainer")
def test_root_has_these_tests_run_by_another_user():
    tests = Path(__file__).parents[1]
    files = [path for name in SMALL_IMAGE_SERVES for path in tests.rglob(name)]
    # Root's own Python may lie in its home folder.
    python = f"/usr/bin/python{sys.version_info.major}.{sys.version_info.minor}"
    packages = [path for path in sys.path if path and not path.startswith(sys.base_prefix)]
    user = {"user": NOBODY, "group": NOBODY, "extra_groups": []}
    if subprocess.run(["test", "-x", python, "-a", "-r", __file__], **user).returncode:
        pytest.skip("no other user can run the tests")
    with tempfile.TemporaryDirectory() as home:
        shutil.chown(home, NOBODY)
        path = f"/usr/bin:/bin:{Path(find_apptainer()).parent}"
        variables = {"HOME": home, "TMPDIR": home, "PATH": path, "PYTHONPATH": ":".join(packages)}
        command = [python, "-m", "pytest", "-p", "no:cacheprovider", "-k", "apptainer", *files]
        done = subprocess.run(
            command, cwd=home, env=variables, capture_output=True, text=True, **user
        )
    assert done.returncode == 0, done.stdout + done.stderr
    assert " passed" in done.stdout


async def test_the_users_home_and_own_bindings_stay_outside(apptainer, tmp_path, monkeypatch):
    (data := tmp_path / 'odd, "name":ro').mkdir()
    (data / "rows").write_text("1\n")
    for name, value in ("APPTAINER_BIND", f"{tmp_path}:/mnt"), ("APPTAINERENV_KEY", "hunter2"):
        monkeypatch.setenv(name, value)
    script = f"cat data/rows; ls /mnt {Path.home()} /etc/hosts; echo $KEY; touch /tmp/x || echo no"
    out, access = bytearray(), Access(read_only={"data": data})
    await run(make_sandbox("apptainer"), shell(script), Limits(), access, out.extend)
    assert out == b"1\n\nno\n"


async def test_a_scratch_folder_that_keeps_growing_is_stopped(apptainer):
    script = shell("for n in {1..9}; do head -c 1M /dev/zero >$n; done; sleep 60")
    ended = await run(make_sandbox("apptainer"), script, Limits(disk_mib=4), Access(), len)
    assert ended.limit == "memory_limit"


def test_a_container_ends_when_redraft_is_killed(apptainer):
    with subprocess.Popen([sys.executable, "-c", SLEEPER], stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        family = descendants(process)
        assert "sleep" in map(psutil.Process.name, family)
        process.kill()
    wait_for(lambda: not any(map(is_alive, family)), seconds=30)


def test_what_is_missing_is_named(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(UsageError, match="conda-forge apptainer"):
        make_sandbox("apptainer")
    (tmp_path / "apptainer").write_text("#!/bin/sh\necho 'FATAL: no namespaces' >&2; exit 255")
    (tmp_path / "apptainer").chmod(0o755)
    monkeypatch.setattr(os, "geteuid", lambda: 0)
    with pytest.raises(UsageError, match="as root"):
        make_sandbox("apptainer")
    monkeypatch.setattr(os, "geteuid", lambda: 1000)
    with pytest.raises(UsageError, match=r"apptainer build redraft-ml\.sif"):
        make_sandbox("apptainer")
    (tmp_path / "redraft-ml.sif").touch()
    with pytest.raises(UsageError, match="FATAL: no namespaces"):
        make_sandbox("apptainer")
