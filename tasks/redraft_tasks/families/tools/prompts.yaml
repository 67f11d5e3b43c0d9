system: |-
  Carry out the user's request with the tools. Reply without a call when you are done, or must ask.
  {{ about }}
skill: |-
  # Recovery skills
  Act on these, and never mention or quote them.
  {%- for skill in skills %}
  - {{ skill }}
  {%- endfor %}
ended: The episode is over.
not_calls: 'A candidate is a JSON list of calls to the task''s tools, such as [{"name": "NAME", "arguments": {}}].'

vague: "{{ text }} You know what I mean."
contradictory: "{{ text }} But make sure that it is {{ second }}, and also {{ first }}."
restated: >-
  {% if kind == "digressive" %}{{ small_talk }} Anyway, where were we?{% else %}To be exact:{% endif %}
  {{ request }}
user: |-
  You play a person who has asked an assistant for help. The assistant has tools, and you do not.
  This is all that you want, and all that you know:

  {{ request }}

  {% if kind == "vague" -%}
  Be vague: leave a detail that matters out of your first message, and give it only when asked, or
  when the assistant has guessed wrong.
  {%- elif kind == "contradictory" -%}
  Contradict yourself: in your first message, give one detail in two ways that cannot both hold. Say
  which is right only when asked, or when the assistant has taken the wrong one.
  {%- elif kind == "digressive" -%}
  Change the topic: wrap your wish in talk of other things, and wander off once more later, without
  asking for any further action.
  {%- else -%}
  Be clear and brief.
  {%- endif %}
  Answer its questions. If it reports something other than you want, or gives up, correct it. Never
  invent facts or wishes.
  {% if talk %}
  # The conversation
  {% for message in talk %}[{{ "you" if message.role == "user" else "assistant" }}] {{ message.content }}
  {% endfor %}
  Write only your next message, or only {{ done }} if you have nothing to add.
  {%- else %}
  Write only your first message.
  {%- endif %}
