card: |
  ---
  library_name: {{ "peft" if adapter else "transformers" }}
  {%- if hub_name %}
  base_model: {{ hub_name }}
  {%- endif %}
  tags: [redraft, {{ "reinforcement-learning" if training.method == "orpo" else "sft" }}]
  ---

  # {{ "A LoRA adapter for" if adapter else "A fine-tune of" }} {{ base }}
  {% if info.stand_in %}
  **Stand-in: {{ info.stand_in }}.**
  {% endif %}
  Trained with Redraft by {{ "On-Policy Reflective Policy Optimization" if training.method == "orpo" else "supervised fine-tuning" }}, on text alone. The base's licence applies.

  | | |
  |---|---|
  | Base | {{ base }}, with fingerprint `{{ info.base_weights }}` |
  | Weights | fingerprint `{{ info.weights }}` |
  | Data | checksum `{{ training.data_checksum }}` |
  {%- for name, count in counts.items() %}
  | Training split: {{ name.replace("_", " ") }} | {{ "{:,}".format(count) }} |
  {%- endfor %}
  | Step | {{ training.steps }} of {{ training.planned_steps }} |
  | Computed in | {{ training.dtype }} |
  {%- if training.method == "orpo" %}
  | Mean reward of the first and the last batch, on their training tasks | {{ "%.3f and %.3f" % (training.first_reward, training.last_reward) }} |
  {%- endif %}
  | Loss of the first batch | {{ "%.4f" % training.first_loss }} |
  | Loss of the last batch | {{ "%.4f" % training.last_loss }} |
  {%- if "validation_loss" in training %}
  | Validation loss | {{ "%.4f" % training.validation_loss }} |
  {%- endif %}
  {%- if "update_kept" in training %}
  | Share of the LoRA update that the merge kept | {{ "{:.1%}".format(training.update_kept) }} |
  {%- endif %}

  The losses are the trainer's, before the export. `training_log.json` has every step.

  ## Serving

      redraft serve FOLDER

  This applies the chat template's arguments, `{{ info.template_kwargs | tojson }}`, which any other
  server needs as `chat_template_kwargs`. Sampling defaults are in `generation_config.json`.
  {%- if adapter %}
  `redraft train export FOLDER` merges the adapter into its base.
  {%- endif %}

  ## Settings

  | Key | Value |
  |---|---|
  {%- for key, value in training.settings.items() %}
  | `{{ key }}` | `{{ value | tojson }}` |
  {%- endfor %}
