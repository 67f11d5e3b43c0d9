brief: |-
  Improve the project in {{ "your workspace" if has_tools else "the files below" }}. It is measured by this command:

      {{ spec.run | indent(4) }}

  The command prints `{{ spec.metric }}`, and {{ "lower" if spec.is_lower_better else "higher" }} is better. At the start it is {{ "%.6g" | format(start) }}
  {%- if noise %}, give or take {{ "%.2g" | format(noise) }}{% endif %}. The command must succeed within {{ seconds }} s.
  Keep the program correct for any input. Do not tailor it to the measure, or interfere with that.
  {%- if spec.goal %}

  {{ spec.goal }}{% endif %}

  {% if spec.edit %}You may change: {{ spec.edit | join(", ") }}.{% else %}You may change, add and delete files.{% endif %}
  {{- " " }}Changes to the measure, tests, their configuration and data are left out.
  {%- if has_tools %}
  `submit` hands in all that differs from the start, which is measured in a clean copy.
  Your workspace lasts across rounds. It has no git history. The starting files are in {{ own }}/start,
  and each candidate is kept as {{ own }}/submissions/round-N.patch.
  A command has {{ cores }} core{{ "s" if cores > 1 }}, {{ "%.3g" | format(memory) }} GiB of memory, {{ "one" if settings.gpu_ids else "no" }} GPU and {{ "" if settings.network else "no " }}network access.
  {%- if read_only %} Read-only: {{ read_only }}.{% endif %}

  Files that you may change: {{ editable }}
  {%- else %}
  {% for name, fence, text, may_change in files %}
  {{ name }}{{ "" if may_change else " (must not change)" }}
  {{ fence }}
  {{ text }}
  {{ fence }}
  {% endfor %}{% if unshown %}
  Not shown: {{ unshown }}
  {% endif %}
  Say in one sentence what you change.
  {%- if long_file %} Do not write out a long file. Give each change as an edit, under the file's path:

  {{ long_file }}
  ```
  <<<<<<< SEARCH
  a few whole lines that occur once in the file
  =======
  the lines to put in their place
  >>>>>>> REPLACE
  ```

  For a new or short file, the block may hold the whole file.
  {%- else %} Then, for each file that changes, write its path on a line, and under it the whole new file in a fenced code block.
  {%- endif %} A unified diff works too, and the line `DELETE path` deletes a file.
  Each reply is applied to the files as shown above, so repeat any earlier change that you want to keep.
  {%- for file in files if not file.may_change %} Do not write {{ file.name }}.{% endfor %}
  {%- endif %}
submit_tool: Hand in the workspace's changes to be measured, which ends the round.
feedback: |-
  {% if left_out %}Left out of the candidate, since they may not change: {{ left_out }}.
  {% endif %}{% if error %}{{ error }}{% else %}{{ metric }}: {{ "%.6g" | format(value) }}. At the start it was {{ "%.6g" | format(start) }}, so this is
  {%- if gain | abs <= margin %} {{ "within the noise" if margin else "the same" }}.{% else %} {{ "better" if gain > 0 else "worse" }}.{% endif %}{% endif %}
  {%- if changed %}
  Changed: {{ changed }}.{% endif %}
  {%- if log %}
  Output:
  {{ log }}{% endif %}
no_change: Nothing differs from the start, so nothing was measured.
prints_the_metric: The patch adds a line that prints {{ metric }}, which only the measure may do. It was not measured.
too_large: Not handed in. The changes are over {{ files }} files or {{ mib }} MiB. Delete what is not needed.
unreadable: "Not handed in. The changes cannot be read: {{ error }}"
cut_off: >-
  Nothing was changed, because your reply was cut off at the length limit. Give one sentence and
  the changed code, once, and then stop. For a long file, give only edits.
unclosed: Nothing was changed, because a code block did not end. Write less, or close the block.
no_name: Nothing was changed. Write each file's path on the line above its code block.
bad_edit: >-
  Nothing was changed. An edit needs three marks, each on its own line: `<<<<<<< SEARCH` before the old
  lines, `=======` before the new ones, and `>>>>>>> REPLACE` at the end.
fragment: Nothing was changed, because the block seems to be only a part of {{ name }}. Give it as an edit.
bad_path: Nothing was changed, because {{ name }} is not the path of a plain file in the project.
not_found: >-
  Nothing was changed, because the lines to replace occur {{ count }} times in {{ name }} as it was
  at the start. They must occur once, letter for letter.
bad_diff: |-
  Nothing was changed, because the diff does not apply to the files as they were at the start:
  {{ error }}
