import os
import signal
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from unittest import mock

import psutil
import pytest
from hypothesis import settings

import apptainer_image as images
from docker_engine import StandInEngine
from redraft_core.base.allocator import rare_garbage_collection
from redraft_core.sandbox.choice import make_sandbox
from redraft_graders.cpp.judge import Judge
from support import ROOT, STAND_INS, MockEndpoint

_OURS = ("REDRAFT_", "DOCKER_", "MLE_", "AREX_", "SERPER_", "JINA_", "SEARXNG_", "HF_TOKEN")
_OURS += ("MODEL_API_KEY", "JUDGE_API_KEY", "BFCL_", "TAU2_", "SERPAPI_", "OPENML_")
_OURS += ("ACEBENCH", "TOOLSANDBOX", "VITABENCH")
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # Or each command would compile Redraft anew.
os.environ.setdefault("OMP_NUM_THREADS", "1")  # Tests run side by side, and idle threads spin.
settings.register_profile("seeded", derandomize=True, database=None, deadline=None)
settings.load_profile("seeded")
# A shell starts background jobs with Ctrl-C ignored, which the commands under test would inherit.
signal.signal(signal.SIGINT, signal.default_int_handler)


# Workers take whole files in order, so a long one at the end would leave a core idle.
_LONGEST = """
    install recipes orpo faults unfinished formats scorers server ranks synthesis ray keys admission
    sft reflex briefs mcp commands sandbox judges judge outages page research coding
"""
_PLACES = {f"test_{name}": place for place, name in enumerate(_LONGEST.split())}


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    with rare_garbage_collection():
        return (yield)


def pytest_collection_modifyitems(items):
    items.sort(key=lambda item: _PLACES.get(item.path.stem, len(_PLACES)))
    for item in items:
        if item.get_closest_marker("slow"):
            item.add_marker(pytest.mark.timeout(3600))


@pytest.hookimpl(wrapper=True)
def pytest_timeout_set_timer():
    """Kills the processes of a test that runs out of time, since its clean-up may wait for them."""
    began, is_set = time.time(), (yield)
    fail = signal.getsignal(signal.SIGALRM)

    def kill_and_fail(number, frame):
        signal.alarm(60)  # An event loop can swallow the failure, and a clean-up can hang too.
        for child in psutil.Process().children(recursive=True):
            with suppress(psutil.Error):
                if child.create_time() > began - 2:  # It is known only to the second.
                    child.kill()
        fail(number, frame)

    signal.signal(signal.SIGALRM, kill_and_fail)
    return is_set


@pytest.fixture(scope="session", autouse=True)
def _test_cache(tmp_path_factory):
    """All workers share it, so that programs are compiled and models are built only once."""
    home = tmp_path_factory.getbasetemp()
    cache = (home.parent if "PYTEST_XDIST_WORKER" in os.environ else home) / "cache"
    cache.mkdir(exist_ok=True)
    os.environ["XDG_CACHE_HOME"] = str(cache)


@pytest.fixture
def empty_cache(tmp_path_factory, monkeypatch):
    """For a test that damages or searches the cache, or that must not find its work done."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("own-cache")))


@pytest.fixture
def tmp_path(tmp_path, request):
    if "apptainer" in request.node.nodeid:
        with images.open_folder() as folder:
            yield folder
    else:
        yield tmp_path


@pytest.fixture(autouse=True)
def _own_folder_and_environment(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in os.environ:
        if name.startswith((*_OURS, "COLUMNS")) or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.setenv("DOCKER_HOST", f"unix://{tmp_path}/no-engine")
    with mock.patch.dict(os.environ):  # Or later tests inherit what libraries set.
        yield


@pytest.fixture
def endpoint():
    with MockEndpoint() as server:
        yield server


@pytest.fixture
def engine(monkeypatch):
    # Not in tmp_path, which can be too long for a socket's name.
    with tempfile.TemporaryDirectory() as folder, StandInEngine(Path(folder, "socket")) as server:
        monkeypatch.setenv("DOCKER_HOST", server.url)
        yield server


@pytest.fixture(scope="session")
def apptainer_image():
    with images.open_folder() as folder:
        yield os.environ.get("TEST_APPTAINER_IMAGE") or images.build_image(folder / "image")


@pytest.fixture
def apptainer(request, tmp_path, monkeypatch):
    if reason := images.why_not_apptainer():
        pytest.skip(reason)
    if not (
        os.environ.get("TEST_APPTAINER_IMAGE") or request.path.name in images.SMALL_IMAGE_SERVES
    ):
        pytest.skip("TEST_APPTAINER_IMAGE names no image with g++")
    monkeypatch.setenv("PATH", f"{os.environ['PATH']}:{Path(images.find_apptainer()).parent}")
    (tmp_path / "redraft-ml").symlink_to(request.getfixturevalue("apptainer_image"))
    if os.geteuid() == 0:  # An ordinary user's containers can enter that user's private folders.
        if request.path.is_relative_to(ROOT / "tests/redraft"):
            pytest.skip("root's command line makes folders that are closed to the user `nobody`")
        monkeypatch.setattr(tempfile, "mkdtemp", images.open_mkdtemp)
        monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


@pytest.fixture(params=["bubblewrap", "docker-stand-in", "docker", "apptainer"])
def backend(request, monkeypatch):
    """Each confining sandbox. TEST_DOCKER_HOST names a real engine that has the default image."""
    if request.param == "docker-stand-in":
        request.getfixturevalue("engine")
    elif request.param == "apptainer":
        request.getfixturevalue("apptainer")
    elif request.param == "docker":
        if not (host := os.environ.get("TEST_DOCKER_HOST")):
            pytest.skip("TEST_DOCKER_HOST names no engine")
        monkeypatch.setenv("DOCKER_HOST", host)
    return request.param.removesuffix("-stand-in")


@pytest.fixture
def mlebench(monkeypatch):
    monkeypatch.setenv("MLE_BENCH", str(STAND_INS / "mle_bench"))
    monkeypatch.setenv("PATH", "/usr/bin:/bin")  # Away from any real one.


@pytest.fixture
def web():
    with MockEndpoint() as server:
        yield server


@pytest.fixture
async def judge():
    judge = Judge(make_sandbox("bubblewrap"))
    await judge.toolchain.prepare()
    return judge
