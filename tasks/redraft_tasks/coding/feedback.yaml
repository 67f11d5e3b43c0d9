# For problems that set tests aside for feedback. A benchmark's protocol shows the score alone.
brief: |-
  {{ brief }}
  {% if not has_tools %}
  Only the standard library is installed. In each round, reply with one sentence on your approach, and then the whole program in one code block. After an error, fix its cause. After a score, try to beat it.
  {% endif %}
judged: |-
  Score: {{ "%.4g" | format(score) }} of 100. Tests: {% for status, count in statuses.items() %}{{ count }} {{ status }}{{ "." if loop.last else ", " }}{% endfor %}
  {{- " " }}The slowest took {{ "%.1f" | format(slowest) }} s.
  {% if said %}The worst test: {{ said }}{% endif %}
