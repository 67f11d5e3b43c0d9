"""One long case: the CPU seconds of its run, of its report, and of following it in the view."""

import contextlib
import gc
import io
import json
import sys
import time
from pathlib import Path

import redraft
from redraft import evaluate
from redraft.commands.report import show_report
from redraft_eval.live.frame import frame
from redraft_eval.live.runs import FollowedFolder

url, folder, settings = sys.argv[1], Path(sys.argv[2]), json.loads(sys.argv[3])


class Guessing(redraft.Task):
    async def feedback(self, candidate, attempt):
        return redraft.Feedback(f"That is worth {candidate}.", rank=float(candidate) or None)

    async def grade(self, candidate, attempt):
        return redraft.Verdict(float(candidate))


def run(folder, **changes):
    task = Guessing("guess", "Name a high number.")
    evaluate([task], folder, model="mock", base_url=url, **settings | changes)


def report(folder):
    with contextlib.redirect_stdout(io.StringIO()):
        show_report([folder], folder, as_json=False)


def view(folder):
    frame(FollowedFolder(folder), 100, 40)


taken = {}
run(first := folder / "first", rounds=4)
for step in run, report, view:
    step(first)  # What a step imports would hide how it grows.
    gc.collect()
    began = time.process_time()
    step(folder / "long")
    taken[step.__name__] = time.process_time() - began
print(json.dumps(taken))
