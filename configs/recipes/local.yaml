# SmolLM2-135M learns from a real teacher, SmolLM3-3B, with no key and no GPU.
# The prompts and these settings were tuned on fertility, grunfeld, macrodata and modechoice.
expected_minutes: {tasks: 2, rollouts: 35, train: 7, eval: 6}
train_tasks:
  tables: [anes96, elnino, iris, wine]
  levels: [easy, medium]
  variants: 5
  repeats: 2
eval_tasks:
  tables: [breast_cancer, diabetes, star98]
  levels: [easy, medium]
  variants: 2
  repeats: 2
rollouts:
  checkpoint: HuggingFaceTB/SmolLM3-3B
  serve: {engine: fastest, gguf_type: q4_0, context_length: 4096, slots: 8}
  extra_body: {chat_template_kwargs: {enable_thinking: false}}  # Thinking would take a day.
  baseline_first: false  # So that the prompt is the same in training and evaluation.
  actions: reply  # Neither model's chat template can hold tool calls.
  rounds: 3
  calls_per_round: 1
  temperature: 0.5
  max_output_tokens: 300
dataset:
  validation_share: 0  # It would take a whole table of the four.
train:
  extends: smollm2-135m-lora
  epochs: 3
serve: {engine: fastest, context_length: 4096, slots: 8}
eval:
  actions: reply
  rounds: 3
  calls_per_round: 1
  temperature: 0.5
  max_output_tokens: 300
