# What all tasks share comes first, so that a server reads it once and caches it.
# Small models play every round in one reply if the brief speaks of rounds, split the data again if
# it speaks of a split, and write worse code if no sentence comes before it.
brief: |-
  Improve the Python function fit_predict, which gets pandas data and returns one prediction for each row of X_test.
  {{- " " }}I will run it and tell you its score or its error. Then fix the error, or try to beat the score.
  Only these are installed: {{ packages }}. np, pd and scikit-learn's estimators are already imported.
  {{- " " }}The limits are {{ "%g" | format(limits.seconds) }} s and {{ limits.memory_mib }} MiB, with no network.

  {{ description }}
  X_train has {{ train_rows }} rows, and X_test has {{ test_rows }}. Their columns hold:
  {% for column in columns %}{{ column }}
  {% endfor %}{% if unlisted %}and {{ unlisted }} more.
  {% endif %}y_train is {{ target }}.
  {%- if labels %} Predict one of {{ labels }}.{% endif %}
  {%- if metric not in description %} The metric is {{ metric }}.{% endif %}
  {%- if other_files %}
  The working folder also holds {{ other_files | join(", ") }}.{% endif %}

  {% if start %}Here is a simple first version:
  ```python
  {{ start }}
  ```
  Make one change that raises its score, such as another kind of model.
  {%- if has_tools %} Hand in the whole code with `submit`.
  {%- else %} Name the change in one short sentence, and end your reply with the whole code.{% endif %}
  {%- else %}This version only guesses:
  ```python
  def fit_predict(X_train, y_train, X_test):
      model = Dummy{{ "Classifier" if labels else "Regressor" }}()
      model.fit(X_train, y_train)
      return model.predict(X_test)
  ```
  {% if has_tools %}Put a strong model in its place, and hand in the whole function with `submit`.
  {%- else %}Say in one short sentence which strong model you put in its place. Then end your reply with the whole function.{% endif %}{% endif %}
submit_tool: Hand in Python code that defines fit_predict, which ends the round.
python_tool: >-
  Run Python code that has X_train, y_train and X_test, and see what it prints. Nothing is kept
  between calls.
feedback: |-
  {% if error %}{{ error }}{% if line %}
  That line is: {{ line }}{% endif %}{% if error.startswith("ModuleNotFoundError") %}
  Nothing can be installed, so do without it.{% endif %}{% if "NaN" in error and unlabelled %}
  In {{ unlabelled }} training rows y_train itself is NaN, and no model can be fitted on those rows.{% endif %}
  {%- else %}Validation score: {{ "%.1f" | format(score) }} of 100 ({{ metric }} {{ "%.4g" | format(value) }}).
  {{- " " }}Took under {{ seconds | int + 1 }} s.{% endif %}
  {% if output %}Output:
  {{ output }}{% endif %}
