# All weights of Qwen3.8-27B with ZeRO-3, on 8 GPUs of 80 GB and a host with 1 TiB of memory.
# AREX-2 fine-tunes this base, and publishes no training hyperparameters: all of these are ours.
base_model: Qwen/Qwen3.8-27B
lora_rank: 0
learning_rate: 1e-5
schedule: cosine
warmup_share: 0.05
weight_decay: 0.1
epochs: 2
batch_size: 32
max_length: 49152
zero_stage: 3
offload_optimizer: true
activation_checkpointing: true
save_steps: 50
validate_steps: 50
# The template's defaults, pinned because they change the prompt.
template_kwargs: {enable_thinking: true, preserve_thinking: true, reasoning_effort: xhigh}
# Qwen's defaults, which AREX-2's research evaluation uses too.
sampling: {temperature: 1.0, top_p: 0.95}
