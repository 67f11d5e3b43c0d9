"""Finds a base model, or builds the tiny random one that tests and dry runs of a set-up use."""

import sys
from contextlib import redirect_stdout
from functools import cache
from importlib.resources import files
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from redraft_core.base.errors import UsageError
from redraft_core.base.files import cache_folder, checksum, filling
from redraft_core.store.checkpoint import locate_model, read_info
from redraft_core.store.model_config import find_config
from redraft_core.store.weights import fingerprint

RANDOM_MODEL = "random-qwen3.8"
_USUAL_REPLY = """I will start with a linear model. I will try another model. That is a category.
X = X.replace(np.inf, np.nan).astype(float).apply(pd.to_numeric, errors="coerce")
y = y.dropna()
model = make_pipeline(SimpleImputer(), StandardScaler(), LogisticRegression())
"""
_VOCABULARY = 1500


def base_label(name: str) -> str | None:
    """What reports must say of a base that is no real model, or learned from none."""
    if name == RANDOM_MODEL:
        return "tiny model with random initial weights"
    info = read_info(Path(name).expanduser())
    return info.stand_in if info else None


def find_base(name: str) -> Path:
    """The model's folder. The random model is built in the cache."""
    if name != RANDOM_MODEL:
        return locate_model(name)
    version = checksum([_random_model_tokenizer().get_vocab(), _random_model_config()])
    folder = cache_folder() / f"{RANDOM_MODEL}-{version}"
    if not folder.exists():
        with filling(folder) as partial, redirect_stdout(sys.stderr):  # Saving imports DeepSpeed.
            _build_random_model(partial)
    return folder


def same_base(name: str, weights: str) -> Path:
    """The model's folder, if it has the fingerprint that a training began from."""
    if fingerprint(folder := find_base(name)) != weights:
        raise UsageError(f"{name} holds other weights than those that the training began from.")
    return folder


def base_config(name: str) -> dict[str, Any]:
    """The model's `config.json`, without fetching or building weights."""
    return _random_model_config() if name == RANDOM_MODEL else find_config(name)


def load_tokenizer(name: str, offline: bool = False) -> Any:
    """Without fetching or building weights, so that data can be checked first."""
    if name == RANDOM_MODEL:
        return _random_model_tokenizer()
    folder = locate_model(name, weights=False, offline=offline)
    from transformers import AutoTokenizer

    try:
        tokenizer = AutoTokenizer.from_pretrained(folder)
    except (OSError, ValueError) as error:
        raise UsageError(f"Cannot load the tokenizer of {name}: {error}") from None
    if not tokenizer.chat_template:
        raise UsageError(f"{name} has no chat template. Choose an instruction-tuned model.")
    return tokenizer


@cache
def _random_model_tokenizer() -> Any:
    """Qwen3.8's template, over a small vocabulary learned from the prompts that it will see."""
    from transformers import Qwen3_5Tokenizer

    trl = find_spec("trl")  # Not imported, which takes seconds.
    assert trl
    template = (Path(str(trl.origin)).parent / "chat_templates/qwen3_8_v2.jinja").read_text()
    texts = [template, (files("redraft_core.loop") / "prompts.yaml").read_text()]
    texts += [(files("redraft_tasks.families.ml") / "short.yaml").read_text(), _USUAL_REPLY]
    texts += ["a\n\nb"] * 50  # One token, as in Qwen's, so an empty thought breaks the prefix.
    tokenizer = Qwen3_5Tokenizer().train_new_from_iterator(texts, _VOCABULARY, show_progress=False)
    tokenizer.add_special_tokens(
        {"eos_token": "<|im_end|>", "extra_special_tokens": ["<|im_start|>"]}
    )
    tags = ("think", "tool_call", "tool_response")
    tokenizer.add_tokens([f"<{slash}{tag}>" for tag in tags for slash in ("", "/")])
    tokenizer.chat_template = template
    return tokenizer


def _random_model_config() -> dict[str, Any]:
    tokenizer = _random_model_tokenizer()
    return {
        "model_type": "qwen3_5_text",
        "vocab_size": len(tokenizer),
        "hidden_size": 64,
        "intermediate_size": 128,
        "num_hidden_layers": 4,
        "layer_types": ["linear_attention"] * 3 + ["full_attention"],
        "num_attention_heads": 2,
        "num_key_value_heads": 1,
        "head_dim": 32,
        "linear_num_key_heads": 1,
        "linear_num_value_heads": 2,
        "linear_key_head_dim": 32,
        "linear_value_head_dim": 32,
        "max_position_embeddings": 8192,
        "rope_parameters": {
            "rope_type": "default",
            "rope_theta": 1e7,
            "partial_rotary_factor": 0.25,
            "mrope_section": [2, 1, 1],
            "mrope_interleaved": True,
        },
        "eos_token_id": tokenizer.eos_token_id,
        "pad_token_id": tokenizer.pad_token_id,
    }


def _build_random_model(folder: Path) -> None:
    import torch
    from transformers import AutoConfig, AutoModelForCausalLM, logging

    logging.disable_progress_bar()
    torch.manual_seed(0)
    model = AutoModelForCausalLM.from_config(AutoConfig.for_model(**_random_model_config()))
    model.save_pretrained(folder)
    _random_model_tokenizer().save_pretrained(folder)
