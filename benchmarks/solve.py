"""`redraft solve` on a folder, against a scripted stand-in for a model.

.venv/bin/python benchmarks/solve.py round    # what Redraft adds to a round, in a large folder
.venv/bin/python benchmarks/solve.py nothing  # how often a change of nothing is called a gain
.venv/bin/python benchmarks/solve.py width    # the time that branches save by waiting together
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from itertools import pairwise
from pathlib import Path
from statistics import median

sys.path.insert(0, str(Path(__file__).parents[1] / "tests/helpers"))
from support import MockEndpoint, calling, completion, write_files

FILES, DATA_FILES, ROUNDS, TRIALS = 10_000, 2048, 10, 100


def solve(folder, run, rounds, save_path, flags="", reply_seconds=0):
    """In each round, the model adds a comment to one file and submits."""

    def respond(body):
        if "Improve the project" not in json.dumps(body):
            return completion()
        time.sleep(reply_seconds)
        return calling(("bash", {"command": "echo '# Nothing.' >>lib.sh"}), ("submit", {}))

    with MockEndpoint() as endpoint:
        endpoint.respond = respond
        words = ["solve", folder, "--run", run, "--metric", "seconds", "--minimize", "--json"]
        words += ["--model", "scripted", "--base-url", endpoint.url, "--rounds", str(rounds)]
        words += flags.split()
        command = [sys.executable, "-m", "redraft", *words, "--save-path", save_path]
        return json.loads(subprocess.run(command, capture_output=True, check=True).stdout)


def added_to_a_round(home):
    code = {f"src/part{n // 100}/file{n}.py": f"N = {n}\n" * 400 for n in range(FILES)}
    folder = write_files(home / "project", code | {"lib.sh": "", ".gitignore": "data/\n"})
    (folder / "data").mkdir()
    for number in range(DATA_FILES):
        (folder / f"data/{number}.bin").write_bytes(os.urandom(2**20))
    for words in (["init", "-q"], ["add", "-A"]):
        subprocess.run(["git", *words], cwd=folder, check=True)
    os.sync()
    for name, run, flags in (
        ("constant", "echo seconds: 1", ""),
        ("noisy", "echo seconds: $RANDOM", ""),
        ("parallel, constant", "echo seconds: 1", "--strategy parallel --concurrency 1"),
        ("greedy, constant", "echo seconds: 1", "--strategy greedy --concurrency 1"),
    ):
        began = time.time()
        solve(folder, f"cat lib.s[h]; {run}", ROUNDS, home / name, flags)
        (record,) = (home / name).glob("cases/*/*/*/events.jsonl")
        events = list(map(json.loads, record.read_text().splitlines()))
        ends = [events[0]["at"], *(each["at"] for each in events if each["event"] == "scored")]
        first, *later = (end - start for start, end in pairwise(ends))
        print(
            f"{name} figure: {ends[0] - began:.1f} s to begin, {first:.2f} s for round "
            f"1, then {median(later):.2f} s a round (longest {max(later):.2f})"
        )


def false_gains(home):
    timed = "a=$(date +%s%N); sh lib.sh; echo seconds: $(($(date +%s%N) - a))e-9"
    loop = "i=0; while [ $i -lt 10000 ]; do i=$((i + 1)); done\n"
    folder = write_files(home / "project", {"lib.sh": loop, "bench.sh": timed})
    results = [solve(folder, "sh bench.sh", 3, home / str(trial)) for trial in range(TRIALS)]
    noise = median(each["noise"] / each["baseline"] for each in results)
    gains = sum(each["improved"] for each in results)
    print(f"{gains} of {TRIALS} runs of 3 rounds reported a gain. The noise was {noise:.1%}.")


def saved_by_width(home):
    folder = write_files(home / "project", {"lib.sh": "", "bench.sh": "sleep 1; echo seconds: 1"})
    for width in (1, 2, 4, 8):
        began, flags = time.monotonic(), f"--strategy parallel --width {width}"
        solve(folder, "sh bench.sh", 8, home / str(width), flags, reply_seconds=20)
        print(f"width {width}: {time.monotonic() - began:.0f} s")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        chosen = {"round": added_to_a_round, "nothing": false_gains, "width": saved_by_width}
        chosen[sys.argv[1]](Path(scratch))
