card: |
  ---
  configs:
    - config_name: default
      data_files:
  {%- for split in card.rows %}
        - {split: {{ split }}, path: {{ split }}.jsonl}
  {%- endfor %}
  ---
  # Improvement trajectories

  Made by Redraft. Teachers: {{ card.teachers | join(", ") }}.
  {%- if card.stand_in %}

  **Includes data from a stand-in: {{ card.stand_in }}.**
  {%- endif %}

  Rows: {{ card.rows.get("train", 0) }} for training and {{ card.rows.get("validation", 0) }} for validation.
  Sources held out for validation: {{ card.validation_sources | join(", ") or "none" }}.
  The lowest grade kept is {{ card.settings.min_score }}. Weights were assigned by rules.

  | Trajectories | Count |
  |---|---|
  {%- for fate, count in card.trajectories.items() %}
  | {{ fate }} | {{ count }} |
  {%- endfor %}

  | Assistant turns | Weight | Count |
  |---|---|---|
  {%- for reason, count in card.turns.items() %}
  | {{ reason }} | {{ 1 if reason in loss else 0 }} | {{ count }} |
  {%- endfor %}
