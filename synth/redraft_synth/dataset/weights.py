"""Which turns carry loss, and why."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from redraft_core.calls import FINISH
from redraft_core.events import Scored
from redraft_core.record import Trajectory
from redraft_synth.dataset.settings import DatasetSettings
from redraft_synth.dataset.steps import (
    NEARLY_SAME,
    Step,
    brings_nothing_new,
    is_polling,
    likeness,
)

WITH_LOSS = {
    "first_valid": "Handed in the first valid candidate",
    "gain": "Handed in a candidate that beat the best by more than the noise",
    "repair": "Mended the previous round's error, on the way to a gain",
    "built_on": "Handed in a candidate whose new lines the next gain kept",
    "exploration": "Led up to one of those candidates",
    "diagnosis": "Led up to one, after a round without a gain",
    "justified_ending": "Finished after enough rounds without a gain, or at the top score",
    "mixed_in": "Came from other data",
    "model_labelled_useful": "Model-labelled: the reviewer overruled the rules",
}
WITHOUT_LOSS = {
    "malformed": "Was cut off, or could not be acted on",
    "polling": "Only waited, or repeated the call before it",
    "near_duplicate": "Nearly repeated an earlier call with the same result, or a candidate",
    "same_error": "Belongs to a round that repeated an error",
    "setback": "Belongs to a failure or regression that no gain built on",
    "fruitless": "Came after the last gain",
    "early_ending": "Finished while gains were still coming",
    "no_reasoning": "Has no reasoning, under `--missing-reasoning drop`",
    "held_a_secret": "Had a secret removed from it",
    "masked_in_source": "Had weight 0 in the other data",
    "model_labelled_useless": "Model-labelled: the reviewer overruled the rules",
}
GAINS = ("first_valid", "gain")


@dataclass(frozen=True)
class Progress:
    """How each round ranks, and what counts as better."""

    ranks: Sequence[float | None]
    margin: float

    def gains(self) -> list[int]:
        """The rounds, from 0, with the first valid candidate and with each gain."""
        found: list[int] = []
        credited = best = -float("inf")
        for index, rank in enumerate(self.ranks):
            if rank is not None and rank > best:
                best = rank
                if rank > credited + self.margin:
                    found.append(index)
                    credited = rank
        return found


def judge_rounds(rounds: Sequence[Scored], progress: Progress, built_on_share: float) -> list[str]:
    gains, ranks = progress.gains(), progress.ranks
    lines = [set(map(str.strip, (ended.candidate or "").splitlines())) - {""} for ended in rounds]
    reasons: list[str] = []
    seen: set[str] = set()
    errors: set[str] = set()
    for index, ended in enumerate(rounds):
        is_valid, error = ranks[index] is not None, ended.feedback.error
        follows_error = index > 0 and ranks[index - 1] is None
        new = lines[index] - seen
        next_gain = next((gain for gain in gains if gain >= index), None)
        kept = len(new & lines[next_gain]) / len(new) if new and next_gain is not None else 0
        # A candidate that brought a new error was incomplete if all of it stayed, and else wrong.
        is_built_on = kept >= (built_on_share if is_valid or follows_error else 1)
        if index == next_gain:
            reason = "gain" if index > gains[0] else "first_valid"
        elif next_gain is None:
            reason = "fruitless"
        elif error in errors:
            reason = "same_error"
        elif follows_error and (is_built_on or (is_valid and new)):
            reason = "repair"
        elif is_built_on:
            reason = "built_on"
        elif any(likeness(lines[index], earlier) >= NEARLY_SAME for earlier in lines[:index]):
            reason = "near_duplicate"
        else:
            reason = "setback"
        reasons.append(reason)
        seen |= lines[index]
        errors = errors | {error} if error else set()
    return reasons


def judge_steps(
    trajectory: Trajectory, steps: Sequence[Step], progress: Progress, settings: DatasetSettings
) -> list[str]:
    rounds = judge_rounds(trajectory.rounds, progress, settings.built_on_share)
    by_result: dict[str, list[Step]] = defaultdict(list)
    reasons = []
    for previous, step in zip([None, *steps], steps, strict=False):
        index = step.turn.round_number - 1
        if step.turn.malformed or step.turn.cut_off:
            reason = "malformed"
        elif step.ends_round:
            reason = rounds[index]
        elif index == len(rounds) and _finishes(step, trajectory):
            reason = _judge_ending(progress, settings.finish_patience)
        elif is_polling(step, previous):
            reason = "polling"
        elif brings_nothing_new(step, by_result[step.result]):
            reason = "near_duplicate"
        elif index == len(rounds):
            reason = "fruitless"
        elif rounds[index] not in WITH_LOSS:
            reason = rounds[index]
        else:
            reason = "diagnosis" if index and rounds[index - 1] not in GAINS else "exploration"
        reasons.append(reason)
        by_result[step.result].append(step)
    return reasons


def _finishes(step: Step, trajectory: Trajectory) -> bool:
    names = [call.name for call in step.turn.message.tool_calls]
    return trajectory.ending == "finished" and FINISH.name in names


def _judge_ending(progress: Progress, patience: int) -> str:
    idle = len(progress.ranks) - 1 - max(progress.gains(), default=0)
    is_at_top = any(rank and rank + progress.margin >= 100 for rank in progress.ranks)
    return "justified_ending" if idle >= patience or is_at_top else "early_ending"
