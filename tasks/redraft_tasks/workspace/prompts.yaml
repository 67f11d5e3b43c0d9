bash_tool: >-
  Run a bash command in the workspace. Files there last, but the shell's state, /tmp and background
  processes end with the command. `timeout` is in seconds.
read_tool: Read a text file, from the line numbered `start`.
write_tool: Create or overwrite a file.
edit_tool: Replace `old` with `new` in a file, where `old` must occur exactly once.
workspace: >-
  Your workspace lasts across rounds. Each candidate that you hand in is kept as
  submissions/round-N{{ suffix }}. A command may take up to {{ settings.command_seconds }} s, and has
  {{ cores }} core{{ "s" if cores > 1 }}, {{ "%.3g" | format(memory) }} GiB of memory,
  {{ "one" if settings.gpu_ids else "no" }} GPU and {{ "" if settings.network else "no " }}network access.
  The workspace holds {{ "%g" | format(settings.disk_gib) }} GiB.
  {%- if settings.packages %} Also installed: {{ settings.packages | join(", ") }}.{% endif %}
  {%- if settings.pretrained %} These Hugging Face models load by name, offline:
  {{ settings.pretrained | join(", ") }}.{% endif %}
command_ended: |-
  {{ output }}
  {% if limit == "time_limit" %}[Stopped after {{ "%.0f" | format(seconds) }} s.]
  {%- elif limit %}[Stopped at the {{ limit | replace("_", " ") }}.]
  {%- else %}[Exit code {{ exit_code }}{{ ": killed, perhaps at the memory limit" if exit_code == 137 }}.]{% endif %}

problem: |-
  Write a C++17 program for the problem below. It is one file, uses one thread and standard input
  and output, and is compiled with `{{ compiler }} -O2 -std=gnu++17`.
  {%- if is_interactive %} The problem is interactive, so flush after each line.{% endif %}
  On each test it may use {{ "%g" | format(seconds) }} s of CPU time and {{ memory }} MiB.
  The score is the mean over hidden tests, from 0 to 100, and better answers earn more.
  {% if workspace %}
  Write it to solution.cpp and hand it in with `submit`. {{ workspace }}
  {% endif %}
  {{ statement }}
submit_source: Hand in a C++ source file to be judged, which ends the round.
judged: |-
  Status: {{ judgement.status }}. Score: {{ "%.6g" | format(judgement.score) }}.
  {%- if statuses %} Tests: {% for status, count in statuses.items() %}{{ count }} {{ status }}{{ "." if loop.last else ", " }}{% endfor %}
  {{- " " }}The slowest took {{ "%.1f" | format(slowest) }} s.{% endif %}
  {% if judgement.status == "judge_error" %}Some tests could not be checked properly.
  {%- else %}{{ judgement.message or "" }}{% endif %}

competition: |-
  Solve the Kaggle competition below. Its files are in data/, read-only. Write predictions for the
  test set to submission.csv, with the rows of the sample submission in data/. Where the description
  disagrees with the sample, follow the sample, whose columns are: {{ columns }}

  The metric is {{ metric }}, and {{ "lower" if is_lower_better else "higher" }} is better. You are
  never told your test score. Measure each candidate on training rows that it was not fitted on, the
  same way each time, and give that figure to `submit`: the valid candidate with the best figure is
  the one that counts. Hand in a simple baseline first. Predictions must come from a model. Do not
  write labels yourself, look them up, read others' solutions or call another language model.

  {{ workspace }}

  {{ description }}
submit_predictions: >-
  Hand in a CSV file of predictions, which ends the round. `validation_score` is your own measurement
  in the competition's metric. Leave it out if you have none, and the file counts only as a fallback.
  `method` says in a few lines how to make the file again.
impossible_score: >-
  Not handed in. Give `validation_score` in the competition's own metric, which here is
  {{ "above 0" if is_lower_better else "at most 1" }}, or leave it out.
valid: >-
  The file is valid.{% if score is not none %} You reported a validation score of {{ score }}.{% endif %}
