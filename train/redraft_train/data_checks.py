"""Says what would be trained otherwise than the data's author may think."""

from collections import Counter
from collections.abc import Mapping

from redraft_core.console import say
from redraft_core.errors import UsageError
from redraft_train.settings import SftSettings

_WARNINGS = {
    "refused_turns": "{n} turns do not fit max_length ({most}) with their task, and are left out.",
    "shortened_turns": "to fit max_length, {n} of {turns} turns see less history than when served.",
    "empty_replies": "{n} replies have neither text nor a tool call, and get no loss.",
    "guessed_thoughts": "{n} replies hold </think> and do not begin with <think>. What precedes "
    "the tag is taken as reasoning. If it is not, give the reply a `reasoning_content`.",
    "early_ends": "{n} replies hold the end-of-turn token as text, which teaches a model to "
    "write past its own end.",
    "repeated_tokens": "{n:,} of {tokens:,} tokens repeat history, since the chat template "
    "rewrites earlier turns. Qwen3.8's does after each turn without reasoning: for data that has "
    "none, use --set template_kwargs.enable_thinking=false.",
}
_TOLERATED_REPEATS = 0.25


def check_counts(splits: Mapping[str, Mapping[str, int]], settings: SftSettings) -> None:
    if not splits["train"]["sequences"]:
        cause = "no assistant message has text or a tool call, and weight 1"
        if refused := splits["train"]["refused_turns"]:
            cause = f"{refused} turns do not fit max_length ({settings.max_length}). Raise it"
        raise UsageError(f"Nothing to train on: {cause}.")
    for split, given in splits.items():
        counts = Counter(given)
        if split != "train" or counts["repeated_tokens"] < _TOLERATED_REPEATS * counts["tokens"]:
            del counts["repeated_tokens"]
        for kind, warning in _WARNINGS.items():
            if counts[kind]:
                said = warning.format(n=counts[kind], most=settings.max_length, **given)
                say(f"Warning: in {split}.jsonl, {said}")
