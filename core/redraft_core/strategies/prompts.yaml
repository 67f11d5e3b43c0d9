tried: |-
  {% for words, change, feedback in tries %}
  From here you have already tried this, which was no better and has been undone:
  {% if words %}{{ words }}
  {% endif %}{% if change %}{{ change }}
  {% endif %}Its feedback: {{ feedback }}
  {% endfor %}
  Try something else.
unchanged: You handed in the same candidate again.
reflect: |-
  Below are a task, and an attempt that you have just made at it.

  # The task
  {{ brief }}

  # The attempt
  {{ work }}

  # What to do now
  Do not work on the task. Your next attempt starts afresh, and will see only the task and a note
  from you. Write that note in three plain sentences, without any code block: what you did, why it
  got this feedback, and what to do differently next time.
lessons: |-
  # Your notes on earlier attempts
  {% for number, feedback, lesson in attempts %}
  Attempt {{ number }}{{ ", the best so far" if number == best }}. Its feedback: {{ feedback }}
  {% if lesson %}Your note: {{ lesson }}
  {% endif %}{% endfor %}
  # This attempt
  It starts without their files. Use the notes to beat those attempts, and hand in a
  new candidate as the task describes. Rounds left: {{ left }}.
