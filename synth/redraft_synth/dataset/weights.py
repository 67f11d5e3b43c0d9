"""Which turns carry loss, and why."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import get_args

from redraft_core.loop.calls import FINISH
from redraft_core.store.events import Scored, Unfit
from redraft_core.store.trajectory import Trajectory
from redraft_synth.dataset.commands import activity
from redraft_synth.dataset.settings import DatasetSettings
from redraft_synth.dataset.steps import NEARLY_SAME, Step, brings_nothing_new, jaccard

NOTHING, NO_BETTER, SHARED = "achieved_nothing", "no_better_than_start", "trained_elsewhere"
WITH_LOSS = {
    "first_valid": "Handed in the first valid candidate that scores, and beats any starting code",
    "gain": "Handed in a candidate that beat the best by more than the noise",
    "repair": "Mended the previous round's error, on the way to a gain",
    "built_on": "Handed in a candidate whose new lines the next gain kept",
    "exploration": "Led up to one of those candidates, or only looked around before a later gain",
    "diagnosis": "The same, after a round without a gain",
    "justified_ending": "Finished after enough rounds without a gain, or at the top score",
    "verified": "Belongs to a tool episode that passes every check",
    "before_the_mistake": "Came before the first wrong turn, in a recovery of the first release",
    "final_score_only": "Belongs to an imported trajectory of which only the end was scored",
    "every_turn": "Has loss whatever it did, under `--train-on kept` or `everything`",
    "solution": "Is the selected candidate as a first reply, under `--train-on solutions`",
    "mixed_in": "Came from other data",
    "model_labelled_useful": "Model-labelled: the reviewer overruled the rules",
}
WITHOUT_LOSS = {
    "malformed": "Was cut off, or could not be acted on",
    "polling": "Only waited, or repeated the call before it",
    "near_duplicate": "Nearly repeated an earlier call with the same result, or a candidate",
    NOTHING: "Belongs to a round whose candidate scores 0, or no more than rubbish",
    NO_BETTER: "Belongs to a round whose candidate does not beat the starting code",
    "same_error": "Belongs to a round that repeated an error",
    "setback": "Belongs to a failure or regression that no gain built on",
    "fruitless": "Came after the last gain",
    "early_ending": "Finished while gains were still coming",
    SHARED: "Has loss in an earlier row, or in a tree an equal turn has",
    "copied_context": "Was copied from an earlier context of an imported trajectory",
    "context_unknown": "Is from an imported log that lacks what the model saw before it",
    "not_as_written": "Is from an imported log that does not hold it as one reply of the model",
    "failed_attempt": "Belongs to the history of a failed episode, which was then redone",
    "no_reasoning": "Has no reasoning, under `--missing-reasoning drop`",
    "held_a_secret": "Had a secret removed from it",
    "masked_in_source": "Had weight 0, or was empty, in the other data",
    "model_labelled_useless": "Model-labelled: the reviewer overruled the rules",
}
BUILT_ON_DESPITE_AN_ERROR = 0.8
"""The share of a failed candidate's new lines that must be kept, for its error to be a slip."""
UNFIT = ("copied_context", *get_args(Unfit))
GAINS = ("first_valid", "gain")


@dataclass(frozen=True)
class Progress:
    """How each round ranks, and what counts as better."""

    ranks: Sequence[float | None]
    grades: Sequence[float]
    margin: float
    worthless: Mapping[int, str] = field(default_factory=dict)
    """By round, from 0, why a candidate can carry no loss, whatever came of it."""
    starts_afresh: bool = False
    """No round sees an earlier candidate, so lines that they share were not built on."""

    def gains(self) -> list[int]:
        """The rounds, from 0, with the first candidate of any worth and with each gain."""
        found: list[int] = []
        credited = best = -float("inf")
        for index, rank in enumerate(self.ranks):
            if rank is not None and rank > best:
                best = rank
                # A rise that the grade contradicts is overfitting to the feedback.
                is_real = not found or self.grades[index] >= self.grades[found[-1]] - self.margin
                if is_real and rank > credited + self.margin and index not in self.worthless:
                    found.append(index)
                    credited = rank
        return found


def _lines_of(ended: Scored) -> set[str]:
    return set(map(str.strip, (ended.candidate or "").splitlines())) - {""}


def is_kept_whole(rounds: Sequence[Scored], grades: Sequence[float], index: int) -> bool:
    """Whether the next candidate that scores keeps every line that this one added."""
    new = _lines_of(rounds[index]).difference(*map(_lines_of, rounds[:index]))
    scoring = (rounds[later] for later in range(index + 1, len(rounds)) if grades[later])
    return bool(new) and new <= next(map(_lines_of, scoring), set())


def judge_rounds(rounds: Sequence[Scored], progress: Progress, built_on_share: float) -> list[str]:
    gains, ranks = progress.gains(), progress.ranks
    lines = list(map(_lines_of, rounds))
    reasons: list[str] = []
    seen: set[str] = set()
    errors: set[str] = set()
    tried: set[str] = set()
    for index, ended in enumerate(rounds):
        is_valid, error = ranks[index] is not None, ended.feedback.error
        follows_error = index > 0 and ranks[index - 1] is None
        new = lines[index] - seen
        next_gain = next((gain for gain in gains if gain >= index), None)
        kept = len(new & lines[next_gain]) / len(new) if new and next_gain is not None else 0
        broke = not is_valid and not follows_error
        least = max(built_on_share, BUILT_ON_DESPITE_AN_ERROR if broke else 0)
        is_built_on = kept >= least and not progress.starts_afresh
        # To throw a failed idea away, for code that is no better, is no repair of it.
        mends = len(tried & lines[index]) >= built_on_share * len(tried) or index + 1 == next_gain
        if index == next_gain:
            reason = "gain" if index > gains[0] else "first_valid"
        elif next_gain is None:
            reason = "fruitless"
        elif error in errors:
            reason = "same_error"
        elif index in progress.worthless:
            reason = progress.worthless[index]
        elif follows_error and (is_built_on or (is_valid and new and mends)):
            reason = "repair"
        elif is_built_on:
            reason = "built_on"
        elif any(jaccard(lines[index], earlier) >= NEARLY_SAME for earlier in lines[:index]):
            reason = "near_duplicate"
        else:
            reason = "setback"
        reasons.append(reason)
        seen |= lines[index]
        tried = set() if is_valid else tried | new
        errors = errors | {error} if error else set()
    return reasons


def judge_steps(
    trajectory: Trajectory, steps: Sequence[Step], progress: Progress, settings: DatasetSettings
) -> list[str]:
    rounds = judge_rounds(trajectory.rounds, progress, settings.built_on_share)
    last_gain, reasons = max(progress.gains(), default=-1), []
    # By their result, this context's steps that only looked or waited, and those that worked.
    seen: dict[str, list[Step]] = defaultdict(list)
    done: dict[str, list[Step]] = defaultdict(list)
    for previous, step in zip([None, *steps], steps, strict=False):
        index, doing = step.turn.round_number - 1, activity(step.turn.message)
        if step.opens_context:
            previous = None
            seen.clear()
            done.clear()
        same_kind = done if doing == "works" else seen
        if step.turn.malformed or step.turn.cut_off:
            reason = "malformed"
        elif step.ends_round:
            reason = rounds[index]
        elif index == len(rounds) and _finishes(step, trajectory):
            reason = _judge_ending(progress, settings.finish_patience)
        elif doing == "waits" or (previous and previous.action == step.action):
            reason = "polling"
        elif brings_nothing_new(step, same_kind[step.result]):
            reason = "near_duplicate"
        elif index > last_gain:
            reason = "fruitless"
        elif doing == "works" and rounds[index] not in WITH_LOSS:
            reason = rounds[index]
        else:
            reason = "diagnosis" if index and rounds[index - 1] not in GAINS else "exploration"
        reasons.append(reason)
        may_change = bool(step.turn.message.tool_calls) or step.ends_round
        if doing == "works" and may_change and reason not in ("polling", "near_duplicate"):
            done.clear()  # After a change, running something again is a check.
        same_kind[step.result].append(step)
    return reasons


def judge_verified_turns(trajectory: Trajectory) -> Iterator[str]:
    for at, turn in enumerate(trajectory.contexts[0]):
        if turn.message.role == "assistant":
            own = "malformed" if turn.malformed or turn.cut_off else "verified"
            yield trajectory.opened.reasons.get(at, own)


def unfit_replies(trajectory: Trajectory) -> dict[int, str]:
    """Of an imported log, by the identity of their messages."""
    made = {id(call.reply.message): call.unfit for _, call in trajectory.calls}
    turns = (turn for context in trajectory.contexts for turn in context)
    replies = (id(turn.message) for turn in turns if turn.message.role == "assistant")
    return {reply: why for reply in replies if (why := made.get(reply, "copied_context"))}


def _finishes(step: Step, trajectory: Trajectory) -> bool:
    names = [call.name for call in step.turn.message.tool_calls]
    return trajectory.ending == "finished" and FINISH.name in names


def _judge_ending(progress: Progress, patience: int) -> str:
    idle = len(progress.ranks) - 1 - max(progress.gains(), default=0)
    is_at_top = any(rank and rank + progress.margin >= 100 for rank in progress.ranks)
    return "justified_ending" if idle >= patience or is_at_top else "early_ending"
