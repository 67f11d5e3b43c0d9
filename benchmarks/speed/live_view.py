"""Measures what the live view adds to the CPU time of a call, in a terminal and in a log.

    .venv/bin/python benchmarks/speed/live_view.py [REPEATS]

The agent is a mock on loopback that answers at once. See docs/evidence/speed.md.
"""

import asyncio
import os
import pty
import resource
import statistics
import sys
import tempfile
import threading
from contextlib import suppress
from pathlib import Path

from endpoint import Endpoint, calling

CORPUS = Path(__file__).resolve().parents[2] / "examples/research/corpus"
REPEATS = int(sys.argv[1]) if sys.argv[1:] else 7
PROGRAM = """
from redraft.cli import main
from redraft.wiring.sources import SHOWS_LIVE_VIEW
SHOWS_LIVE_VIEW.set({})
main()
"""


def drain(reader):
    with suppress(OSError):
        while os.read(reader, 2**16):
            pass
    os.close(reader)


async def cpu_seconds(url, is_shown, is_terminal):
    """Of the whole command, with its imports and its report."""
    reader, writer = pty.openpty() if is_terminal else os.pipe()
    threading.Thread(target=drain, args=(reader,)).start()
    flags = ["--data-path", "q.csv", "--corpus", CORPUS, "--model", "mock", "--base-url", url]
    flags += ["--rounds", "1", "--concurrency", "64", "--calls-per-round", "999"]
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    process = await asyncio.create_subprocess_exec(
        *(sys.executable, "-c", PROGRAM.format(is_shown), "eval", "questions", *flags),
        stdout=writer,
        stderr=writer,
        env=os.environ | {"TERM": "xterm", "COLUMNS": "80", "LINES": "24"},
    )
    os.close(writer)
    assert await process.wait() == 0
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before


async def measure(cases, calls):
    def script(body, turn):
        if turn == calls - 1:
            return calling("finish", turn, answer="a", confidence=99)
        return calling("search", turn, query=["nothing"])

    Path("q.csv").write_text("question,answer\n" + "".join(f"Word {n}?,a\n" for n in range(cases)))
    async with Endpoint(script).serving() as url:
        for is_terminal in True, False:
            taken = {False: [], True: []}
            for is_shown in [False, True] * REPEATS:
                taken[is_shown].append(await cpu_seconds(url, is_shown, is_terminal))
            bar, view = (1000 * statistics.median(each) / cases / calls for each in taken.values())
            where = "a terminal" if is_terminal else "a log"
            print(f"A call in {where}: {bar:.3f} ms with a bar, {view:.3f} ms with the view")


with tempfile.TemporaryDirectory() as scratch:
    os.chdir(scratch)
    asyncio.run(measure(200, 20))
