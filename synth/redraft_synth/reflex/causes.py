"""Why an environment has no skill, and what to do about it."""

from typing import Literal

Cause = Literal[
    "few_tasks",
    "unverified",
    "too_easy",
    "too_hard",
    "few_mixed",
    "analyzer",
    "nothing_recurred",
    "contaminated",
    "no_selection",
    "few_selection",
    "trials_failed",
    "unclear",
    "harmful",
]
_OR_KEEP = "or set keep to no-clear-harm, which keeps such skills and marks them as unproven"
EXPLANATIONS: dict[Cause, str] = {
    "few_tasks": "There are fewer mining tasks than min_tasks. Add tasks, or lower min_tasks.",
    "unverified": (
        "Too few tasks had an episode that could be verified, as their checks broke or their "
        "cases failed. `redraft report` on a run in rollouts/ says which."
    ),
    "too_easy": (
        "Too few tasks had both outcomes, as nearly every episode passed. Raise noise, or add a "
        "weaker policy to the pool."
    ),
    "too_hard": (
        "Too few tasks had both outcomes, as nearly every episode failed. Add a stronger policy to "
        "the pool, lower noise, or read a few episodes for a broken check."
    ),
    "few_mixed": (
        "Too few tasks had both outcomes. Raise seeds, add tasks or policies, or lower min_tasks."
    ),
    "analyzer": (
        "The analyzer disputed the verifier, or gave no usable answer, so often that too little "
        "was left. Read its answers in analysis/, and take a stronger analyzer or raise seeds."
    ),
    "nothing_recurred": (
        "No rule cited failures on two tasks. Raise seeds or pairs_per_task, or add tasks."
    ),
    "contaminated": (
        "Its tasks or skills match a benchmark's. Leave it out, or if you will not report that "
        "benchmark, name it in allow_benchmarks."
    ),
    "no_selection": f"There are no selection tasks to measure a skill on. Add some, {_OR_KEEP}.",
    "few_selection": (
        f"There are too few selection tasks for any gain to be clear. Add some, {_OR_KEEP}."
    ),
    "trials_failed": (
        "Too many episodes of the trials failed for a gain to be clear. The same command retries "
        "them."
    ),
    "unclear": (
        "No skill's gain was clear, which does not show that none helps. Raise trial_seeds, add "
        f"selection tasks, {_OR_KEEP}."
    ),
    "harmful": (
        "Every skill clearly lowered success. Read them in the library's evidence, and take a "
        "stronger analyzer."
    ),
}
