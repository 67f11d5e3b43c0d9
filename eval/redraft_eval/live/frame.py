"""One picture of a run, as lines that fit a terminal."""

import time
from collections.abc import Sequence

from rich.cells import cell_len
from rich.text import Text

from redraft_core.base.console import counted
from redraft_eval.live import words
from redraft_eval.live.cases import STEPS_KEPT, FollowedCase, Step
from redraft_eval.live.curve import FAINT, INVALID, LINE, chart, sparkline
from redraft_eval.live.runs import FollowedFolder, FollowedRun

WIDEST, LABEL, CHART_ROWS, MOST_CASES, MOST_RUNS = 100, 9, 6, 8, 8
GOOD, WARNING = "bold green", "yellow"
_SPINNER = "⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏"
Part = str | tuple[str, str] | Text


def frame(followed: FollowedFolder, width: int, height: int, is_last: bool = False) -> list[Text]:
    """The last one stays on the screen, so it leaves out what is passing."""
    width, run = min(width - 1, WIDEST), followed.latest
    if run is None:
        lines = [_spinning(f"Waiting for a run to begin in {words.plain(str(followed.path))}")]
    else:
        lines = [] if followed.is_one_run else _runs(followed, width, min(MOST_RUNS, height // 4))
        draw = _many_cases if run.cases[1:] or not run.cases else _one_case
        lines += draw(run, width, height - len(lines), is_last)
        if run.state == "finished" and not (is_last or followed.is_one_run):
            lines[height - 1 :] = []
            lines.append(_spinning("Waiting for the next run"))
    if len(lines) > height:
        lines = [line for line in lines if line]
        lines[height - 1 :] = lines[height - 1 :][-1:] if height > 2 else lines[height - 1 :]
    for line in lines:
        line.rstrip()  # Or it would wrap sooner when the window narrows.
        line.truncate(max(1, width), overflow="ellipsis")
    return lines[: max(1, height)]


def _one_case(run: FollowedRun, width: int, height: int, is_last: bool) -> list[Text]:
    (case,) = run.cases
    is_at_work, has_rounds = bool(run.at_work), run.family.has_rounds
    state: str = "failed" if run.failed else run.state
    if has_rounds and is_at_work:
        state = f"round {words.round_of(case)} of {case.case.budget}"
    elif has_rounds:
        state += f" after {counted(len(case.rounds), 'round')}"
    seconds = run.spent.seconds + (
        words.waited(run, case) if is_at_work and not case.has_ended else 0
    )
    top = [_heading(run, f"{state} · {words.duration(seconds)}", width)]
    if has_rounds:
        top += _best(run, case)
    top += [_labelled("Grade", *_figure(*words.grade(run, each))) for each in run.grades]
    top.append(_labelled("Spent", words.spending(run)))
    if is_last and run.since and run.done:
        # The command prints its result next, and a second "Best" would compete with that.
        curve = _rounds_chart(run, case, width, min(CHART_ROWS, height - 6)) if height > 8 else []
        note = _labelled("", ("The best feedback so far, by round. The result follows.", FAINT))
        return [top[0], *curve, *([note] if curve else [])]
    if is_at_work and not is_last:
        name, gist = words.doing(run, case)
        now = _spinning((name, "bold"), f"  {gist}", indent=LABEL - 2)
        foot = [_apart(now, Text(words.duration(words.waited(run, case)), FAINT), width)]
        steps = [_step(run, case, step) for step in case.steps]
    else:
        foot, steps = _ending(run, is_last), []
    room = height - len(top) - len(foot) - 1
    rows = min(CHART_ROWS, room - 3 - min(2, len(steps)))
    curve = _rounds_chart(run, case, width, rows) if has_rounds and rows > 2 else []
    kept = min(STEPS_KEPT, room - len(curve))
    foot = [*(steps[-kept:] if kept > 0 else []), *foot]
    return [*top, *curve, *([Text(), *foot] if foot else [])]


def _best(run: FollowedRun, case: FollowedCase, whose: str = "") -> list[Text]:
    found, said = words.best(run, case)
    if not found:
        return [_labelled("Best", (said + " yet" * bool(run.at_work), FAINT))]
    leader = case.rounds[case.best - 1] if case.best else None
    is_gain = leader and (not case.start or words.is_gain(case, leader, case.start))
    style = GOOD if is_gain and run.state == "running" else "bold"
    return [
        _labelled("Best", (found, style), f" {said}{whose}"),
        _labelled("", (words.caveat(run), FAINT)),
    ]


def _rounds_chart(run: FollowedRun, case: FollowedCase, width: int, rows: int) -> list[Text]:
    played = dict(enumerate(case.rounds, 1))
    played = {0: case.start} | played if case.start and case.start.rank is not None else played
    line, marks, leader = dict[int, float](), dict[int, float | None](), None
    for number, feedback in played.items():
        value = words.figure(run, feedback)
        if value is not None or feedback.rank is None:
            marks[number] = value
        if value is not None and (leader is None or (feedback.rank or 0) > leader[0]):
            leader = feedback.rank or 0, value
        if leader:
            line[number] = leader[1]
    if not line or len(played) < 2:
        return []
    # A budget that is far from used would squeeze the curve into a corner.
    last = min(case.case.budget, max(12, 2 ** len(case.rounds).bit_length()))
    span = range(min(played), max(last if run.at_work else 0, len(case.rounds)) + 1)
    return [Text(), *chart(line, marks, span, (width, rows), words.number)] if width > 29 else []


def _step(run: FollowedRun, case: FollowedCase, step: Step) -> Text:
    if step.call:
        name, gist = words.call_parts(run, case, step.call)
        return _labelled("", name, (f"  {gist}", FAINT))
    if step.words:
        said = "writes a reply" if run.manifest.is_private else words.plain(step.words)
        return _labelled("", (said, "dim italic"))
    if not run.family.has_rounds:
        return _labelled("", ("ends its turn", FAINT))
    feedback = case.rounds[step.round_number - 1]
    is_gain = words.is_gain(case, feedback, case.start, *case.rounds[: step.round_number - 1])
    style = INVALID if feedback.rank is None else "green" if is_gain else ""
    said = words.outcome(run, feedback) + ", a new best" * is_gain
    origin = words.origin(case, step.round_number)
    return _labelled(f"Round {step.round_number}", (said, style), (origin, FAINT))


def _many_cases(run: FollowedRun, width: int, height: int, is_last: bool) -> list[Text]:
    state: str = run.state
    if run.since and run.state == "running":
        left = run.seconds_left()
        state = words.duration(time.time() - run.since)
        state += f" · about {words.duration(left)} left" if left and width >= 49 else ""
    top = [
        _heading(run, state, width),
        _labelled("Cases", _bar(run, min(24, width - 48)), words.count(run)),
    ]
    valid = [case for case in run.cases if case.best] if run.has_one_task else []
    if valid and run.family.has_rounds:
        leader = max(valid, key=lambda case: case.rounds[(case.best or 0) - 1].rank or 0)
        top += _best(run, leader, f" ({words.name_of(run, leader)})")
    for n, grades in enumerate(run.grades[:4]):
        top.append(_labelled("" if n else "Grade", *_figure(*words.grade(run, grades))))
    if run.grades and run.state != "finished":
        top.append(_labelled("", ("Quick cases end first, so this is not yet the result.", FAINT)))
    top.append(_labelled("Spent", words.spending(run)))
    at_work = [] if is_last else run.at_work
    foot = _ending(run, is_last)
    room, curve = height - len(top) - len(foot) - 1, []
    rows = min(CHART_ROWS - 1, room - 3 - min(4, len(at_work) + 1))
    if len(run.tracks) == len(run.grades) == 1 and rows > 2 and width > 29:
        means = run.grades[0].curve
        span, label = range(min(means), max(means) + 1), "{:.1f}".format
        curve = [Text(), *chart(means, means, span, (width, rows), label)] if span[1:] else []
    foot += _table(run, at_work, width, min(MOST_CASES + 2, room - len(curve)))
    return [*top, *curve, *([Text(), *foot] if foot else [])]


def _table(run: FollowedRun, cases: Sequence[FollowedCase], width: int, rows: int) -> list[Text]:
    """The cases at work, under a header."""
    shown = cases if len(cases) < rows else cases[: max(0, rows - 2)]
    if not shown:
        return []
    header = ["Case", "Round", "Best feedback", "", "Now"]
    cells = [[Text(name, FAINT) for name in header], *(_row(run, case) for case in shown)]
    kept = [0, 1, 2, 3] if width >= 76 else [0, 1, 2] if width >= 60 else [0, 1]
    kept = kept if run.family.has_rounds else [0]
    limits = max(8, width // 4), 11, 24, 8
    sizes = {n: min(limits[n], max(cell_len(row[n].plain) for row in cells)) for n in kept}
    lines = []
    for row, case in zip(cells, [None, *shown], strict=True):
        for n, size in sizes.items():
            if n == 0 and (extra := len(row[0]) - size) > 0:  # Names differ at their ends.
                row[0] = Text.assemble("…", row[0][extra + 1 :])
            row[n].truncate(size, overflow="ellipsis", pad=True)
        line = Text("  ").join([*(row[n] for n, size in sizes.items() if size), row[-1]])
        age = words.duration(words.waited(run, case)) if case and case.last else ""
        lines.append(_apart(line, Text(age, FAINT), width))
    if more := len(cases) - len(shown):
        lines.append(Text(f"and {more:,} more at work", FAINT))
    return lines


def _row(run: FollowedRun, case: FollowedCase) -> list[Text]:
    name, gist = words.doing(run, case)
    ranks = [each.rank for each in case.rounds]
    return [
        Text(words.name_of(run, case)),
        Text(f"{words.round_of(case)}/{case.case.budget}"),
        Text(words.measured(run, case.rounds[case.best - 1]) if case.best else "-"),
        Text(sparkline(ranks, 8), LINE),
        Text.assemble(name, (f"  {gist}", FAINT)),
    ]


def _runs(followed: FollowedFolder, width: int, most: int) -> list[Text]:
    """A line for each of the latest runs, above the one that is shown in full."""
    by_age = sorted(followed.runs, key=lambda run: (run.state == "running", run.active_at))
    shown = [run for run in followed.runs if most and run in by_age[-most:]]
    names = [words.plain(str(run.folder.relative_to(followed.path))) for run in shown]
    size = min(max(map(cell_len, names), default=0), width // 2)
    hidden = len(followed.runs) - len(shown)
    lines = [Text(counted(hidden, "earlier run"), FAINT)] if hidden and shown else []
    for run, name in zip(shown, names, strict=True):
        left = Text(name, "bold" if run is followed.latest else "")
        left.truncate(size, overflow="ellipsis", pad=True)
        graded = ", ".join(words.grade(run, each)[0] for each in run.grades)
        if graded:
            graded = (
                "grade " * run.family.has_rounds + graded + " so far" * (run.state != "finished")
            )
        failed = f"{len(run.failed):,} failed  " if run.failed else ""
        count = f"{run.done:,}/{len(run.cases):,}"
        state = f"  {run.state:8}", WARNING if run.state == "stopped" else FAINT
        lines.append(Text.assemble(left, state, f"  {count:>7}  ", (failed, INVALID), graded))
    return [*lines, Text()] if lines else []


def _ending(run: FollowedRun, is_last: bool) -> list[Text]:
    """A command that stops its own run says why itself."""
    said = "" if is_last and run.since else words.ending(run) if not run.at_work else ""
    return [Text(said, WARNING)] if said else []


def _heading(run: FollowedRun, state: str, width: int) -> Text:
    subject, model = words.title(run)
    return _apart(Text.assemble((subject, "bold"), f" · {model}"), Text(state), width)


def _bar(run: FollowedRun, size: int) -> Text:
    if size < 6 or not run.cases:
        return Text()
    done, ended = (size * count // len(run.cases) for count in (run.done, run.ended))
    parts = ("━" * done, LINE), ("━" * (ended - done), INVALID), ("─" * (size - ended), FAINT)
    return Text.assemble(*parts, " ")


def _labelled(label: str, *parts: Part) -> Text:
    return Text.assemble((f"{label} ".ljust(LABEL), FAINT), *parts)


def _figure(figure: str, said: str) -> tuple[Part, Part]:
    return (figure, "bold"), f" {said}"


def _spinning(*parts: Part, indent: int = 0) -> Text:
    sign = _SPINNER[int(time.time() * 4) % len(_SPINNER)]
    return Text.assemble(("Now"[:indent].ljust(indent), FAINT), (f"{sign} ", LINE), *parts)


def _apart(left: Text, right: Text, width: int) -> Text:
    """At the two ends of a line. The left one gives way."""
    left.rstrip()
    left.truncate(max(1, width - right.cell_len - 2), overflow="ellipsis", pad=True)
    return Text.assemble(left, "  ", right)
