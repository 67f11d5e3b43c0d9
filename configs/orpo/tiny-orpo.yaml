# A few steps of the tiny random model, on a CPU. It tests plumbing.
base_model: random-qwen3.8
lora_rank: 0
learning_rate: 1e-3
schedule: constant
warmup_share: 0
steps: 4
batch_size: 8
group_size: 4
micro_batch_size: 2
save_steps: 1
rollouts: {max_output_tokens: 100, calls_per_round: 4, rounds: 1}
