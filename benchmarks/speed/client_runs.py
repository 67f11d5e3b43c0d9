"""Several runs of built-in tracks on one event loop. Their settings come as JSON."""

import asyncio
import json
import sys

import redraft


async def main(runs):
    await asyncio.gather(*(redraft.evaluate_async(run.pop("tasks"), **run) for run in runs))


asyncio.run(main(json.loads(sys.argv[1])))
