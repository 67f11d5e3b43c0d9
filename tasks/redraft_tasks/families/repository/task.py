"""A folder's task in the loop. The candidate is the patch from the start to the workspace."""

import asyncio
import re
import stat
from collections import Counter, defaultdict
from dataclasses import replace
from pathlib import Path
from statistics import median
from typing import Any

from redraft_core.base.files import checksum, write_whole
from redraft_core.chat.messages import shorten, text_tool
from redraft_core.chat.replies import Ask
from redraft_core.loop.task import BadCall, RoundRules, Task, TaskInfo
from redraft_core.store.outcomes import Calibration, Feedback, Verdict
from redraft_core.store.trajectory import Trajectory
from redraft_tasks.families.repository.brief import OWN, brief_of
from redraft_tasks.families.repository.files import kinds
from redraft_tasks.families.repository.files.git import GitError
from redraft_tasks.families.repository.files.protection import printing_of
from redraft_tasks.families.repository.grading import Grader
from redraft_tasks.families.repository.measuring import Measurer
from redraft_tasks.families.repository.prompts import PROMPTS
from redraft_tasks.families.repository.replies import make_changes
from redraft_tasks.families.repository.stored import Start
from redraft_tasks.workspace import workspace
from redraft_tasks.workspace.workspace import TOOLS, Workspace

MOST_FILES, MOST_MIB, LONGEST_LOG = 1000, 32, 3000
NOISY_RUNS = 3


def left_out_file(case_folder: Path, round_number: int) -> Path:
    return case_folder / "submissions" / f"round-{round_number}-left-out.txt"


class RepositoryTask(Task):
    def __init__(self, name: str, measurer: Measurer, start: Start) -> None:
        spec = measurer.spec
        self.measurer, self.start = measurer, start
        self.info = TaskInfo(
            name,
            "repository",
            source=name,
            checksum=checksum([spec, measurer.snapshot, start]),
            prompts=checksum([PROMPTS.checksum, workspace.PROMPTS.checksum]),
            image=measurer.resources.image,
            feedback_is_grade=not spec.holdout,
            calibration=Calibration(0, abs(spec.points(start.value, start.value + start.margin))),
        )
        editable = sorted(filter(measurer.protection.may_change, measurer.files))
        code = list(filter(kinds.is_code, editable)) or editable
        self.only_file = code[0] if len(code) == 1 else None
        self.brief = brief_of(measurer, start, editable)
        self.tools, self.submit = TOOLS, text_tool("submit", PROMPTS("submit_tool"))
        self.rules = RoundRules(suffix=".patch")

    def open(self, folder: Path, ask: Ask) -> "RepositoryEpisode":
        return RepositoryEpisode(self, folder)


class RepositoryEpisode(Workspace):
    def __init__(self, task: RepositoryTask, folder: Path) -> None:
        self._task, self._measurer, self._case_folder = task, task.measurer, folder
        self._spec, self._start = task.measurer.spec, task.start
        self._left_out: list[str] = []
        super().__init__(task.measurer.resources, folder)

    def _work_in(self, home: Path) -> None:
        super()._work_in(home)
        self._copy = self._measurer.copy_in(self._folder)
        access = self._measurer.access(self._folder)
        own = {f"{OWN}/start": self._measurer.original, f"{OWN}/submissions": self._visible}
        self._access = replace(access, read_only={**access.read_only, **own})

    def attach(self, trajectory: Trajectory, seed: int) -> None:
        self._state = trajectory
        self._grader = Grader(self._measurer, self._start, self._case_folder, trajectory.rounds)

    async def opening(self) -> None:
        await asyncio.to_thread(self._copy.restore)

    async def reset(self) -> None:
        for candidate in self._visible.iterdir():
            candidate.unlink()

    async def candidate(self, arguments: dict[str, Any]) -> str:
        return await asyncio.to_thread(self._patch)

    async def candidate_in(self, reply: str, cut_off: bool, program: str | None) -> str | None:
        if cut_off:  # Another file may have been about to follow.
            raise BadCall(PROMPTS("cut_off"))
        await asyncio.to_thread(self._copy.restore)
        made = make_changes(reply, self._folder, self._measurer.git, self._task.only_file)
        return await self.candidate({}) if made else None

    async def unsubmitted_work(self, last_words: str = "") -> str | None:
        if self._resources.settings.actions != "tools":
            return None
        try:
            patch = await self.candidate({})
        except BadCall:
            return None
        return None if patch in ("", *(ended.candidate for ended in self._state.rounds)) else patch

    async def feedback(self, round_number: int, candidate: str) -> Feedback:
        spec, start, measurer = self._spec, self._start, self._measurer
        facts: dict[str, Any] = {"left_out": kinds.some_of(self._left_out, 10), "changed": ""}
        if self._left_out:
            names = "\n".join(self._left_out).encode()
            write_whole(left_out_file(self._case_folder, round_number), names)
        if error := self._refusal(candidate):
            return Feedback(PROMPTS("feedback", error=error, log="", **facts), error=error)
        write_whole(kept := self._kept / f"round-{round_number}.patch", candidate.encode())
        self._show(kept, round_number)
        facts["changed"] = kinds.some_of(measurer.git.changes(candidate, measurer.snapshot.prefix))
        values = []
        for _ in range(NOISY_RUNS if start.is_repeated else 1):
            measured = await measurer.measure(candidate, start)
            facts["log"] = shorten(measured.log, LONGEST_LOG, head_share=0.25)
            if measured.error:
                error = f"The command {measured.error}."
                gist = re.sub(r"\d+", "", " ".join(measured.log.splitlines()[-2:]))
                text = PROMPTS("feedback", error=error, **facts)
                return Feedback(text, error=f"{error} {gist}"[:300])
            values.append(measured.values[-1])
        value = median(values)
        facts |= {"value": value, "start": start.value, "gain": spec.gain(start.value, value)}
        text = PROMPTS("feedback", error=None, metric=spec.metric, margin=start.margin, **facts)
        return Feedback(text, spec.points(start.value, value), metric=spec.metric, value=value)

    def change(self, before: str | None, after: str) -> str:
        """The lines that one patch changes and the other does not, under their files' names."""
        old, new = _changed_lines(before or ""), _changed_lines(after)
        undone = ((file, {"+": "-", "-": "+"}[line[0]] + line[1:]) for file, line in old - new)
        by_file = defaultdict(list)
        for file, line in (*undone, *new - old):
            by_file[file].append(line)
        return "\n".join("\n".join([file, *lines]) for file, lines in by_file.items())

    def start_feedback(self) -> Feedback:
        return Feedback("", 0, metric=self._spec.metric, value=self._start.value)

    async def grade_start(self) -> Verdict:
        start = self._start
        return self._grader.verdict(0, start.value if start.holdout is None else start.holdout)

    async def grade(self, round_number: int, candidate: str) -> Verdict:
        return await self._grader.grade(round_number)

    def _refusal(self, patch: str) -> str | None:
        """Why a candidate is not worth measuring."""
        prints, protection = printing_of(self._spec.metric), self._measurer.protection
        signs = Counter(line[0] for line in patch.splitlines() if prints.search(line))
        is_open = any(
            map(protection.may_change, filter(kinds.is_code, self._measurer.snapshot.measure))
        )
        if signs["+"] > signs["-"] and not is_open:
            return PROMPTS("prints_the_metric", metric=self._spec.metric)
        return None if patch else PROMPTS("no_change")

    def _patch(self) -> str:
        measurer, changes = self._measurer, self._copy.changes()
        kept, self._left_out = list[str](), []
        try:
            names = self._meant(list(changes))
            ignored = measurer.git.would_ignore(measurer.original, set(names) - measurer.files)
            for name in names:
                if name in ignored:
                    self._left_out += [name] * kinds.is_code(name)
                    continue
                is_plain = not (facts := changes[name]) or stat.S_ISREG(facts.st_mode)
                is_allowed = is_plain and measurer.protection.may_change(name)
                (kept if is_allowed else self._left_out).append(name)
            new = {name: facts.st_size for name in kept if (facts := changes[name])}
            if len(kept) > MOST_FILES or sum(new.values()) > MOST_MIB * 2**20:
                raise BadCall(PROMPTS("too_large", files=MOST_FILES, mib=MOST_MIB))
            before = measurer.original, [name for name in kept if name in measurer.files]
            return measurer.git.diff(before, (self._folder, [*new]), measurer.snapshot.prefix)
        except GitError as error:
            raise BadCall(PROMPTS("unreadable", error=str(error)[:300])) from None

    def _meant(self, names: list[str]) -> list[str]:
        """Without what running and building the project has left behind."""
        measurer, written = self._measurer, set(self._start.written)
        elsewhere = {OWN, *self._access.read_only, *measurer.snapshot.emptied}
        names = [n for n in names if not (kinds.is_within(n, elsewhere) or kinds.is_cache(n))]
        new = {name for name in names if name not in measurer.files}
        products = {name for name in new if kinds.is_binary_product(self._folder / name)}
        products |= {name for name in new if ".git" in name.split("/") or not name.isprintable()}
        products |= {name for name in written if name in new or not kinds.is_code(name)}
        return [name for name in names if name not in products]


def _changed_lines(patch: str) -> Counter[tuple[str, str]]:
    found, file, is_in_hunk = Counter[tuple[str, str]](), "", False
    for line in patch.splitlines():
        if line.startswith("diff --git "):
            file, is_in_hunk = line.rpartition(" b/")[2], False
        elif line.startswith("@@"):
            is_in_hunk = True
        elif is_in_hunk and line.startswith(("+", "-")):
            found[file, line] += 1
    return found
