"""Checks a call against the schema that an MCP server lists.

With jsonschema, as MCP's own library does: the schemas are of draft 2020-12, which fastjsonschema
does not know, and they come from a server, so none should be compiled into code that we run.
"""

import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from typing import Any

from jsonschema import Draft202012Validator, ValidationError, validators
from jsonschema.exceptions import UnknownType, best_match
from referencing import Registry
from referencing.exceptions import Unresolvable

from redraft_core.chat.messages import Tool, shorten
from redraft_core.loop.calls import coerce_types

_MALFORMED = TypeError, AttributeError, LookupError, ValueError, ArithmeticError
_UNREADABLE = Unresolvable, UnknownType, re.error, *_MALFORMED
_NEED_FAILURES = {"oneOf", "not", "then"}
"""These keywords may fail merely because an unreadable rule is counted as met."""
_Rule = Callable[..., Iterator[ValidationError] | None]


def check_arguments(tool: Tool, arguments: dict[str, Any]) -> tuple[dict[str, Any], str | None]:
    """The arguments to send, and what is wrong with them."""
    if _fault(tool.parameters, arguments) is None:
        return arguments, None
    typed = coerce_types(tool, arguments)
    fault = _fault(tool.parameters, typed)
    return arguments if fault else typed, fault


def _fault(schema: dict[str, Any], arguments: dict[str, Any]) -> str | None:
    """A rule that cannot be read is left to the server, and the others still hold."""
    unread: list[_Rule] = []

    def tolerant(rule: _Rule, *given: Any) -> Iterator[ValidationError]:
        try:
            yield from rule(*given) or ()
        except _UNREADABLE:
            unread.append(rule)

    with suppress(RecursionError, *_UNREADABLE):  # A schema may refer to itself without end.
        draft = validators.validator_for(schema, Draft202012Validator)
        rules = {keyword: partial(tolerant, rule) for keyword, rule in draft.VALIDATORS.items()}
        # An empty registry, or a `$ref` to an address would be fetched.
        validator = validators.extend(draft, rules)(schema, registry=Registry())
        errors = list(validator.iter_errors(arguments))
        sure = [each for each in errors if not (unread and _NEED_FAILURES & {*each.schema_path})]
        if error := best_match(sure):
            return f"{error.json_path.replace('$', 'arguments', 1)}: {shorten(error.message, 500)}"
    return None
