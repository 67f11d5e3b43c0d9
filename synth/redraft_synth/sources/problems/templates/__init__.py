"""Seeded families of open-ended problems, each with a ladder of ever better solutions."""

from random import Random

from redraft_synth.admission.drafts import Files
from redraft_synth.sources.levels import Level
from redraft_synth.sources.problems.folder import ProblemParts
from redraft_synth.sources.problems.templates import variants
from redraft_synth.sources.problems.templates.template import ProblemTemplate

__all__ = ["TEMPLATES", "ProblemTemplate", "template_files"]

FEEDBACK_TESTS = GRADED_TESTS = 3
TEMPLATES = {
    family.name: family
    for family in (
        ProblemTemplate("routing", variants.routing),
        ProblemTemplate("packing", variants.packing),
        ProblemTemplate("scheduling", variants.scheduling),
        ProblemTemplate("colouring", variants.colouring),
        ProblemTemplate("covering", variants.covering),
        ProblemTemplate("cutting", variants.cutting),
        ProblemTemplate("ranking", variants.ranking, is_interactive=True),
    )
}


def template_files(name: str, variant: int, seed: int, level: Level = "hard") -> Files:
    family, random = TEMPLATES[name], Random(f"{name} {variant} {seed}")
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
