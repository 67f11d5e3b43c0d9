"""Samples replies from the weights in training: by vLLM on a GPU, and in this process without."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple

import torch
from transformers import GenerationConfig, TopPLogitsWarper
from trl.models import unwrap_model_for_generation
from trl.trainer.utils import pad


class SampleRequest(NamedTuple):
    prompt: list[int]
    max_tokens: int
    seed: int
    """One for each request, so that a reply depends neither on its batch nor on its rank."""


Generate = Callable[[Sequence[SampleRequest]], list[list[int]]]


@contextmanager
def open_generation(trainer: Any) -> Iterator[Generate]:
    """For one step. Ranks play unequal numbers of turns, so no turn may involve the others."""
    if trainer.use_vllm:
        llm = trainer.vllm_generation.llm  # TRL has just woken its weights, and updated them.
        llm.wake_up(tags=["kv_cache"])
        yield partial(_by_vllm, trainer, llm)
        llm.sleep(level=2)
        return
    checkpointing = trainer.args.activation_checkpointing_kwargs
    with unwrap_model_for_generation(
        trainer.model_wrapped, trainer.accelerator, gradient_checkpointing_kwargs=checkpointing
    ) as model:
        yield partial(_in_process, trainer, model)


def _by_vllm(trainer: Any, llm: Any, requests: Sequence[SampleRequest]) -> list[list[int]]:
    from vllm import SamplingParams

    shared = {"temperature": trainer.temperature, "top_p": trainer.top_p, "detokenize": False}
    shared["stop_token_ids"] = trainer.eos_token_ids
    outputs = llm.generate(
        [{"prompt_token_ids": request.prompt} for request in requests],
        [SamplingParams(max_tokens=each.max_tokens, seed=each.seed, **shared) for each in requests],
        use_tqdm=False,
    )
    return [list(output.outputs[0].token_ids) for output in outputs]


def _in_process(trainer: Any, model: Any, requests: Sequence[SampleRequest]) -> list[list[int]]:
    generators = [torch.Generator().manual_seed(request.seed) for request in requests]
    nucleus, stops = TopPLogitsWarper(trainer.top_p), trainer.eos_token_ids

    def choose(ids: Any, logits: Any) -> Any:
        scores = logits / trainer.temperature
        chances = (nucleus(ids, scores) if trainer.top_p < 1 else scores).softmax(-1)
        pairs = zip(chances, generators, strict=True)
        chosen = torch.stack([row.multinomial(1, generator=own) for row, own in pairs])
        return torch.zeros_like(logits).scatter(1, chosen, 1)

    prompts = [torch.tensor(request.prompt) for request in requests]
    config = GenerationConfig(
        max_new_tokens=max(request.max_tokens for request in requests),
        do_sample=False,  # It takes what `choose` marks.
        repetition_penalty=1.0,
        eos_token_id=stops,
        pad_token_id=stops[0],
        use_cache=True,
        disable_compile=True,
    )
    padded = pad(prompts, stops[0], "left")
    with torch.no_grad():
        rows = model.generate(
            input_ids=padded,
            attention_mask=pad([torch.ones_like(each) for each in prompts], 0, "left"),
            generation_config=config,
            logits_processor=[choose],
            synced_gpus=False,
        )[:, padded.shape[1] :].tolist()
    replies = []
    for row, request in zip(rows, requests, strict=True):
        end = next((n + 1 for n, token in enumerate(row) if token in stops), len(row))
        replies.append(row[: min(end, request.max_tokens)])
    return replies
