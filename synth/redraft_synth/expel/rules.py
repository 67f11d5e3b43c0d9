"""The list of rules, and how the analyzer's operations vote on it."""

import json
from collections.abc import Sequence

from msgspec import Struct

from redraft_core.chat.messages import json_objects
from redraft_synth.answers import read_answer
from redraft_tasks.families.tools.baselines.experience import Rule

MOST_OPERATIONS, LONGEST_RULE = 4, 600
FIRST_VOTES, VOTES_WHEN_CROWDED = 2, 3
CROWDED, FULL = 5, 10
"""Rules above `max_rules`, from which a removal counts more, and beyond which the weakest go."""


class Operation(Struct):
    do: str
    rule: int | None = None
    text: str | None = None


class Operations(Struct):
    operations: list[Operation]


def read_operations(said: str) -> list[Operation] | str:
    """Or else what is wrong. Small models also write them one by one, without the list."""
    if not isinstance(answer := read_answer(said, Operations), str):
        return answer.operations
    bare = (read_answer(json.dumps(found), Operation) for found in json_objects(said))
    return [each for each in bare if isinstance(each, Operation)] or answer


def problem_with(operation: Operation, count: int) -> str | None:
    """`count` is the number of rules."""
    verb, text = operation.do.lower(), _text_of(operation)
    if verb not in ("add", "agree", "edit", "remove"):
        return "`do` must be add, agree, edit or remove"
    if verb != "add" and not 1 <= (operation.rule or 0) <= count:
        return f"`rule` must be from 1 to {count}" if count else "There is no rule yet, so add one"
    if verb in ("add", "edit") and not 0 < len(text) <= LONGEST_RULE:
        return f"`text` must be a sentence of at most {LONGEST_RULE} characters"
    return None


def revised(rules: Sequence[Rule], operations: Sequence[Operation], most: int) -> list[Rule]:
    """Of the sound operations only the first few count, and one for each rule."""
    new, voted_on = list(rules), set[int]()
    against = VOTES_WHEN_CROWDED if len(rules) >= most + CROWDED else 1
    sound = [each for each in operations if not problem_with(each, len(rules))]
    for operation in sound[:MOST_OPERATIONS]:
        verb, text, at = operation.do.lower(), _text_of(operation), (operation.rule or 0) - 1
        same = next(
            (n for n, rule in enumerate(new) if rule.text.casefold() == text.casefold()), None
        )
        if verb == "add":
            new += [Rule(text, FIRST_VOTES)] if same is None else []
            continue
        if verb == "edit" and same is not None:
            verb, at = "agree", same
        if at not in voted_on:
            voted_on.add(at)
            votes = new[at].votes + (-against if verb == "remove" else 1)
            new[at] = Rule(text if verb == "edit" else new[at].text, votes)
    kept = sorted((rule for rule in new if rule.votes > 0), key=lambda rule: -rule.votes)
    return kept[: most + FULL]


def _text_of(operation: Operation) -> str:
    text = " ".join((operation.text or "").split())
    return "" if text == "When ..., ..." else text  # The prompt's own placeholder.
