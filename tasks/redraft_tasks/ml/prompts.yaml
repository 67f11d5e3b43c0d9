brief: |-
  {{ description }}

  Improve this function, which gets pandas data and returns one prediction for each row of X_test:
  ```python
  def fit_predict(X_train, y_train, X_test):
      model = {{ "DummyClassifier" if labels else "DummyRegressor" }}()
      model.fit(X_train, y_train)
      return model.predict(X_test)
  ```
  X_train has {{ train_rows }} rows, and X_test has {{ test_rows }}. Their columns are:
  {% for column in columns %}- {{ column }}
  {% endfor %}{% if unlisted %}- and {{ unlisted }} more
  {% endif %}y_train is {{ target }}.
  {%- if labels %} Predict one of {{ labels }}. The metric is balanced accuracy.
  {%- else %} The metric is R2.{% endif %} Higher is better.
  {%- if other_files %}
  The working folder also holds {{ other_files | join(", ") }}.{% endif %}

  Installed: {{ packages }}. np, pd, make_pipeline and scikit-learn's estimators are already imported.
  {{- " " }}The limits are {{ "%g" | format(limits.seconds) }} s and {{ limits.memory_mib }} MiB, with no network.

  {% if has_tools %}Hand in the whole function with `submit`.
  {%- else %}In each round, reply with one sentence on what you change, and then the whole function in one code block, without comments.{% endif %}
  {{- " " }}It is then run and scored. After an error, fix its cause. After a score, try something else to beat it.
submit_tool: Hand in Python code that defines fit_predict, which ends the round.
python_tool: >-
  Run Python code that has X_train, y_train and X_test, and see what it prints. Nothing is kept
  between calls.
feedback: |-
  {% if error %}{{ error }}{% if line %}
  That line is: {{ line }}{% endif %}
  {%- else %}Validation score: {{ "%.1f" | format(score) }} of 100 ({{ metric }} {{ "%.4g" | format(value) }}).
  {{- " " }}Took under {{ seconds | int + 1 }} s.{% endif %}
  {% if output %}Output:
  {{ output }}{% endif %}
