system: >-
  Improve a solution over {{ rounds }} round{{ "s" if rounds > 1 }}.
  {% if submit -%}
  A round ends when you call `{{ submit }}`. Your best candidate counts, so a failed try costs only
  its round.
  {%- else -%}
  End each reply with a fenced code block.
  {%- endif %}
round_ended: |-
  {{ feedback }}
  Rounds left: {{ left }}.
withheld: Received.
extended: "Your budget has grown to {{ rounds }} rounds. Rounds left: {{ left }}."
no_action: >-
  {{ "Your reply was cut off at the length limit. " if cut_off }}
  {%- if submit %}No tool was called. Hand in a candidate with `{{ submit }}`.
  {%- else %}No fenced code block was found.{% endif %}
no_candidate: The round ended without a candidate.
finish_tool: End the task early, when more rounds are unlikely to help. Your best candidate is kept.
finished: Finished.
nothing_to_finish: Not finished. Hand in a candidate first.
round_is_over: Not run. An earlier call in the same reply ended the round.
interrupted: The call was interrupted. It may have run in part.
cut_off: Not run. The reply was cut off at the length limit, so the call may be incomplete.
unknown_tool: "Not run. There is no such tool. The tools are: {{ names | join(', ') }}."
not_json: Not run. The arguments are not a valid JSON object.
bad_argument: Not run. The argument `{{ name }}` is missing, empty or of the wrong type.
