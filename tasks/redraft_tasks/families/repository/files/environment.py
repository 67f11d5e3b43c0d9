"""The project's own environment: its virtual or conda environment, its compilers and its PATH."""

import os
import shutil
import sys
from collections.abc import Collection, Iterator, Sequence
from itertools import islice
from pathlib import Path

from redraft_core.sandbox.base import Project
from redraft_tasks.families.repository.files import kinds
from redraft_tasks.families.repository.files.git import prefix_of

_TOOLS = "python python3 cc c++ gcc g++ clang gfortran nvcc make cmake ninja cargo go node java"
_PARTS = "bin shims lib lib64 libexec include share versions version plugins conf targets nvvm pkg"
"""Of an installation. The rest, such as `~/.cargo/credentials.toml`, stays out."""
_VARIABLES = """CC CXX FC CFLAGS CXXFLAGS CPPFLAGS LDFLAGS CPATH LIBRARY_PATH LD_LIBRARY_PATH
PKG_CONFIG_PATH CMAKE_PREFIX_PATH CUDA_HOME JAVA_HOME RUSTFLAGS PYTHONPATH PYENV_VERSION"""
_SYSTEM = "/usr/share", "/etc/passwd", "/etc/group"


def project_of(home: Path, environments: Sequence[Path], words: Collection[str]) -> Project:
    """`words` are those of the commands, some of which name programs."""
    variables = {name: os.environ[name] for name in _VARIABLES.split() if name in os.environ}
    path = [Path(each) for each in os.get_exec_path() if Path(each).is_absolute()]
    shown = {*map(Path, _SYSTEM), *Path("/etc").glob("java*")}
    if environments:
        is_conda = (environments[0] / "conda-meta").is_dir()
        variables["CONDA_PREFIX" if is_conda else "VIRTUAL_ENV"] = str(environments[0])
        path.insert(0, environments[0] / "bin")
    search = os.pathsep.join(map(str, path))
    names = {*_TOOLS.split(), *words, variables.get("CC", ""), variables.get("CXX", "")}
    typed = (os.path.normpath(home / name) if "/" in name else name for name in names)
    found = [shutil.which(name, path=search) for name in typed]
    for program in (*map(Path, filter(None, found)), *(e / "bin/python" for e in environments)):
        for step in _links_from(program) if program.is_absolute() else ():
            shown.update(_installation_of(step))
    if (cargo := Path.home() / ".cargo") / "bin" in shown:
        rustup = Path(os.environ.get("RUSTUP_HOME") or Path.home() / ".rustup")
        shown |= {rustup, cargo / "registry"}
        variables |= {"RUSTUP_HOME": str(rustup), "CARGO_HOME": str(cargo)}
    if not environments and (user_packages := list(Path.home().glob(".local/lib/python*"))):
        shown.update(user_packages)
        variables["PYTHONUSERBASE"] = str(Path.home() / ".local")
    usable = sorted(each for each in shown if each.exists() and not home.is_relative_to(each))
    # The sandbox cannot mount on a link, which it sees as one if the folder around it is shown.
    usable = [each for each in usable if not set(each.parents).intersection(usable)]
    outside = {each: each for each in usable if not each.is_relative_to(home)}
    # A folder of the project's on PATH would let a candidate replace the programs that measure it.
    path = [each for each in path if not each.is_relative_to(home) or each.parent in environments]
    return Project(home, outside, list(dict.fromkeys(path)), variables)


def environments_of(home: Path, read_only: Collection[str], named: Collection[str]) -> list[Path]:
    """The one to activate, and any others that the commands name."""
    active = [Path(os.environ[n]) for n in ("VIRTUAL_ENV", "CONDA_PREFIX") if os.environ.get(n)]
    # These may be active only so that `redraft` or `conda` is found.
    by_the_way = [p for p in active if p == Path(sys.prefix) or (p / "condabin").exists()]
    inner = sorted(read_only, key=lambda name: (name not in (".venv", "venv"), name.count("/")))
    outer = [place / ".venv" for place in home.parents[: (prefix_of(home) or "").count("/")]]
    chosen = [place for place in active if place not in by_the_way or home in place.parents]
    likely = filter(
        kinds.is_environment, [*chosen, *(home / n for n in inner), *outer, *by_the_way]
    )
    around = (place for name in sorted(named) for place in (home / name, *(home / name).parents))
    return list(dict.fromkeys([*filter(kinds.is_environment, around), *islice(likely, 1)]))


def editable_installs(environments: Sequence[Path], home: Path) -> Iterator[str]:
    """The folders elsewhere from which they import. Those of Redraft itself are not needed."""
    others = (place for place in environments if place != Path(sys.prefix))
    for file in (file for place in others for file in place.glob("lib/*/site-packages/*.pth")):
        lines = file.read_text(errors="replace").splitlines()
        folders = (Path(line) for line in lines if line.startswith("/"))
        yield from (
            str(each) for each in folders if each.is_dir() and not each.is_relative_to(home)
        )


def _links_from(program: Path) -> Iterator[Path]:
    for _ in range(40):
        yield from (program, program.parent.resolve() / program.name)
        if not program.is_symlink():
            return
        program = Path(os.path.normpath(program.parent.resolve() / program.readlink()))


def _installation_of(program: Path) -> list[Path]:
    prefix = program.parents[1] if len(program.parents) > 1 else program.parent
    if str(prefix) in ("/", "/usr", "/etc") or program.is_relative_to("/usr/lib"):
        return []  # Every sandbox has these.
    is_shared = prefix in (Path.home(), Path.home() / ".local")
    if is_shared or program.parent.name not in ("bin", "shims"):
        return [program]
    extra = ["src", "go.env", "VERSION"] if program.name == "go" else []
    if kinds.is_environment(prefix):
        extra += ["pyvenv.cfg", "ssl", *(each.name for each in prefix.glob("*-conda*"))]
    return [prefix / part for part in (*_PARTS.split(), *extra)]
