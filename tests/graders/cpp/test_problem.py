from pathlib import Path

import pytest

from coding import write_problem
from redraft_core.base.errors import UsageError
from redraft_graders.cpp.problem import Problem
from support import write_files

MIB = 2**20


def limits(problem):
    return [(case.name, case.seconds, case.memory_bytes / MIB) for case in problem.cases]


@pytest.mark.parametrize(
    ("config", "seconds", "mib"),
    [
        ("", 1, 256),
        ("time: 0.25s  # was 2s\r\nmemory: 1024m\r\ncheker_type: testlib\r\n", 0.25, 1024),
        (
            "time: 9s\ntime_limit: 500 MS\nmemory: 9m\nmemory_limit: 2G\nfilename: std.cc\n",
            0.5,
            2048,
        ),
        ("type:\ntime: '3'\nmemory: 65536k\ninteractor: absent.cc\nchecker_type: x\n", 3, 64),
    ],
)
def test_every_spelling_of_the_limits(config, seconds, mib):
    problem = Problem(write_problem("p", config, cases=1))
    assert (limits(problem), problem.is_interactive) == ([("1", seconds, mib)], False)


def test_the_type_alone_chooses_the_mode():
    problem = Problem(write_problem("p", "type: interactive\nchecker: chk.cc\n"))
    assert problem.is_interactive
    assert b"guess" in problem.checker_source


def test_subtasks_listed_cases_and_further_pairs():
    config = (
        "time: 2s\nsubtasks:\n- {n_cases: 1, time: 3s}\n"
        "- cases: [{input: big.in, output: big.out, memory: 1g}]\n- {n_cases: 1, memory: 32m}\n"
    )
    names = "big.in", "big.ans", "10.in", "10.out", "9.in", "9.ans", "lone.in", "x.exe", "._3.in"
    folder = write_problem("p", config, **{f"testdata/{name}": "" for name in names})
    assert limits(Problem(folder)) == [
        ("1", 3, 256),
        ("big", 2, 1024),
        *((name, 2, 32) for name in ("2", "9", "10")),
    ]


@pytest.mark.parametrize(
    ("config", "told"),
    [
        ("time: 2\n", "time: needs an amount and a unit"),
        ("memory: 256MB\n", "memory: needs an amount and a unit"),
        ("timelimit: 2s\n", "Did you mean 'time_limit'"),
        ("type: leetcode\n", "'default' or 'interactive'"),
        ("subtasks: [{score: 100}]", "needs n_cases or cases"),
        ("subtasks: [{n_cases: 3}]", r"testdata/3\.in is missing"),
        ("checker: check.cpp\n", r"check\.cpp is missing"),
        ("checker: ../chk.cc\n", "checker: must be a relative path"),
        ("subtasks: [{cases: [{input: /mine, output: 1.ans}]}]", "must be a relative path"),
        ("output_prefix: ../../\n", "a test's name must be a relative path"),
        (f"checker: {'a' * 300}\n", "200 in each name"),
        ("time: 3601s\n", "from 1ms to 3600s"),
        ("memory: 0.0001k\n", "from 1k to 1024g"),
        ("subtasks: [{n_cases: 60000}, {n_cases: 60000}]", "may have 100,000 cases"),
    ],
)
def test_what_would_be_misjudged_is_refused(config, told):
    with pytest.raises(UsageError, match=told):
        Problem(write_problem("p", config))


def test_testlib_comes_from_the_problem_set_and_is_part_of_the_checksum():
    folder = write_problem("set/problems/1", **{"chk.cc": '#include "testlib.h"'})
    with pytest.raises(UsageError, match=r"includes testlib\.h, which was not found"):
        Problem(folder)
    sums = set()
    for file in ("judge/include/testlib.h", "problems/testlib.h", "problems/1/testdata/2.ans"):
        write_files(Path("set"), {file: f"// {file}"})
        sums.add(Problem(folder).checksum)
    assert len(sums) == 3
