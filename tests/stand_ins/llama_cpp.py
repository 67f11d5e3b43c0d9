"""A real llama-server, and tiny random models of the families that Redraft converts for it."""

import os
import shutil
import sys
from pathlib import Path

import pytest

from redraft_train.base_models import RANDOM_MODEL, load_tokenizer

PROGRAM = (
    os.environ.get("TEST_LLAMA_SERVER")
    or shutil.which("llama-server")
    or shutil.which(f"{sys.prefix}/llama.cpp/bin/llama-server")
)
needs_llama_server = pytest.mark.skipif(not PROGRAM, reason="llama-server is not installed")
TEMPLATE = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)


def write_model(folder, family, **changes):
    """Its weights are large, so that a wrong order or rotation changes its output clearly."""
    import torch
    from transformers import AutoConfig, AutoModelForCausalLM

    tokenizer = load_tokenizer(RANDOM_MODEL)
    tokenizer.save_pretrained(folder)
    Path(folder, "chat_template.jinja").write_text(TEMPLATE)
    sizes = {"hidden_size": 64, "intermediate_size": 96, "num_hidden_layers": 4, "head_dim": 16}
    sizes |= {"num_attention_heads": 4, "num_key_value_heads": 2, "vocab_size": len(tokenizer) + 3}
    ends = {"eos_token_id": tokenizer.eos_token_id, "bos_token_id": None, "pad_token_id": None}
    rest = {"max_position_embeddings": 4096, "initializer_range": 0.2, **changes}
    torch.manual_seed(0)
    model = AutoModelForCausalLM.from_config(AutoConfig.for_model(family, **sizes, **ends, **rest))
    with torch.no_grad():
        for values in (p for p in model.parameters() if p.dim() == 1):
            values += 0.2 * torch.randn_like(values)
    model.save_pretrained(folder)
    return model, tokenizer
