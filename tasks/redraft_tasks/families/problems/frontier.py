"""The track frontier-cs: where its problems lie in a checkout, and how to get one."""

import re
import shutil
from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any

from redraft_core.base import provenance
from redraft_core.base.errors import UsageError
from redraft_core.base.files import checksum, claim, filling, read_text
from redraft_core.store.run import MANIFEST, read_manifest
from redraft_graders.cpp.problem import STATEMENT
from redraft_tasks.family import PROBLEM, PublishedScore, Track, TrackSpec
from redraft_tasks.folders.finding import folder_track
from redraft_tasks.reports import FamilyReport, RunView, describe_coding_run
from redraft_tasks.selection import TrackSettings

FRONTIER_CS = "frontier-cs"
SOURCE = "https://github.com/FrontierCS/Frontier-CS.git"
REVISION, SIZE = "ac4765dc05dee02d54b9f880d56f25df26aef120", 188
FIRST_REVISION = "4d508c1954766e0dda0347e1f14946978ef6b761"
"""The first release's, with 156 problems and few of their tests."""
PROBLEMS = Path("algorithmic/problems")
_NEEDED = (f"/{PROBLEMS}/", "/algorithmic/judge/include/")
_MARK = ".git/redraft"
"""A file that tells our download from other checkouts. It is empty until the download is whole."""
_EARLIER = ".earlier"
_ALWAYS_BROKEN = {
    "11": "the official judge scores no right path, though Redraft does",
    "22": "any valid answer earns full marks here, and none officially",
    "64": "the checker fails on every test",
}
_BROKEN = {
    REVISION: _ALWAYS_BROKEN
    | {
        "23": "6 of the 22 tests accept any output",
        "61": "the checker wants another output than the statement does",
        "145": "the checker times out on many valid answers",
        "210": "the checker fails on 6 of the 10 tests",
    },
    FIRST_REVISION: _ALWAYS_BROKEN
    | {
        "23": "every test accepts any output",
        "61": "the checker divides by an answer that is often 0",
    },
}


class FrontierCs(TrackSpec):
    family = PROBLEM

    def load(self, data: Path, settings: TrackSettings, runs: Path | None) -> Track:
        if runs and not settings.data_path:
            data = checkout_for(data, _revision_begun_on(runs))
        return folder_track(problems_in(data), settings, spec=self)

    def download_plan(
        self, settings: TrackSettings, source: str | None, revision: str | None
    ) -> dict[str, Any]:
        if source and re.match(r"(?i)https?://.*\?", source):
            raise UsageError(
                "git stores --source, so it may hold no query. Remove the part from `?` on."
            )
        return {"source": source or SOURCE, "revision": revision or REVISION}

    def download(self, plan: Mapping[str, Any], source: str | None, force: bool) -> dict[str, Any]:
        return {"checksum": download(plan["path"], plan["source"], plan["revision"])}

    def benchmark_items(self, data: Path) -> Iterator[tuple[str, str, str]]:
        for file in sorted(problems_in(data).glob(f"*/{STATEMENT}")):
            text = read_text(file).strip()
            yield file.parent.name, f"problem-{checksum(text)}", text

    def amend_report(self, run: RunView, report: FamilyReport) -> None:
        if not self.describe(run):
            problems = f"the {SIZE} problems of commit {REVISION[:7]}"
            report.warnings.append(f"not {problems}, so no published figure applies")

    def describe(self, run: RunView) -> list[str]:
        revisions = {task.revision for task in run.tasks} - {None, "unknown"}
        if len(run.tasks) != SIZE and not all(is_at(each, REVISION) for each in revisions):
            return []
        return describe_coding_run(run, SIZE if revisions else None)


SPEC = FrontierCs(
    FRONTIER_CS,
    "Open-ended C++ problems, scored by their own checkers.",
    is_benchmark=True,
    fetched="with --all",
    published=PublishedScore(
        70.7, "188 problems, from its authors' copy, 5 h each, an unreleased scaffold", 2
    ),
)


def revision_of(problems: Path) -> str | None:
    """None if that folder is not part of a checkout."""
    is_checkout = problems.match(str(PROBLEMS))
    return (provenance.commit_of(problems.parents[1]) or "unknown") if is_checkout else None


def _revision_begun_on(runs: Path) -> str | None:
    levels = "", f"{FRONTIER_CS}/", "[!.]*/", f"[!.]*/{FRONTIER_CS}/"  # By model, then by track.
    files = (file for level in levels for file in sorted(runs.glob(level + MANIFEST)))
    tasks = (task for file in files for task in read_manifest(file.parent).tasks)
    return next((task.revision for task in tasks if task.track == FRONTIER_CS), None)


def is_at(revision: str | None, commit: str) -> bool:
    """`revision` is as a run records it: the start of a commit, marked if files were changed."""
    return bool(revision and commit.startswith(revision.removesuffix("-dirty")))


def broken_at(revision: str | None) -> dict[str, str]:
    """The problems that are known to be scored wrongly, each with its fault."""
    return next((found for commit, found in _BROKEN.items() if is_at(revision, commit)), {})


def checkout_for(folder: Path, revision: str | None) -> Path:
    """Within the download in `folder`, the data of a run at `revision`, or of a new run."""
    mark = folder / _MARK
    if not mark.exists():
        return folder
    if kept := [each for each in folder.glob(f"{_EARLIER}/*") if each.name == revision]:
        return kept[0]
    if not (marked := mark.read_text()):
        raise UsageError(
            f"The download in {folder} did not finish. Repeat the `redraft download` command that "
            "began it."
        )
    if not revision and marked == FIRST_REVISION:  # The first release marked it with its commit.
        raise UsageError(
            f"{folder} has the 156 problems of an earlier release, and the track has {SIZE}. "
            "Run `redraft download frontier-cs`, which keeps them for the runs that have begun."
        )
    if is_at(revision, FIRST_REVISION) and not is_at(provenance.commit_of(folder), FIRST_REVISION):
        raise UsageError(
            f"This run began on the problems at {revision}, which {folder} lacks. Run `redraft "
            f"download frontier-cs --revision {FIRST_REVISION}`."
        )
    return folder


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
        origin = str(Path(source).resolve()) if Path(source).exists() else source
        git("config", "remote.origin.url", origin)
        git("sparse-checkout", "set", "--no-cone", *_NEEDED)
        git("fetch", "--quiet", "--depth=1", "--filter=blob:none", "--", "origin", revision)
        is_whole = bool((folder / _MARK).read_text())
        if is_whole and git("rev-parse", "HEAD") != git("rev-parse", "FETCH_HEAD^{commit}"):
            _keep_copy(folder)
            (folder / _MARK).write_text("")
            is_whole = False
        git("checkout", "--quiet", "--detach", *([] if is_whole else ["--force"]), "FETCH_HEAD")
        if changed := git("status", "--porcelain", "--", str(PROBLEMS.parent)):
            raise UsageError(
                f"{folder / changed.splitlines()[0].split(maxsplit=1)[1]} differs from the "
                "revision. Undo that, or remove the folder to download it anew."
            )
        (folder / _MARK).write_text(tree := git("rev-parse", f"HEAD:{PROBLEMS}"))
        return tree


def _keep_copy(checkout: Path) -> None:
    """Keep a copy of the checkout, for the runs that began on its revision."""
    kept = checkout / _EARLIER / str(provenance.commit_of(checkout))
    if not kept.exists():
        with filling(kept) as copy:
            others = shutil.ignore_patterns(_EARLIER)
            shutil.copytree(checkout, copy, symlinks=True, ignore=others, dirs_exist_ok=True)
