"""A task family: find the rule behind a sequence.

python sequences.py MODEL BASE_URL
"""

import sys
from typing import Any

import redraft

SCHEMA = {"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]}
SHOWN, HIDDEN = range(1, 5), range(5, 9)


class Sequences(redraft.Task):
    """Term n is a * n + b. Feedback and grade use different terms."""

    tools = (redraft.Tool("term", "Look up term n, from 1 to 4.", SCHEMA),)
    tools_can_repeat = True

    def __init__(self, a: int, b: int) -> None:
        brief = "Term n of a sequence is a * n + b. Submit `a b`, as two whole numbers."
        super().__init__(f"line-{a}-{b}", brief, data=[a, b])

    async def call(self, tool: str, arguments: dict[str, Any], attempt: redraft.Attempt) -> str:
        a, b = self.data
        return str(a * arguments["n"] + b) if arguments["n"] in SHOWN else "That term is hidden."

    async def feedback(self, candidate: str, attempt: redraft.Attempt) -> redraft.Feedback:
        try:
            right = self.count_right(candidate, SHOWN)
        except ValueError:
            return redraft.Feedback("Submit two whole numbers.")  # No rank, so it is invalid.
        return redraft.Feedback(f"{right} of 4 terms are right.", rank=right, stop=right == 4)

    async def grade(self, candidate: str, attempt: redraft.Attempt) -> redraft.Verdict:
        return redraft.Verdict(25 * self.count_right(candidate, HIDDEN))

    def count_right(self, candidate: str, terms: range) -> int:
        (a, b), (true_a, true_b) = map(int, candidate.split()), self.data
        return sum(a * n + b == true_a * n + true_b for n in terms)


TASKS = [Sequences(a, b) for a in range(1, 4) for b in range(4)]

if __name__ == "__main__":
    model, url = sys.argv[1:]
    report = redraft.evaluate(TASKS, "runs/sequences", model=model, base_url=url, rounds=[1, 2])
    for point in report["results"][0]["curve"]:
        print(f"After round {point['rounds']}: {point['score']:.1f}")
