"""`transformers serve`, as a child that ends with its parent and shows the model its history."""

import os
import signal
import sys
import threading
from typing import Any

from redraft_core.messages import from_openai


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


if __name__ == "__main__":
    threading.Thread(target=_end_with_parent, daemon=True).start()
    _keep_whole_history()
    from transformers.cli.transformers import main

    sys.exit(main())
