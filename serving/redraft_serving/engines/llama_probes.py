"""Tries a llama-server, which has its own tokenizer and its own engine for chat templates."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

from redraft_core.base.processes import in_child
from redraft_serving.probes import Failed, NotShown, Prober

_CHAT = [
    {"role": "system", "content": "Improve a solution."},
    {"role": "user", "content": "It's 12345.678 km to the café (नमस्ते, 你好).\n\n\tWhy?"},
    {"role": "assistant", "content": "```python\ndef f(X):\n    return X[:, 0]  # DON'T\n```"},
    {"role": "user", "content": "Score: 50.\nRounds left: 1."},
]


class LlamaProber(Prober):
    def probes(self) -> dict[str, Callable[[], Awaitable[str]]]:
        return {"origin": self._origin, "prompt": self._prompt, "speed": self._speed}

    async def _prompt(self) -> str:
        if self.model.is_gguf:
            raise NotShown("A GGUF file comes without the tokenizer to compare it with.")
        text = (await self._ask("/apply-template", {"messages": _CHAT}))["prompt"]
        served = (await self._ask("/tokenize", {"content": text, "add_special": True}))["tokens"]
        # In a child, or this process would hold PyTorch for days.
        own = partial(_prompt_ids, self.model.folder, dict(self.model.template_kwargs))
        if served != (wanted := await asyncio.to_thread(in_child, "check of the prompt", own)):
            raise Failed(
                f"The server's prompt ({len(served)} tokens) is not the chat template's "
                f"({len(wanted)}), so the model would not see what it was trained on."
            )
        return "The template's token ids, in a plain chat."

    async def _speed(self) -> str:
        body = {
            "prompt": "Count: " + "one, two, " * 8,
            "n_predict": 8,
            "grammar": "root ::= [a-z]{99}",
        }
        timings = (await self._ask("/completion", body))["timings"]
        reads, writes = timings["prompt_per_second"], timings["predicted_per_second"]
        return f"Alone, a request reads {reads:.1f} tokens a second, and writes {writes:.1f}."


def _prompt_ids(folder: Path, template_kwargs: Mapping[str, Any]) -> list[int]:
    from transformers import AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(folder)
    options = {"add_generation_prompt": True, "tokenize": False, **template_kwargs}
    text = tokenizer.apply_chat_template(_CHAT, **options)
    return list(tokenizer(text, add_special_tokens=False)["input_ids"])
