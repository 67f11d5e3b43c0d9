"""How a case spends its rounds."""

from typing import Annotated, Literal

from pydantic import (
    Field,
)

Control = Literal["restart", "blind"]
Count = Annotated[int, Field(gt=0, le=100_000)]
