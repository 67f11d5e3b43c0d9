# The brief is for problems that set tests aside. A benchmark's protocol shows the score alone.
brief: |-
  {{ brief }}
  {% if not has_tools %}
  Only the standard library is installed. I will run your program and tell you its score or its error. Then fix the error, or try to beat the score. Say in one short sentence how your program works. Then end your reply with the whole program.
  {% endif %}
judged: |-
  Score: {{ "%.4g" | format(score) }} of 100. Tests: {% for status, count in statuses.items() %}{{ count }} {{ status }}{{ "." if loop.last else ", " }}{% endfor %}
  {{- " " }}The slowest took {{ "%.1f" | format(slowest) }} s.
  {% if said %}The worst test: {{ said }}{% endif %}
