"""The two ways in which work stops: the user's input is wrong, or a component failed."""

import difflib
import os
import re
from collections.abc import Iterable
from importlib.util import find_spec


class UsageError(Exception):
    """Bad usage or input. The message names the cause and the fix."""


class Damaged(UsageError):
    """A file does not hold what it should."""


class InvalidSettings(UsageError):
    """`for_models` is what a teacher is told of a file that it wrote, and so is never reworded."""

    def __init__(self, message: str, for_models: str = "") -> None:
        super().__init__(message)
        self.for_models = for_models


class Failure(Exception):
    """Something other than the agent failed. Resuming retries the step."""

    def __init__(self, party: str, detail: str) -> None:
        super().__init__(party, detail)
        self.party = party
        self.detail = detail

    def __str__(self) -> str:
        return f"{self.party}: {self.detail}"


class Rejected(Failure):
    """The endpoint will never take this request, so sending it again is no help."""


def require_extra(extra: str, users: str, *packages: str) -> None:
    for package in packages:
        if find_spec(package) is None:
            raise UsageError(
                f"{users} need {package}. Install Redraft with the extra `{extra}`: "
                f'in its checkout, `pip install ".[{extra}]"`.'
            )


def require_utf8(name: object) -> None:
    """Runs store paths and settings as JSON, which can only hold UTF-8."""
    if re.search("[\ud800-\udfff]", str(name)):
        shown = os.fsencode(str(name)).decode(errors="backslashreplace")
        raise UsageError(f"{shown} is not UTF-8 text. Rename it, or retype it.")


def suggest(word: str, known: Iterable[str]) -> str:
    """A sentence with the nearest known word, or with all of them when none is near."""
    choices = sorted(known)
    if nearest := difflib.get_close_matches(word, choices, n=1):
        return f"Did you mean '{nearest[0]}'?"
    return f"Known: {', '.join(choices[:30])}{', ...' if choices[30:] else '.'}"
