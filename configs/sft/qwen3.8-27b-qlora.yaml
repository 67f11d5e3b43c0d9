# LoRA on Qwen3.8-27B in four bits, on one GPU of 24 GB.
# One of 48 GB takes a larger max_length: see `redraft train plan`.
# All of these hyperparameters are ours.
extends: qwen3.8-27b-lora
quantize_base: true
lora_rank: 16
max_length: 8192
save_steps: 10
