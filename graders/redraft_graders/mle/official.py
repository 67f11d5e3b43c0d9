"""Calls the official `mlebench` in a subprocess. Metrics and medals are its own, never ours."""

import asyncio
import os
import shutil
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct

from redraft_core.base.errors import Failure, UsageError
from redraft_core.base.files import write_whole
from redraft_core.base.provenance import commit_of
from redraft_core.base.rows import InvalidTable
from redraft_core.sandbox.scratch import Scratch
from redraft_core.store.outcomes import Verdict
from redraft_graders.mle import MEDALS
from redraft_graders.mle.submission import tidy

VARIABLE = "MLE_BENCH"
_BRIDGE = Path(__file__).with_name("bridge.py")
_SET_UP = (
    f"Set {VARIABLE} to your clone of mle-bench, with `pip install -e .` done in its `.venv`, "
    "or to the Python that has it installed."
)


class Competition(Struct, frozen=True):
    id: str
    metric: str
    is_lower_better: bool | None
    is_prepared: bool
    public: str
    answers: str
    sample: str
    leaderboard: str


class Mlebench:
    def __init__(self, data: Path) -> None:
        self.data = data.resolve()
        if not (named := os.environ.get(VARIABLE)):
            raise UsageError(f"MLE-bench is graded by the official `mlebench`. {_SET_UP}")
        place = Path(named).expanduser().absolute()
        if not place.exists():
            raise UsageError(f"{VARIABLE} is {place}, which does not exist. {_SET_UP}")
        self._python = _find_python(place)
        self._env = dict(os.environ)
        self.revision = commit_of(place) if place.is_dir() else None
        if (place / "mlebench").is_dir():
            self._env["PYTHONPATH"] = str(place)

    async def describe(self, names: Sequence[str]) -> list[Competition]:
        try:
            found = msgspec.convert(await self._ask("describe", *names), list[Competition])
        except Failure as failure:
            raise UsageError(f"{self._python} cannot run {failure.detail}. {_SET_UP}") from None
        if unknown := set(names) - {competition.id for competition in found}:
            raise UsageError(f"mlebench knows no competition '{min(unknown)}'.")
        for competition in found:
            if competition.is_lower_better is None:
                raise UsageError(
                    f"{competition.leaderboard} holds no scores, so medals are unknown. "
                    "In the clone, run `git lfs fetch --all` and `git lfs pull`."
                )
        return found

    async def prepared(self, names: Sequence[str]) -> list[Competition]:
        found = await self.describe(names)
        if missing := [competition.id for competition in found if not self.is_ready(competition)]:
            raise UsageError(
                f"Not prepared in {self.data}: {', '.join(missing)}. Run `redraft download "
                "mle-lite`, name mlebench's folder with --data-path, or pick others with --tasks."
            )
        return found

    async def prepare(self, name: str) -> None:
        # To mlebench, data whose checksums it has refused still looks prepared.
        write_whole(self._unverified(name), b"")
        await self._ask("prepare", name, shows_progress=True)
        self._unverified(name).unlink()

    def is_ready(self, competition: Competition) -> bool:
        return competition.is_prepared and not self._unverified(competition.id).exists()

    def _unverified(self, name: str) -> Path:
        return self.data / name / ".unverified"

    async def grade(self, competition: Competition, submission: Path) -> Verdict:
        """100 for any medal, and otherwise 0."""
        async with Scratch() as scratch:
            tidied = scratch / "submission.csv"
            try:
                defect = await asyncio.to_thread(tidy, submission, Path(competition.sample), tidied)
            except InvalidTable as invalid:
                return _invalid(str(invalid))
            answer = await self._ask("grade", competition.id, str(tidied))
        if "reason" in answer:
            reason = " ".join(answer["reason"].split())[:400].rstrip(".")
            return _invalid(f"{defect} ({reason})" if defect else reason)
        report = answer["report"]
        details = {
            "medal": next((medal for medal in MEDALS if report[f"{medal}_medal"]), None),
            "above_median": report["above_median"],
            "is_lower_better": report["is_lower_better"],
            "thresholds": {rank: report[f"{rank}_threshold"] for rank in (*MEDALS, "median")},
        }
        metric = f"{competition.id}: {competition.metric}"
        return Verdict("ok", 100.0 * report["any_medal"], metric, report["score"], None, details)

    async def _ask(self, action: str, *arguments: str, shows_progress: bool = False) -> Any:
        # In a scratch folder, because importing mlebench leaves a cache in the working one.
        with Scratch() as scratch:
            log = scratch / "log"
            with log.open("wb") as file:
                child = await asyncio.create_subprocess_exec(
                    *map(str, (self._python, "-P", _BRIDGE, action, self.data, *arguments)),
                    cwd=scratch,
                    env=self._env,
                    stdin=asyncio.subprocess.DEVNULL,
                    stdout=2 if shows_progress else file,
                    stderr=2 if shows_progress else file,
                    start_new_session=not shows_progress,
                )
            try:
                status = await child.wait()
            finally:
                with suppress(ProcessLookupError):
                    child.kill()
                await child.wait()
            if status:
                last_line = log.read_text(errors="replace").strip().rpartition("\n")[2]
                raise Failure("judge", f"mlebench: {last_line[:400] or f'exit status {status}'}")
            return msgspec.json.decode((scratch / "answer.json").read_bytes())


def _find_python(place: Path) -> Path:
    if place.is_file():
        return place.with_name("python") if place.name == "mlebench" else place
    found = [place / environment / "bin" / "python" for environment in (".venv", "venv", ".")]
    if command := shutil.which("mlebench"):
        found.append(Path(command).with_name("python"))
    return next(filter(Path.exists, found), Path(sys.executable))


def _invalid(reason: str) -> Verdict:
    return Verdict("invalid_submission", 0.0, message=f"Invalid submission: {reason}.")
