# Agent-Reflex's mining, ReSFT and ORPO, by rule-based stand-ins and a tiny random model. It tests plumbing.
train_tasks:
  environments: [billing, rooms, warehouse, bakery, clinic, harbour]
  hold_out: [rooms, harbour]  # For the evaluation. The others' tasks are divided among the stages.
teachers:
  careful: {model: rule-based}
  hasty: {model: rule-based-hasty}
  timid: {model: rule-based-timid}
rollouts:
  seeds: 4
  noise: 0.4
  faults: all,lost_reply=16,outage=3,wrong=2
mining: {}
resft:
  policy: hasty
train:
  extends: tiny
  epochs: 1
orpo:
  extends: tiny-orpo
serve:
  engine: transformers
eval:
  n: 6
  seeds: 2
  noise: 0.2
  faults: all
  user_noise: vague,contradictory,digressive
  calls_per_round: 4
  temperature: 0.5
  max_output_tokens: 100
