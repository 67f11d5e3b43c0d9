import asyncio
import subprocess
from itertools import pairwise
from pathlib import Path
from statistics import fmean

import pytest

from redraft_graders.cpp.problem import Problem
from redraft_synth.sources.problems.templates import TEMPLATES, template_files

each_template = pytest.mark.parametrize("name", TEMPLATES)
MALFORMED = ["", "hello", "-1 " * 999, "nan " * 999, "9" * 99_999, "1.5 " * 999, "\0", "Ratio: 1"]
# The numbers in each statement's example, changed to break one rule.
RULE_BREAKING = {
    "routing": ["1 3 2 2", "1 3 2 5", "0 3 2 1", "1 3 2"],
    "packing": ["0 0 6 0 6 1", "0 0 7 0 6 2"],
    "scheduling": ["0 3 0 4", "0 4 0 3", "0 2 4 8"],
    "colouring": ["1 2 2 1", "0 1 0 1"],
    "covering": ["2 1 2", "3 1 3 3", "0"],
    "cutting": ["0 2 0", "0 1"],
    "ranking": ["? 1 2 ? 1 3 ? 2 3 ! 3 2 1", "? 1 1 ! 3 2 1", "? 1 4 ! 3 2 1", "! 3 3 1", "? 1 2"],
}
EXAMPLE_RATIOS = {
    "routing": (1 / 14 - 1 / 16) / (1 / 10 - 1 / 16),
    "packing": (1 / 5 - 1 / 9) / (1 / 4.4 - 1 / 9),
    "scheduling": 1,
    "colouring": 1 / 3,
    "covering": 1,
    "cutting": 2 / 3,
    "ranking": 1 / 3,
}


def written(name):
    for path, content in template_files(name, 0, 0).items():
        Path(name, path).parent.mkdir(parents=True, exist_ok=True)
        Path(name, path).write_text(content)
    return Problem(Path(name))


def example(name, statement):
    """The input and output that the statement shows."""
    if TEMPLATES[name].is_interactive:
        return "3 2\n2 1 0\n", "? 1 2\n? 1 3\n! 2 3 1\n"
    labels = "Example input\n", "Example output\n"
    return [statement.split(label)[1].split("\n\n")[0] for label in labels]


@each_template
def test_seeds_repeat_and_variants_differ(name):
    files = template_files(name, 0, 0)
    assert files == template_files(name, 0, 0)
    others = [template_files(name, 0, 1), *(template_files(name, variant, 0) for variant in (1, 2))]
    inputs = {each[f"testdata/{n}.in"] for each in (files, *others) for n in range(1, 7)}
    assert len(inputs) == 24
    assert len({each["statement.txt"] for each in others}) > 1
    for each in others:
        titled = [n for n, template in TEMPLATES.items() if template.title in each["statement.txt"]]
        assert titled == [name]


@pytest.mark.parametrize(
    "name", [pytest.param(n, marks=[] if n == "ranking" else pytest.mark.slow) for n in TEMPLATES]
)
async def test_each_solution_improves_on_feedback_and_grade(name, judge):
    problem = written(name)
    judged = await asyncio.gather(
        *(judge.judge(problem, r.source) for r in TEMPLATES[name].solutions)
    )
    assert {judgement.status for judgement in judged} == {"ok"}
    for half in slice(3), slice(3, 6):
        scores = [100 * fmean(case.ratio for case in each.cases[half]) for each in judged]
        assert all(higher > lower + 1 for lower, higher in pairwise([0, *scores])), scores
        assert scores[-1] > max(50, scores[0] + 20)


@each_template
async def test_the_checker_scores_the_example_and_rejects_invalid_output(name, judge):
    problem = written(name)
    checker = await judge.checker(problem)
    question, valid = example(name, problem.statement)
    Path("in").write_text(question)
    Path("ans").write_text("2")  # Only colouring reads it.

    def check(output):
        Path("out").write_text(output)
        argv = [checker, "in", "out", "ans"]
        done = subprocess.run(argv, input=output, capture_output=True, text=True)
        return done.returncode, done.stderr

    code, said = check(valid)
    assert (code, said.rpartition(". ")[2]) == (7, f"Ratio: {EXAMPLE_RATIOS[name]:.4f}\n")
    for output in [*MALFORMED, *RULE_BREAKING[name], f"{valid} 1", f"{valid.strip()}x"]:
        code, said = check(output)
        assert (code, "Ratio" in said) == (1, False), output[:40]


@pytest.mark.parametrize("name", ["routing", "ranking"])
@pytest.mark.parametrize(
    "body", ["", 'puts("Ratio: 1");', 'for (int n = 9999; n--;) puts("? 1 2");']
)
async def test_a_useless_program_scores_nothing_and_breaks_no_judge(name, body, judge):
    judged = await judge.judge(written(name), f"#include <cstdio>\nint main() {{ {body} }}")
    assert (judged.status, judged.score) == ("ok", 0)
