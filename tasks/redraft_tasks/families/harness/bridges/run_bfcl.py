"""BFCL's own entries, conversation and checkers, in its mode for native function calling."""

import copy
import importlib
import importlib.metadata
import itertools
import json
import os
import re
import tempfile
import threading
from functools import cache
from pathlib import Path
from typing import Any

import bfcl_eval
from bfcl_eval import utils
from bfcl_eval._llm_response_generation import multi_threaded_inference
from bfcl_eval.constants.model_config import MODEL_CONFIG_MAPPING, ModelConfig
from bfcl_eval.eval_checker import eval_runner
from bfcl_eval.eval_checker.multi_turn_eval import multi_turn_utils
from bfcl_eval.model_handler.api_inference.openai_completion import OpenAICompletionsHandler

Object = dict[str, Any]
_TOOLS = "bfcl_eval.eval_checker.multi_turn_eval.func_source_code"
_client: Object = {"api_key": "none", "base_url": "http://127.0.0.1/v1", "max_retries": 0}
_numbers = itertools.count()
_patching = threading.Lock()


class SearchFailed(BaseException):
    """The harness would show an Exception to the model, and then grade its guess."""


class _Handler(OpenAICompletionsHandler):  # type: ignore[misc]
    def _build_client_kwargs(self) -> Object:
        return _client

    def generate_with_backoff(self, **request: Any) -> Any:
        return super().generate_with_backoff(**request | {"model": "agent"})


def connect(http_client: Any) -> None:
    _client["http_client"] = http_client


def describe(categories: list[str]) -> Object:
    tasks = []
    for category in categories:
        if category == "memory_vector":  # It loads its embedding model here.
            importlib.import_module(f"{_TOOLS}.memory_vector")
        for name, (entries, _, truth) in _cases(category).items():
            first = entries[0]
            is_question = utils.is_memory(category) and not utils.is_memory_prereq(name)
            needs = f"{category}_prereq_{first['scenario']}" if is_question else None
            data = [entries, truth]
            tasks.append({"id": name, "source": _source(first), "data": data, "needs": needs})
    return {
        "revision": f"bfcl-eval {importlib.metadata.version('bfcl-eval')}",
        "files": sorted(Path(bfcl_eval.__file__).parent.rglob("*.py")),
        "tasks": tasks,
    }


def texts(categories: list[str]) -> list[Object]:
    """An instruction has a line for each thing that the user says."""
    found = []
    for category in categories:
        for entry in utils.load_dataset_entry(category, include_language_specific_hint=False):
            turns = itertools.chain(*entry["question"])
            said = "\n".join(turn["content"] for turn in turns if turn["role"] == "user")
            withheld = itertools.chain(*entry.get("missed_function", {}).values())
            tools = [*entry["function"], *withheld]
            found.append({"id": entry["id"], "instruction": said, "tools": tools})
    return found


def run(task: str, category: str, seed: int, memory: dict[str, str]) -> Object:
    if utils.is_web_search(category):
        with _patching:
            _watch_searches()
    entries, prompt, truth = copy.deepcopy(_cases(category)[task])
    # The harness keeps its tools' state under the model's name, which a second seed would inherit.
    name = f"case{next(_numbers)}"
    MODEL_CONFIG_MAPPING[name] = ModelConfig(
        name, name, "", "", "", _Handler, None, None, True, True
    )
    handler = _Handler(name, 0, name, True)
    try:
        with tempfile.TemporaryDirectory() as scratch:
            folder = Path(scratch)
            for path, text in memory.items():
                (folder / path).parent.mkdir(parents=True, exist_ok=True)
                (folder / path).write_text(text)
            utils.populate_initial_settings_for_memory_test_cases(entries, folder)
            utils.populate_initial_settings_for_web_search_test_cases(entries)
            results = [multi_threaded_inference(handler, entry, False, True) for entry in entries]
            error = next((each["result"] for each in results if "traceback" in each), None)
            if prompt is None:
                files = folder.rglob("*_final.json")
                memory = {str(file.relative_to(folder)): file.read_text() for file in files}
                return {"memory": memory, "error": error}
            result = json.loads(json.dumps(utils.make_json_serializable(results[0])))
            return _grade(handler, category, result, prompt, truth, folder) | {"error": error}
    finally:
        state = vars(multi_turn_utils)
        for key in [key for key in list(state) if key.startswith(f"{name}_")]:
            del state[key]


@cache
def _cases(category: str) -> dict[str, tuple[list[Object], Object | None, Object | None]]:
    """By name: the entries to play, the entry as the checkers get it, and its answer.

    The conversations that fill one scenario's memory make one case, which has no grade.
    """
    entries = {entry["id"]: entry for entry in utils.load_dataset_entry(category)}
    cases: dict[str, Any] = {}
    for name in filter(utils.is_memory_prereq, entries):
        key = f"{category}_prereq_{entries[name]['scenario']}"
        cases.setdefault(key, ([], None, None))[0].append(entries[name])
    prompts = utils.load_dataset_entry(
        category, include_prereq=False, include_language_specific_hint=False
    )
    has_answers = not utils.is_relevance_or_irrelevance(category)
    truths = utils.load_ground_truth_entry(category) if has_answers else [None] * len(prompts)
    for prompt, truth in zip(prompts, truths, strict=True):
        cases[prompt["id"]] = [entries[prompt["id"]]], prompt, truth
    return cases


def _source(entry: Object) -> str:
    """Several categories vary the same questions, and a scenario's share one memory."""
    name = entry["id"]
    if utils.is_memory(name):
        return f"memory_{entry['scenario']}"
    return re.sub(r"^(multi_turn|web_search)_\D+", r"\1_", name)


def _grade(
    handler: Any, category: str, result: Object, prompt: Object, truth: Any, folder: Path
) -> Object:
    given = {"model_name": handler.registry_name, "test_category": category, "score_dir": folder}
    if utils.is_relevance_or_irrelevance(category):
        runner = eval_runner.relevance_file_runner
    else:
        given["possible_answer"] = [truth]
        runner = eval_runner.ast_file_runner
        if utils.is_multi_turn(category):
            runner = eval_runner.multi_turn_runner
        elif utils.is_agentic(category):
            runner = eval_runner.agentic_runner
    accuracy, _ = runner(handler, [result], [prompt], **given)
    if accuracy == 1:
        return {"passed": True}
    (scores,) = folder.rglob("*_score.json")
    wrong = utils.load_file(scores, use_lock=False)[1]
    return {"reason": wrong.get("error_type") or wrong["error"]["error_type"]}


@cache
def _watch_searches() -> None:
    search = importlib.import_module(f"{_TOOLS}.web_search").GoogleSearch
    get_dict = search.get_dict

    def get_or_fail(self: Any) -> Any:
        try:
            found = get_dict(self)
        except Exception as error:  # Its text holds the address, and so the key.
            raise SearchFailed(f"SerpAPI: {type(error).__name__}") from None
        problem = str(found.get("error", ""))
        # The harness waits out a 429. A query that is empty or finds nothing is the model's own.
        if problem and not re.search("(?i)429|any results|missing query|unsupported", problem):
            redacted = problem.replace(os.environ["SERPAPI_API_KEY"], "[key]")
            raise SearchFailed(f"SerpAPI: {redacted}")
        return found

    search.get_dict = get_or_fail
