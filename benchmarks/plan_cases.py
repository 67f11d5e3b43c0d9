"""The models that `memory.py` and `memory_zero.py` measure, and the form of a result."""

from redraft_core.store.model_config import known_config, text_config
from redraft_train.plan.hardware import GIB

LARGE, SMALL = (text_config(known_config(f"Qwen/{name}")) for name in ("Qwen3.8-27B", "Qwen3-8B"))
LLAMA = {  # The sizes of SmolLM2-135M.
    "model_type": "llama",
    "vocab_size": 49152,
    "hidden_size": 576,
    "intermediate_size": 1536,
    "num_hidden_layers": 30,
    "num_attention_heads": 9,
    "num_key_value_heads": 3,
    "tie_word_embeddings": True,
}


def report(label, planned, measured, unit):
    scale = {"KiB": 2**10, "MiB": 2**20, "GiB": GIB, "TFLOP": 1e12}[unit]
    figures = f"planned {planned / scale:8.1f}  measured {measured / scale:8.1f} {unit}"
    print(f"{label:<72}{figures}  {planned / measured - 1:+.1%}", flush=True)
