# Agent-Reflex's three stages on Qwen3-8B: mining, ReSFT and ORPO, with a pool and an analyzer that you name.
train_tasks:
  # In a clone of github.com/RUC-NLPIR/EnvScaler. Or give a folder of your own tasks as `path`.
  envscaler: EnvScaler/interact_with_env/envscaler_env/data
  hold_out: 0.25  # Of the environments, for the evaluation. The others' tasks are divided among the stages.
teachers:
  # Set its base_url. Or have Redraft serve it: set its checkpoint, and its model to null.
  # Add stronger and weaker models for the pool.
  policy: {model: Qwen/Qwen3-8B}
rollouts:
  seeds: 8
  noise: 0.2
  concurrency: 64
mining: {}  # Set analyzer.checkpoint, or analyzer.model and analyzer.base_url.
resft:
  policy: policy
train:
  extends: qwen3-8b-full
orpo:
  extends: qwen3-8b-orpo
  reward: progress  # EnvScaler's tasks have many checks, and the authors' code also rewards a share of them.
eval:
  seeds: 4
  noise: 0.2
  faults: all
  user_noise: vague,contradictory,digressive
  concurrency: 64
slurm:
  gpus: 8
