"""Each command's introduction and examples, and the flags that its short help shows."""

from collections.abc import Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Page:
    about: str
    examples: Mapping[str, str]
    """Command lines, by what they do."""
    common: str = ""
    """The flags that `--help` shows, in order. Without any, it shows all."""
    defaults: Mapping[str, str] = field(default_factory=dict)
    """Those that the command itself decides, by flag."""


_MODEL = "--model NAME --base-url URL"
_ENDPOINT = "--model --base-url --api-key-env"
_OUTPUT = "--save-path --dry-run --json"
_TOOL_DEFAULTS = {"--noise": "0.2, or 0 with --user-noise"}

PAGES = {
    "demo": Page(
        "It makes tasks, has a rule-based teacher solve them, fine-tunes a small model on the "
        "result, and evaluates that model. It is the same as `redraft run demo`.",
        {"Run it, or resume it": "redraft demo --save-path runs/demo"},
    ),
    "doctor": Page(
        "It does a small piece of each kind of work, and says what failed and why.",
        {
            "Check this machine": "redraft doctor",
            "Also check an endpoint": f"redraft doctor {_MODEL}",
            "Check a GPU node before a long training": "redraft doctor --gpu",
        },
        f"{_ENDPOINT} --backend --image --gpu --preset --dry-run --json",
    ),
    "list": Page("", {"See the names that other commands take": "redraft list"}),
    "solve": Page(
        "The agent works on a copy. You get a patch for a folder, or predictions for a table. "
        "The examples run in Redraft's checkout.",
        {
            "Make the code in a folder faster": "redraft solve examples/folder "
            f'--run "python bench.py" --metric seconds --minimize {_MODEL}',
            "Predict a column of a table": "redraft solve examples/table/sales.csv --target sold "
            f"--predict examples/table/new.csv {_MODEL}",
        },
        "--run --metric --minimize --maximize --edit --holdout --apply --target --predict "
        f"{_ENDPOINT} --rounds {_OUTPUT}",
    ),
    "ask": Page(
        "The agent searches and reads, and Redraft checks each quotation against the page that "
        "it cites. For the web, set `SERPER_API_KEY` or give `--searxng-url`.",
        {
            "Ask a folder of documents, here one in Redraft's checkout": "redraft ask "
            f'"How tall is Fessay Light?" --corpus examples/research/corpus {_MODEL}',
            "Ask the web, with more rounds": 'redraft ask "Who designed the Bell Rock Light?" '
            f"--rounds 5 {_MODEL}",
        },
        f"--corpus --searxng-url {_ENDPOINT} --checkpoint --rounds --accept-at --hours {_OUTPUT}",
    ),
    "eval": Page(
        "In each round, the model hands in a solution and gets feedback. A track is a benchmark or "
        "a folder of tasks. Some defaults depend on it, and `--dry-run` shows them.",
        {
            "Score the example task in Redraft's checkout after 1, 2 and 4 rounds": "redraft eval "
            f"examples/scripted --rounds 1,2,4 {_MODEL}",
            "Try five tasks of a benchmark, after `redraft download frontier-cs`": "redraft eval "
            f"frontier-cs --n 5 --rounds 2 {_MODEL}",
            "Compare two checkpoints on a folder of tasks": "redraft eval runs/tasks "
            "--checkpoint runs/base runs/tuned",
        },
        f"{_ENDPOINT} --checkpoint --rounds --control --n --seeds --concurrency --judge-model "
        f"--judge-base-url {_OUTPUT}",
    ),
    "download": Page(
        "",
        {
            "Fetch one track": "redraft download frontier-cs",
            "See which tracks you have": "redraft download --list",
            "Prepare a recipe for nodes without a network": "redraft download --recipe mine.yaml",
        },
    ),
    "watch": Page(
        "It only reads the run's files, so leaving it with Ctrl-C does not stop the run.",
        {
            "Follow a run until it ends": "redraft watch runs/eval",
            "Wait for a job that is still in a queue": "redraft watch runs/27b --follow",
        },
    ),
    "report": Page(
        "It prints the scores with their intervals, and writes a page that you open in a browser.",
        {
            "Compare two runs": "redraft report runs/base runs/tuned",
            "See what a run costs at other prices": "redraft report runs/base "
            "--input-price 0.3 --output-price 1.2",
            "Browse a dataset's rows": "redraft report runs/dataset",
        },
    ),
    "grade": Page(
        "",
        {
            "Grade a script on the example task": "redraft grade examples/scripted "
            "examples/scripted/solutions/reference.py"
        },
    ),
    "regrade": Page(
        "The earlier grades stand until the new ones are complete.",
        {
            "Have another model judge the answers": "redraft regrade runs/hle "
            "--judge-model NAME --judge-base-url URL"
        },
        "--judge-model --judge-base-url --judge-api-key-env --judge-checkpoint "
        "--judge-prompt-file --data-path --spending-cap --dry-run --json",
    ),
    "run": Page(
        "A recipe is a YAML file with the settings of every stage. The same command resumes a "
        "recipe that was stopped.",
        {
            "Run a shipped recipe, with one setting changed": "redraft run tiny "
            "--set rollouts.rounds=3 --save-path runs/tiny",
            "Try your own on a sample, to see what it will cost": "redraft run mine.yaml --pilot",
        },
        f"--set --pilot --until --stage --slurm --gpus --backend {_OUTPUT}",
    ),
    "synth tasks": Page(
        "Name one source. Redraft then runs each task's known solutions, and admits the task only "
        "if their scores show that it is sound.",
        {
            "Make tasks of two built-in tables": "redraft synth tasks --builtin "
            "--tables iris,wine --save-path runs/tasks",
            "Make tasks of your own table": "redraft synth tasks --from-table churn.csv "
            "--target left --variants 3",
        },
        "--builtin --tables --from-collection --from-table --target --from-problems --from-repo "
        f"--from-tasks --variants --n {_OUTPUT}",
    ),
    "synth rollouts": Page(
        "A rollout is one recorded attempt at a task, and `redraft synth dataset` makes training "
        "data of them. `--dry-run` shows the defaults of the tracks that you name.",
        {
            "Record four attempts at each task": "redraft synth rollouts runs/tasks --seeds 4 "
            f"--save-path runs/rollouts {_MODEL}",
            "Try it with the rule-based stand-in": "redraft synth rollouts runs/tasks",
        },
        f"{_ENDPOINT} --checkpoint --teachers --rounds --seeds --n --concurrency --spending-cap "
        f"{_OUTPUT}",
        {"--model": "rule-based"},
    ),
    "synth dataset": Page(
        "It keeps the trajectories that went well, and marks the turns in them that a model "
        "should learn from.",
        {
            "Make a dataset": "redraft synth dataset runs/rollouts --save-path runs/dataset",
            "Take a fifth of the rows from your own chats": "redraft synth dataset runs/rollouts "
            "--mix chats.jsonl=0.2",
        },
        "--min-score --min-share-of-best --train-on --missing-reasoning --validation-share --mix "
        f"--max-rows-per-task {_OUTPUT}",
    ),
    "synth skills": Page(
        "Models play tool tasks while the tools fail at random. An analyzer model compares their "
        "successes with their failures, and writes skills: short rules for recovering.",
        {
            "Mine skills from the episodes of several models": "redraft synth skills runs/tools "
            "--teachers pool.yaml --analyzer.model NAME --analyzer.base-url URL",
            "Try it with rule-based stand-ins": "redraft synth skills runs/tools "
            "--save-path runs/skills",
        },
        "--teachers --model --base-url --analyzer.model --analyzer.base-url --noise --faults "
        f"--seeds --keep {_OUTPUT}",
        _TOOL_DEFAULTS | {"--seeds": "4"},
    ),
    "synth resft": Page(
        "The model plays tool tasks while the tools fail at random, and redoes each failed "
        "episode with help. Its successes and its recoveries become a dataset.",
        {
            "Try it with rule-based stand-ins": "redraft synth resft runs/tools "
            "--skills runs/skills --save-path runs/resft",
            "Use real models": f"redraft synth resft runs/tools --skills runs/skills {_MODEL} "
            "--analyzer.model NAME --analyzer.base-url URL",
        },
        f"--skills {_ENDPOINT} --analyzer.model --analyzer.base-url --noise --seeds {_OUTPUT}",
        _TOOL_DEFAULTS | {"--seeds": "4", "--model": "rule-based-hasty"},
    ),
    "synth experience": Page(
        "The model plays tool tasks and tries its failures again. An analyzer model then writes "
        "rules from those episodes. Give the result to `redraft eval` as `--experience`.",
        {
            "Gather a model's experience": "redraft synth experience runs/tools "
            f"--save-path runs/experience {_MODEL}"
        },
        f"{_ENDPOINT} --checkpoint --reflections --max-rules --noise --faults {_OUTPUT}",
        _TOOL_DEFAULTS | {"--model": "rule-based-hasty"},
    ),
    "train plan": Page(
        "It estimates the GPU memory, the host's memory and the hours.",
        {
            "See whether a preset fits on 8 GPUs of 80 GB": "redraft train plan qwen3.8-27b-full "
            "--gpus 8 --gpu-memory 80",
            "Plan for the lengths in your dataset": "redraft train plan qwen3.8-27b-lora "
            "--dataset runs/dataset",
        },
    ),
    "train sft": Page(
        "A preset holds the base model and the training's settings. The same command resumes from "
        "the last saved step.",
        {
            "Train the tiny test model on a CPU": "redraft train sft tiny --dataset runs/dataset "
            "--save-path runs/tuned",
            "Train a large model, with one setting changed": "redraft train sft qwen3.8-27b-lora "
            "--dataset runs/dataset --set epochs=2",
        },
    ),
    "train orpo": Page(
        "The model plays tasks, and learns from the episodes that scored best. ORPO is On-Policy "
        "Reflective Policy Optimization, and not the preference method of that name.",
        {
            "Reinforce a fine-tuned model": "redraft train orpo qwen3-8b-orpo "
            "--base-model runs/tuned --train-tasks runs/tools --skills runs/skills"
        },
    ),
    "train export": Page(
        "",
        {
            "Export an earlier step": "redraft train export runs/tuned --step 200",
            "Make a 4-bit model": "redraft train export runs/tuned --quantize w4a16 "
            "--save-path runs/small",
        },
    ),
    "serve": Page(
        "It starts an OpenAI-compatible server, checks it, and prints the flags that other "
        "commands need to reach it. Ctrl-C stops it.",
        {
            "Serve a checkpoint": "redraft serve runs/tuned",
            "See whether a model fits your GPUs": "redraft serve Qwen/Qwen3.8-27B --dry-run",
        },
        "--name --engine --port --host --server-key-env --context-length --server-gpu-ids "
        "--tensor-parallel --log --dry-run --json",
    ),
    "export": Page(
        "",
        {
            "Write a run's trajectories for other tools": "redraft export runs/rollouts",
            "Write a dataset for Axolotl": "redraft export runs/dataset --format axolotl",
        },
    ),
    "import": Page(
        "`redraft report` and `redraft synth dataset` then take them like any other run.",
        {"Import a folder of ATIF logs": "redraft import jobs/my-job --save-path runs/trials"},
    ),
    "completion": Page(
        "Save the script, and have your shell's start-up file `source` it.",
        {"Print the script for bash": "redraft completion bash"},
    ),
}
