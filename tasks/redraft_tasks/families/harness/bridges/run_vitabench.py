"""VitaBench's own agent, simulated user, environments and sliding-window judge."""

import importlib.metadata
import re
import threading
from contextlib import suppress
from functools import cache
from itertools import count
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import vita.run
from loguru import logger
from vita import config
from vita.data_model.tasks import Location
from vita.environment import db
from vita.environment.environment import get_cross_environment
from vita.evaluator.evaluator_traj import TrajectoryEvaluator
from vita.metrics.agent_metrics import is_successful
from vita.registry import registry
from vita.utils import llm_utils
from vita.utils.utils import evaluator_extracter, get_task_file_path

Object = dict[str, Any]
_LANGUAGES = "chinese", "english"
_DOMAINS = {"cross_domain": "delivery,instore,ota"}
_NO_CHANGE = re.compile(r"\[\s*\]\s*(```\s*)?$")
_evaluate_window = TrajectoryEvaluator._evaluate_window
_case = threading.local()


def connect(http_client: Any) -> None:
    def post(url: str, json: Object, **_: Any) -> Any:
        return http_client.post(url, json={k: v for k, v in json.items() if v is not None})

    logger.remove()
    # The harness copies a model's whole entry into each request, so ours hold no key.
    config.models.clear()
    for role in "agent", "user", "judge":
        config.models[role] = {"base_url": "http://127.0.0.1/v1/chat/completions", "headers": {}}
    llm_utils.requests = SimpleNamespace(post=post, exceptions=llm_utils.requests.exceptions)
    # An order's id is a hash of the clock, and a resumed case must make the same ones.
    moment = SimpleNamespace(timestamp=lambda: next(_case.ticks))
    db.datetime = SimpleNamespace(now=lambda: moment)
    TrajectoryEvaluator._evaluate_window = _evaluate_strictly
    _forget_other_tasks()  # The first call makes tables that all threads share.


def describe(categories: list[str], language: str) -> Object:
    code = Path(vita.__file__).parent
    return {
        "revision": f"vitabench {importlib.metadata.version('vita')}",
        "checkout": code.parents[1],
        "files": sorted([*code.rglob("*.py"), *code.glob("prompts/*.yaml")]),
        "tasks": [
            {"id": name, "source": name, "data": task.model_dump(mode="json"), "is_judged": True}
            for category in categories
            for name, task in _cases(category, language).items()
        ],
    }


def texts(categories: list[str]) -> list[Object]:
    """A task comes once for each language in which the installation has it."""
    found = []
    for category in categories:
        languages = [each for each in _LANGUAGES if get_task_file_path(category, each).exists()]
        for language in languages or _LANGUAGES:  # With neither, the harness names the file.
            cases = _cases(category, language)
            state = next(iter(cases.values())).environment
            if category in _DOMAINS:
                environment = get_cross_environment(_DOMAINS[category], state, language)
            else:
                environment = registry.get_env_constructor(category)(state, language)
            tools = [tool.openai_schema for tool in environment.get_tools()]
            for name, task in cases.items():
                found.append({"id": name, "instruction": task.instructions, "tools": tools})
    return found


def run(task: str, category: str, seed: int, memory: Object, language: str) -> Object:
    """The harness sends no seed, so trials differ only as the models' replies do."""
    chosen = _cases(category, language)[task].model_copy(deep=True)
    _forget_other_tasks()
    _case.ticks = (f"{task} {seed} {tick}" for tick in count())
    try:
        # Without `run_task`, which would play a case that crashed three more times.
        simulation = vita.run._run_task_internal(
            _DOMAINS.get(category, category),
            chosen,
            config.DEFAULT_AGENT_IMPLEMENTATION,
            config.DEFAULT_USER_IMPLEMENTATION,
            llm_agent="agent",
            llm_user="user",
            llm_evaluator="judge",
            llm_args_evaluator={},
            max_steps=config.DEFAULT_MAX_STEPS,
            max_errors=config.DEFAULT_MAX_ERRORS,
            evaluation_type=config.DEFAULT_EVALUATION_TYPE,
            language=language,
        )
    except Exception as error:
        if isinstance(error, AttributeError) and "'NoneType'" in str(error):
            # Its `generate` swallows the cause and returns None.
            return {"error": "a request was refused, or its reply could not be read"}
        return {"error": f"{type(error).__name__}: {error}"}
    rubrics = simulation.reward_info.nl_rubrics or []
    missed = [rubric.nl_rubric for rubric in rubrics if not rubric.met]
    return {
        "passed": is_successful(simulation.reward_info.reward),
        "ending": simulation.termination_reason.value,
        "reason": f"{len(missed)} of {len(rubrics)} rubrics unmet: {missed[0]}" if missed else None,
        "name": chosen.id,
    }


def _evaluate_strictly(*arguments: Any) -> tuple[Object, Object]:
    """The harness passes over a verdict that it cannot read, and grades by the other windows."""
    with suppress(ValueError, AttributeError, TypeError):  # How it meets JSON of another form.
        rubrics, window = _evaluate_window(*arguments)
        text = window["assistant_message_content"]
        readable = [
            each.get("rubric_idx") in rubrics
            and str(each.get("meetExpectation")).lower() in ("true", "false")
            for each in evaluator_extracter(text) or ()
        ]
        if all(readable) if readable else _NO_CHANGE.search(text):
            return rubrics, window
    raise ValueError("the judge's verdict is no list of the rubrics, each with true or false")


def _forget_other_tasks() -> None:
    """The harness forgets their shops, but would look addresses up among theirs too."""
    vita.run._clear_global_state()
    Location.clear_thread_data()


@cache
def _cases(category: str, language: str) -> dict[str, Any]:
    tasks = vita.run.load_tasks(category, language)
    return {f"{category}_{position}": task for position, task in enumerate(tasks)}
