# LoRA on SmolLM2-135M-Instruct, sized for two CPU cores.
base_model: HuggingFaceTB/SmolLM2-135M-Instruct
lora_rank: 16
learning_rate: 1.5e-3
epochs: 1
max_length: 2048
save_steps: 10
sampling: {temperature: 0.5}
