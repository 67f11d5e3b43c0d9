"""A small Apptainer image from this machine's own programs, since no registry is in reach."""

import os
import re
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

SMALL_IMAGE_SERVES = "test_sandbox.py", "test_apptainer.py", "test_tools.py", "test_scripted.py"
PROGRAMS = "bash cat chmod cp dirname env find grep head ls mkdir mv nproc prlimit realpath rm "
PROGRAMS += "setsid sh sleep tail taskset touch unshare wc yes"


def find_apptainer():
    own = Path(sys.prefix, "apptainer/bin")  # Where scripts/setup.sh puts conda-forge's.
    return shutil.which("apptainer", path=f"{os.environ['PATH']}:{own}")


def build_image(root):
    for folder in ("usr/bin", "usr/lib", "usr/lib64", "etc", "dev", "proc", "sys", "tmp"):
        (root / folder).mkdir(parents=True)
    for name in ("bin", "lib", "lib64"):
        (root / name).symlink_to(f"usr/{name}")
    for name in ("passwd", "group", "resolv.conf"):
        (root / "etc" / name).touch()
    python, library = Path(sys.executable).resolve(), Path(sysconfig.get_path("stdlib"))
    left_out = shutil.ignore_patterns("*-packages", "test", "config-*", "*.opt-?.pyc", "idlelib")
    shutil.copytree(library, root / library.relative_to("/"), ignore=left_out)
    programs = {root / "usr/bin" / name: shutil.which(name) for name in PROGRAMS.split()}
    programs[root / python.relative_to("/")] = python
    linked = [*programs.values(), *library.glob("lib-dynload/*.so")]
    needed = subprocess.run(["ldd", *linked], capture_output=True, text=True).stdout
    programs |= {root / path[1:]: path for path in re.findall(r"(/\S+) \(0x", needed)}
    for target, source in programs.items():
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(source, target)
    if not (root / "usr/bin/python3").exists():
        (root / "usr/bin/python3").symlink_to(python)
    subprocess.run(["chmod", "-R", "a+rX", root], check=True)
    return root
