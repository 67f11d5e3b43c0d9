"""The instructions and tools of a harness's tasks, which training data is checked against."""

import msgspec

from redraft_core.base.errors import Failure, UsageError
from redraft_core.sandbox.scratch import Scratch
from redraft_tasks.families.harness.catalogue import HarnessSpec
from redraft_tasks.families.harness.process import Harness
from redraft_tasks.family import ToolText


async def read_texts(spec: HarnessSpec) -> tuple[list[ToolText], list[str]]:
    """Also returns the categories that did not load. No model is asked, and no tool runs."""
    found, problems = list[ToolText](), {}
    with Scratch() as scratch:
        harness = Harness(spec, scratch, {})
        try:
            await harness.call("installation")  # Or each category would start a broken one anew.
            for category in spec.sizes:
                try:
                    texts = await harness.call("texts", categories=[category])
                    found += msgspec.convert(texts, list[ToolText])
                except Failure as failure:
                    problems[category] = failure.detail
        except Failure as failure:
            problems[spec.name] = failure.detail
        finally:
            await harness.close()
    if not found:
        detail = next(iter(problems.values()), "it has no tasks").rstrip(".")
        raise UsageError(
            f"Tool tasks are checked against {spec.name}, and {harness.python} cannot load it: "
            f"{detail}. {spec.variable} must be {spec.set_up}. Unset it to go on unchecked."
        )
    return found, list(problems)
