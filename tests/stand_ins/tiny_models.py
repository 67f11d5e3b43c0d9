"""A tiny random model that is stored as Qwen3.8-27B is."""

import json
from pathlib import Path

from redraft_core.store.weights import INDEX
from redraft_train.base_models import RANDOM_MODEL, base_config, load_tokenizer

_VISION = {"depth": 1, "hidden_size": 32, "intermediate_size": 32, "num_heads": 2, "patch_size": 2}


def multimodal_base(folder: Path, **text_changes) -> Path:
    """In bfloat16 shards, with a vision tower and `mtp.*` tensors that transformers never loads."""
    import torch
    from safetensors.torch import save_file
    from transformers import Qwen3_5Config, Qwen3_5ForConditionalGeneration

    text = base_config(RANDOM_MODEL) | text_changes
    hidden = text["hidden_size"]
    config = Qwen3_5Config(
        text_config=text,
        vision_config=_VISION | {"out_hidden_size": hidden, "num_position_embeddings": 16},
        tie_word_embeddings=text.get("tie_word_embeddings", False),
    )
    torch.manual_seed(0)
    model = Qwen3_5ForConditionalGeneration(config).to(torch.bfloat16)
    model.save_pretrained(folder, max_shard_size="250KB")
    load_tokenizer(RANDOM_MODEL).save_pretrained(folder)
    processor = {
        "image_processor_type": "Qwen2VLImageProcessor",
        "processor_class": "Qwen3VLProcessor",
        "patch_size": _VISION["patch_size"],
    }
    (folder / "preprocessor_config.json").write_text(json.dumps(processor))

    shapes = {"mtp.fc.weight": (hidden, 2 * hidden), "mtp.norm.weight": (hidden,)}
    mtp = {name: torch.randn(shape, dtype=torch.bfloat16) for name, shape in shapes.items()}
    save_file(mtp, folder / "model-mtp.safetensors", {"format": "pt"})
    index = json.loads((folder / INDEX).read_text())
    index["weight_map"] |= dict.fromkeys(mtp, "model-mtp.safetensors")
    index["metadata"]["total_size"] += sum(tensor.nbytes for tensor in mtp.values())
    (folder / INDEX).write_text(json.dumps(index))
    return folder
