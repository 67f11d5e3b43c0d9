"""What the loop needs from a task."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from difflib import unified_diff
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

from msgspec import Struct

from redraft_core.chat.messages import Message, Tool
from redraft_core.chat.replies import Ask
from redraft_core.store.outcomes import Calibration, Effect, Feedback, Verdict

if TYPE_CHECKING:
    from redraft_core.store.trajectory import Trajectory

LONGEST_COMPARED = 50_000


class BadCall(Exception):
    """A tool call that cannot be acted on. The message is for the agent."""


class Opening(Struct, frozen=True):
    """A task's own first messages, which may be the start of an earlier case."""

    messages: tuple[Message, ...]
    skill: str = ""
    """Text that is added to the message at `skill_at`. Datasets remove it again."""
    reasons: dict[int, str] = {}
    """By position, why each reply among the messages is, or is not, to be learned from."""
    skill_at: int = 0
    request: str = ""
    """The task's own words, if a simulated user may have put them otherwise."""


class Fork(Struct, frozen=True):
    """Where one round of a tree keeps its files, and whose it starts from."""

    folder: Path
    """If it exists, the work in it goes on."""
    parent: Path | None
    """The parent's folder, to be copied. None for the task's starting files."""
    depth: int
    """The round's number as the agent counts, along its own branch."""
    case: "Episode"
    """The case's own episode, which grades all branches."""


class Episode(Protocol):
    """One attempt at a task."""

    def attach(self, trajectory: "Trajectory", seed: int) -> None:
        """Receive the case's record and seed, for an episode that derives its state from them."""
        return

    async def opening(self) -> Opening | None:
        """The first messages, if not the loop's system message and the brief."""
        return None

    async def user_reply(self, words: str) -> str | None:
        """Without `submit`: the user's answer to a plain reply, or None to end the round."""
        return None

    async def close(self) -> None:
        """Stop whatever it has started."""
        return

    async def reset(self) -> None:
        """Discard whatever the agent has left in its workspace."""
        return

    async def restore(self, fork: Fork) -> None:
        """Play one round of a tree, in files of its own."""
        return

    async def call(self, tool: str, arguments: dict[str, Any]) -> str | tuple[str, Effect]:
        """Run one of the task's tools. Raises BadCall."""
        raise BadCall(f"Not run. There is no tool {tool}.")

    def time_limit(self, tool: str, arguments: dict[str, Any]) -> float:
        """The seconds that the agent has allowed a call, or 0 for one that is always short."""
        return 0

    def change(self, before: str | None, after: str) -> str:
        """How one candidate differs from another, for the agent to read."""
        old, new = (text[:LONGEST_COMPARED].splitlines() for text in (before or "", after))
        lines = list(unified_diff(old, new, n=0, lineterm=""))[2:]
        return "\n".join(line for line in lines if not line.startswith("@@"))

    async def candidate(self, arguments: dict[str, Any]) -> str:
        """What a call of `submit` hands in. Raises BadCall."""
        return str(next(iter(arguments.values())))

    async def candidate_in(self, reply: str, cut_off: bool, program: str | None) -> str | None:
        """Without tools: what a reply hands in, if not the `program` in it. Raises BadCall."""
        return program

    async def unsubmitted_work(self, last_words: str = "") -> str | None:
        """Work that was never handed in, for when a budget runs out."""
        return None

    def candidate_file(self, candidate: str) -> Path | None:
        """The file that was handed in, if `candidate` only stands for it."""
        return None

    def counters(self) -> dict[str, int]:
        """Counts of events, such as tool calls, for reports."""
        return {}

    def searches(self) -> int:
        """The number of web searches so far, which may have a price."""
        return 0

    def start_feedback(self) -> Feedback | None:
        """The rank and value of the starting code, if it has been measured, for the live view."""
        return None

    async def grade_start(self) -> Verdict | None:
        """The grade of the code that the agent was given to start from, if there is any."""
        return None

    async def feedback(self, round_number: int, candidate: str) -> Feedback: ...

    async def grade(self, round_number: int, candidate: str) -> Verdict: ...


class Reviewer(Protocol):
    """Between rounds, decides what the next one starts from. It never knows the answer."""

    @property
    def max_tokens(self) -> int | None:
        """The most tokens that a review may take."""

    def prompt(self, candidate: str | None, transcript: str) -> str: ...

    def notes(self, candidate: str | None, review: str) -> str | None:
        """None if the review cannot be read."""


@dataclass(slots=True)
class TaskInfo:
    """What run.json records about a task."""

    id: str
    family: str
    """The kind of task, which tells reports how to read its scores."""
    _: KW_ONLY
    source: str
    """What the task was made from. Tasks of one source are not independent."""
    checksum: str
    """Of the task's data, and of whatever else decides its scores."""
    prompts: str
    """A checksum of the templates behind its brief, tools and feedback."""
    revision: str | None = None
    """The commit of the benchmark that it belongs to."""
    image: str | None = None
    """The id of the container image that its code runs in."""
    leak: str | None = None
    """A known way to find its answers."""
    is_scored: bool = True
    feedback_is_grade: bool = False
    """The feedback gives the grade away, so nothing is held out. Reports say so."""
    calibration: Calibration | None = None
    grader: str | None = None
    """A checksum of the judge's prompt, or the name of the rule that matches its answers."""
    is_private: bool = False
    """Its text may not be published."""
    credit: str = ""
    """Its origin and licence, from its task.yaml."""


@dataclass(frozen=True, kw_only=True)
class RoundRules:
    """How the loop treats a task's calls, replies and grades."""

    exclusive_tools: Sequence[str] = ()
    """Tools that must be the only call in their reply."""
    checks_arguments: bool = False
    """The task validates arguments itself, so its tools get them as the model wrote them."""
    tools_can_repeat: bool = False
    """A call that was interrupted is made again when the run resumes."""
    is_single_turn: bool = False
    """The model is asked once, and never sees a call or its result."""
    must_answer: bool = False
    """When a budget runs out, an answer is demanded. The last calls are reserved for it."""
    starts_afresh: bool = False
    """Each round is a conversation of its own, which the episode opens."""
    suffix: str = ""
    """The extension of a candidate's file, such as `.py`, which tells its language."""
    candidate_pattern: str = ""
    """A regular expression that tells a candidate from a reply's other code blocks."""
    top_score: float = 100
    """A higher grade stops the run."""


class Task(Protocol):
    info: TaskInfo
    brief: str
    tools: Sequence[Tool]
    submit: Tool | None
    """The tool that hands in a candidate. Without one, a plain reply hands in the work so far."""
    rules: RoundRules = RoundRules()
    reviewer: Reviewer | None = None

    def open(self, folder: Path, ask: Ask) -> Episode:
        """`folder` belongs to the case, and is still there when a run resumes."""
