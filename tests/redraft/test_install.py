"""Redraft as users install it: from a wheel or a git URL, away from this checkout."""

import json
import os
import shutil
import subprocess
import sys
import sysconfig
import venv
import zipfile
from importlib.metadata import PathDistribution, distribution
from pathlib import Path

import pytest
from packaging.requirements import Requirement

from manual_model import respond
from support import ROOT, MockEndpoint

DEVELOPMENT = Path(sysconfig.get_path("purelib"))


def run(*command, status=0, **options):
    env = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    done = subprocess.run(list(map(str, command)), capture_output=True, env=env, **options)
    assert done.returncode == status, done.stderr.decode()[-3000:]
    return (done.stderr if status else done.stdout).decode()


def new_environment(folder):
    venv.create(folder, symlinks=True)
    return folder / "bin", Path(sysconfig.get_path("purelib", "venv", {"base": folder}))


def pip_install(programs, *arguments):
    run(sys.executable, "-m", "pip", "--python", programs / "python", "install", *arguments)


def needed_by(package, extras, found):
    for wanted in map(Requirement, package.requires or ()):
        if not wanted.marker or any(wanted.marker.evaluate({"extra": e}) for e in ("", *extras)):
            installed = distribution(wanted.name)
            assert wanted.specifier.contains(installed.version, prereleases=True), wanted
            if installed.name not in found or wanted.extras:
                found[installed.name] = installed
                needed_by(installed, wanted.extras, found)
    return found


def borrow(package, site):
    """Real files, since a symbolic link would lead out of the sandbox."""
    for file in package.files:
        if file.parts[0] != ".." and (DEVELOPMENT / file).exists():
            (site / file).parent.mkdir(parents=True, exist_ok=True)
            try:
                os.link(DEVELOPMENT / file, site / file)
            except OSError:
                shutil.copy2(DEVELOPMENT / file, site / file)


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    """Built from the source archive, as a package index's would be."""
    folder, build = tmp_path_factory.mktemp("dist"), (sys.executable, "-m", "hatchling", "build")
    run(*build, "-t", "sdist", "-d", folder, cwd=ROOT)
    shutil.unpack_archive(next(folder.glob("*.tar.gz")), folder / "source", filter="data")
    run(*build, "-t", "wheel", "-d", folder, cwd=next((folder / "source").iterdir()))
    return next(folder.glob("*.whl"))


@pytest.fixture(scope="module")
def base(tmp_path_factory, wheel):
    """The wheel and just what it requires, which is taken from this environment."""
    programs, site = new_environment(tmp_path_factory.mktemp("base"))
    pip_install(programs, "--no-index", "--no-deps", wheel)
    for package in needed_by(PathDistribution(next(site.glob("redraft-*"))), (), {}).values():
        borrow(package, site)
    return programs, site


def assert_evaluates_without_torch(programs):
    assert "No module" in run(programs / "python", "-c", "import torch", status=1)
    run(programs / "python", "-c", "from redraft import *")
    assert "--save-path" in run(programs / "redraft", "completion", "bash")
    making = "--builtin", "--tables", "iris", "--variants", 1, "--repeats", 2
    run(programs / "redraft", "synth", "tasks", *making, "--save-path", "tasks")
    agent = "--model", "rule-based", "--rounds", 3, "--save-path", "base"
    (result,) = json.loads(run(programs / "redraft", "eval", "tasks", *agent, "--json"))["results"]
    assert (result["cases"], result["failed"]) == (1, 0)
    assert result["score"] > 50
    assert Path("base/report.html").exists()
    assert "[train]" in run(programs / "redraft", "run", "tiny", status=2)


def assert_solves(programs):
    shutil.copytree(ROOT / "examples/folder", "mine")
    problem = "mine", "--run", "python bench.py", "--metric", "seconds", "--minimize"
    with MockEndpoint() as endpoint:
        endpoint.respond = respond
        agent = "--model", "teacher-large", "--base-url", endpoint.url, "--rounds", 1
        solved = json.loads(run(programs / "redraft", "solve", *problem, *agent, "--json"))
    assert "+from collections import Counter" in Path(solved["files"]["patch"]).read_text()


def assert_runs_the_tiny_recipe(programs):
    out = run(programs / "redraft", "run", "tiny", "--save-path", "tiny", "--json")
    arms = [(r["model"], r["control"], r["cases"], r["failed"]) for r in json.loads(out)["results"]]
    controls = [("tuned", control, 2, 0) for control in (None, "restart", "blind")]
    assert arms == [("base", None, 2, 0), *controls]


def test_the_wheel_holds_every_file_of_the_packages_and_nothing_else(wheel):
    homes = {package: package.name for package in ROOT.glob("[!.]*/redraft*/")}
    homes[ROOT / "configs"] = "redraft_core/configs"
    ours = {
        f"{name}/{file.relative_to(home)}"
        for home, name in homes.items()
        for file in home.rglob("*")
        if (name.endswith("configs") or (home / "py.typed").exists())
        and file.is_file()
        and "__pycache__" not in file.parts
    }
    assert {name for name in zipfile.ZipFile(wheel).namelist() if "-info/" not in name} == ours


def test_the_extra_all_holds_every_extra_for_users(base):
    package = PathDistribution(next(base[1].glob("redraft-*")))

    def names(*extras):
        wanted = [each for each in map(Requirement, package.requires) if each.marker]
        return {w.name for w in wanted for e in extras if w.marker.evaluate({"extra": e})}

    assert names("all") == names(*{*package.metadata.get_all("Provides-Extra")} - {"all", "dev"})
    assert {"torch", "vllm", "tantivy", "mcp", "ray"} <= names("all")


def test_the_base_install_evaluates_without_torch(base):
    assert_evaluates_without_torch(base[0])


def test_the_base_install_solves(base):
    assert_solves(base[0])


def test_the_wheel_runs_the_tiny_recipe(base, request):
    programs, site = base
    (extras := site / "extras.pth").write_text(str(DEVELOPMENT))
    request.addfinalizer(extras.unlink)
    where = run(programs / "python", "-c", "import redraft_train; print(redraft_train.__file__)")
    assert where.startswith(str(site))
    assert_runs_the_tiny_recipe(programs)


@pytest.mark.slow
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_pip_installs_it_with_its_dependencies(source, wheel, tmp_path, request):
    """It needs a package index, and 8 GB of disk. The git URL gives the last commit."""
    programs, _ = new_environment(tmp_path / "venv")
    request.addfinalizer(lambda: shutil.rmtree(tmp_path / "venv"))
    repository = ROOT.as_uri().replace("file://", "git+file://localhost")  # Old pips want a host.
    url = wheel.as_uri() if source == "wheel" else repository
    pinned = "--no-compile", "--constraint", ROOT / "constraints.txt"
    pip_install(programs, *pinned, f"redraft @ {url}")
    assert_evaluates_without_torch(programs)
    assert_solves(programs)
    if source == "git":
        commit = json.loads(Path("base/run.json").read_text())["commit"]
        assert commit == run("git", "rev-parse", "HEAD", cwd=ROOT)[:12]
    pip_install(programs, *pinned, f"redraft[train] @ {url}")
    assert_runs_the_tiny_recipe(programs)
