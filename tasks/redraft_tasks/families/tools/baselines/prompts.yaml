passed: The attempt passed.
failed: The attempt failed.
unverified: The attempt could not be checked.
experience: |-
  {% if rules -%}
  # Rules from earlier tasks, the most trusted first
  {%- for rule in rules %}
  - {{ rule.text }}
  {%- endfor %}
  {% endif %}
  {%- if examples %}
  # Earlier tasks that were solved
  They only show how to go about it. Their data is not this task's, and none of their calls counts here.
  {% for example in examples %}
  ## Example {{ loop.index }}{{ ", with other tools than yours" if example.environment != environment }}
  {{ example.episode }}
  {% endfor %}
  The examples end here.
  {%- endif %}
