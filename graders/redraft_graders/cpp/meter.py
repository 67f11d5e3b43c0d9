"""Runs a program in the sandbox under `meter.cpp`, and reads the report."""

import secrets
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

import msgspec
from msgspec import Struct

from redraft_core.base.errors import Failure
from redraft_core.sandbox.base import MIB, Access, Limits, Sandbox
from redraft_core.sandbox.commands import run

Role = Literal["alone", "reader", "asker", "interactor"]
"""Where its streams lead: `reader` gets in.txt, and the last two talk through the folder `link`."""


class Unreported(Failure):
    """The meter was killed, by the program under it or from outside."""

    def __init__(self) -> None:
        super().__init__("judge", "a program was killed from outside, perhaps for lack of memory")


@dataclass(frozen=True)
class RunLimits:
    cpu_seconds: float
    memory_bytes: int
    stdout_bytes: int = MIB
    stderr_bytes: int = MIB
    caps_addresses: bool = False

    @property
    def wall_seconds(self) -> float:
        return 2 * self.cpu_seconds


class Metered(Struct):
    limit: str
    """The limit that it passed, if any."""
    exit_code: int = 0
    """Negative for a signal."""
    cpu: float = 0
    wall: float = 0
    waited: float = 0
    """The part of `wall` spent waiting for a core, which the wall limit does not count."""
    memory: int = 0
    stdout: bytes = b""
    stderr: bytes = b""


@dataclass(frozen=True)
class Meter:
    sandbox: Sandbox
    program: Path

    async def run(
        self, argv: Sequence[str], limits: RunLimits, access: Access, role: Role = "alone"
    ) -> Metered:
        amounts = limits.cpu_seconds, limits.wall_seconds, limits.memory_bytes
        streams = limits.stdout_bytes, limits.stderr_bytes, role
        options = *amounts, int(limits.caps_addresses), *streams
        # The sandbox's own limits only catch a program that has evaded the meter.
        backstop = Limits(
            seconds=10 * limits.wall_seconds + 20,
            memory_mib=2 * limits.memory_bytes // MIB + 768,
            processes=144,
        )
        secret, output = secrets.token_hex(16).encode(), bytearray()
        finished = await run(
            self.sandbox,
            ["./.meter", *map(str, options), *argv],
            backstop,
            replace(access, read_only={**access.read_only, ".meter": self.program}),
            output.extend,
            feed=secret + b"\n",
            output_bytes=limits.stdout_bytes,
        )
        if finished.limit:
            return Metered(finished.limit.replace("time_limit", "wall_time_limit"))
        line, _, stderr = finished.errors.partition(secret)[2].partition(b"\n")
        try:
            metered = msgspec.json.decode(line, type=Metered)
        except ValueError:
            raise Unreported from None
        if metered.limit == "overloaded":
            raise Failure("judge", "the machine is too busy to time a program")
        metered.stdout, metered.stderr = bytes(output), stderr
        return metered
