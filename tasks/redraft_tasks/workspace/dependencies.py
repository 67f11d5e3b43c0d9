"""The packages and pretrained models that commands can use, staged so as to need no network."""

import importlib.metadata
import subprocess
import sys
from pathlib import Path

from msgspec import Struct

from redraft_core.base.console import notify
from redraft_core.base.errors import Failure, UsageError, require_extra
from redraft_core.base.files import FORMAT, checksum, filling, read_json, write_json
from redraft_core.sandbox.base import Access, Limits, Sandbox
from redraft_core.sandbox.choice import make_sandbox
from redraft_core.sandbox.commands import run, shell
from redraft_core.store.checkpoint import hub_refusal
from redraft_tasks.workspace.settings import CodingSettings

CONTENTS = "contents.json"
_OTHER_FRAMEWORKS = ["*.h5", "*.msgpack", "*.ot", "*.onnx", "*.tflite", "onnx/*", "openvino/*"]
_PICKLES = ["*.bin", "*.pt", "*.pth"]


class Contents(Struct, kw_only=True):
    format: int = FORMAT
    packages: dict[str, str]
    """Each package's version, including those of dependencies."""
    models: dict[str, str]
    """Each model's commit."""


def staging_folder(settings: CodingSettings) -> Path | None:
    if not (settings.packages or settings.pretrained):
        return None
    python = settings.image if _has_image(settings) else sys.version_info[:2]
    name = checksum([settings.packages, settings.pretrained, python])
    return (settings.data_root / "supplies" / name).absolute()


def staging_checksum(folder: Path) -> str:
    if not folder.exists():
        raise UsageError(
            "These packages and pretrained models have not been downloaded for this sandbox. Where "
            "there is a network, run `redraft download` with --recipe, or with --set for the same "
            "packages, pretrained, backend, image and data_root."
        )
    return checksum(read_json(folder / CONTENTS, Contents))


async def stage_dependencies(settings: CodingSettings, folder: Path) -> None:
    if folder.exists():
        return
    with filling(folder) as partial:
        packages = await _install(settings, partial / "packages") if settings.packages else {}
        models = {name: _fetch(name, partial / "models") for name in settings.pretrained}
        write_json(partial / CONTENTS, Contents(packages=packages, models=models))
        for path in (partial, *partial.rglob("*")):
            if not path.is_symlink():  # The sandbox may run as another user.
                path.chmod(path.stat().st_mode | (0o555 if path.is_dir() else 0o444))


def _has_image(settings: CodingSettings) -> bool:
    return settings.backend in ("docker", "apptainer")


async def _install(settings: CodingSettings, folder: Path) -> dict[str, str]:
    notify(f"Fetching {', '.join(settings.packages)}.")
    # Only wheels, so that no package's code runs outside the sandbox.
    options = ["--quiet", "--only-binary=:all:", f"--target={folder}"]
    if _has_image(settings):
        sandbox, version = make_sandbox(settings.backend, settings.image), bytearray()
        argv = [sandbox.python, "-c", "import platform; print(platform.python_version())"]
        await run(sandbox, shell('exec "$@"', *argv), Limits(), Access(), version.extend)
        options.append(f"--python-version={version.decode().strip()}")
    pip = [sys.executable, "-m", "pip", "--disable-pip-version-check", "install"]
    if subprocess.run([*pip, *options, *settings.packages], stdout=sys.stderr).returncode:
        raise Failure("download", "pip says why above. Each package needs a wheel.")
    found = importlib.metadata.distributions(path=[str(folder)])
    versions = dict(sorted((each.name, each.version) for each in found))
    if "torch" in versions:
        notify(
            f"Warning: these bring torch {versions['torch']}, which replaces the sandbox's own. If "
            "the GPUs' driver is too old for it, add torch==VERSION to the packages."
        )
    return versions


def _fetch(name: str, cache: Path) -> str:
    require_extra("train", "Pretrained models", "huggingface_hub")
    from huggingface_hub import snapshot_download

    notify(f"Fetching {name}.")
    try:
        for unwanted in (_OTHER_FRAMEWORKS + _PICKLES, _OTHER_FRAMEWORKS):
            folder = Path(snapshot_download(name, cache_dir=cache, ignore_patterns=unwanted))
            if any(folder.rglob("*.safetensors")):
                break
    except Exception as error:
        raise hub_refusal(name, error) from None
    return folder.name


_COMMON = "numpy", "pandas", "scipy", "scikit-learn", "xgboost", "lightgbm", "catboost", "torch"
_PRINT_VERSIONS = """
import contextlib, importlib.metadata, sys
print("Python %d.%d" % sys.version_info[:2], end="")
for name in sys.argv[1:]:
    for build in name, name + "-cpu":
        with contextlib.suppress(ImportError):
            print(",", name, ".".join(importlib.metadata.version(build).split(".")[:2]), end="")
            break
"""


async def installed_packages(sandbox: Sandbox, supplies: Path | None = None) -> str:
    """Which common packages the sandbox has, for the brief. An agent cannot guess that."""
    output = bytearray()
    command = shell('exec "$@"', sandbox.python, "-c", _PRINT_VERSIONS, *_COMMON)
    await run(sandbox, command, Limits(), Access(supplies=supplies), output.extend)
    return output.decode(errors="replace") or "no Python"
