"""The built-in environments, and their seeded tasks."""

from random import Random

from redraft_synth.admission.drafts import Files
from redraft_synth.sources.environments.billing import BILLING
from redraft_synth.sources.environments.files import tool_task_files
from redraft_synth.sources.environments.ledgers import LEDGERS
from redraft_synth.sources.environments.rooms import MEETING_ROOMS
from redraft_synth.sources.environments.warehouse import WAREHOUSE
from redraft_synth.sources.levels import LEVELS, Level

USUAL_ENVIRONMENTS = {"billing": BILLING, "rooms": MEETING_ROOMS, "warehouse": WAREHOUSE}
ENVIRONMENTS = USUAL_ENVIRONMENTS | LEDGERS
TASKS_EACH = 60
_CHECKS = """def check_added(before, after):
    new = [row for row in after[{ledger!r}] if row not in before[{ledger!r}]]
    return [{{k: v for k, v in row.items() if k not in ("id", "by")}} for row in new] == {added!r}


def check_removed(before, after):
    return [row["id"] for row in before[{ledger!r}] if row not in after[{ledger!r}]] == {removed!r}
"""


def environment_files(name: str, number: int, seed: int, level: Level = "hard") -> Files:
    builtin, rng = ENVIRONMENTS[name], Random(f"{name} {number} {seed}")
    environment = builtin.cls()
    vars(environment).update(builtin.state(rng))
    # The split depends on number % 4, and each split should hold every job.
    jobs = [job for job in builtin.jobs if LEVELS.index(job.level) <= LEVELS.index(level)]
    job = jobs[(number // 4 + number % 4) % len(jobs)]
    slots, calls = job.draw(rng, environment)
    added = [given for tool, given in calls if tool in builtin.adders]
    removed = [id for tool, given in calls if tool == builtin.remover for id in given.values()]
    spec = {
        "source": name,
        "class_name": builtin.cls.__name__,
        "about": builtin.about,
        "request": job.request.format(**slots),
        "alternatives": [list(builtin.adders)],
    }
    return tool_task_files(
        number,
        spec,
        builtin.tools,
        _CHECKS.format(ledger=builtin.ledger, added=added, removed=removed),
        [{"name": tool, "arguments": given} for tool, given in calls],
        (builtin.source, vars(environment)),
    )
