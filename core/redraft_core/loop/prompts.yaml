system: |-
  Improve a solution over {{ settings.budget }} round{{ "s" if settings.budget > 1 }}.
  {%- if submit %} A round ends when you call `{{ submit }}`.
  {{- " " }}Your best candidate counts, so a failed try costs only its round.
  {%- else %} End each reply with a fenced code block.{% endif %}
  {%- if settings.baseline_first and settings.budget > 1 %} Begin with a simple baseline.{% endif %}
  {%- if settings.hours %} You have {{ "%g" | format(settings.hours) }} h in all.{% endif %}
skills: |-
  These skills hold know-how. Read one with `read_skill` when it bears on your work.
  {%- for name, skill in skills.items() %}
  - {{ name }}: {{ skill.description }}
  {%- endfor %}
round_ended: |-
  {% if is_leftover %}The round ran out, so your last work was handed in.
  {% endif %}{{ feedback }}
  {% if best %}No round has beaten round {{ best }}, which stays your best candidate.
  {{- " " }}Go back to it, work out what holds it back, and try a different approach.
  {% endif %}Rounds left: {{ left }}.
time_left: "Time left: {{ minutes }} min."
withheld: Received.
extended: "Your budget has grown to {{ rounds }} rounds. Rounds left: {{ left }}."
no_action: >-
  {{ "Your reply was cut off at the length limit. " if cut_off }}
  {%- if is_plain %}{{ "Try again." if cut_off else "Your reply was empty." }}
  {%- elif submit %}No tool was called. Hand in a candidate with `{{ submit }}`.
  {%- else %}No fenced code block was found.{% endif %}
no_candidate: The round ended without a candidate.
finish_tool: End the task early, when more rounds are unlikely to help. Your best candidate is kept.
finished: Finished.
nothing_to_finish: Not finished. Hand in a candidate first.
too_late: >-
  Not run. {{ "The time is up." if is_late else "An earlier call in the same reply ended the round." }}
interrupted: The call was interrupted. It may have run in part.
cut_off: Not run. The reply was cut off at the length limit, so the call may be incomplete.
unknown_tool: "Not run. There is no such tool. The tools are: {{ names | join(', ') }}."
not_json: Not run. The arguments are not a valid JSON object.
bad_argument: Not run. The argument `{{ name }}` is missing, empty or not a valid {{ kind }}.
read_skill_tool: Read a skill in full.
unknown_skill: There is no such skill. The first message lists them.
transcript: |-
  [{{ message.role }}] {% if message.reasoning %}(thinking) {{ message.reasoning }}
  {% endif %}{{ message.content }}
  {% for call in message.tool_calls %}{{ call.name }}({{ call.arguments }})
  {% endfor %}
summarise: |-
  An agent is working on the task below, and is about to lose its memory of the work so far. Write
  the notes that it will continue from: what it tried and with what result, what it learned about
  the problem and the data, which files hold what, and what it meant to do next. Keep exact figures
  and names. Reply with the notes alone, in at most 800 words.

  # The task
  {{ brief }}

  # The work so far
  {{ work }}
compacted: |-
  Your earlier messages were replaced by these notes, to make room. Nothing else has changed.

  {{ notes }}
  {% if results %}
  # Results
  {% for number, text in results %}Round {{ number }}: {{ text }}
  {% endfor %}{% endif %}{% if kept %}
  # Your {{ "best" if is_best else "latest" }} candidate, from round {{ kept }}
  {{ candidate }}
  {% endif %}
  # The newest results
  {{ newest | join("\n\n") }}
notes: |-
  {{ notes }}

  Rounds left: {{ left }}.
update_context_tool: >-
  Replace your earlier messages with notes, to make room. Keep facts with their sources, dead ends
  and next steps: the notes replace any earlier ones. It must be the only call in its reply.
own_notes: |-
  Your earlier messages were replaced by the notes that you wrote.

  {{ notes }}
updated: The context was replaced.
not_alone: Not run. This tool must be the only call in its reply.
answer_now: >-
  Your budget is spent, and no other tool will run. Call `{{ submit }}` now with your best answer.
unreviewed: Check your answer against each part of the question, and look for alternatives.
