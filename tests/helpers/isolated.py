"""Runs a test again in namespaces of its own, where the only network is loopback."""

import fcntl
import functools
import os
import socket
import struct
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from support import ROOT

_INSIDE = "TEST_IS_ISOLATED"
_SET_FLAGS, _SET_ADDRESS, _UP_AND_LOOPBACK = 0x8914, 0x8916, 0x1 | 0x8
_AS_USER = ["--map-current-user", "--keep-caps"] if os.geteuid() else []
# All that the test starts ends with its first process.
_UNSHARE = ["unshare", *_AS_USER, "--net", "--uts", "--pid", "--kill-child", "--mount-proc"]


def is_isolated():
    up = {name for name, interface in psutil.net_if_stats().items() if interface.isup}
    return bool(os.environ.get(_INSIDE)) and up == {"lo"}


def isolated(test):
    """The test's fixtures are also made outside, so they must start nothing that could call out."""

    @functools.wraps(test)
    def wrapper(**fixtures):
        if os.environ.get(_INSIDE):
            assert is_isolated()
            return test(**fixtures)
        if subprocess.run([*_UNSHARE, "true"], capture_output=True).returncode:
            pytest.skip("This machine allows no network namespace.")
        name = os.environ["PYTEST_CURRENT_TEST"].rpartition(" ")[0]
        done = subprocess.run(
            [*_UNSHARE, sys.executable, __file__, name, f"--basetemp={Path.cwd()}/in"],
            cwd=ROOT,
            env=os.environ | {_INSIDE: "1"},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        assert done.returncode == 0, done.stdout
        assert "1 passed" in done.stdout
        return None

    return wrapper


if __name__ == "__main__":
    with socket.socket() as any_socket:
        fcntl.ioctl(any_socket, _SET_FLAGS, struct.pack("16sH22x", b"lo", _UP_AND_LOOPBACK))
        # With 127.0.0.1 alone, libc takes IPv4 for absent, and resolves no name for Slurm.
        alias = struct.pack("16sH2x4B16x", b"lo:1", socket.AF_INET, 127, 0, 0, 2)
        fcntl.ioctl(any_socket, _SET_ADDRESS, alias)
    plain = ["setpriv", "--ambient-caps=-all", "--inh-caps=-all"] if _AS_USER else []
    # A shell stays the first process, since it reaps orphans.
    command = [
        *plain,
        sys.executable,
        "-m",
        "pytest",
        "-q",
        "--tb=short",
        "-p",
        "no:cacheprovider",
        *sys.argv[1:],
    ]
    os.execvp("sh", ["sh", "-c", '"$@"; exit $?', "sh", *command])
