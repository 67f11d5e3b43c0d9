"""Reads the JSON that a model was asked to answer with."""

from typing import TypeVar

import msgspec

from redraft_core.chat.messages import json_objects

A = TypeVar("A", bound=msgspec.Struct)


def read_answer(said: str, kind: type[A]) -> A | str:
    """The last object in `said` that is a `kind`, or else what is wrong."""
    problem = "It holds no JSON object"
    for found in reversed(list(json_objects(said))):
        try:
            return msgspec.convert(found, kind, strict=False)
        except msgspec.ValidationError as error:
            problem = str(error)
    return problem
