# All weights of Qwen3-8B with ZeRO-3, on 8 GPUs of 80 GB.
base_model: Qwen/Qwen3-8B
# As Agent-Reflex publishes them for its ReSFT stage.
lora_rank: 0
learning_rate: 7e-6
schedule: cosine
warmup_share: 0.1
weight_decay: 0.1
epochs: 3
batch_size: 32
zero_stage: 3
seed: 42
# The rest are ours. Agent-Reflex cuts rows at 32,768 tokens; this is the model's whole context.
max_length: 40960
activation_checkpointing: true
save_steps: 100
validate_steps: 100
template_kwargs: {enable_thinking: true}
sampling: {temperature: 0.6, top_p: 0.95}
