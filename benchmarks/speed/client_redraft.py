"""Redraft through its Python API, up to the score with its interval."""

import gc
import os
import sys
import time

import redraft
from redraft import evaluate

url, cases, folder = sys.argv[1], int(sys.argv[2]), sys.argv[3]
SCHEMA = {"type": "object", "properties": {"at": {"type": "string"}}, "required": ["at"]}


class Looking(redraft.Task):
    tools = (redraft.Tool("look", "Look at something.", SCHEMA),)

    async def call(self, tool, arguments, attempt):
        return os.urandom(512).hex()

    async def feedback(self, candidate, attempt):
        return redraft.Feedback("Seen.", rank=0)

    async def grade(self, candidate, attempt):
        return redraft.Verdict(0)


gc.collect()  # Or scanning the imports would fall into some runs and not into others.
began = time.process_time()
tasks = [Looking(str(number), f"Look around, case {number}.") for number in range(cases)]
evaluate(tasks, folder, model="mock", base_url=url, rounds=1, calls_per_round=10**6, concurrency=64)
print(time.process_time() - began)
