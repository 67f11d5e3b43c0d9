"""A small Apptainer image from this machine's own programs, so that the tests need no registry."""

import os
import re
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from tempfile import mkdtemp

from redraft_core.sandbox.base import NOBODY

SMALL_IMAGE_SERVES = "test_sandbox.py", "test_apptainer.py", "test_tools.py", "test_scripted.py"
PROGRAMS = "bash cat chmod cp dirname env find grep head ls mkdir mv nproc prlimit realpath rm "
PROGRAMS += "setsid sh sleep tail taskset touch unshare wc yes"


@cache
def find_apptainer():
    own = Path(sys.prefix, "apptainer/bin")  # Where scripts/setup.sh puts conda-forge's.
    return shutil.which("apptainer", path=f"{os.environ['PATH']}:{own}")


@cache
def why_not_apptainer():
    if not (program := find_apptainer()):
        return "needs apptainer, which `make test` installs if it finds micromamba"
    user = {"user": NOBODY, "group": NOBODY, "extra_groups": []}
    if os.geteuid() == 0 and subprocess.run(["test", "-x", program], **user).returncode:
        return f"root's containers run as nobody, who cannot reach {program}"
    return None


@contextmanager
def open_folder():
    """Root's containers run as `nobody`, who may not enter pytest's own folders."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder).chmod(0o711)
        yield Path(folder)


def open_mkdtemp(*args, **options):
    Path(folder := mkdtemp(*args, **options)).chmod(0o711)
    return folder


def build_image(root):
    for folder in ("usr/bin", "usr/lib", "usr/lib64", "etc", "dev", "proc", "sys", "tmp"):
        (root / folder).mkdir(parents=True)
    for name in ("bin", "lib", "lib64"):
        (root / name).symlink_to(f"usr/{name}")
    for name in ("passwd", "group", "resolv.conf"):
        (root / "etc" / name).touch()
    python, library = Path(sys.executable).resolve(), Path(sysconfig.get_path("stdlib"))
    left_out = shutil.ignore_patterns("*-packages", "test", "config-*", "*.opt-?.pyc", "idlelib")
    # Python goes to /usr, since it may lie in the home folder, which must not appear.
    shutil.copytree(library, root / "usr" / sys.platlibdir / library.name, ignore=left_out)
    programs = {root / "usr/bin" / name: shutil.which(name) for name in PROGRAMS.split()}
    programs[root / "usr/bin/python3"] = python
    linked = [*programs.values(), *library.glob("lib-dynload/*.so")]
    needed = subprocess.run(["ldd", *linked], capture_output=True, text=True).stdout
    for path in map(Path, re.findall(r"(/\S+) \(0x", needed)):
        is_system = str(path).startswith(("/lib", "/usr/lib"))
        places = [path.parent.relative_to("/")] if is_system else ["usr/lib", "usr/lib64"]
        programs |= {root / place / path.name: path for place in places}
    for target, source in programs.items():
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(source, target)
    (root / "usr/bin/python").symlink_to("python3")
    subprocess.run(["chmod", "-R", "a+rX", root], check=True)
    return root
