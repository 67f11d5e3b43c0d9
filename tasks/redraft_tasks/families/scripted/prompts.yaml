brief: |-
  {{ description }}

  Your candidate is the file {{ spec.candidate }}.
  {%- if spec.run %} It is put into a fresh copy of the workspace as you first found it, so no other
  {{- " " }}change of yours counts. There `{{ spec.run }}` has {{ "%g" | format(spec.limits.seconds) }} s
  {{- " " }}and {{ spec.limits.memory_mib }} MiB to write {{ spec.outputs | join(", ") }}.{% endif %}
  The metric is {{ spec.metric }}: {{ "%g" | format(spec.worst) }} scores 0, and {{ "%g" | format(spec.best) }} scores 100.
  {%- if has_data %} The folder data/ is read-only.{% endif %}
  {{- " " }}Installed: {{ packages }}.
  {% for file in files %}
  {{ file }}
  {% endfor %}
  {% if workspace %}Hand it in with `submit`. {{ workspace }}
  {%- else %}I will tell you its score or its error. Then fix the error, or try to beat the score. Say in one short sentence how your solution works. Then end your reply with the whole of {{ spec.candidate }}.{% endif %}
submit_tool: Hand in a file to be run and scored, which ends the round.
feedback: |-
  {% if error %}{{ error }}{% else %}Score: {{ "%.4g" | format(score) }} ({{ metric }} {{ "%.6g" | format(value) }}).{% endif %}
  {%- if log %} Took {{ "%.1f" | format(seconds) }} s. Log:
  {{ log }}{% endif %}
no_output: The run wrote no file {{ name }}.
run_failed: The run failed.
unscored: The scorer broke on this candidate.
