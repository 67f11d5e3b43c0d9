brief: >-
  {{ description }}

  Write Python that sets `model` to a scikit-learn estimator. You may first clean X, a DataFrame of
  all rows, and y, the training labels. `model` is then fitted on the rows in y's index. np, pd and
  scikit-learn's estimators are imported.
submit_tool: >-
  Hand in a script, which ends the round. In place of setting `model`, it may read train.csv and
  test.csv, and write submission.csv in the form of sample_submission.csv.
python_tool: >-
  Run a script with the same names and files as a candidate has, and see what it prints. Nothing is
  kept between calls.
feedback: |-
  {% if error %}{{ error }}{% else %}Validation score: {{ "%.1f" | format(score) }}.
  {%- if feature_range %} Feature range: {{ feature_range }}.{% endif %}
  {{- " " }}Took under {{ seconds | int + 1 }} s.{% endif %}
  {% if output %}Output:
  {{ output }}{% endif %}
