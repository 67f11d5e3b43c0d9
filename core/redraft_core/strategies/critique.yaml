critique: |-
  Below is your attempt at a task with tools. It failed: the user's request was not carried out exactly,
  whatever you said at its end.

  # What you were told
  {{ system }}

  # Your tools
  {%- for tool in tools %}
  - {{ tool.name }}({{ tool.arguments | join(", ") }}): {{ tool.description.split() | join(" ") | truncate(200) }}
  {%- endfor %}

  # The failed attempt
  {{ work }}

  # What to do now
  Call no tool. Your next attempt starts from the data as it was at first, and will see only your notes.
  A call that failed by chance may work then, and another may fail. Write a note in at most four plain
  sentences: the step at which you most likely went wrong, and the steps that you will take instead.
notes: |-
  # Your earlier attempts
  You have failed at this task before. All that you did then has been undone, so do the whole task again.
  {%- for note in notes %}
  Your note: {{ note }}
  {%- endfor %}
