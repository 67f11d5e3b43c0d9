"""What a solution's exit status and its checker's output mean for one case."""

import re
import signal

from redraft_graders.cpp.meter import Metered

SCORING_EXITS, REJECTING_EXITS = (0, 7), (1, 2, 4, 8)  # testlib's.
CHECKER_FAULTS = ("checker_error", "checker_timeout", "misread_ratio")


def _ending(ran: Metered) -> str:
    if ran.limit:
        return ran.limit.replace("_", " ")
    if ran.exit_code < 0:
        return signal.strsignal(-ran.exit_code) or f"signal {-ran.exit_code}"
    return f"exit code {ran.exit_code}"


def solution_fault(ran: Metered) -> tuple[str, str] | None:
    if ran.limit:
        return ran.limit, ""
    if ran.exit_code == -signal.SIGABRT and b"std::bad_alloc" in ran.stderr:
        return "memory_limit", "an allocation failed"
    return ("runtime_error", _ending(ran)) if ran.exit_code else None


def read_checker(checked: Metered, may_quote: bool = False) -> tuple[str, str, float, float]:
    """The status, message and both ratios that a checker or interactor gave."""
    output = (checked.stdout or checked.stderr).decode(errors="replace")
    if checked.limit.endswith("time_limit"):
        return "checker_timeout", output, 0, 0
    if checked.limit or checked.exit_code not in SCORING_EXITS + REJECTING_EXITS:
        return "checker_error", f"{_ending(checked)}: {output}", 0, 0
    if checked.exit_code in REJECTING_EXITS:
        return "wrong_answer", output, 0, 0
    try:
        # An interactor reads the solution's raw output, and may quote a ratio planted there.
        considered = None if may_quote else 1
        ratio = min(_numbers_after("Ratio", output)[:considered] or [float(checked.exit_code == 0)])
        unbounded = min(_numbers_after("RatioUnbounded", output)[:considered] or [ratio])
    except ValueError:
        return "checker_error", f"no number in its ratio: {output}", 0, 0
    has_exponent = re.search(r"Ratio: [0-9.]+[eE][-+]?[0-9]", output)
    is_unread = b"Ratio:" in checked.stdout + checked.stderr and not _numbers_after("Ratio", output)
    if ratio and (has_exponent or is_unread):  # The official score stands, but is flagged.
        return "misread_ratio", output, ratio, unbounded
    status = "accepted" if ratio == 1 else "partial" if ratio else "wrong_answer"
    return status, output, ratio, unbounded


def _numbers_after(label: str, output: str) -> list[float]:
    """As the official judge reads them, which knows no signs or exponents."""
    return list(map(float, re.findall(rf"{label}: (?=[0-9.])([0-9]{{0,300}}\.?[0-9]*)", output)))
