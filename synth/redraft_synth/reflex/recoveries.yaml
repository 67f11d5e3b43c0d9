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
  Interrupt the agent of this episode, as its user. Its last turn was a mistake, which has had no
  effect. Write a sentence or two, in your own everyday words. Quote none of the know-how below, and do
  not mention it or the database. What you want stays exactly as it was, so ask for nothing new.

  Your message is {{ kind }}:
  {%- if kind == "direct" %} say what is wrong, and what the agent should do instead.
  {%- elif kind == "partial" %} give a hint at what is wrong, and leave the remedy to the agent.
  {%- elif kind == "ambiguous" %} voice a doubt that can be read in several ways, and name no cause.
  {%- else %} you have misunderstood what happened. Give a plausible, false explanation, or advice on how to
  go on that would not work. It must be something that the agent can see through from its tools' results.
  {%- endif %}

  {{ setting }}

  # Know-how
  {{ skill }}

  # The database now
  {{ state }}

  # The episode
  {{ episode }}

  Answer as {"message": "your message"}.
