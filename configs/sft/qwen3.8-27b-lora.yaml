# LoRA on Qwen3.8-27B, on one GPU of 80 GB or on several.
# AREX-2 publishes no training hyperparameters: all of these are ours.
extends: qwen3.8-27b-full
lora_rank: 32
learning_rate: 1e-4
weight_decay: 0
batch_size: 16
max_length: 32768
zero_stage: 0
offload_optimizer: false
offload_activations: true
save_steps: 20
