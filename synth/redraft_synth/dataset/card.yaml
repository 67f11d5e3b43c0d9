card: |
  {%- macro plain(text) %}`{{ text | string | replace("`", "'") | replace("|", "/") | replace("\n", " ") }}`{% endmacro -%}
  ---
  configs:
    - config_name: rows-{{ rows }}
      default: true
      data_files:
  {%- for split in card.rows | sort %}
        - {split: {{ split }}, path: {{ split }}.jsonl}
  {%- endfor %}
  ---
  # Agent trajectories

  Made by Redraft.
  {%- if card.stand_in %} **Includes data from a stand-in: {{ card.stand_in }}.**{% endif %}
  {%- if card.runs | selectattr("imported") | list %} **Includes imported trajectories**; see [Provenance](#provenance).{% endif %}
  {%- if "train_on" in card.settings %}

  **It was made with `--train-on {{ card.settings.train_on }}`**, which is for comparisons with the default selection and masking.
  {%- endif %}
  {%- if card.settings.allow_benchmarks %}

  **Benchmark data was allowed in: {{ card.settings.allow_benchmarks | join(", ") }}. A model trained on this cannot be measured there.**
  {%- endif %}

  | | |
  |---|---|
  | Rows for training and validation | {{ card.rows.get("train", 0) }} and {{ card.rows.get("validation", 0) }} |
  | Tokens, estimated at {{ characters }} characters each, without tool schemas | {{ card.estimated_tokens }} |
  | Share of those with loss | {{ "%.1f" | format(100 * card.supervised_share) }}% |
  | Turns with loss that have reasoning | {{ "%.1f" | format(100 * card.reasoning_share) }}% |
  | Turns without reasoning | `{{ card.settings.missing_reasoning or "mask" }}` |
  | Removed | {{ counted(card.duplicate_rows, "duplicate row") }}, {{ counted(card.secrets, "secret") }}, {{ counted(card.host_paths, "host path") }} |
  | Sources for training and validation | {{ card.training_sources | length }} and {{ card.validation_sources | length }} |

  ## The funnel

  `selection.jsonl` has the fate of each trajectory.

  | Fate | Trajectories | Meaning |
  |---|---|---|
  | all | {{ card.trajectories.values() | sum }} | |
  {%- for fate, meaning in fates.items() %}
  | {{ fate }} | {{ card.trajectories.get(fate, 0) }} | {{ meaning }} |
  {%- endfor %}

  ## Turns

  Weights were assigned by rules
  {%- if card.reviews %}, then refined by the model {{ plain(card.settings.reviewer.model) }}, whose changes are
  model-labelled. It reviewed {{ counted(card.reviews.get("read", 0), "row") }}; for {{ card.reviews.get("unreadable", 0) }} more, its reply could not be read and the rules stand
  {%- endif %}.
  The counts include turns after a row's last one with loss, which are cut off.
  {%- if has_trees %} A tree's turn
  counts in each row that holds it, and not at all if it is on no path that was kept.{% endif %}

  | Reason | Weight | Turns | The turn |
  |---|---|---|---|
  {%- for weight, reasons in ((1, loss), (0, no_loss)) %}{% for reason, meaning in reasons.items() if reason in card.turns %}
  | {{ reason }} | {{ weight }} | {{ card.turns[reason] }} | {{ meaning }} |
  {%- endfor %}{% endfor %}

  ## Gain by round

  The mean grade of the selected candidate, over the kept trajectories alone, so this is no measure
  of the teacher. One that has ended stays flat.
  {%- if has_trees %} A tree's rounds count over all its branches.{% endif %}

  | Round | Grade | Gain |
  |---|---|---|
  {%- for grade in card.grade_by_round %}
  | {{ loop.index }} | {{ "%.1f" | format(grade) }} | {{ "" if loop.first else "%+.1f" | format(grade - loop.previtem) }} |
  {%- endfor %}

  ## Decontamination

  | Track | Checked against |
  |---|---|
  {%- for track, checked in card.decontamination.items() %}
  | {{ track }} | {{ checked }} |
  {%- endfor %}
  {%- if card.mix %}

  ## Mixed in

  | Source | Share asked for | Share of the training rows | Rows offered | Fates of those taken |
  |---|---|---|---|---|
  {%- for mixed in card.mix %}
  | {{ plain(mixed.name) }} | {{ "%.1f" | format(100 * mixed.share) }}% | {{ "%.1f" | format(100 * mixed.rows.get("kept", 0) / card.rows.train) }}% | {{ mixed.offered }} | {% for fate, count in mixed.rows.items() %}{{ count }} {{ fate }}{{ ", " if not loop.last }}{% endfor %} |
  {%- endfor %}{% endif %}

  ## Origins and licences

  Of the tasks whose trajectories were kept, as each task states them. A row may quote its task's
  text and data. Nothing has checked that a licence allows your use, and `unknown` means that the task states none.

  | Licence | Tasks |
  |---|---|
  {%- for licence, tasks in licences %}
  | {{ plain(licence) }} | {{ tasks }} |
  {%- endfor %}

  | Origin | Licence | Sources | Tasks |
  |---|---|---|---|
  {%- for each in card.origins[:most_origins] %}
  | {{ plain(each.origin) }} | {{ plain(each.licence) }} | {{ each.sources }} | {{ each.tasks }} |
  {%- endfor %}
  {%- if card.origins[most_origins:] %}

  `dataset.json` lists all {{ card.origins | length }} origins.{% endif %}

  ## Provenance

  | Run | Teacher | Tracks | Tasks | Admitted | Feedback is the grade | Seeds | Rounds |{{ " Strategy |" if has_strategies }} Actions | Skills | Noise | Data | Started | Redraft |
  |---|---|---|---|---|---|---|---|---|---|---|---|---|---|{{ "---|" if has_strategies }}
  {%- for run in card.runs %}
  | {{ loop.index }} | {{ plain(run.teacher) }} | {{ plain(run.tracks | join(", ")) }} | {{ run.tasks }} | {{ run.admitted }} | {{ run.feedback_is_grade }} | {{ run.seeds }} | {{ run.rounds }} |{% if has_strategies %} {{ run.strategy }}{{ ", width %d" | format(run.width) if run.width }} |{% endif %} {{ run.actions }} | {{ "yes" if run.skills else "no" }} | {{ run.noise }} | {{ run.data_checksum }} | {{ run.started }} | {{ run.code }} |
  {%- endfor %}

  {% for run in card.runs %}{% if run.imported -%}
  Run {{ loop.index }} was imported: {{ plain(run.imported) }}.

  {% endif %}{% endfor -%}
  Settings: {% for key, value in card.settings.items() if value is number %}{{ key }} {{ "%g" | format(value) }}{{ "." if loop.last else ", " }}{% endfor %}
  `dataset.json` also lists the sources.
summary: |-
  {{ counted(card.rows.get("train", 0), "training row") }} and {{ counted(card.rows.get("validation", 0), "validation row") }} are in {{ folder }}, with the card in README.md.
  Trajectories: {% for fate, count in card.trajectories.items() %}{{ count }} {{ fate }}{{ "." if loop.last else ", " }}{% endfor %}
  About {{ card.estimated_tokens }} tokens, {{ "%.0f" | format(100 * card.supervised_share) }}% with loss. Of the turns with loss, {{ "%.1f" | format(100 * card.reasoning_share) }}% have reasoning.
  {%- if card.reasoning_share < 1 and card.settings.missing_reasoning != "keep" %} The others' empty thinking gets no loss (--missing-reasoning).{% endif %}
  Removed: {{ counted(card.duplicate_rows, "duplicate row") }}, {{ counted(card.secrets, "secret") }}, {{ counted(card.host_paths, "host path") }}.
  Checked against benchmarks: {% for track, checked in card.decontamination.items() %}{{ track }} ({{ checked }}){{ "." if loop.last else ", " }}{% endfor %}
  {%- set unadmitted = card.runs | sum("tasks") - card.runs | sum("admitted") %}
  {%- if unadmitted %}
  Tasks that did not pass through admission: {{ unadmitted }}.{% endif %}
  {%- for mixed in card.mix %}
  Mixed in from {{ mixed.name }}: {{ counted(mixed.rows.get("kept", 0), "row") }}
  {%- for fate, count in mixed.rows.items() if fate != "kept" %}{{ ". Left out:" if loop.first else "," }} {{ count }} {{ fate }}{% endfor %}.{% endfor %}
  {%- if card.reviews %}
  Model-labelled: the reviewer read {{ counted(card.reviews.get("read", 0), "row") }}, and gave no usable reply for {{ card.reviews.get("unreadable", 0) }}.{% endif %}
  {%- if card.runs | selectattr("imported") | list %}
  Includes imported trajectories. The card says what their logs lack.{% endif %}
  {%- if card.stand_in %}
  Includes data from a stand-in: {{ card.stand_in }}.{% endif %}
