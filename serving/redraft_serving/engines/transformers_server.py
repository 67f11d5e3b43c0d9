"""`transformers serve`, adapted. The pin on transformers keeps these adaptations valid."""

import asyncio
import json
import os
import sys
from collections.abc import AsyncIterator, Callable
from itertools import pairwise
from typing import Any

from redraft_core.base.allocator import reuse_freed_memory
from redraft_core.chat.messages import from_openai, served_tool
from redraft_serving import FACTS_VARIABLE
from redraft_serving.middleware import Middleware

PING_SECONDS = 5


def _keep_whole_history() -> None:
    """The server drops past reasoning, and the text beside a tool call. Training keeps both."""
    from transformers.cli.serving.utils import BaseHandler

    convert = BaseHandler.get_processor_inputs_from_messages

    def convert_whole(messages: list[dict[str, Any]], modality: Any) -> list[dict[str, Any]]:
        converted: list[dict[str, Any]] = convert(messages, modality)
        for raw, message in zip(messages, converted, strict=True):
            if raw["role"] == "assistant":
                whole = from_openai(raw)
                message["content"] = whole.content
                if whole.reasoning:
                    message["reasoning_content"] = whole.reasoning
        return converted

    BaseHandler.get_processor_inputs_from_messages = staticmethod(convert_whole)
    BaseHandler._normalize_tools = staticmethod(lambda tools: tools and [*map(served_tool, tools)])


def _pass_on_broken_calls() -> None:
    """The server answers them with HTTP 400, which would blame the endpoint for the model."""
    from transformers.cli.serving import chat_completion

    parse = chat_completion.parse_assistant_message

    def parse_or_text(*given: Any, cleaned_content: str, **named: Any) -> Any:
        try:
            return parse(*given, cleaned_content=cleaned_content, **named)
        except (ValueError, TypeError, KeyError, RecursionError):
            return cleaned_content, None, None

    chat_completion.parse_assistant_message = parse_or_text


def _stream_whole_replies() -> None:
    """The server's streams have a parser of their own, which drops a broken call and its text.

    So a stream brings the plain reply in one piece, after comments that keep the line open.
    """
    from transformers.cli.serving.chat_completion import ChatCompletionHandler
    from transformers.cli.serving.response import ResponseHandler

    for handler, as_events in ((ChatCompletionHandler, _chunks), (ResponseHandler, _last_event)):
        handler.handle_request = _streamed(handler.handle_request, as_events)


def _streamed(handle: Callable[..., Any], as_events: Callable[[Any, Any], str]) -> Any:
    from transformers.cli.serving.utils import EventStream

    async def events(answer: asyncio.Task[Any], body: dict[str, Any]) -> AsyncIterator[str]:
        try:
            while not answer.done():
                yield ":\n\n"
                await asyncio.wait([answer], timeout=PING_SECONDS)
            yield as_events(json.loads(answer.result().body), body)
        except Exception as error:  # The status has been sent.
            code, words = getattr(error, "status_code", 500), getattr(error, "detail", error)
            yield _event({"error": {"code": code, "message": str(words)}})
        finally:
            answer.cancel()

    async def handle_request(self: Any, body: dict[str, Any], request_id: str) -> Any:
        if not body.get("stream"):
            return await handle(self, body, request_id)
        plain = {key: value for key, value in body.items() if not key.startswith("stream")}
        answer = asyncio.create_task(handle(self, plain | {"stream": False}, request_id))
        try:
            await asyncio.wait([answer], timeout=PING_SECONDS)
        except asyncio.CancelledError:  # The client has left.
            answer.cancel()
            raise
        if answer.done():
            answer.result()  # A refusal keeps its status.
        return EventStream(events(answer, body), media_type="text/event-stream")

    return handle_request


def _event(data: Any) -> str:
    return f"data: {json.dumps(data)}\n\n"


def _chunks(reply: dict[str, Any], body: dict[str, Any]) -> str:
    (choice,), usage = reply.pop("choices"), reply.pop("usage")
    choice["delta"] = choice.pop("message")
    for index, call in enumerate(choice["delta"].get("tool_calls", ())):
        call["index"] = index
    chunk = reply | {"object": "chat.completion.chunk"}
    text = _event(chunk | {"choices": [choice]})
    if (body.get("stream_options") or {}).get("include_usage"):
        text += _event(chunk | {"choices": [], "usage": usage})
    return text + "data: [DONE]\n\n"


def _last_event(reply: dict[str, Any], body: dict[str, Any]) -> str:
    return _event({"type": f"response.{reply['status']}", "sequence_number": 0, "response": reply})


def _add_middleware() -> None:
    """The server has no key of its own."""
    from transformers.cli.serving import server

    build = server.build_server
    server.build_server = lambda *parts, **named: Middleware(build(*parts, **named))


def _serve_text_only() -> None:
    """A vision tower's processor needs further packages, and may have its own template."""
    from transformers import AutoTokenizer
    from transformers.cli.serving.model_manager import ModelLoader

    ModelLoader.load_processor = lambda self, name: AutoTokenizer.from_pretrained(name)


def _merge_adapter(adapter: str) -> None:
    """The server returns no log-probabilities, so this is where the adapter's effect can show."""
    import torch
    from peft import PeftModel
    from transformers.cli.serving.model_manager import ModelLoader

    load = ModelLoader._load_model

    @torch.no_grad()
    def load_adapted(*arguments: Any, **options: Any) -> Any:
        base = load(*arguments, **options)
        tokens = torch.arange(1, 33, device=base.device)[None]
        before = base(tokens).logits
        renames = {} if hasattr(base.config, "text_config") else {r"language_model\.": ""}
        merged = PeftModel.from_pretrained(base, adapter, key_mapping=renames).merge_and_unload()
        if torch.equal(before, merged(tokens).logits):
            raise ValueError(f"The adapter {adapter} does not change the model's output.")
        return merged

    ModelLoader._load_model = load_adapted


def _attend_by_request() -> None:
    """Halves the time of a batch on a CPU, with the same result.

    The server joins all requests into one sequence and masks the pairs between them, so its cost
    grows with the square of the batch.
    """
    import torch
    from transformers import AttentionInterface
    from transformers.integrations.sdpa_attention import sdpa_attention_forward

    def attend(module: Any, query: Any, key: Any, value: Any, mask: Any, **options: Any) -> Any:
        is_plain = options.get("softcap") is None and options.get("position_bias") is None
        if not (is_plain and query.is_cpu and "cu_seq_lens_q" in options and mask is not None):
            return sdpa_attention_forward(module, query, key, value, mask, **options)
        spans = (pairwise(options[f"cu_seq_lens_{side}"].tolist()) for side in "qk")
        outputs = [
            torch.nn.functional.scaled_dot_product_attention(
                query[:, :, q0:q1],
                key[:, :, k0:k1],
                value[:, :, k0:k1],
                attn_mask=mask[..., q0:q1, k0:k1],
                scale=options.get("scaling"),
                enable_gqa=True,
            )
            for (q0, q1), (k0, k1) in zip(*spans, strict=True)
        ]
        return torch.cat(outputs, dim=2).transpose(1, 2).contiguous(), None

    AttentionInterface.register("sdpa", attend)


if __name__ == "__mp_main__":  # The process that the server spawns for the model.
    reuse_freed_memory()
    _attend_by_request()
    _serve_text_only()
    if adapter := json.loads(os.environ[FACTS_VARIABLE])["adapter"]:
        _merge_adapter(adapter)

if __name__ == "__main__":
    _keep_whole_history()
    _pass_on_broken_calls()
    _stream_whole_replies()
    _serve_text_only()
    _add_middleware()
    from transformers.cli.transformers import main

    sys.exit(main())
