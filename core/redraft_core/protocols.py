"""What the loop needs from a model and from a task."""

from collections.abc import Awaitable, Callable, Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

from msgspec import Struct

from redraft_core.messages import Message, Tool
from redraft_core.opaque import holds_hidden_reasoning

if TYPE_CHECKING:
    from redraft_core.record import Trajectory


class Usage(Struct, frozen=True):
    prompt: int
    completion: int
    """With the reasoning, as `prompt` is with the cached tokens."""
    cached: int = 0
    reasoning: int = 0


class Request(Struct, frozen=True):
    messages: Sequence[Message]
    tools: Sequence[Tool] = ()
    max_tokens: int | None = None
    """In place of the endpoint's own limit on a reply."""


class Tokens(Struct, frozen=True):
    """A reply's ids, from a model in training."""

    given: list[int]
    """What came before it, since its last reply."""
    sampled: list[int]


class Reply(Struct, frozen=True, omit_defaults=True):
    message: Message
    usage: Usage | None = None
    cut_off: bool = False
    tokens: Tokens | None = None
    model: str | None = None
    """The name under which the server answered."""

    @property
    def hides_reasoning(self) -> bool:
        """The model reasoned, but the text of that is not here."""
        if self.message.reasoning:
            return False
        is_billed = bool(self.usage and self.usage.reasoning)
        return is_billed or holds_hidden_reasoning(self.message.opaque)


class ContextOverflow(Exception):
    """The prompt no longer fits the model's window."""


class BadCall(Exception):
    """A tool call that cannot be acted on. The message is for the agent."""


class Serving(Struct, frozen=True):
    """How a server that Redraft started was set."""

    engine: str
    context_length: int | None = None
    tool_parser: str | None = None
    reasoning_parser: str | None = None
    quantization: str | None = None
    version: str | None = None
    """The engine's, which only the running server knows."""
    cpu_dtype: str | None = None
    vllm_args: str = ""
    tensor_parallel: int = 1
    data_parallel: int = 1
    temperature: float | None = None
    """For requests that set none."""
    waived_checks: tuple[str, ...] = ()
    models_own: tuple[str, ...] = ()
    """The settings above that were left unset, and so follow from the model."""

    def defining(self) -> dict[str, Any]:
        """What cannot change within a run."""
        names = "engine", "context_length", "tool_parser", "reasoning_parser", "quantization"
        return {name: getattr(self, name) for name in names}


class Origin(Struct, frozen=True):
    """What is known of the model behind a name."""

    weights: str | None = None
    """A checksum, so that two checkpoints served under one name are never taken for one."""
    stand_in: str | None = None
    """Set when it is no real model, or learned from none."""
    trained_on: tuple[str, ...] = ()
    """The sources of the tasks that it was fine-tuned on."""
    serving: Serving | None = None
    is_learning: bool = False
    """It is in training, on these very episodes."""


def shared_sources(some: Iterable[str], others: Iterable[str]) -> list[str]:
    return sorted(set(map(str.casefold, some)) & set(map(str.casefold, others)))


class Model(Protocol):
    async def answer(self, request: Request) -> Reply:
        """Raises Failure or ContextOverflow."""


class Feedback(Struct, frozen=True, omit_defaults=True):
    """What the agent is told of a candidate."""

    text: str
    rank: float | None = None
    """What the selector maximises. None marks an invalid candidate."""
    stop: bool = False
    error: str | None = None
    """What made the candidate invalid, without the details that vary between repeats."""


class Verdict(Struct, frozen=True, omit_defaults=True):
    """A grade. Nothing in the loop sees it."""

    status: str
    score: float
    metric: str | None = None
    value: float | None = None
    message: str | None = None
    details: dict[str, Any] = {}


JUDGE_ERROR = "judge_error"
"""The status of a grade in which the judge itself broke. It is never a training label."""
JUDGE_FAILURE = "judge_failure"
"""Among the details of a grade that stands without the judge's second opinion."""

Ask = Callable[[str, Request], Awaitable[Reply]]
"""Asks the model of a role. The call is recorded and replayed. Raises as `Model.answer` does."""


class Effect(Struct, frozen=True, omit_defaults=True):
    """What became of a tool call, beyond what the agent is shown."""

    result: str | None = None
    """A checksum of what the tool returned. None if it did not run."""
    fault: str | None = None
    """The family of an injected fault."""


class Action(Struct, frozen=True):
    tool: str
    arguments: dict[str, Any]
    effect: Effect


class Opening(Struct, frozen=True):
    """A task's own first messages, which may be the start of an earlier case."""

    messages: tuple[Message, ...]
    skill: str = ""
    """Is added to the system message. Datasets leave it out again."""
    reasons: dict[int, str] = {}
    """By position, why each reply among the messages is, or is not, to be learned from."""


class Episode(Protocol):
    """One attempt at a task."""

    def follow(self, trajectory: "Trajectory", seed: int) -> None:
        """For an episode that keeps no state but the record's."""
        return

    async def opening(self) -> Opening | None:
        """In place of the loop's system message and the brief."""
        return None

    async def hear(self, words: str) -> str | None:
        """Without `submit`: the user's answer to a plain reply, or None to end the round."""
        return None

    async def close(self) -> None:
        """Stop whatever it has started."""
        return

    async def reset(self) -> None:
        """Discard whatever the agent has left in its workspace."""
        return

    async def call(self, tool: str, arguments: dict[str, Any]) -> str | tuple[str, Effect]:
        """Run one of the task's tools. Raises BadCall."""
        raise BadCall(f"Not run. There is no tool {tool}.")

    async def candidate(self, arguments: dict[str, Any]) -> str:
        """What a call of `submit` hands in. Raises BadCall."""
        return str(next(iter(arguments.values())))

    async def leftover(self, last_words: str = "") -> str | None:
        """Work that was never handed in, for when a budget runs out."""
        return None

    def tallies(self) -> dict[str, int]:
        """Whatever it counts for reports."""
        return {}

    def searches(self) -> int:
        """How many it has made, which may have a price."""
        return 0

    async def grade_start(self) -> Verdict | None:
        """The grade of the code that the agent was given to start from, if there is any."""
        return None

    async def feedback(self, round_number: int, candidate: str) -> Feedback: ...

    async def grade(self, round_number: int, candidate: str) -> Verdict: ...


class Reviewer(Protocol):
    """Between rounds, decides what the next one starts from. It never knows the answer."""

    def prompt(self, candidate: str | None, transcript: str) -> str: ...

    def notes(self, candidate: str | None, review: str) -> str | None:
        """None if the review cannot be read."""


class Calibration(Struct, frozen=True):
    """What admission measured, in points."""

    reference: float
    """The grade of the reference solution."""
    noise: float
    """How far the feedback moves by chance."""


class Task(Protocol):
    id: str
    source: str
    """What it was made from. Tasks of one source are not independent."""
    checksum: str
    prompts: str
    """A checksum of the templates behind its brief, tools and feedback."""
    brief: str
    tools: Sequence[Tool]
    submit: Tool | None
    """The tool that hands in a candidate. Without one, a plain reply hands in the leftover."""
    lone_tools: Sequence[str] = ()
    """Those that must be the only call in their reply."""
    checks_arguments: bool = False
    """Its tools get them as the model wrote them."""
    tools_can_repeat: bool = False
    """A call that was cut off is simply made again."""
    is_single_turn: bool = False
    """The model is asked once, and never sees a call or its result."""
    must_answer: bool = False
    """When a budget runs out, an answer is demanded. The last calls are kept back for it."""
    reviewer: Reviewer | None = None
    grader: str | None = None
    """A checksum of the judge's prompt, or the name of the rule that matches its answers."""
    is_scored: bool = True
    is_private: bool = False
    """Its text may not be published."""
    suffix: str = ""
    """That of a candidate's file, such as `.py`, which tells its language."""
    mark: str = ""
    """A pattern that tells a candidate from a reply's other code blocks."""
    family: str
    """The kind of task, by which reports know how to read its scores."""
    revision: str | None = None
    """The commit of the benchmark that it belongs to."""
    image: str | None = None
    """The id of the container image that its code runs in."""
    leak: str | None = None
    """A known way to its answers."""
    feedback_is_grade: bool = False
    calibration: Calibration | None = None

    def open(self, folder: Path, ask: Ask) -> Episode:
        """`folder` is the case's own, and is still there when a run resumes."""
