"""Frontier-CS's problems: where they lie in a checkout, and how to get one."""

import re
from functools import partial
from pathlib import Path

from redraft_core import provenance
from redraft_core.errors import UsageError
from redraft_core.files import claim

SOURCE = "https://github.com/FrontierCS/Frontier-CS.git"
REVISION = "4d508c1954766e0dda0347e1f14946978ef6b761"
PROBLEMS = Path("algorithmic/problems")
_NEEDED = (f"/{PROBLEMS}/", "/algorithmic/judge/include/")
_MARK = ".git/redraft"


def problems_in(checkout: Path) -> Path:
    if not any(checkout.glob("[!.]*")):
        raise UsageError(
            f"There are no problems in {checkout}. Run `redraft download frontier-cs`, "
            "or name a checkout with --data-path."
        )
    inner = (checkout / PROBLEMS, checkout / PROBLEMS.name)
    return next(filter(Path.is_dir, inner), checkout)


def download(folder: Path, source: str = SOURCE, revision: str = REVISION) -> str:
    """Check out the problems alone, and return the checksum that git has held their files to."""
    if re.match(r"(?i)https?://[^/]*@", source):
        raise UsageError("--source must hold no login. Give that to git's credential helper.")
    git = partial(provenance.git, folder)
    with claim(folder, _MARK):
        if (folder / ".git").exists() and not (folder / _MARK).exists():
            raise UsageError(f"{folder} is another checkout. Use another --data-root.")
        (folder / ".git").mkdir(exist_ok=True)
        (folder / _MARK).touch()
        (folder / ".git" / "index.lock").unlink(missing_ok=True)  # Left by a kill.
        (folder / ".git" / "shallow.lock").unlink(missing_ok=True)
        git("init", "--quiet")
        git(
            "config",
            "remote.origin.url",
            str(Path(source).resolve()) if Path(source).exists() else source,
        )
        git("sparse-checkout", "set", "--no-cone", *_NEEDED)
        git("fetch", "--quiet", "--depth=1", "--filter=blob:none", "--", "origin", revision)
        is_first = not (folder / _MARK).read_text()
        git("checkout", "--quiet", "--detach", *(["--force"] if is_first else []), "FETCH_HEAD")
        if changed := git("status", "--porcelain", "--", str(PROBLEMS.parent)):
            raise UsageError(
                f"{folder / changed.splitlines()[0].split(maxsplit=1)[1]} differs from the "
                "revision. Undo that, or remove the folder to download it anew."
            )
        (folder / _MARK).write_text(revision)
        return git("rev-parse", f"HEAD:{PROBLEMS}")
