"""`ask`: the agent answers one question, from the web or the user's documents."""

import asyncio
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from textwrap import shorten
from typing import Annotated, Any

from cyclopts import Parameter

from redraft.commands.flags.run import Config, RunFlags
from redraft.commands.flags.serving import Checkpoint, ServeFlags, check_serve_flags, teacher_from
from redraft.commands.output import DryRun, Json, SavePath, output_folder, print_json, print_result
from redraft.settings.environment import values_of
from redraft.settings.tracks import FOR_MANY_QUESTIONS, track_settings
from redraft.solve.asking import best_answer, research
from redraft.solve.cost import cost_of
from redraft.wiring.teachers import overrides
from redraft_core.base.console import counted, notify
from redraft_core.base.errors import Failure, UsageError
from redraft_core.base.files import write_json
from redraft_core.chat.roles import JUDGE
from redraft_core.models.roles import without_judge
from redraft_core.settings.presets import load_preset, merge
from redraft_core.settings.traits import defining
from redraft_core.settings.yaml_files import read_yaml
from redraft_core.store.run import read_manifest
from redraft_tasks.families.research.asking.evidence import CheckedAnswer
from redraft_tasks.families.research.asking.task import asked_track
from redraft_tasks.planning import RunPlan
from redraft_tasks.settings import RunSettings

ANSWER_FILE = "answer.json"
_NO_SEARCH = (
    "There is nothing to search. For your own documents, give --corpus FOLDER. For the web, set "
    "SERPER_API_KEY, or give --searxng-url."
)


def ask(
    question: Annotated[str, Parameter(help="The question, in quotes.")],
    /,
    *,
    checkpoint: Checkpoint = None,
    flags: RunFlags = None,
    serve: ServeFlags = None,
    config: Config = None,
    save_path: SavePath = None,
    dry_run: DryRun = False,
    json: Json = False,
) -> None:
    track, given = asked_track(question), values_of(flags)
    server = teacher_from(checkpoint, serve, given)
    settings = _settings(track.name, given | overrides(server), config)
    check_serve_flags(serve, bool(checkpoint), [settings])
    can_search = settings.search or settings.replay
    if dry_run:
        if not can_search:
            notify(f"Warning: {_NO_SEARCH}")
        print_json({"question": question} | settings.model_dump(mode="json") | server.how_served())
        return
    if not can_search:
        raise UsageError(_NO_SEARCH)
    with output_folder(save_path, question, defining(settings), checkpoint) as run:
        try:
            asyncio.run(research(RunPlan(track.name, [track], settings), server, run))
        except (KeyboardInterrupt, Failure):
            if answer := best_answer(run):
                _show(question, answer, run, json, is_final=False)
            raise
        _show(question, best_answer(run), run, json, is_final=True)


def _settings(track: str, given: Mapping[str, Any], config: Path | None) -> RunSettings:
    for name in sorted(given.keys() & FOR_MANY_QUESTIONS):
        raise UsageError(f"--{name.replace('_', '-')} is for `redraft eval`, not for one question.")
    if JUDGE in given.get("roles", ()):
        raise UsageError("One question has no reference answer, and so takes no judge.")
    file, origin = read_yaml(config) if config else {}, config or "Settings"
    settings = track_settings(track, given, merge(load_preset("tracks", "ask"), file), origin)
    if settings.profile != "default":  # The user chose the benchmarks' budgets instead.
        settings = track_settings(track, given, file, origin)
    if settings.actions != "tools":
        raise UsageError("Research needs tools. For a model without them, try --tool-format text.")
    return without_judge(settings)


def _show(
    question: str, found: CheckedAnswer | None, run: Path, as_json: bool, is_final: bool
) -> None:
    answer = found or CheckedAnswer("")
    if is_final:
        used, lines = cost_of(run)
    else:  # A case has no result to count until it ends.
        used = {"stand_in": (stand_in := read_manifest(run).origin.stand_in)}
        lines = [("Note", "This is the best answer so far.")]
        lines += [("Stand-in", stand_in)] if stand_in else []
    facts = {
        "question": question,
        "answer": answer.answer or None,
        "confidence": answer.confidence,
        "sources": answer.evidences,
        "left_out": {"addresses": len(answer.unread), "quotations": len(answer.unverified)},
        "unverified_in_answer": answer.unverified_in_text,
        "unread_in_answer": answer.unread_in_text,
        "pages_read": answer.pages_read,
        "is_final": is_final,
        **used,
        "run": str(run),
    }
    with suppress(OSError):  # The answer is still printed, and is in the record.
        write_json(run / ANSWER_FILE, facts)
    said = answer.answer or f"None was given. `redraft report {run}` shows what the model did."
    lines = [("Answer", said), *(_support(found) if found else ()), *lines, ("Run", str(run))]
    # Indented, so that no line of an answer can pass for a source.
    shown = (label.ljust(12) + text.replace("\n", "\n" + " " * 12) for label, text in lines)
    print_result(as_json, facts, "\n".join(shown))


def _support(answer: CheckedAnswer) -> list[tuple[str, str]]:
    stated = f"{answer.confidence or 0:g} of 100, as the model rates it"
    lines = [("Confidence", "not stated" if answer.confidence is None else stated)]
    for url in dict.fromkeys(source.url for source in answer.evidences):
        quotes = [f'"{s.quote}"' for s in answer.evidences if s.url == url and s.quote]
        lines += [("Source", url), *(("", quote) for quote in quotes)]
    if not answer.is_quoted:
        what = "quotation from a page" if answer.pages_read else "page was read, so nothing"
        lines.append(("Warning", f"No {what} supports this answer."))
    for words in answer.unverified_in_text:
        start = shorten(words, 40, placeholder=" ...")
        lines.append(("Warning", f"The answer quotes words that no page read has: {start}"))
    for url in answer.unread_in_text:
        lines.append(("Warning", f"The answer names a page that it never read: {url}"))
    if answer.unread:
        lines.append(("Left out", f"{counted(len(answer.unread), 'source')} that it never read"))
    if wrong := len(answer.unverified):
        lines.append(("Left out", f"{counted(wrong, 'quotation')} in no page that it read"))
    return lines
