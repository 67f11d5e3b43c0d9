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
  You have just made an attempt at the task below. Your next attempt starts afresh, and will see
  only the task and your notes. Write the note on this attempt: what you did, why it got this
  feedback, and what to keep or do differently. Keep exact names and figures. Reply with the note
  alone, in at most 100 words, and without a program.

  # The task
  {{ brief }}

  # The attempt
  {{ work }}

  # Now write the note
lessons: |-
  # Your notes on earlier attempts
  This attempt starts afresh, without their files. Aim to beat the best of them.
  {% for number, feedback, lesson in attempts %}
  Attempt {{ number }}{{ ", the best so far" if number == best }}. Its feedback: {{ feedback }}
  {% if lesson %}Your note: {{ lesson }}
  {% endif %}{% endfor %}
  Rounds left: {{ left }}.
