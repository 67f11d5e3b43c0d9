"""The tasks in an MCP server's file, with the tools that the server lists today."""

from collections import Counter
from functools import partial
from pathlib import Path

from redraft_core.base.errors import Failure, UsageError
from redraft_synth.admission.drafts import Draft
from redraft_synth.sources.environments.files import tool_task_files
from redraft_tasks.families.tools.family import launcher_for
from redraft_tasks.families.tools.mcp.servers import read_servers
from redraft_tasks.folders.resources import TaskResources


async def mcp_drafts(path: Path, resources: TaskResources) -> list[Draft]:
    ((server, _),) = read_servers([path]).values()
    if not server.tasks:
        raise UsageError(f"{path} lists no `tasks`. Each needs a `request` and `checks`.")
    names = [task.name or f"{n:03}-{server.name}" for n, task in enumerate(server.tasks)]
    if twice := [name for name, count in Counter(names).items() if count > 1]:
        raise UsageError(f"{path}: two tasks are named {twice[0]}.")
    try:
        tools = await resources.shared(launcher_for, server.name, (path,)).tools(names[0])
    except Failure as failure:
        raise UsageError(f"{path}: {failure.detail}.") from None
    shared = server.model_dump(mode="json", include={"about", "error", "alternatives"})
    drafts = []
    for number, (name, task) in enumerate(zip(names, server.tasks, strict=True)):
        spec = {"source": server.name, "mcp": True, "request": task.request, "split": task.split}
        files = partial(tool_task_files, number, spec | shared, tools, task.checks, task.solution)
        drafts.append(Draft(name, files))
    return drafts
