"""Seeded families of open-ended problems, each with a ladder of ever better solutions."""

from random import Random

from redraft_synth.drafts import Files
from redraft_synth.levels import Level
from redraft_synth.problems.families import variants
from redraft_synth.problems.families.family import Family, SolutionStep
from redraft_synth.problems.folder import ProblemParts

__all__ = ["FAMILIES", "Family", "SolutionStep", "family_files"]

FEEDBACK_TESTS = GRADED_TESTS = 3
FAMILIES = {
    family.name: family
    for family in (
        Family("routing", variants.routing),
        Family("packing", variants.packing),
        Family("scheduling", variants.scheduling),
        Family("colouring", variants.colouring),
        Family("covering", variants.covering),
        Family("cutting", variants.cutting),
        Family("ranking", variants.ranking, is_interactive=True),
    )
}


def family_files(name: str, variant: int, seed: int, level: Level = "hard") -> Files:
    family, random = FAMILIES[name], Random(f"{name} {variant} {seed}")
    facts, draw_test = family.draw_variant(random)
    return ProblemParts(
        source=name,
        statement=family.statement(facts) + family.starter(level),
        checker=family.checker,
        feedback_tests=[draw_test() for _ in range(FEEDBACK_TESTS)],
        graded_tests=[draw_test() for _ in range(GRADED_TESTS)],
        baseline=family.ladder[0].source,
        references=[family.ladder[-1].source],
        is_interactive=family.is_interactive,
    ).files()
