"""Inspect AI's `generate()` tool loop, with its default logging and no display."""

import os
import sys
import time

from inspect_ai import Task, eval
from inspect_ai.dataset import Sample
from inspect_ai.solver import generate, use_tools
from inspect_ai.tool import tool

url, cases, folder = sys.argv[1], int(sys.argv[2]), sys.argv[3]


@tool
def look():
    async def execute(at: str) -> str:
        """Look at something.

        Args:
            at: What to look at.
        """
        return os.urandom(512).hex()

    return execute


began = time.process_time()
os.environ.update(MOCK_API_KEY="none", MOCK_BASE_URL=url)
samples = [Sample(f"Look around, case {number}.") for number in range(cases)]
task = Task(samples, solver=[use_tools(look()), generate()])
(log,) = eval(
    task, model="openai-api/mock/mock", log_dir=folder, display="none", max_connections=64
)
assert log.status == "success", log.error
print(time.process_time() - began)
