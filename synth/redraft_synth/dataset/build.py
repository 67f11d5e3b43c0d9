"""Turns runs into a dataset. Records are read as they are needed, and never all held."""

import asyncio
import hashlib
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, nullcontext
from pathlib import Path
from statistics import fmean

import msgspec

from redraft_core.base.console import counted, notify, progress
from redraft_core.base.errors import UsageError
from redraft_core.base.files import checksum, checksum_files, claim, mark_private, refuse_changes
from redraft_core.base.processes import in_forks
from redraft_core.costs.spending import SpendingMeter
from redraft_core.models.identity import Facts
from redraft_core.settings.traits import Trait, defining, fields_with
from redraft_core.store.dataset import CARD, SPLITS, Card, Mixed, read_card, read_rows
from redraft_core.store.run import find_runs, read_manifest
from redraft_synth.dataset.card import describe, write_card
from redraft_synth.dataset.chats import Chat, chats_in, chats_of
from redraft_synth.dataset.process import examine
from redraft_synth.dataset.reviewing import Connect, Reviews
from redraft_synth.dataset.scrubbing import Scrubber
from redraft_synth.dataset.selection import (
    KEPT,
    NO_ROUND_SCORES,
    OVER_THE_CAP,
    Entry,
    compare,
    read_entries,
    runs_of,
    teacher_of,
)
from redraft_synth.dataset.settings import DatasetSettings
from redraft_synth.dataset.writing import Line, RowWriter, prepared
from redraft_tasks.contamination.benchmarks import Benchmarks
from redraft_tasks.registry import family_named
from redraft_tasks.settings import RunSettings

SELECTION = "selection.jsonl"
STARTED, _REVIEWS = ".dataset", ".reviews"


def make_dataset(
    paths: Sequence[Path],
    settings: DatasetSettings,
    folder: Path,
    paid_for: Sequence[Path] = (),
    connect: Connect = lambda role, _: nullcontext(role),
    reviewer: Facts | None = None,
    extends: Path | None = None,
) -> Card:
    """The runs that are `paid_for` by the same command count toward the reviewer's cap.

    `reviewer` describes its weights, if it is a checkpoint. A dataset that `extends` another
    holds out the same sources, and shares its reviews.
    """
    build = _Build(paths, settings, reviewer or {})
    if card := read_card(folder):
        cause = "the runs or settings differ, or Redraft has corrected its rules (see CHANGELOG.md)"
        refuse_changes(folder, [] if card.inputs == build.inputs else [cause], f"its {CARD}")
        _check_again(folder, card, build.benchmarks)
        return card
    build.select()
    with claim(folder, STARTED):
        refuse_changes(folder, ["another command has filled it"] if read_card(folder) else [])
        (folder / STARTED).touch()
        if any(entry.run.is_private for entry in build.everything):
            mark_private(folder)
        meter = SpendingMeter(settings.spending_cap)
        for run in paid_for if settings.reviewer.model else ():
            meter.count(run, RunSettings.parse(read_manifest(run).settings, run))
        return build.write(folder, meter, connect, extends)


def check_inputs(settings: DatasetSettings, prefix: str = "--") -> Benchmarks:
    """Checks every input but the runs, so it can be called before they are paid for."""
    benchmarks = Benchmarks(settings, prefix)
    if missing := [path for path in settings.mix_shares if not path.exists()]:
        raise UsageError(f"{prefix}mix: there is no file or run {missing[0]}.")
    return benchmarks


class _Build:
    def __init__(self, paths: Sequence[Path], settings: DatasetSettings, reviewer: Facts) -> None:
        self.settings, self.reviewer = settings, reviewer
        self.benchmarks, mixed = check_inputs(settings), settings.mix_shares
        self.runs = find_runs(paths, "rollouts")
        self.entries = list(read_entries(self.runs, settings))
        # So that the datasets of an ablation differ in their own rows alone.
        self.mix_settings = settings.model_copy(update={"train_on": "progress"})
        self.mixed_runs = {}
        for path in filter(Path.is_dir, mixed):
            runs = find_runs([path], "rollouts")
            self.runs += runs
            self.mixed_runs[path] = list(read_entries(runs, self.mix_settings))
        self.everything = [*self.entries, *(e for each in self.mixed_runs.values() for e in each)]
        if any(family_named(entry.case.task.family).reads("noise") for entry in self.everything):
            self.benchmarks.add_tool_benchmarks()
        self.has_imports = any(entry.run.imported for entry in self.everything)
        results = hashlib.sha256(b"".join(entry.digest for entry in self.everything)).hexdigest()
        files = checksum_files(filter(Path.is_file, mixed))
        may_change = fields_with(DatasetSettings, Trait.MAY_CHANGE)
        fixed = defining(settings, mode="json", exclude=may_change)
        fixed["reviewer"] |= reviewer
        self.inputs = checksum([fixed, results, files])

    def select(self) -> None:
        """All that can refuse the inputs comes before anything is written or paid for."""
        waiting = [entry for entry in self.everything if entry.status == KEPT]
        own = sum(entry.status == KEPT for entry in self.entries)
        settings = [self.settings] * own + [self.mix_settings] * (len(waiting) - own)
        findings = in_forks(
            lambda n: examine(waiting[n], self.benchmarks, settings[n]), len(waiting)
        )
        with progress("trajectories read", len(waiting)) as advance:
            for entry, found in zip(waiting, findings, strict=True):
                entry.status, entry.detail, entry.paths = found.status, found.detail, found.paths
                entry.has_improved = found.has_improved
                entry.hides_reasoning = found.hides_reasoning
                advance()
        compare(self.entries, self.settings)
        for entries in self.mixed_runs.values():
            compare(entries, self.mix_settings)
        _require_some(self.entries)
        hiding = {teacher_of(e.run) for e in waiting if e.status == KEPT and e.hides_reasoning}
        if hiding and self.settings.missing_reasoning is None:
            raise UsageError(
                f"The teacher {min(hiding)} hides its reasoning. Trained on as they are, its turns "
                "would teach a student to stop thinking. Choose with --missing-reasoning: `mask` "
                "puts loss on the action and none on the empty thinking, `drop` gives such turns "
                "no loss, and `keep` is for a student that is not meant to think."
            )
        self.sizes = {path: sum(1 for _ in self._mixed(path)) for path in self.settings.mix_shares}

    def write(
        self, folder: Path, meter: SpendingMeter, connect: Connect, extends: Path | None
    ) -> Card:
        kept = [entry for entry in self.entries if entry.status == KEPT]
        sources = {entry.case.task.source for entry in kept if not entry.rules.has_own_split}
        held_out = held_out_sources(sources, self.settings) if sources else set()
        if extends and (first := read_card(extends)):
            held_out = set(first.validation_sources)
        if self.settings.max_rows_per_task:  # The best first, and of equals the quickest.
            kept.sort(key=lambda entry: (-entry.curve[-1], -fmean(entry.curve)))
            for entry in kept:
                entry.put_best_path_last()
        # Training first, so that it keeps a row that both splits have.
        kept.sort(key=lambda entry: entry.case.task.source in held_out)
        reviews, scrubber = None, self._scrubber()
        if endpoint := self.settings.reviewer.endpoint():
            reviews = Reviews(endpoint, (extends or folder) / _REVIEWS, meter)
            chats = (chat for entry in kept for chat in self._chats(entry, scrubber))
            asyncio.run(reviews.collect(chats, connect))

        def lines_of(number: int) -> list[Line | Chat]:
            chats = list(self._chats(kept[number], scrubber))
            if reviews:
                for chat in chats:
                    reviews.apply(chat, scrubber)
            lines = [line for chat in chats for line in prepared(chat, self.settings)]
            # A trajectory's last rows hold its result, so a cap must take the first.
            return lines[::-1] if self.settings.max_rows_per_task else lines

        partial = {split: folder / f".{split}.partial" for split in SPLITS}
        with ExitStack() as stack:
            files = {split: stack.enter_context(path.open("wb")) for split, path in partial.items()}
            writer = RowWriter(files, self.settings)
            with progress("trajectories written", len(kept)) as advance:
                for entry, lines in zip(kept, in_forks(lines_of, len(kept)), strict=True):
                    split = "validation" if entry.case.task.source in held_out else "train"
                    statuses = Counter(writer.write(line, split, entry.task_key) for line in lines)
                    entry.status = KEPT if KEPT in statuses else min(statuses)
                    if entry.status == KEPT and (lost := statuses[OVER_THE_CAP]):
                        cut = f"{counted(lost, 'row')} over the cap"
                        entry.detail = "; ".join(filter(None, [entry.detail, cut]))
                    advance()
            _require_some([e for e in self.entries if e.case.task.source not in held_out])
            whole = writer.rows["train"] / (1 - sum(self.settings.mix_shares.values()))
            mix = [self._mix_in(p, whole, held_out, writer, scrubber) for p in self.sizes]
        for split, path in partial.items():
            path.replace(folder / f"{split}.jsonl")
        with (folder / SELECTION).open("wb") as file:
            file.writelines(_selection_line(entry, scrubber) for entry in self.entries)
        facts = self.settings, self.inputs, self.benchmarks.checked, mix
        card = describe(self.entries, self.everything, writer, *facts)
        card.settings["reviewer"] |= self.reviewer
        write_card(folder, card)
        return card

    def _scrubber(self) -> Scrubber:
        runs = runs_of(self.everything)
        homes = [Path(run.location.working_folder) for run in runs if run.location]
        homes += (Path(each) for run in runs if run.imported for each in run.imported.host_folders)
        endpoints = [e for run in runs for e in (run.settings, *run.settings["roles"].values())]
        keys = self.settings.reviewer.api_key_env, *(each["api_key_env"] for each in endpoints)
        return Scrubber([*self.runs, *homes], keys)

    def _chats(self, entry: Entry, scrubber: Scrubber) -> Iterator[Chat]:
        return (self._clean(chat, scrubber) for chat in chats_of(entry, self.settings))

    def _clean(self, chat: Chat, scrubber: Scrubber) -> Chat:
        if self.has_imports and not chat.origin.imported:
            chat.origin = msgspec.structs.replace(chat.origin, imported="")
        return chat.clean(scrubber, self.settings)

    def _mixed(self, path: Path) -> Iterator[Chat | str]:
        if path not in self.mixed_runs:
            return chats_in(path)
        kept = (entry for entry in self.mixed_runs[path] if entry.status == KEPT)
        return (chat for entry in kept for chat in chats_of(entry, self.mix_settings))

    def _mix_in(
        self, path: Path, whole: float, held_out: set[str], writer: RowWriter, scrubber: Scrubber
    ) -> Mixed:
        """Rows spread evenly over the source, and none twice."""
        share, size = self.settings.mix_shares[path], self.sizes[path]
        wanted, statuses = max(1, round(share * whole)), Counter[str]()
        tried: set[int] = set()
        for is_spread in (True, False):  # The second reading makes up for rows that were left out.
            for number, chat in enumerate(self._mixed(path) if statuses[KEPT] < wanted else ()):
                due = (number + 0.5) * wanted / size if is_spread else wanted
                if number in tried or statuses[KEPT] >= due:
                    continue
                tried.add(number)
                if isinstance(chat, str):
                    statuses[chat] += 1
                elif chat.origin.source in held_out:
                    statuses["held_out"] += 1
                elif path not in self.mixed_runs and self.benchmarks.by_chat(
                    chat.messages, chat.tools
                ):
                    statuses["benchmark_overlap"] += 1
                else:
                    for line in prepared(self._clean(chat, scrubber), self.settings):
                        if statuses[KEPT] < wanted:
                            statuses[writer.write(line, "train")] += 1
        if statuses[KEPT] < wanted:
            usable = counted(statuses[KEPT], "usable row")
            notify(
                f"Warning: {path} has {usable}, and its share needs {wanted}. It makes up less of "
                "the dataset than was asked for."
            )
        return Mixed(path.resolve().name, share, size, dict(statuses))


def _check_again(folder: Path, card: Card, benchmarks: Benchmarks) -> None:
    """Checks a finished dataset against benchmarks that were downloaded after it was made."""
    if benchmarks.differ_from(card.decontamination):
        for row in (row for split in SPLITS for row in read_rows(folder / f"{split}.jsonl")):
            if match := benchmarks.by_chat(row.messages, row.tools):
                refuse_changes(folder, [f"it was made without {match}, which {row.place} matches"])
        notify(
            "Note: the benchmark data has changed since this dataset was made. No row matches the "
            "new data, and the dataset's card still describes the earlier check."
        )


def _require_some(entries: Sequence[Entry]) -> None:
    statuses = Counter(entry.status for entry in entries)
    if not statuses[KEPT]:
        reasons = ", ".join(f"{count} {reason}" for reason, count in statuses.items())
        example = next((f" ({e.case.task.id}: {e.detail})" for e in entries if e.detail), "")
        if any(e.status == NO_ROUND_SCORES and e.case.task.is_scored for e in entries):
            example += (
                ". Without scores for the rounds, nothing tells which turns made progress. "
                "`--min-final-score 100` trains on all turns of the trials with a full reward"
            )
        elif statuses[NO_ROUND_SCORES]:
            example += (
                ". These logs have no final score either. Import them with their Harbor trials, "
                "each of which needs a reward from 0 to 1 in its result.json"
            )
        raise UsageError(
            f"No trajectory is fit to train on: {reasons}{example}. "
            "`redraft synth dataset --help` lists the thresholds."
        )


def held_out_sources(sources: set[str], settings: DatasetSettings) -> set[str]:
    """Whole sources, because variants of one source are near copies of each other."""
    names, share = {source.casefold() for source in sources}, settings.validation_share
    count = min(len(names) - 1, max(1, round(share * len(names)))) if share else 0
    chosen = set(sorted(names, key=checksum)[:count])
    return {source for source in sources if source.casefold() in chosen}


def _selection_line(entry: Entry, scrubber: Scrubber) -> bytes:
    line = {
        "run": entry.run_number,
        "teacher": teacher_of(entry.run),
        "track": entry.case.task.track,
        "task": entry.case.task.id,
        "seed": entry.case.seed,
        "fate": entry.status,
        "detail": scrubber.text(entry.detail),
    }
    return msgspec.json.encode(line) + b"\n"
