"""Measures the demo: wall time, peak memory of all its processes, and the time for `--help`.

It also grades one defensive script on the held-out tasks, as a yardstick for the tuned model.

    .venv/bin/python benchmarks/demo.py NEW_FOLDER [further arguments of `redraft demo`]
"""

import asyncio
import statistics
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil

from redraft_core.sandbox.choice import make_sandbox
from redraft_tasks.families.ml.folder import TaskFolder
from redraft_tasks.families.ml.runner import Runner

REDRAFT = str(Path(sys.executable).with_name("redraft"))
DEFENSIVE = """
X = X.replace(",", ".", regex=True).replace("[$%]| [a-z]+$", "", regex=True)
X = X.apply(pd.to_numeric, errors="coerce").replace([np.inf, -999], np.nan)
y = y.dropna()
estimator = Ridge()
if not pd.api.types.is_numeric_dtype(y):
    y, estimator = y.str.lower(), LogisticRegression()
model = make_pipeline(SimpleImputer(), StandardScaler(), estimator)
"""


def help_seconds():
    times = []
    for _ in range(11):
        started = time.monotonic()
        subprocess.run([REDRAFT, "--help"], capture_output=True, check=True)
        times.append(time.monotonic() - started)
    return statistics.median(times)


def run_demo(folder, arguments):
    started, peak = time.monotonic(), 0
    demo = psutil.Popen([REDRAFT, "demo", "--save-path", folder, *arguments])
    while demo.poll() is None:
        with suppress(psutil.Error):
            processes = [demo, *demo.children(recursive=True)]
            peak = max(peak, sum(process.memory_info().rss for process in processes))
        time.sleep(0.25)
    if demo.returncode:
        sys.exit(demo.returncode)
    return time.monotonic() - started, peak


async def defensive_score(tasks):
    async with Runner(make_sandbox("bubblewrap")) as runner:
        return statistics.fmean(
            [task.grade((await runner.attempt(task, DEFENSIVE)).submission).score for task in tasks]
        )


if __name__ == "__main__":
    if len(sys.argv) < 2 or Path(sys.argv[1]).exists():
        sys.exit(__doc__)
    folder = Path(sys.argv[1])
    seconds, peak = run_demo(folder, sys.argv[2:])
    print(f"demo: {seconds / 60:.1f} min, peak resident memory {peak / 2**30:.2f} GiB")
    print(f"redraft --help: {help_seconds():.2f} s (median of 11)")
    score = asyncio.run(defensive_score(map(TaskFolder, folder.glob("tasks/held-out/[!.]*"))))
    print(f"one defensive script, with no feedback: {score:.1f}")
