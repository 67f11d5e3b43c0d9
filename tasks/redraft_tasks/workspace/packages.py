"""Which of the usual Python packages a sandbox has, since an agent cannot guess that."""

from pathlib import Path

from redraft_core.sandbox.base import Access, Limits, Sandbox
from redraft_core.sandbox.commands import run, shell

_USUAL = "numpy", "pandas", "scipy", "scikit-learn", "xgboost", "lightgbm", "catboost", "torch"
_LIST_THEM = """
import contextlib, importlib.metadata, sys
print("Python %d.%d" % sys.version_info[:2], end="")
for name in sys.argv[1:]:
    with contextlib.suppress(ImportError):
        print(",", name, ".".join(importlib.metadata.version(name).split(".")[:2]), end="")
"""


async def installed_packages(sandbox: Sandbox, supplies: Path | None = None) -> str:
    said = bytearray()
    command = shell('exec "$@"', sandbox.python, "-c", _LIST_THEM, *_USUAL)
    await run(sandbox, command, Limits(), Access(supplies=supplies), said.extend)
    return said.decode(errors="replace") or "no Python"
