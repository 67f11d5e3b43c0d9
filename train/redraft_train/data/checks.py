"""Warns of rows and turns that will not be trained as they are written."""

from collections import Counter
from collections.abc import Mapping

from redraft_core.base.console import counted, notify
from redraft_core.base.errors import UsageError
from redraft_core.chat.marks import LEFT_OUT
from redraft_core.store.dataset import Row
from redraft_train.settings import SftSettings

REASONS = LEFT_OUT | {"no_turn_with_loss": "no reply has text or a tool call, and weight 1"}
_WARNINGS = {
    **{
        f"rows_{reason}": f"{{n_rows}} will be left out as `{reason}`: {meaning}."
        for reason, meaning in REASONS.items()
    },
    "refused_turns": "{n_turns} cannot fit max_length ({most}) with the task, and will be "
    "left out.",
    "shortened_turns": "to fit max_length, {n} of {turns} turns see less history than when served.",
    "empty_replies": "{n_replies} with neither text nor a tool call will get no loss.",
    "early_ends": "{n_replies} with the end-of-turn token as text will get no loss.",
    "repeated_tokens": "{n:,} of {tokens:,} tokens repeat history, since the chat template "
    "rewrites earlier turns. Qwen3.8's does after each turn without reasoning: for data that has "
    "none, use --set template_kwargs.enable_thinking=false.",
}
_TOLERATED_REPEATS = 0.25


def why_left_out(row: Row) -> str:
    """As `synth dataset --mix` names it. Empty for a row that is trained."""
    return row.left_out or ("" if row.supervised else "no_turn_with_loss")


def counts_of(row: Row) -> Counter[str]:
    """The problems found while reading the row."""
    reason = why_left_out(row)
    return Counter([f"rows_{reason}"] if reason else ["empty_replies"] * row.empty_replies)


def check_counts(splits: Mapping[str, Mapping[str, int]], settings: SftSettings) -> None:
    if not splits["train"]["sequences"]:
        causes = " ".join(_findings(splits["train"], settings)) or "train.jsonl has no rows."
        fix = " Raise max_length." if splits["train"]["refused_turns"] else ""
        raise UsageError(f"Nothing to train on: {causes}{fix}")
    for split, given in splits.items():
        repeats = given.get("repeated_tokens", 0)
        is_cheap = split != "train" or repeats < _TOLERATED_REPEATS * given["tokens"]
        counts = {**given, "repeated_tokens": 0} if is_cheap else given
        for finding in _findings(counts, settings):
            notify(f"Warning: in {split}.jsonl, {finding}")


def _findings(counts: Mapping[str, int], settings: SftSettings) -> list[str]:
    return [
        warning.format(
            n=n,
            n_rows=counted(n, "row"),
            n_turns=counted(n, "turn"),
            n_replies=counted(n, "reply"),
            most=settings.max_length,
            **counts,
        )
        for kind, warning in _WARNINGS.items()
        if (n := counts.get(kind))
    ]
