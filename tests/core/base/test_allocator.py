import platform
import subprocess
import sys

import pytest

STEPS = """
import resource, sys
from redraft_core.base.allocator import reuse_freed_memory

def step():
    tensors = [b"x" * 2**23 for _ in range(8)]

if sys.argv[1:]:
    reuse_freed_memory()
step()
before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
for _ in range(5):
    step()
print(resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before)
"""


def page_faults(*arguments):
    return int(subprocess.check_output([sys.executable, "-c", STEPS, *arguments]))


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="It tunes glibc alone.")
def test_later_steps_reuse_the_memory_of_the_first():
    assert page_faults("reuse") <= page_faults() / 10
