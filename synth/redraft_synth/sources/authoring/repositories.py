"""A teacher explores an ML repository, and writes a scripted task from it."""

import re
import shutil
from dataclasses import asdict
from pathlib import Path

import yaml

from redraft_core.base.console import notify
from redraft_core.base.errors import UsageError
from redraft_core.base.files import FORMAT, SPEC, checksum, filling
from redraft_core.base.provenance import git
from redraft_core.settings.base import expanded
from redraft_core.settings.yaml_files import read_yaml
from redraft_core.store.outcomes import Feedback
from redraft_synth.admission.checks import folder_checksum
from redraft_synth.admission.drafts import Files
from redraft_synth.admission.settings import AdmissionSettings
from redraft_synth.sources.authoring.assignment import AUTHOR, Assignment
from redraft_synth.sources.authoring.steering import Steering
from redraft_synth.sources.settings import TaskSettings
from redraft_tasks.admission import malformed, reject_if_malformed
from redraft_tasks.families.scripted.folder import ScriptedFolder
from redraft_tasks.folders.resources import TaskResources
from redraft_tasks.workspace.workspace import give_to_sandbox_user

_ADDRESS = re.compile(r"(https?|ssh|git|file)://.+|[\w.-]+@[\w.-]+:.+")
_WITH_A_KEY = re.compile(r"(?i)\s*(https?://([^/]*@|.*\?)|(\w+://)?[^/:@]*:[^/@]*@)")
"""Over HTTP even a user's name may be a token. Over SSH it is only a name."""


def refuse_a_key(place: str) -> None:
    if _WITH_A_KEY.match(place):
        raise UsageError(
            "The address in --from-repo is stored, so it may hold no key or login. Clone it "
            "yourself, and give the folder."
        )


def repository_assignments(
    place: str, steering: Steering, copies: Path, resources: TaskResources, settings: TaskSettings
) -> list[Assignment]:
    repository = Repository(place, copies)
    variants = range(settings.variants or 1)
    return [FromRepository(repository, steering, n, resources, settings) for n in variants]


class Repository:
    """A copy that stays as it is, so that a resumed teacher sees what it saw before."""

    def __init__(self, place: str, copies: Path) -> None:
        refuse_a_key(place)
        local = expanded(place)
        if not local.is_dir() and not _ADDRESS.fullmatch(place):
            raise UsageError(
                f"--from-repo takes a folder or a git address, and {place} is neither."
            )
        origin = str(local.resolve()) if local.is_dir() else place.rstrip("/")
        last = re.split("[/:]", origin)[-1].removesuffix(".git")
        self.name = re.sub(r"[^\w.-]|^\.", "_", last)[:60] or "repository"
        copy = copies / f"{self.name}-{checksum(origin)}"
        if copy.exists():
            notify(
                f"Note: using the earlier copy in {copy}. For newer files, use another --save-path."
            )
        else:
            with filling(copy) as work:
                is_git = not local.is_dir() or any((local / n).exists() for n in (".git", "HEAD"))
                files = work / "files"
                commit = _clone(origin, files) if is_git else _copy(local, files, copies)
                (work / "commit").write_text(commit)
                give_to_sandbox_user(files)
        self.files, self.commit = copy / "files", (copy / "commit").read_text()
        self.credit = f"{self.name if local.is_dir() else origin} at {self.commit[:12]}"


def _clone(origin: str, target: Path) -> str:
    git(target.parent, "clone", "--quiet", "--depth=1", "--no-local", "--", origin, target.name)
    if not any(target.glob("[!.]*")):
        raise UsageError(
            f"{origin} has no committed files. Commit the files that the teacher should see."
        )
    if Path(origin, ".git").exists():
        notify("Note: the teacher sees the last commit, without untracked or changed files.")
    commit = git(target, "rev-parse", "HEAD")
    shutil.rmtree(target / ".git")
    return commit


def _copy(folder: Path, target: Path, copies: Path) -> str:
    """Without hidden files, which is where keys are kept, or the output if that lies inside."""
    output = copies.resolve().parent

    def left_out(parent: str, names: list[str]) -> list[str]:
        return [n for n in names if n.startswith(".") or Path(parent, n).resolve() == output]

    shutil.copytree(folder, target, symlinks=True, ignore=left_out)
    return folder_checksum(target)


class FromRepository(Assignment):
    def __init__(
        self,
        repository: Repository,
        steering: Steering,
        variant: int,
        resources: TaskResources,
        settings: AdmissionSettings,
    ) -> None:
        name, wishes = f"{variant:03}-{repository.name}", asdict(steering)
        name += f"-{checksum(wishes)[:8]}" if steering else ""
        super().__init__(name, repository.name, resources, settings)
        self.info.checksum, self._credit = repository.commit, repository.credit
        self.shown = {"repo": repository.files}
        self._set_brief("from_repository", variant=variant)
        self._steering = steering
        if steering:
            self.brief = AUTHOR("steering", brief=self.brief, **wishes)
            self.info.prompts = checksum([self.info.prompts, self.brief])

    async def complete(self, written: dict[str, Path]) -> Files:
        if SPEC not in written:
            raise malformed(f"There is no {SPEC}.")
        with reject_if_malformed():
            values = read_yaml(written[SPEC])
        ours = {"format": FORMAT, "source": self.info.source, "credit": self._credit}
        return {**written, SPEC: yaml.safe_dump(ours | values | ours, sort_keys=False)}

    async def judge(self, folder: Path) -> Feedback:
        if self._steering.metric:
            with reject_if_malformed():
                task = ScriptedFolder(folder)
            spec = task.spec
            self._steering.check(spec.metric, spec.best < spec.worst, task.description)
        return await super().judge(folder)
