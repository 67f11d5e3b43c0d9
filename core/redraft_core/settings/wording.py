"""Says in plain words what pydantic found wrong with a setting."""

import re
from difflib import get_close_matches

from pydantic import ValidationError
from pydantic_core import ErrorDetails

_RULES = {
    "missing": "is missing. Add it.",
    "int_.*": "must be a whole number.",
    "float_.*|finite_number": "must be a number.",
    "bool_.*": "must be true or false.",
    "string_type": "must be one piece of text.",
    "path_type": "must be the path of a file or a folder.",
    "(list|tuple|set|frozen_set)_type": "must be a list, such as [a, b].",
    "(dict|model)_type": "must hold keys with their values, as in {{key: value}}.",
    "greater_than": "must be more than {gt}.",
    "greater_than_equal": "must be at least {ge}.",
    "less_than": "must be less than {lt}.",
    "less_than_equal": "must be at most {le}.",
    "too_short": "is too short. Give at least {min_length}.",
    "too_long": "is too long. Give at most {max_length}.",
    "string_too_long": "may have at most {max_length} characters.",
    "string_pattern_mismatch": "must match the regular expression {pattern}",
    "literal_error": "must be {expected}.",
}
"""By pydantic's type of error."""


def explain(error: ValidationError) -> str:
    """The first problem, without the value: it might be a key pasted in the wrong place."""
    problem = error.errors()[0]
    return placed(".".join(keys_of(problem)), rule_broken(problem))


def unexplained(error: ValidationError) -> str:
    """The first problem, in pydantic's own words."""
    problem = error.errors()[0]
    return placed(".".join(map(str, problem["loc"])), problem["msg"].removeprefix("Value error, "))


def placed(place: str, text: str) -> str:
    return f"{place}: {text}" if place else text


def keys_of(problem: ErrorDetails) -> list[str]:
    """Without pydantic's names for types, or the index of a value that may have stood alone."""
    place = problem["loc"][:-1] if problem["loc"][-1:] == (0,) else problem["loc"]
    return [key for key in map(str, place) if not re.search(r"\[|^constrained-", key)]


def rule_broken(problem: ErrorDetails) -> str:
    rule = next((text for kind, text in _RULES.items() if re.fullmatch(kind, problem["type"])), "")
    if not rule:
        return problem["msg"].removeprefix("Value error, ").replace("Input should", "must")
    facts = problem.get("ctx", {})
    choices = re.findall("'(.*?)'", facts.get("expected", ""))
    near = get_close_matches(str(problem["input"]), choices, n=1) if choices else []
    whole = {k: int(v) for k, v in facts.items() if isinstance(v, float) and v.is_integer()}
    return rule.format(**facts | whole) + "".join(f" Did you mean '{each}'?" for each in near)
