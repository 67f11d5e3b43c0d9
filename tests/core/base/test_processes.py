import subprocess
import sys

WATCHER = """
import os, sys, time
from redraft_core.base.processes import end_with_parent
end_with_parent(os.getppid(), int(sys.argv[1]))
print("watching", flush=True)
time.sleep(100)
"""


def test_a_process_ends_once_any_that_it_watches_is_killed():
    with subprocess.Popen(["sleep", "100"]) as watched:
        command = [sys.executable, "-c", WATCHER, str(watched.pid)]
        with subprocess.Popen(command, stdout=subprocess.PIPE) as watcher:
            is_watching = watcher.stdout.readline() == b"watching\n" and watcher.poll() is None
            watched.kill()
            assert (is_watching, watcher.wait()) == (True, 1)
