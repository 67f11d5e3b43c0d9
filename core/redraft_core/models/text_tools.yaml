tools: |-
  # Tools

  These are your tools, each with a JSON schema of its arguments:
  <tools>
  {% for tool in tools %}{{ tool }}
  {% endfor %}</tools>

  To use one, write a JSON object with its name and arguments between these tags:
  <tool_call>
  {"name": "the tool's name", "arguments": {"an argument's name": "its value"}}
  </tool_call>
  Then end your reply. The result comes in the next message. Never write a result yourself.
