"""Whether an agent can find out what became of a call whose reply was lost."""

import json
from collections.abc import Iterator, Sequence

from redraft_core.chat.messages import Tool
from redraft_tasks.families.tools.environments.base import Environment
from redraft_tasks.families.tools.folder import Call, takes

MOST_TRIED = 24


async def way_to_check(
    environment: Environment, tools: Sequence[Tool], earlier: Sequence[Call], call: Call
) -> Call | None:
    """The call itself if a repeat changes nothing, or else a read that shows its effect.

    Each is tried on a copy of the state, which the episode never sees.
    """
    once = await environment.verify([*earlier, call])
    if once.stopped or once.broken:
        return None
    if (await environment.verify([*earlier, call, call])).state == once.state:
        return call
    before = await environment.verify(earlier)
    reads = {json.dumps(each, sort_keys=True): each for each in _guesses(tools, earlier, call)}
    for read in list(reads.values())[:MOST_TRIED]:
        # Twice, since a tool that tells the time differs after any call.
        without = await environment.verify([*earlier, read, read])
        if without.state != before.state or without.returns[-1] != without.returns[-2]:
            continue
        after = await environment.verify([*earlier, call, read])
        if after.state == once.state and after.returns[-1] != without.returns[-1]:
            return read
    return None


def _guesses(tools: Sequence[Tool], earlier: Sequence[Call], call: Call) -> Iterator[Call]:
    """Calls whose arguments the agent has used before, and so knows."""
    known = {name: value for _, given in (*earlier, call) for name, value in given.items()}
    for tool in tools:
        needed = {k: v for k, v in known.items() if k in (tool.parameters.get("required") or ())}
        if tool.name != call[0] and takes(tool, needed):
            yield tool.name, needed
    yield from (each for each in reversed(earlier) if each[0] != call[0])
