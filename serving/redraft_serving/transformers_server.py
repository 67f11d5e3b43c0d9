"""`transformers serve`, adapted. The pin on transformers keeps these adaptations valid."""

import json
import os
import signal
import sys
import threading
from itertools import pairwise
from typing import Any

from redraft_core.allocator import reuse_freed_memory
from redraft_core.messages import from_openai

ORIGIN_VARIABLE = "SERVED_MODEL_ORIGIN"


def _end_with_parent() -> None:
    # The parent holds the other end, so it closes however the parent dies. Not sys.stdin, whose
    # lock this thread would still hold when the interpreter shuts down.
    os.read(0, 1)
    os.killpg(0, signal.SIGKILL)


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


def _announce_origin() -> None:
    """Let a run record which checkpoint answered, and whether it is a stand-in."""
    from transformers.cli.serving.model_manager import ModelManager

    listed, origin = ModelManager.list_models, json.loads(os.environ[ORIGIN_VARIABLE])
    ModelManager.list_models = lambda self: [{**each, "redraft": origin} for each in listed(self)]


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

if __name__ == "__main__":
    threading.Thread(target=_end_with_parent, daemon=True).start()
    _keep_whole_history()
    _announce_origin()
    from transformers.cli.transformers import main

    sys.exit(main())
