# SmolLM2-135M learns from the rule-based teacher, on two CPU cores.
train_tasks:
  tables: [breast_cancer, elnino, fair, grunfeld, iris, macrodata, wine]
  variants: 18
  repeats: 2
# These settings were tuned on fertility, modechoice and randhie, and not on the tables below.
eval_tasks:
  tables: [anes96, diabetes, digits, star98]
  variants: 6
  repeats: 2
rollouts:
  wording: short  # The full brief, and the function that it asks for, take far more tokens.
  baseline_first: false  # So that the prompt is the same in training and evaluation.
  actions: reply  # SmolLM2's chat template has no tools.
  rounds: 4
train:
  extends: smollm2-135m-lora
serve:
  engine: transformers
eval:
  wording: short
  actions: reply
  rounds: 4
  calls_per_round: 1
  temperature: 0.5
  max_output_tokens: 96
  concurrency: 24
