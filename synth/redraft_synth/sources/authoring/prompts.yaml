submit_tool: Hand in the folder task/ for admission, which ends the round.
decided: |-
  {% if admission.reason %}Rejected ({{ admission.reason }}). {{ admission.detail }}
  Mend the cause, and hand the task in again.{% else %}Admitted.{% endif %}

from_repository: |-
  The read-only folder repo/ holds a machine-learning repository. Explore it, run what you can, and
  turn it into a task on which another agent can spend hours and keep getting better: a graded
  score, with room for better data handling, models and training.
  {%- if variant %} This is task {{ variant + 1 }} from this repository, so pass over the
  {{ variant }} most obvious choices of data, target or constraint.{% endif %}
  Commands have {{ "" if machine.network else "no " }}network and {{ "one" if machine.gpu_ids else "no" }} GPU.
  Use only the packages that are installed, and no data set that ships inside one, where the agent
  could look the labels up.

  Write the task into the folder task/, as plain files without links:

      task.yaml
      description.md          the goal, the data and the exact form of the output
      workspace/              what the agent starts with and may change, such as code from repo/
      data/                   optional: what it may only read
      private/                the scorer and the answers, which it never sees
      solutions/baseline.py   a naive candidate
      solutions/reference.py  a strong one

  task.yaml has this form:

      candidate: solution.py        # the one file that the agent hands in
      run: python solution.py       # run in a fresh copy of workspace/, beside data/
      outputs: [predictions.csv]    # what it must write
      score: python private/score.py validation   # the agent's feedback
      grade: python private/score.py test         # on other rows; the agent never sees it
      metric: accuracy
      worst: 0.1                    # the value that scores 0, such as chance
      best: 1.0                     # the value that scores 100; lower than worst for a loss
      training_table: {path: data/train.csv, target: label}   # if the data is a table
      limits: {seconds: 60, memory_mib: 2048, disk_mib: 256}

  The two scoring commands run apart from the candidate, and find the outputs in output/, beside
  private/, data/ and workspace/. Each prints the metric's value as its last line, or
  `invalid: REASON` for output that is empty or malformed. They must not crash, run the output as
  code, or name an answer in a reason.

  Then call `submit`. The task is admitted if both solutions run, the reference leads by
  {{ "%g" | format(admission.min_gap) }} points or more, its score repeats within {{ "%g" | format(admission.max_spread) }}, nothing scores over 100, empty,
  garbage, nan and cut-off output score about 0, and neither a file nor a single column gives the answers away.

rewrite: |-
  The read-only folder original/ holds a contest problem and an accepted solution. Its answers are
  right or wrong. Rewrite it as an optimisation problem with no known efficient optimum, on which
  different approaches earn different scores: change the goal, constrain the output or widen the
  input. Write these plain files into the folder task/:

      statement.txt            the whole new problem: input, output, limits, scoring, an example
      generator.py             `python generator.py SEED` prints one input, the same for each seed
      chk.cc                   the checker, in C++17 without testlib
      solutions/baseline.cpp   a naive valid solution
      solutions/reference.cpp  a strong, deterministic one

  Seeds 1 to {{ tests }} make the tests. A solution has {{ seconds }} s and 256 MiB for each. The checker is run as
  `chk INPUT OUTPUT ANSWER`, where ANSWER holds what the reference printed. For invalid output it
  exits with 1. Otherwise it prints `Ratio: 0.7312`, in plain decimals from 0 to 1, and exits with
  7. Leave room above the reference, for instance by measuring against a bound. The checker must
  read exactly the format that the statement gives, and never crash.

  Then call `submit`. The problem is admitted if both solutions run, the reference leads by
  {{ "%g" | format(admission.min_gap) }} points or more, its score repeats within {{ "%g" | format(admission.max_spread) }}, no ratio is above 1, and empty and
  garbage output scores at most {{ "%g" | format(admission.max_garbage) }}.
generate: |-
  {{ compile }} solutions/reference.cpp -o /tmp/reference || exit
  for seed in $(seq {{ tests }}); do
    python generator.py $seed >$seed.in || { echo "The generator failed on seed $seed."; exit 1; }
    timeout 30 /tmp/reference <$seed.in >$seed.ans ||
      { echo "The reference failed on seed $seed."; exit 1; }
  done

from_tool_list: |-
  The read-only file given/tools.json lists the tools of a service. Write a simulation of that
  service, with {{ count }} varied tasks for an agent that has only these tools. Use Python's standard
  library alone. Write these plain files into the folder task/:

      about.md         what the agent is told of the service and its rules, in a few lines
      environment.py   class Environment
      tests.py         a function test_TOOL for each tool, with `_` for other signs in its name
      tasks.json       a list of tasks; you may write a script that makes it

  The attributes of an Environment are its database. It is made without arguments, and each key of a
  task's state is then set as an attribute. It keeps nothing in files. Each tool is a method of the
  same name (use setattr if that is no identifier), which takes the listed arguments by keyword,
  returns JSON data, and raises ValueError with a message to refuse a call.

  A test takes no arguments. It gets an Environment from `make(state)`, which is given, calls its
  tool, and asserts on the result and the database. A tool whose test does not pass is left out.

  A task has this form:

      {"request": "what a user asks, with every detail that the tools cannot supply",
       "state": {"ATTRIBUTE": "VALUE"},
       "checks": "def check_sent(before, after):\n    return ...",
       "solution": [{"name": "TOOL", "arguments": {}}]}

  Each check_ function gets the database at the start and at the end, as dicts, and returns True or
  False. Check the outcome and not the way to it, also that nothing is done twice and nothing else is
  harmed. A task is admitted if doing nothing fails a check, and its solution passes all of them.

  Then call `submit`.
environment_decided: |-
  Tasks admitted: {{ admitted }} of {{ count }}.
  {%- for name, admission in rejected %}
  {{ name }} ({{ admission.reason }}): {{ admission.detail }}
  {%- endfor %}
  {%- if dropped %}
  These tools are left out:
  {{ dropped }}
  {%- endif %}
