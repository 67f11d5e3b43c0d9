"""The viewer's list of cases and rows, and a file for each, which it loads on demand.

The files are scripts, since a page that was opened from a disk may load nothing else.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, Literal

import msgspec
from msgspec import Struct

from redraft_core.base.console import counted, progress
from redraft_core.base.errors import UsageError
from redraft_core.base.files import (
    PRIVATE,
    checksum,
    checksum_files,
    mark_private,
    unmark_private,
    write_whole,
)
from redraft_core.chat.messages import Message, shorten
from redraft_core.chat.roles import JUDGE
from redraft_core.store.dataset import SPLITS, Row, json_lines, parse_row, read_card
from redraft_core.store.events import Window
from redraft_core.store.record import EVENTS, replay
from redraft_core.store.run import Case, Result
from redraft_core.store.spent import total
from redraft_eval.analysis.arms import Arm
from redraft_eval.analysis.gains import ScoreHistory

FOLDER = "transcripts"
LONGEST_INPUT = 20_000
"""In characters, for the messages that a model was given. Its replies are never shortened."""
Shown = Literal["public", "all", "none"]
_CODE_VERSION = checksum_files([Path(__file__)])
Object = dict[str, Any]


class Entry(Struct, omit_defaults=True):
    group: str
    name: str
    facts: str
    marks: list[str]
    """The tags that the viewer filters by."""
    score: float | None = None
    file: str | None = None
    withheld: Literal["private", "none"] | None = None


class _Origin(Struct, frozen=True):
    task: str = ""


class _Labels(Struct):
    """What `synth dataset` adds to a row. A row that a user has added lacks it."""

    reasons: list[str] = []
    origin: _Origin = _Origin()


class Transcripts:
    """A file's name is a checksum of its source, so only changed ones are written again."""

    def __init__(self, home: Path, shown: Shown) -> None:
        self._folder, self._shown = home / FOLDER, shown
        if self._folder.is_symlink():  # In a copied run, it could point anywhere.
            raise UsageError(
                f"{self._folder} is a link. Remove it, or write elsewhere with `redraft report RUN "
                "--save-path FOLDER`."
            )
        self._holds_private = False
        self.entries: list[Entry] = []

    def add_runs(self, arms: Sequence[Arm]) -> None:
        with progress("Transcripts", None) as advance:
            for arm in arms:
                for case, result in arm.every_case.items():
                    if (record := case.folder / EVENTS).exists():
                        origin = _stamp(record), result
                        make = partial(_case, case, result, arm.control)
                        self._add(
                            _case_entry(arm, case, result), origin, make, arm.manifest.is_private
                        )
                        advance()

    def add_dataset(self, dataset: Path, meanings: Mapping[str, str]) -> None:
        """`meanings` explains each reason for a turn's weight."""
        card, is_private = read_card(dataset), (dataset / PRIVATE).exists()
        star = "*" * bool(card and card.stand_in)
        with progress("Rows", None) as advance:
            for path in filter(Path.is_file, (dataset / f"{split}.jsonl" for split in SPLITS)):
                for number, (place, raw) in enumerate(json_lines(path), 1):
                    row = parse_row(raw, place)
                    replies = [n for n, m in enumerate(row.messages) if m.role == "assistant"]
                    ours = _labels(raw, place) if card else _Labels()
                    reasons = dict(zip(replies, ours.reasons, strict=False))
                    entry = Entry(
                        f"{dataset}{star} · {path.stem}",
                        f"row {number}" + f" · {ours.origin.task}" * bool(ours.origin.task),
                        f"left out: {row.left_out}"
                        if row.left_out
                        else f"loss on {len(row.supervised)} of {counted(len(replies), 'reply')}",
                        sorted({reason.partition(":")[0] for reason in reasons.values()}),
                    )
                    make = partial(_row, row, reasons, meanings)
                    self._add(entry, (_stamp(path), number), make, is_private)
                    advance()

    def remove_others(self) -> None:
        """Removes the files that earlier reports left, including any private ones."""
        kept = {entry.file for entry in self.entries}
        for path in self._folder.glob("*.js"):
            if re.fullmatch(r"[0-9a-f]{16}", path.stem) and path.stem not in kept:
                path.unlink()
        if not self._holds_private:
            unmark_private(self._folder)

    def _add(
        self, entry: Entry, origin: object, make: Callable[[], Object], is_private: bool
    ) -> None:
        self.entries.append(entry)
        if self._shown == "none" or (is_private and self._shown != "all"):
            entry.withheld = "none" if self._shown == "none" else "private"
            return
        if is_private and not self._holds_private:
            self._holds_private = True
            self._folder.mkdir(parents=True, exist_ok=True)
            mark_private(self._folder)
        entry.file = checksum([_CODE_VERSION, origin])
        path = self._folder / f"{entry.file}.js"
        if not (path.exists() and path.stat().st_size):  # A power cut can leave one empty.
            write_whole(
                path, b"showTranscript(%s)" % msgspec.json.encode(make() | {"file": entry.file})
            )


def _labels(raw: Object, place: str) -> _Labels:
    try:
        return msgspec.convert({k: value for k, value in raw.items() if value is not None}, _Labels)
    except msgspec.ValidationError as error:
        raise UsageError(f"{place}: {error}.") from None


def _stamp(path: Path) -> tuple[bytes, int, int]:
    status = path.stat()
    return bytes(path.resolve()), status.st_size, status.st_mtime_ns


def _case_entry(arm: Arm, case: Case, result: Result | None) -> Entry:
    name = case.task.id + f" · seed {case.seed}" * (arm.settings.seeds > 1)
    name += f" · budget {case.budget}" * arm.settings.independent_budgets
    group = f"{arm.starred_label} · {arm.track}"
    if result is None:
        return Entry(group, name, "unfinished", ["unfinished"])
    # A failure's message may quote a private task.
    ending = result.ending.replace("_", " ") if result.status == "done" else "failed"
    budget = case.budget if arm.settings.independent_budgets else arm.budget
    history, tokens = ScoreHistory.of(result, budget, arm.is_tree), total(result.spent).tokens
    marks = {
        f"ended: {ending}": True,
        "gained after round 1": history.selected[-1] > history.selected[0],
        "had a regression": bool(history.regressions),
        "best candidate not selected": history.selection_gap > 0,
        "no valid candidate": not any(ended.grade for ended in result.rounds),
    }
    facts = f"{len(result.rounds)} of {counted(case.budget, 'round')}"
    facts += f" · {tokens:,} tokens" if tokens else ""
    facts += " · failed" * (result.status == "failed")
    score = result.score(budget) if case.task.is_scored else None
    return Entry(group, name, facts, [mark for mark, holds in marks.items() if holds], score)


def _case(case: Case, result: Result | None, control: str | None) -> Object:
    state, turns, asides = replay(case.folder)[0], defaultdict(list), defaultdict(list)
    for number, call in state.calls:
        if call.request and not call.unused and call.role != JUDGE:  # The judge saw the answer.
            asides[number].append(_turn(call.reply.message) | {"role": call.role, "aside": True})
    inheriting = {id(b.own.contexts[0]) for b in state.branches.values() if b.parent}
    # Results that come after a round's end belong to its branch, and not to the next round.
    owners = {id(each): n for n, branch in state.branches.items() for each in branch.own.contexts}
    for count, context in enumerate(state.contexts):
        is_new = bool(count) and id(context) not in inheriting
        for at, turn in enumerate(context):
            flags = {"new context": is_new and not at, "cut off": turn.cut_off}
            flags["not acted on"] = turn.malformed
            is_repeat = is_new and at < 2
            shown = {"flags": [flag for flag, holds in flags.items() if holds], "aside": is_repeat}
            turns[owners.get(id(context), turn.round_number)].append(_turn(turn.message) | shown)
    graded = result.rounds if result and case.task.is_scored else []
    rounds: list[Object] = [
        {"turns": [*turns[n], *asides[n]]} for n in range(1, max([1, *turns, *asides]) + 1)
    ]
    for number, ended in state.measured().items():
        shown, feedback = rounds[number - 1], shorten(ended.feedback.text, LONGEST_INPUT)
        shown |= {"candidate": ended.candidate, "feedback": feedback, "rank": ended.feedback.rank}
    for number, branch in state.branches.items():
        rounds[number - 1]["parent"] = branch.parent
    for shown, each in zip(rounds, graded, strict=False):
        shown["grade"] = each.grade and each.grade.score
    return {
        "rounds": rounds,
        "selected": state.selected,
        "lessons": state.lessons,
        "failure": result.ending if result and result.status == "failed" else None,
        "note": _note(case, state.opened.window, control),
    }


def _note(case: Case, window: Window | None, control: str | None) -> str:
    is_shown = case.task.feedback_is_grade
    note = "The feedback shows the grade." if is_shown else "The agent never saw a grade."
    if control:
        note += f" Under {control}, the agent could not use the feedback."
    if window:
        note += (
            f" The agent saw less than this: the brief, its last {window.whole} turns, and only "
            f"the first {window.characters} characters of each older message."
        )
    return note


def _row(row: Row, reasons: Mapping[int, str], meanings: Mapping[str, str]) -> Object:
    def turns() -> Iterator[Object]:
        for at, message in enumerate(row.messages):
            turn = _turn(message)
            if message.role == "assistant":
                kind, _, words = reasons.get(at, "").partition(":")
                why = f"{kind}: {meanings.get(kind, '')}. {words}" if kind else "As the row says."
                turn |= {"loss": at in row.supervised, "why": why.strip()}
            yield turn

    return {"rounds": [{"turns": list(turns())}], "note": "Only replies can carry loss."}


def _turn(message: Message) -> Object:
    is_given = message.role != "assistant"
    return {
        "role": message.role,
        "content": shorten(message.content, LONGEST_INPUT) if is_given else message.content,
        "reasoning": message.reasoning,
        "calls": [(call.name, call.arguments) for call in message.tool_calls],
    }
