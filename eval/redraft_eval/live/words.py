"""The view's phrases, for the terminal and for plain lines alike."""

import math
import time

from redraft_core.base.console import counted
from redraft_core.chat.messages import ToolCall
from redraft_core.store.outcomes import Feedback
from redraft_eval.live.cases import LONGEST_TEXT, FollowedCase, Work
from redraft_eval.live.runs import FollowedRun, Grades

NO_RANK = -1e11
"""Families rank a valid candidate that has no figure below this."""
_MEASURING, _WAITING = ("measuring the candidate", ""), ("waiting for the model", "")
_SHOWN_ARGUMENTS = "command", "query", "url", "path", "answer", "code"


def plain(text: str) -> str:
    """One line, without anything that could drive a terminal, move the cursor or hide."""
    line = " ".join(text[:LONGEST_TEXT].split())
    return line if line.isprintable() else "".join(c if c.isprintable() else "?" for c in line)


def number(value: float, digits: int = 4) -> str:
    return f"{value:,.0f}" if 10**digits <= abs(value) + 0.5 < 1e12 else f"{value:z.{digits}g}"


def duration(seconds: float) -> str:
    minutes, seconds = divmod(int(max(0, seconds)), 60)
    hours, minutes = divmod(minutes, 60)
    if hours:
        return f"{hours // 24}d {hours % 24}h" if hours >= 48 else f"{hours}h {minutes:02}m"
    return f"{minutes}m {seconds:02}s" if minutes else f"{seconds}s"


def figure(run: FollowedRun, feedback: Feedback) -> float | None:
    """The task's own measurement, or else the rank, where that means something to a person."""
    if feedback.rank is None or feedback.value is not None:
        value = feedback.value if feedback.rank is not None else None
        return value if value is not None and math.isfinite(value) else None
    lowest = 0 if run.family.rank_name == "confidence" else NO_RANK
    return feedback.rank if run.family.rank_name and feedback.rank >= lowest else None


def measured(run: FollowedRun, feedback: Feedback) -> str:
    if feedback.rank is None:
        return "not valid"
    if (value := figure(run, feedback)) is None:
        return "valid"
    name = run.family.rank_name if feedback.value is None else feedback.metric
    return f"{plain(name or 'value')} {number(value)}"


def outcome(run: FollowedRun, feedback: Feedback) -> str:
    """With the reason why a candidate is not valid."""
    if feedback.rank is None and not run.manifest.is_private:
        return f"not valid: {plain(feedback.text)}"
    return measured(run, feedback)


def best(run: FollowedRun, case: FollowedCase) -> tuple[str, str]:
    """The figure, and what is to be said of it."""
    start = case.start if case.start and case.start.rank is not None else None
    if not (chosen := case.best):
        return (measured(run, start), "at the start") if start else ("", "no valid candidate")
    found, where = case.rounds[chosen - 1], f"in round {chosen}"
    if start and (found.rank or 0) <= (start.rank or 0):
        return measured(run, start), "at the start, which no round has beaten"
    if start and start.value is not None and found.value is not None:
        change = _change(start.value, found.value)
        change = change if is_gain(case, found, start) else "within the noise of"
        where += f", {change} the start's {number(start.value)}"
    return measured(run, found), where


def is_gain(case: FollowedCase, new: Feedback, *earlier: Feedback | None) -> bool:
    """It beats the earlier ones, and the start by more than the noise, if that is known."""
    ranks = [each.rank for each in earlier if each and each.rank is not None]
    if new.rank is None or not ranks or new.rank <= max(ranks):
        return False
    known, start = case.case.task.calibration, case.start
    return not (known and start) or new.rank - (start.rank or 0) > known.noise


def _change(start: float, value: float) -> str:
    side, low, high = "below" if value < start else "above", *sorted([start, value])
    if low <= 0:
        return side
    if high >= 2 * low:
        return f"{number(high / low, 3)} times {side}"
    return f"{number(100 * (high - low) / start, 2)}% {side}"


def caveat(run: FollowedRun) -> str:
    """What the best so far is, and is not."""
    if run.family.rank_name == "confidence":
        return "The agent's own estimate, which nothing has checked."
    if run.family.measures_again:
        return "Feedback. A gain counts only if it holds in the final check."
    if all(task.feedback_is_grade for task in run.manifest.tasks):
        return "Feedback, which on this task is also the grade."
    if run.settings.control:
        return "Feedback that this control keeps from the agent. The final result may differ."
    return "Feedback that the agent sees. The final result may differ."


def call_parts(run: FollowedRun, case: FollowedCase, call: ToolCall) -> tuple[str, str]:
    """The tool, and the gist of its arguments."""
    if run.manifest.is_private:  # Even a name is the model's text, unless the task offers it.
        return (plain(call.name) if call.name in case.tools else "a tool"), ""
    given = call.parsed() or {}
    known = [given[key] for key in _SHOWN_ARGUMENTS if given.get(key)]
    values = known[:1] or list(given.values())
    parts = [part for value in values for part in (value if isinstance(value, list) else [value])]
    return plain(call.name), plain(", ".join(str(part)[:LONGEST_TEXT] for part in parts[:9]))


def doing(run: FollowedRun, case: FollowedCase) -> tuple[str, str]:
    """What follows the last step that the record holds."""
    if case.is_damaged:
        return "unknown", "its record is damaged"
    if case.has_ended:
        return "grading", ""
    each = [_next_step(run, case, work) for work in case.under_way.values()]
    # No branch is measured until all have handed in.
    working = [step for step in each if step != _MEASURING]
    if len(each) > 1 and working:
        name, gist = max(working, key=lambda step: step != _WAITING)
        return (
            name,
            f"({len(each) - len(working)} of {len(each)} branches handed in) {gist}".strip(),
        )
    return each[0] if each else _WAITING if case.last else ("starting", "")


def _next_step(run: FollowedRun, case: FollowedCase, work: Work) -> tuple[str, str]:
    if work.unanswered:
        name, gist = call_parts(run, case, work.unanswered[0])
        return _MEASURING if name == "submit" else (name, gist)
    return _MEASURING if work.has_replied and run.settings.actions == "reply" else _WAITING


def origin(case: FollowedCase, number: int) -> str:
    """In a tree, where the round started from."""
    if number not in case.parents:
        return ""
    return f" (from round {case.parents[number]})" if case.parents[number] else " (a draft)"


def waited(run: FollowedRun, case: FollowedCase) -> float:
    """The seconds since the case's last step, or since the command took up the run."""
    return time.time() - max(case.last.at if case.last else 0, run.since or 0)


def round_of(case: FollowedCase) -> int:
    return min(len(case.rounds) + (not case.has_ended), case.case.budget)


def name_of(run: FollowedRun, case: FollowedCase) -> str:
    own, settings = case.case, run.settings
    parts = [f"{own.task.track}/" * (len(run.tracks) > 1) + own.task.id] * (not run.has_one_task)
    parts += [f"seed {own.seed}"] * (settings.seeds > 1)
    parts += [counted(own.budget, "round")] * settings.independent_budgets
    return plain(", ".join(parts) or own.task.id)


def title(run: FollowedRun) -> tuple[str, str]:
    """What is worked on, and by whom."""
    subject = run.manifest.tasks[0].id if run.has_one_task else ", ".join(run.tracks)
    settings = run.settings
    model = ", ".join(filter(None, [settings.model, settings.strategy_label, settings.control]))
    return plain(subject), plain(model) + " (stand-in)" * bool(run.manifest.origin.stand_in)


def spending(run: FollowedRun) -> str:
    tokens, cap = run.spent.tokens, run.settings.spending_cap
    said = "tokens not reported" if tokens is None else counted(tokens, "token")
    if run.cost:
        said += f", {run.cost:,.2f}" if run.cost >= 1 else f", {run.cost:.2g}"
        said += " at your prices" + (f" (cap {cap:g})" if cap else "")
    return said


def count(run: FollowedRun) -> str:
    failed = f", {len(run.failed):,} failed" if run.failed else ""
    return f"{run.done:,} of {counted(len(run.cases), 'case')} done{failed}"


def grade(run: FollowedRun, grades: Grades) -> tuple[str, str]:
    """Without rounds it is a count, since a benchmark may weight its own score."""
    track = f"{plain(grades.track)}: " * (len(run.tracks) > 1)
    of = counted(grades.cases, "case" if run.state == "finished" else "ended case")
    if not run.family.has_rounds:
        return f"{track}{grades.passed:,} passed", f"of {of}"
    at = f" at {counted(max(grades.curve), 'round')}"
    of += ", with failed ones as 0" * bool(run.failed)
    if run.cases[1:]:
        return f"{track}{grades.mean:.1f}", f"of 100{at}, over {of}"
    result = run.cases[0].result
    verdict = result and result.selected_grade(result.budget)
    raw = ""
    if verdict and verdict.metric and verdict.value is not None:
        raw = f"{plain(verdict.metric)} {number(verdict.value)}"
    if run.family.measures_again:
        return raw if grades.mean > 0 else "no gain", "in the final check"
    return f"{grades.mean:.1f}", "of 100" + (raw and f" ({raw})")


def ending(run: FollowedRun) -> str:
    """Of a run that is not at work."""
    if run.state == "stopped":
        ago = duration(time.time() - run.active_at)
        return f"Not running. Its last step was {ago} ago, and the same command resumes it."
    if run.failed and (failure := run.failed[0].failure):
        detail = "" if run.manifest.is_private else f": {plain(failure.detail)}"
        return f"The same command retries what failed ({plain(failure.party)}{detail})."
    return ""
