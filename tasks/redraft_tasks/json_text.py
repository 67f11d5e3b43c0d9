"""JSON as tools and their environments write it."""

import json
from contextlib import suppress
from typing import Any

from redraft_core.base.errors import UsageError
from redraft_core.base.files import well_formed
from redraft_core.base.nesting import TOO_DEEP, TooDeep, shallow


def parse_value(text: str, origin: object) -> Any:
    """Parsed with Python's `json`, as environments do, which allows Infinity and NaN."""
    try:
        return json.loads(well_formed(json.dumps(shallow(json.loads(text)), ensure_ascii=False)))
    except json.JSONDecodeError as error:
        raise UsageError(f"{origin}, line {error.lineno}: not valid JSON: {error.msg}.") from None
    except (RecursionError, TooDeep):
        raise UsageError(f"{origin} is {TOO_DEEP}.") from None
    except ValueError:
        raise UsageError(f"{origin} has a number with too many digits.") from None


def json_or_none(text: str) -> Any:
    """None for text that is not JSON."""
    with suppress(UsageError):
        return parse_value(text, "")
