"""Compiles in the sandbox. Checkers, the meter and the header are cached by content."""

import asyncio
import hashlib
import platform
import shutil
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path

from redraft_core.base import clock
from redraft_core.base.errors import Failure, UsageError
from redraft_core.base.files import cache_folder, checksum, filling
from redraft_core.sandbox.base import MIB, Access, Limits, Sandbox
from redraft_core.sandbox.commands import run, shell
from redraft_graders.cpp.meter import Meter, RunLimits

# Each distribution builds other defaults into g++, so all that can change a verdict are set.
FLAGS = (
    *("-O2", "-pipe", "-std=gnu++17", "-fPIE", "-pie", "-fsigned-char"),
    *("-U_FORTIFY_SOURCE", "-U_GLIBCXX_ASSERTIONS"),
    # Where a processor fuses a multiplication and an addition, it rounds otherwise.
    "-march=x86-64" if platform.machine() == "x86_64" else "-ffp-contract=off",
)
SOLUTION_HARDENING = ("-D_FORTIFY_SOURCE=2", "-fstack-protector-strong", "-fstack-clash-protection")
"""The defaults of Ubuntu 22.04, on which the official judge runs."""
CHECKER_HARDENING = ("-fno-stack-protector", "-fno-stack-clash-protection")
"""None, since some published checkers overrun their message's buffer, on right answers alone."""
BINARY = "a"
# Officially 512 MiB. The precompiled header is mapped on top of that.
SOLUTION_BUILD = RunLimits(cpu_seconds=10, memory_bytes=640 * MIB)
TRUSTED_BUILD = Limits(seconds=600, memory_mib=4096, disk_mib=1024)
# If g++ cannot use the precompiled header, it reads this stdc++.h, which includes the system's.
_HEADERS = {"all.h": b"#include <bits/stdc++.h>\n", "stdc++.h": b"#include_next <bits/stdc++.h>\n"}


class CompileError(Exception):
    """Holds the compiler's output."""


def stage(path: Path, content: bytes) -> Path:
    """Write a file that the sandbox's user can read, whatever the umask."""
    path.write_bytes(content)
    path.chmod(0o644)
    return path


class Toolchain:
    def __init__(self, sandbox: Sandbox) -> None:
        self._sandbox = sandbox
        self._building: dict[Path, asyncio.Lock] = defaultdict(asyncio.Lock)

    async def prepare(self) -> None:
        """Find the compiler, and build the meter and the header unless they are cached."""
        # The official judge has release 11, which accepts some programs that later ones refuse.
        find = "cc=$(command -v g++-11 || command -v g++)"
        code, output = await self._shell(f"{find} && echo $cc && $cc --version && $cc -dumpmachine")
        if code:
            raise UsageError(
                "The judge needs g++ in /usr/bin, or in the image. Install it: "
                "`sudo apt install g++` or `sudo dnf install gcc-c++`."
            )
        self.compiler, self.version, *self._identity = output.splitlines()
        try:
            meter, self._headers = await asyncio.gather(
                self.program(Path(__file__).with_name("meter.cpp").read_bytes()),
                self._built(_HEADERS, SOLUTION_HARDENING, "-x c++-header all.h -o stdc++.h.gch"),
            )
        except CompileError as error:
            raise UsageError(f"{self.version} cannot compile C++17: {error}") from None
        self.meter = Meter(self._sandbox, meter)

    async def program(self, source: bytes, headers: Mapping[str, bytes] | None = None) -> Path:
        """The binary of a checker or interactor. Raises CompileError."""
        files = {"main.cpp": source, **(headers or {})}
        return await self._built(files, CHECKER_HARDENING, f"-I. main.cpp -o {BINARY}") / BINARY

    async def solution(self, source: str, folder: Path) -> Path:
        """Compile under the official limits, in the empty `folder`. Raises CompileError."""
        stage(folder / "main.cpp", source.encode(errors="replace"))
        access = Access(workspace=folder, read_only={"bits": self._headers})
        argv = [self.compiler, "main.cpp", *FLAGS, *SOLUTION_HARDENING, "-I.", "-o", BINARY]
        built = await self.meter.run(argv, SOLUTION_BUILD, access)
        output = built.stderr.decode(errors="replace")
        if "No space left on device" in output and shutil.disk_usage(folder).free < 256 * MIB:
            raise Failure("judge", f"the disk of {folder.parent} is full")
        if built.limit:
            raise CompileError(
                f"The compiler passed its {built.limit.replace('_', ' ')}.\n{output}"
            )
        if built.exit_code or not (folder / BINARY).is_file():
            raise CompileError(output)
        return folder / BINARY

    async def _built(
        self, files: Mapping[str, bytes], hardening: Sequence[str], arguments: str
    ) -> Path:
        """The folder in which the compiler ran on `files`."""
        contents = {name: hashlib.sha256(body).hexdigest() for name, body in files.items()}
        arguments = " ".join([*FLAGS, *hardening, arguments])
        key = checksum([self.version, self._identity, arguments, contents])
        folder = cache_folder() / "judge" / key
        with clock.stopped():
            async with self._building[folder]:
                if not folder.exists():
                    await self._build(files, arguments, folder)
        return folder

    async def _build(self, files: Mapping[str, bytes], arguments: str, folder: Path) -> None:
        with filling(folder) as work:
            for name, body in files.items():
                stage(work / name, body)
            script = f"umask 022; {self.compiler} {arguments}"
            async with self._sandbox.cores.take():
                code, output = await self._shell(script, work)
            if code:
                raise CompileError(output)

    async def _shell(self, script: str, workspace: Path | None = None) -> tuple[int, str]:
        output = bytearray()
        access = Access(workspace=workspace)
        finished = await run(
            self._sandbox, shell(f"exec 2>&1; {script}"), TRUSTED_BUILD, access, output.extend
        )
        return int(finished.exit_code != 0), finished.limit or output.decode(errors="replace")
