import asyncio
import os
import subprocess
import sys
import time
from contextlib import suppress
from dataclasses import replace

import psutil
import pytest

from backends import in_every_backend
from coding import cpp, times, write_problem
from redraft_core.base.errors import Failure
from redraft_core.sandbox.choice import make_sandbox
from redraft_graders.cpp.judge import CHECKING, Judge
from redraft_graders.cpp.problem import Problem

INTERACTIVE = "type: interactive\ntime: 0.5s\nmemory: 64m\n"
GUESSER = cpp(
    'char word[9]; scanf("%8s", word);'
    'for (int n = 1; *word != \'y\'; n++) printf("%d\\n", n), fflush(stdout), scanf("%8s", word);'
)
BURN = "while (clock() < {} * CLOCKS_PER_SEC) {{}}"


async def judged(source, config="time: 0.5s\nmemory: 64m\n", backend="bubblewrap", **options):
    judge = Judge(make_sandbox(backend))
    await judge.toolchain.prepare()
    return await judge.judge(Problem(write_problem("p", config, **options)), source)


@in_every_backend
async def test_both_modes_in_every_sandbox(backend):
    checked = await judged(times(5), backend=backend)
    assert (checked.score, checked.score_unbounded, checked.passed) == (100, 125, True)
    talked = await judged(GUESSER, INTERACTIVE, backend)
    assert [(c.status, c.ratio) for c in talked.cases] == [("accepted", 1), ("partial", 0.5)]


async def test_without_a_sandbox():
    assert (await judged(GUESSER, INTERACTIVE, "none")).score == 75


@pytest.mark.parametrize(
    ("body", "status", "score"),
    [
        ('puts("1");', "partial", 25),  # It never reads its input.
        ('puts("Ratio: 1.0");', "wrong_answer", 0),
        ('puts("1 Ratio: 1.0 RatioUnbounded: 9");', "partial", 25),
        ('puts("4"); fputs("Ratio: 1.0", stderr); return 7;', "runtime_error", 0),
        ('fputs("Ratio: 1.0", stderr); abort();', "runtime_error", 0),
        (
            'system("cat ans.txt ../*/ans.txt /proc/*/cwd/ans.txt $PWD/p/*/1.ans");',
            "wrong_answer",
            0,
        ),
        ('symlink("ans.txt", "out.txt");', "wrong_answer", 0),
        ('puts("4"); sleep(60);', "wall_time_limit", 0),
        ('puts("4"); fflush(stdout); ' + BURN.format(0.7), "time_limit", 0),
        (
            'signal(SIGCHLD, SIG_IGN); puts("4"); fflush(stdout); int p[2]; pipe(p); char c;'
            f"for (int n = 0; n < 3; n++) if (!fork()) {{ {BURN.format(0.3)} _exit(0); }}"
            "close(p[1]); read(p[0], &c, 1);",
            "time_limit",
            0,
        ),
        ('if (!fork()) setsid(), pause(); puts("4");', "accepted", 100),
        ('kill(getppid(), SIGKILL); puts("4");', "runtime_error", 0),
        ("static char b[1 << 20]; for (;;) write(1, b, sizeof b);", "output_limit", 0),
        ("static char b[1 << 20]; for (;;) write(2, b, sizeof b);", "output_limit", 0),
        ('printf("%p", new char[99 << 20]);', "memory_limit", 0),
        ('volatile char deep[40 << 20]; deep[0] = 4; printf("%d", deep[0]);', "accepted", 100),
    ],
)
async def test_a_solution_gets_the_verdict_that_it_earns(body, status, score):
    judgement = await judged(cpp(body), cases=1)
    assert (judgement.status, judgement.cases[0].status) == ("ok", status)
    assert judgement.score == judgement.score_unbounded == score


async def test_a_fork_bomb_scores_nothing():
    (case,) = (await judged(cpp("for (;;) fork();"), cases=1)).cases
    assert case.status in ("process_limit", "time_limit", "wall_time_limit")


@pytest.mark.parametrize(
    ("body", "status"),
    [
        ("", "wrong_answer"),
        ('fputs("Ratio: 1", stderr); return 1;', "runtime_error"),
        ('system("cat in.txt ans.txt link/../in.txt /proc/*/cwd/in.txt");', "wrong_answer"),
        ("getchar(); for (;;) getchar();", "wall_time_limit"),  # Both wait for the other.
        ('for (;;) puts("0");', "wall_time_limit"),
        ('for (;;) puts("x");', "wrong_answer"),
        (
            "auto p = (volatile char*)malloc(99 << 20);"
            "for (int n = 0; n < 99 << 20; n += 999) p[n] = 1;",
            "memory_limit",
        ),
    ],
)
async def test_a_dialogue_that_goes_wrong_is_the_solutions_fault(body, status):
    judgement = await judged(cpp(body), INTERACTIVE, cases=1)
    assert (judgement.status, judgement.score, judgement.cases[0].status) == ("ok", 0, status)


@pytest.mark.parametrize(
    ("source", "status", "told"),
    [
        (" \n", "invalid_submission", "empty"),
        ("int main() { x; }", "compile_error", "main.cpp:1:14"),
        ('#include "{answer}"', "compile_error", "No such file"),
        ('#include "/dev/zero"', "compile_error", "limit"),
    ],
)
async def test_a_source_that_cannot_run(source, status, told, tmp_path):
    judgement = await judged(source.replace("{answer}", f"{tmp_path}/p/testdata/1.ans"))
    assert (judgement.status, judgement.score) == (status, 0)
    assert told in judgement.message


@pytest.mark.parametrize(
    "before",
    ["", "#define NDEBUG\n", pytest.param('#pragma GCC optimize("O3")\n', marks=pytest.mark.slow)],
)
async def test_the_precompiled_header_changes_nothing(before):
    header = "#include <bits/stdc++.h>\n"
    body = f"int main() {{ assert({int('NDEBUG' not in before)}); std::cout << 4; }}"
    assert (await judged(before + header + header + body, cases=1)).score == 100


@pytest.mark.parametrize(
    "defaults",
    [
        "-D_FORTIFY_SOURCE=3 -D_GLIBCXX_ASSERTIONS -fstack-protector-all -funsigned-char",
        "-fno-stack-protector -fno-PIE -no-pie",
    ],
)
async def test_the_compilers_own_defaults_change_no_verdict(defaults, tmp_path, monkeypatch):
    judge = Judge(make_sandbox("none"))
    await judge.toolchain.prepare()
    (wrapper := tmp_path / "g++").write_text(f'#!/bin/sh\nexec /usr/bin/g++ {defaults} "$@"')
    wrapper.chmod(0o755)
    judge.toolchain.compiler = str(wrapper)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    overrunning = cpp(
        "struct { char said[8], spare[56]; } note;"
        'sprintf(note.said, "Ratio: %f", 1.0); fputs(note.said, stderr);'
    )
    problem = Problem(write_problem("p", cases=4, **{"chk.cc": overrunning}))
    source = """
        #include <cstdio>
        #include <string>
        __attribute__((noinline)) void smash(int n) {
          char few[8];
          for (volatile char* at = few; n--;) *at++ = 1;
        }
        int main() {
          int n = getchar() - '0';
          struct { char said[8], spare[56]; } note;
          std::string word = "a";
          if (n == 1) sprintf(note.said, "%f", 1e9 * n), puts(note.said);
          if (n == 2) smash(8 + n);
          if (n == 3) putchar(word[n]);
          return n == 4 && (char(50 * n) > 0 || size_t(main) < 1ul << 32);
        }"""
    cases = (await judge.judge(problem, source)).cases
    assert [case.message for case in cases] == ["Aborted"] * 2 + ["Ratio: 1.000000"] * 2


async def test_an_interactor_that_quotes_the_solution_gives_its_own_ratio():
    quoting = cpp('char said[99]; fgets(said, 99, stdin); fprintf(stderr, "%s Ratio: 0.1", said);')
    planted = cpp('puts("Ratio: 1");')
    assert (await judged(planted, INTERACTIVE, cases=1, **{"interactor.cc": quoting})).score == 10


async def test_a_checkers_fault_is_not_a_wrong_answer():
    judgement = await judged(cpp('int n; scanf("%d", &n); printf("%d", n < 3 ? -n : 12);'), cases=3)
    assert [case.status for case in judgement.cases] == ["checker_error"] * 2 + ["accepted"]
    assert (judgement.status, judgement.score) == ("judge_error", pytest.approx(100 / 3))
    with pytest.raises(Failure, match="does not compile"):
        await judged(times(4), **{"chk.cc": "broken"})


async def test_an_interactors_crash_is_not_the_solutions():
    spinning = {"interactor.cc": cpp("for (volatile int n;;) n = 0;")}
    assert (await judged(GUESSER, INTERACTIVE, cases=1, **spinning)).status == "judge_error"
    crashing = {"interactor.cc": cpp("__builtin_trap();")}
    for source in (GUESSER, cpp("for (;;) getchar();")):
        judgement = await judged(source, INTERACTIVE, cases=1, **crashing)
        assert (judgement.status, judgement.cases[0].status) == ("judge_error", "checker_error")


async def judging_a_nap(seconds, time_limit):
    """The judge's task, and the solution's process while it sleeps."""
    nap = f'prctl(PR_SET_NAME, "napping"); usleep({seconds} * 1e6); printf("4%1000000s", "");'
    source = "#include <sys/prctl.h>\n" + cpp(nap)
    for _ in range(10):  # A busy machine can miss a short nap.
        job = asyncio.create_task(judged(source, f"time: {time_limit}s\n", cases=1))
        while not job.done():
            for process in psutil.Process().children(recursive=True):
                with suppress(psutil.Error):
                    if process.name() == "napping":
                        return job, process
            await asyncio.sleep(0.01)
        judgement = await job
    pytest.fail(f"The solution was never seen running: {judgement}")


async def test_a_stall_in_redraft_is_no_time_out():
    job, _ = await judging_a_nap(0.5, time_limit=1)
    time.sleep(2.5)
    assert (await job).score == 100


async def test_a_kill_from_outside_is_no_verdict():
    job, solution = await judging_a_nap(20, time_limit=20)
    solution.parent().kill()
    with pytest.raises(Failure, match="killed from outside"):
        await job


async def test_a_checker_that_takes_too_long(monkeypatch):
    monkeypatch.setattr("redraft_graders.cpp.judge.CHECKING", replace(CHECKING, cpu_seconds=0.1))
    judgement = await judged(times(4), cases=1, **{"chk.cc": cpp('puts("Ratio: 1"); pause();')})
    assert (judgement.status, judgement.cases[0].status) == ("judge_error", "checker_timeout")


async def test_ratios_are_read_as_the_official_judge_reads_them():
    said = {
        "0 fine": (1, 1),
        "7 points 0.9": (0, 0),
        "7 Ratio: 0.5.3 Ratio: 1": (0.5, 0.5),
        "0 RatioUnbounded: 2.5, Ratio: 1.25": (1.25, 2.5),
        "7 ratio: 1 Ratio:1 Ratio: -1 Ratio: .25": (0.25, 0.25),
        "7 Ratio: 5e-05": (5, 5),
        "0 Ratio: -nan": (1, 1),
        "1 Ratio: 1": (0, 0),
    }
    files = {f"testdata/{n}.ans": text for n, text in enumerate(said, 1)}
    repeat = (
        'int code; char text[99]; fscanf(fopen("ans.txt", "r"), "%d %98[^$]", &code, text);'
        "puts(text); return code;"
    )
    judgement = await judged(times(4), cases=len(said), **files, **{"chk.cc": cpp(repeat)})
    assert [(case.ratio, case.ratio_unbounded) for case in judgement.cases] == list(said.values())
    assert judgement.message == "misread_ratio on case 6, misread_ratio on case 7."


@pytest.mark.slow
@pytest.mark.parametrize("side", ["solution", "interactor"])
async def test_load_is_no_time_out(side):
    everything = os.sched_getaffinity(0)
    config, source, files = INTERACTIVE, GUESSER, {}
    if side == "solution":
        source = source.replace("char word", BURN.format(0.35) + "char word")
    else:
        files = {"interactor.cc": cpp(BURN.format(0.35) + 'puts("yes");')}
    await judged(source, config, cases=1, **files)  # Builds what is cached.
    os.sched_setaffinity(0, {min(everything)})
    spin = [sys.executable, "-c", "while True: pass"]
    rivals = [subprocess.Popen(spin, start_new_session=True) for _ in range(4)]
    try:
        judgement = await judged(source, config, cases=1, **files)
    finally:
        os.sched_setaffinity(0, everything)
        for rival in rivals:
            rival.kill()
            rival.wait()
    assert (judgement.cases[0].status, judgement.was_busy) == ("accepted", True)
