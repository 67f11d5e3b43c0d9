# The whole pipeline on a tiny random Qwen3.8, with tool calls and reasoning. It tests plumbing.
train_tasks:
  tables: [iris, wine]
  variants: 5
  repeats: 2
eval_tasks:
  tables: [breast_cancer]
  variants: 2
  repeats: 2
rollouts:
  wording: short  # The full brief, and the function that it asks for, take far more tokens.
  baseline_first: false  # So that the prompt is the same in training and evaluation.
  rounds: 2
train:
  extends: tiny
serve:
  engine: transformers
eval:
  wording: short
  rounds: 2
  calls_per_round: 1
  temperature: 0.5
  max_output_tokens: 80
