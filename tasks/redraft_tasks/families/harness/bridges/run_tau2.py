"""τ²-bench's own agent, simulated user, environments and reward, on its `base` split."""

import importlib.metadata
import json
import random
import re
from functools import cache
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import litellm
import tau2
from loguru import logger
from tau2.data_model.simulation import TextRunConfig
from tau2.evaluator import evaluator_nl_assertions as judging
from tau2.metrics.agent_metrics import is_successful
from tau2.registry import registry
from tau2.runner.batch import run_single_task
from tau2.runner.helpers import get_tasks
from tau2.utils.utils import DATA_DIR

Object = dict[str, Any]
_CLIENT = {"api_key": "none", "api_base": "http://127.0.0.1/v1", "num_retries": 0}


def connect(http_client: Any) -> None:
    logger.remove()
    litellm.client_session = http_client
    judging.DEFAULT_LLM_NL_ASSERTIONS = "openai/judge"
    judging.DEFAULT_LLM_NL_ASSERTIONS_ARGS = _CLIENT
    judging.json = SimpleNamespace(loads=_read_verdict)


def describe(categories: list[str]) -> Object:
    tasks = []
    for domain in categories:
        env = registry.get_env_constructor(domain)()
        shared = [env.get_policy(), env.get_db_hash(), env.get_user_db_hash()]
        for name, task in _cases(domain).items():
            data = [shared, task.model_dump(mode="json")]
            tasks.append({"id": name, "source": name, "data": data, "is_judged": _is_judged(task)})
    code = Path(tau2.__file__).parent
    return {
        "revision": f"tau2-bench {importlib.metadata.version('tau2')}",
        "checkout": code.parents[1],
        "files": sorted([*code.rglob("*.py"), *DATA_DIR.glob("tau2/user_simulator/*.md")]),
        "tasks": tasks,
    }


def texts(categories: list[str]) -> list[Object]:
    found = []
    for domain in categories:
        env = registry.get_env_constructor(domain)()
        own = [*env.get_tools(), *(env.get_user_tools() if env.user_tools else ())]
        tools = [tool.openai_schema for tool in own]
        for name, task in _cases(domain).items():
            told = task.user_scenario.instructions
            if not isinstance(told, str):
                parts = told.reason_for_call, told.known_info, told.task_instructions
                told = "\n".join(filter(None, parts))
            found.append({"id": name, "instruction": told, "tools": tools})
    return found


def run(task: str, category: str, seed: int, memory: Object) -> Object:
    config = TextRunConfig(
        domain=category,
        llm_agent="openai/agent",
        llm_args_agent=dict(_CLIENT),
        llm_user="openai/user",
        llm_args_user=dict(_CLIENT),
    )
    draws = random.Random(config.seed)  # As `tau2 run` seeds its trials.
    seeds = [draws.randint(0, 1_000_000) for _ in range(seed + 1)]
    chosen = _cases(category)[task].model_copy(deep=True)
    try:
        simulation = run_single_task(config, chosen, seed=seeds[seed])
    except Exception as error:
        return {"error": f"{type(error).__name__}: {error}"}
    reward, ending = simulation.reward_info, simulation.termination_reason.value
    if _is_judged(chosen) and reward.nl_assertions == []:  # The harness takes that for a pass.
        return {"error": "no assertion was judged"}
    missed = [part.value for part, value in (reward.reward_breakdown or {}).items() if not value]
    return {
        "passed": is_successful(reward.reward),
        "ending": ending,
        "reason": ", ".join(sorted(missed)) or None,
        "name": chosen.id,
    }


def _read_verdict(text: str) -> Any:
    """The harness crashes on a code fence, and a judge at temperature 0 writes it on every try."""
    fenced = re.fullmatch(r"\s*```(?:json)?(.*)```\s*", text, re.DOTALL)
    try:
        return json.loads(fenced[1] if fenced else text)
    except ValueError:
        raise ValueError("the judge's verdict is not JSON") from None


@cache
def _cases(domain: str) -> dict[str, Any]:
    """Telecom's own ids are long lists of faults, and unfit to name a folder."""
    tasks = enumerate(get_tasks(domain, "base"))
    return {f"{domain}_{task.id if task.id.isdigit() else n}": task for n, task in tasks}


def _is_judged(task: Any) -> bool:
    criteria = task.evaluation_criteria
    return bool(criteria and criteria.nl_assertions and "NL_ASSERTION" in criteria.reward_basis)
