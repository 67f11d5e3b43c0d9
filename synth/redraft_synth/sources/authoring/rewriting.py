"""A teacher turns a pass-or-fail problem into one with an open-ended objective."""

from collections.abc import Iterable
from pathlib import Path

from redraft_core.base.files import SPEC, checksum
from redraft_core.sandbox.base import Access
from redraft_core.sandbox.scratch import Scratch
from redraft_core.settings.yaml_files import parse_yaml
from redraft_graders.cpp.problem import STATEMENT
from redraft_graders.cpp.toolchain import FLAGS, SOLUTION_HARDENING
from redraft_synth.admission.drafts import Draft, Files, write_files, written_files
from redraft_synth.admission.settings import AdmissionSettings
from redraft_synth.sources.authoring.assignment import PROMPTS, Assignment, read_written
from redraft_synth.sources.problems.folder import ProblemParts, Test
from redraft_tasks.admission import SOLUTIONS, TaskRejected
from redraft_tasks.folders.resources import TaskResources

TESTS, TESTS_MIB, SECONDS = 10, 1024, 2
GENERATOR, CHECKER = "generator.py", "chk.cc"
BASELINE, REFERENCE = f"{SOLUTIONS}/baseline.cpp", f"{SOLUTIONS}/reference.cpp"


def rewriting_assignments(
    originals: Iterable[Draft], copies: Path, resources: TaskResources, settings: AdmissionSettings
) -> tuple[list[Assignment], list[Draft]]:
    """Also returns the originals that cannot be read, for admission to reject."""
    assignments: list[Assignment] = []
    unreadable = []
    for original in originals:
        try:
            assignments.append(Rewriting(original, copies, resources, settings))
        except TaskRejected:
            unreadable.append(original)
    return assignments, unreadable


class Rewriting(Assignment):
    def __init__(
        self, original: Draft, copies: Path, resources: TaskResources, settings: AdmissionSettings
    ) -> None:
        """Raises TaskRejected if the original cannot be read."""
        files = original.files()
        spec = parse_yaml(str(files[SPEC]), original.name)
        super().__init__(f"{original.name}-open", spec["source"], resources, settings)
        self._credit = f"Rewritten by a model from: {spec['credit'] or original.name}"
        shown = {STATEMENT: files[STATEMENT], "accepted.cpp": files[REFERENCE]}
        self.info.checksum = checksum(shown)
        self.shown = {"original": copies / self.info.checksum}
        write_files(self.shown["original"], shown)
        self._set_brief("rewrite", tests=TESTS, seconds=SECONDS)

    async def complete(self, written: dict[str, Path]) -> Files:
        texts = read_written(written, STATEMENT, GENERATOR, CHECKER, BASELINE, REFERENCE)
        tests = await self._generate({name: texts[name] for name in (GENERATOR, REFERENCE)})
        if len({question for question, _ in tests}) < TESTS:
            raise TaskRejected("generator_failed", "Two seeds give the same input.")
        parts = ProblemParts(
            source=self.info.source,
            credit=self._credit,
            statement=texts[STATEMENT],
            checker=texts[CHECKER],
            feedback_tests=tests[::2],
            graded_tests=tests[1::2],
            baseline=texts[BASELINE],
            references=[texts[REFERENCE]],
            seconds=SECONDS,
        )
        return {**parts.files(), GENERATOR: texts[GENERATOR]}

    async def _generate(self, sources: Files) -> list[Test]:
        workspaces = self.resources.workspaces
        compiler = (await self.resources.judge()).toolchain.compiler
        command = " ".join([compiler, *FLAGS, *SOLUTION_HARDENING])
        script = PROMPTS("generate", compile=command, tests=TESTS)
        limits = workspaces.limits.model_copy(update={"disk_mib": 64})
        with Scratch() as scratch:
            write_files(work := scratch / "work", sources)
            ran = await workspaces.execute(script, limits, Access(work))
            made = written_files(work, TESTS_MIB)
            names = [(f"{n}.in", f"{n}.ans") for n in range(1, TESTS + 1)]
            if ran.finished.exit_code != 0 or not all(made.keys() >= {*pair} for pair in names):
                raise TaskRejected(
                    "generator_failed", f"The tests could not be made: {ran.text[-2000:]}"
                )
            return [(made[asked].read_bytes(), made[said].read_bytes()) for asked, said in names]
