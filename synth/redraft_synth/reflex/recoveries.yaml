locate: |-
  Locate the first wrong turn of a failed episode: the earliest after which a careful agent, knowing
  only what this one had seen, would have had something to undo or make up for. Meeting a fault is no
  mistake, but the reaction to it can be. Then choose the one skill that best prevents that mistake.

  {{ setting }}

  # Skills
  {%- for skill in skills %}
  {{ loop.index }}. {{ skill.split() | join(" ") }}
  {%- endfor %}
  {% if success %}
  # A successful episode on the same task
  {{ success }}
  {% endif %}
  # The episode
  {{ episode }}

  Answer as {"mistake": "one sentence", "first_wrong_turn": NUMBER, "skill": NUMBER}. The skill is null
  if none bears on the mistake.
interrupt: |-
  Interrupt the agent of this episode, as its user. Its last turn was a mistake, which has had no effect.

  {{ setting }}

  # Know-how
  {{ skill }}

  # The database now
  {{ state }}

  # The episode
  {{ episode }}

  You are the user, and speak to the agent. Write a sentence or two, in your own everyday words. Quote none
  of the know-how, and do not mention it or the database. What you want stays exactly as it was, so ask
  for nothing new.

  Your message is {{ kind }}
  {%- if kind == "direct" %}: say what is wrong, and what the agent should do instead.
  {%- elif kind == "partial" %}: only hint at what is wrong. Do not say what to do.
  {%- elif kind == "ambiguous" %}: voice a vague doubt. Do not say what is wrong, or what to do.
  {%- else %} on purpose: you have misunderstood what happened. Name a plausible, false cause, and give advice
  that would not work. Do not give the right advice. The agent must be able to see through it from its
  tools' results.
  {%- endif %}

  Answer as {"message": "your message"}.
