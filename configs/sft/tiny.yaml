# All weights of a tiny random model with Qwen3.8's architecture and chat template.
base_model: random-qwen3.8
lora_rank: 0
learning_rate: 1e-2
epochs: 12
save_steps: 10
template_kwargs: {reasoning_effort: low}
sampling: {temperature: 0.5}
