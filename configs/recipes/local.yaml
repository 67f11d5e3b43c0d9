# SmolLM2-135M learns from a real teacher, SmolLM3-3B, with no key and no GPU.
# The prompts and these settings were tuned on the eight built-in tables that are not named here.
expected_minutes: {tasks: 1, rollouts: 25, train: 8, eval: 6}
train_tasks:
  tables: [breast_cancer, diabetes, star98]
  levels: easy  # This teacher does not repair the defects of `medium`.
  variants: 13
  repeats: 2
eval_tasks:
  tables: [digits, fair, randhie]
  levels: easy
  variants: 4
  repeats: 2
rollouts:
  checkpoint: HuggingFaceTB/SmolLM3-3B
  serve: {engine: fastest, gguf_type: q4_0, context_length: 4096, slots: 8}
  extra_body: {chat_template_kwargs: {enable_thinking: false}}  # It would take many hours.
  baseline_first: false  # So that the prompt is the same in training and evaluation.
  actions: reply  # Neither model's chat template can hold tool calls.
  rounds: 2
  calls_per_round: 1
  temperature: 0.5
  max_output_tokens: 300
dataset:
  strong_share: 0.8  # The reference blends two models, which a small teacher seldom matches.
  validation_share: 0  # It would take a whole table of the three.
train:
  extends: smollm2-135m-lora
  epochs: 2
serve: {engine: fastest, context_length: 4096, slots: 8}
eval:
  actions: reply
  rounds: 2
  calls_per_round: 1
  temperature: 0.5
  max_output_tokens: 300
