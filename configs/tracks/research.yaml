# The profile refine-equal: AREX-2's protocol for its four research tracks.
profile: refine-equal
rounds: 10
calls_per_round: 300
max_calls: 1500
hours: 24
accept_at: 95
plausible_at: 90
compact_at: 128000
max_output_tokens: 16384
review_tokens: 4096
temperature: 1.0
top_p: 0.95
extra_body:
  top_k: 20
  min_p: 0
  presence_penalty: 1.5
  repetition_penalty: 1.0
  chat_template_kwargs: {enable_thinking: true, preserve_thinking: true}
