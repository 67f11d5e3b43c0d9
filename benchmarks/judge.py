"""Times a warm three-case round of the judge, against compiling solution and checker afresh.

.venv/bin/python benchmarks/judge.py [PROBLEM SOLUTION.cpp]
"""

import asyncio
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from redraft_core.sandbox.choice import make_sandbox
from redraft_graders.cpp.judge import Judge
from redraft_graders.cpp.problem import Problem
from redraft_graders.cpp.toolchain import FLAGS

REPEATS = 7
SOLUTION = """#include <bits/stdc++.h>
int main() {
  std::vector<long> values(std::istream_iterator<long>(std::cin), {});
  std::sort(values.begin(), values.end());
  for (long value : values) std::cout << value << ' ';
}
"""
CHECKER = """#include <bits/stdc++.h>
int main(int, char** argv) {
  std::ifstream input(argv[1]), output(argv[2]);
  std::vector<long> wanted(std::istream_iterator<long>(input), {});
  std::vector<long> given(std::istream_iterator<long>(output), {});
  std::sort(wanted.begin(), wanted.end());
  return given != wanted;
}
"""


def write_sorting_problem(folder):
    (folder / "testdata").mkdir()
    (folder / "statement.txt").write_text("Sort the numbers.")
    (folder / "config.yaml").write_text("subtasks: [{n_cases: 3}]")
    (folder / "chk.cc").write_text(CHECKER)
    for case in (1, 2, 3):
        numbers = (n * case * 7919 % 10007 for n in range(10_000))
        (folder / f"testdata/{case}.in").write_text(" ".join(map(str, numbers)))
        (folder / f"testdata/{case}.ans").touch()
    return folder


async def warm_round(judge, problem, source):
    """Seconds beyond the solution's own run time. The solution is compiled each time."""
    began = time.monotonic()
    judgement = await judge.judge(problem, source)
    assert judgement.status == "ok", judgement.message
    return time.monotonic() - began - sum(case.wall_seconds for case in judgement.cases)


def fresh_compiles(compiler, problem, source, folder):
    files = {"solution.cpp": source.encode(), "chk.cc": problem.checker_source, **problem.headers}
    for name, content in files.items():
        (folder / name).write_bytes(content)
    began = time.monotonic()
    for name in ("solution.cpp", "chk.cc"):
        subprocess.run([compiler, name, *FLAGS, "-w", "-I.", "-o", "out"], cwd=folder, check=True)
    return time.monotonic() - began


async def main(scratch, problem=None, solution=None):
    problem = Problem(Path(problem) if problem else write_sorting_problem(scratch))
    source = Path(solution).read_text() if solution else SOLUTION
    judge = Judge(make_sandbox("bubblewrap"))
    await judge.toolchain.prepare()
    await judge.checker(problem)
    warm = statistics.median([await warm_round(judge, problem, source) for _ in range(REPEATS)])
    compiler = judge.toolchain.compiler
    cold = statistics.median(fresh_compiles(compiler, problem, source, scratch) for _ in range(3))
    print(f"{judge.toolchain.version}, {len(problem.cases)} cases")
    print(f"warm round beyond the solution's run time: {warm:.2f} s (median of {REPEATS})")
    print(f"both compiles afresh: {cold:.2f} s (median of 3), {cold / warm:.1f} times as long")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        asyncio.run(main(Path(scratch), *sys.argv[1:]))
