"""Makes a format version's sample of unfinished work. A released one is never made again.

    PYTHONPATH=tests:tests/helpers .venv/bin/python tests/formats/make_unfinished.py

Each folder of the sample holds one command's inputs, and what it had stored when it was killed.
The endpoints are rule-based, and the model that is trained is random.
"""

import json
import os
import re
import shutil
import subprocess
import sys
import tarfile
import tempfile
import threading
from collections import Counter
from contextlib import chdir
from pathlib import Path

import yaml

import faults
from coding import predictions, times, write_competition, write_problem
from formats.make_sample import pack
from formats.resuming import (
    ADDRESS,
    copy_here,
    model_calls,
    outcome,
    request_key,
    run,
    stand_ins,
    words_of,
)
from redraft_core.store.run import RUN_FORMAT
from redraft_tasks.families.competitions.lite import LITE
from redraft_train.base_models import RANDOM_MODEL, base_config, load_tokenizer
from scripted import example
from support import BASELINE, ROOT, STAND_INS, MockEndpoint, calling, completion, wait_for
from tool_tasks import TOOLS, rule_based_reply, write_builtin, write_counter

SAMPLE = Path(__file__).resolve().with_name(f"{RUN_FORMAT}-unfinished.tar.xz")
RULE_BASED = {"careful": "rule-based", "hasty": "rule-based-hasty", "analyzer": "rule-based"}
NOISE = "--noise 0.5 --faults lost_reply=8,timeout,wrong=6"
MACHINE = "--cpus 1 --memory-gib 1 --disk-gib 1"  # Briefs name what the machine can give.
QUESTIONS = "questions --data-path q.jsonl --corpus corpus --rounds 3"
RECIPE = f"""\
train_tasks: {{environments: billing}}
eval_tasks: {{environments: billing, variants: 4}}
teachers:
  careful: {{model: careful, base_url: {ADDRESS}, temperature: 0.3}}
  hasty: {{model: hasty, base_url: {ADDRESS}, max_output_tokens: 900}}
rollouts: {{n: 6, seeds: 2, noise: 0.5, faults: lost_reply, wording: short, concurrency: 2}}
mining:
  min_tasks: 2
  max_skills: 1
  trial_seeds: 4
  analyzer: {{model: analyzer, base_url: {ADDRESS}}}
resft: {{policy: hasty}}
dataset: {{validation_share: 0, min_score: 20}}
train: {{base_model: base, lora_rank: 0, epochs: 1, max_length: 8192}}
orpo: {{extends: tiny-orpo, steps: 1, rollouts: {{calls_per_round: 1, max_output_tokens: 4}}}}
serve: {{engine: transformers}}
eval: {{n: 1, wording: short, calls_per_round: 1, max_output_tokens: 4, controls: []}}
tracks:
  questions:
    data_path: q.jsonl
    corpus: corpus
    rounds: 1
    extra_body: null
    roles: {{judge: {{model: judge, base_url: {ADDRESS}}}}}
"""
DRY_RUNS = [
    *(f"eval {track}" for track in ("frontier-cs", "mle-lite", "bfcl")),
    "eval tau2 --roles.user.model user",
    *(f"eval {track}" for track in ("browsecomp", "gaia", "hle", "deepsearchqa", QUESTIONS)),
    *(f"eval tasks/{kind}" for kind in ("tables", "problems", "scripted", "tools")),
    f"eval tasks/tools {NOISE} --user-noise vague --roles.user.model user",
    "eval gaia --profile default --summary-model summariser",
    "eval tasks/tables tasks/tools --checkpoint base --serve.engine transformers",
    "synth rollouts tasks/tables --wording short --tool-format text",
    "synth rollouts tasks/tools --checkpoint base",
    "synth skills tasks/tools",
    "synth resft tasks/tools --skills skills.jsonl",
    "synth dataset run",
    "synth tasks --builtin",
    *(f"run {name}" for name in ("agent-reflex-8b", "arex2-27b", "demo", "local")),
    *(f"run {name}" for name in ("reflex", "synth", "tiny")),
    *(f"train sft {name}" for name in ("qwen3-8b-full", "qwen3.8-27b-lora", "tiny")),
    "train orpo tiny-orpo --skills skills.jsonl",
    "train orpo qwen3-8b-orpo",
]


def at(model, role=""):
    """The flags that name a model at the mock endpoint."""
    return f"--{role}model {model} --{role}base-url {ADDRESS}"


def reply_to(body):
    """Each reply follows from its request. The model's name says what kind of work it is."""
    model, turn = body["model"], sum(each["role"] == "assistant" for each in body["messages"])

    def handing_in(path, content, **arguments):
        return calling(("write_file", {"path": path, "content": content}), ("submit", arguments))

    if faults.is_check(body):
        return completion()
    if model in RULE_BASED:
        return rule_based_reply(body, RULE_BASED[model])
    if model in ("researcher", "summariser", "judge"):
        return faults.stamped(faults._researcher)(body)
    if model in ("tables", "problem", "scripted") and turn > 1:  # Running a candidate is slow.
        return completion("I have no better one.")
    text_call = f"<function=submit>\n<parameter=code>\n{BASELINE}\n</parameter>\n</function>"
    program = example(f"solutions/{'reference' if turn else 'baseline'}.py")
    return {
        "tables": completion(f"<tool_call>\n{text_call}\n</tool_call>"),
        "problem": handing_in("solution.cpp", times(2 + turn)),
        "scripted": handing_in("solution.py", program),
        "competition": handing_in("submission.csv", predictions(1 / (1 + 7 * turn))),
        "sequences": calling(("term", {"n": 1}), ("submit", {"candidate": f"1 {turn}"})),
        "author": handing_in("task/about.md", f"A counter, in draft {turn}."),
        "second-judge": completion("correct: yes"),
        "reviewer": completion('{"changes": [{"turn": 2, "useful": false, "why": "Idle."}]}'),
    }.get(model, completion("right"))


def write_base():
    from transformers import AutoConfig, AutoModelForCausalLM

    sizes = {"hidden_size": 4, "intermediate_size": 4, "num_attention_heads": 1}
    layers = {"num_hidden_layers": 1, "layer_types": ["full_attention"]}
    values = base_config(RANDOM_MODEL) | sizes | layers | {"tie_word_embeddings": True}
    AutoModelForCausalLM.from_config(AutoConfig.for_model(**values)).save_pretrained("base")
    load_tokenizer(RANDOM_MODEL).save_pretrained("base")


def write_mlebench():
    """The sample has its own copy of the stand-in, since a task's checksum covers its registry."""
    shutil.copytree(
        STAND_INS / "mle_bench", "mle-bench", ignore=shutil.ignore_patterns("__pycache__")
    )
    registry = Path("mle-bench/mlebench/registry.py")
    registry.write_text(re.sub("from redraft.* import LITE", f"{LITE = }", registry.read_text()))


class Sample:
    """Works in the folder that `begin` last made."""

    def __init__(self, home, endpoint):
        self.home, self.endpoint, self.expected = home, endpoint, {}

    def begin(self, name, *inputs):
        """`inputs` are taken from the sample of finished work."""
        print(name, flush=True)
        (self.home / name).mkdir()
        os.chdir(self.home / name)
        self.entry = self.expected[name] = {"steps": []}
        with tarfile.open(SAMPLE.with_name(f"{RUN_FORMAT}.tar.xz")) as finished:
            members = [each for each in finished if each.name.startswith(inputs)]
            finished.extractall(members=members, filter="data")

    def write(self, name, text):
        Path(name).write_text(text.replace(ADDRESS, self.endpoint.url))

    def run(self, command, status=0):
        self.endpoint.respond = reply_to
        return run(command, self.endpoint.url, status)[0]

    def kill(self, command, when):
        """`when` is (MODEL, its count of replies), or the pattern of a file that must appear."""
        is_file = isinstance(when, str)
        answered, is_due, is_dead = Counter(), threading.Event(), threading.Event()

        def respond(body):
            answered[body["model"]] += not faults.is_check(body)
            if is_file or answered[when[0]] <= when[1]:
                return reply_to(body)
            is_due.set()
            is_dead.wait()
            return None

        def may_stop():
            assert process.poll() is None, f"It ended too early: {command}"
            return any(Path().glob(when)) if is_file else is_due.is_set()

        self.endpoint.respond = respond
        words = words_of(command, self.endpoint.url)
        program = words if words[0].endswith(".py") else ["-m", "redraft", *words]
        with subprocess.Popen([sys.executable, *program], env=os.environ | stand_ins()) as process:
            try:
                wait_for(may_stop, 900)
            finally:
                process.kill()
        is_dead.set()
        bookmarks = [f"runs/{file.read_text()}" for file in Path("runs/.unfinished").glob("*")]
        self.entry |= {"command": command, "folder": next(iter(bookmarks), None)}

    def rehearse(self, *commands, status=0):
        """Runs these commands on a copy, and notes each one's model calls and what it leaves."""
        source, url = Path.cwd(), self.endpoint.url
        with tempfile.TemporaryDirectory() as copy, chdir(copy):
            copy_here(source, url, url)
            for command in commands:
                self.endpoint.bodies.clear()
                self.run(command, status)
                bodies = model_calls(self.endpoint.bodies)
                calls = sorted(map(request_key, bodies))
                replies = {request_key(body): reply_to(body)[1] for body in bodies}
                print(f"  {len(calls)} calls: {command}", flush=True)
                noted = {"command": command, "status": status, "calls": calls, "replies": replies}
                self.entry["steps"].append(noted | {"outcome": outcome()})

    def stop(self, command, when, more=None, status=0):
        """Kills a command. A copy is resumed, and then extended by the flag and value `more`."""
        self.kill(command, when)
        commands = [command]
        if more:
            without = re.sub(rf" {more.split()[0]} \S+", "", command)
            commands.append(f"{without} {more} --save-path {self.entry['folder']}")
        self.rehearse(*commands, status=status)


def families(sample):
    sample.begin("tables", "tasks/tables")
    flags = "--wording short --tool-format text --rounds 2 --calls-per-round 1 --temperature 0.4"
    sample.stop(f"synth rollouts tasks/tables {at('tables')} {flags}", ("tables", 1), "--rounds 3")

    sample.begin("tables-in-full", "tasks/held-out")
    flags = "--actions reply --rounds 2 --calls-per-round 1 --control blind"
    sample.stop(f"eval tasks/held-out {at('idle')} {flags}", ("idle", 1), "--seeds 2")

    sample.begin("problem")
    write_problem("problems/four")
    flags = f"{MACHINE} --rounds 2 --calls-per-round 1"
    sample.stop(f"eval problems {at('problem')} {flags}", ("problem", 1), "--rounds 3")

    sample.begin("scripted", "tasks/scripted")
    sample.stop(f"eval tasks/scripted {at('scripted')} {flags}", ("scripted", 1), "--rounds 3")

    sample.begin("competition")
    write_competition("data/mle-lite", LITE[0])
    write_mlebench()
    sample.stop(
        f"eval mle-lite --n 1 {at('competition')} {flags}", ("competition", 1), "--rounds 3"
    )

    sample.begin("tools", "tasks/tools", "skills.jsonl")
    flags = f"{NOISE} --user-noise vague --split all --n 2 --skills skills.jsonl --concurrency 2"
    sample.stop(f"eval tasks/tools {at('hasty')} {flags}", ("hasty", 12), "--n 3")

    sample.begin("research", "q.jsonl", "corpus")
    roles = f"{at('researcher')} {at('judge', 'judge-')} {at('summariser', 'summary-')}"
    flags = '--n 3 --accept-at 90 --extra-body {"top_k":5} --concurrency 2'
    sample.stop(f"eval {QUESTIONS} {roles} {flags}", ("judge", 1), "--n 4")

    sample.begin("regrade", "q.jsonl", "corpus")
    sample.run(f"eval {QUESTIONS} {roles} --save-path run")
    sample.stop(f"regrade run {at('second-judge', 'judge-')}", ("second-judge", 4))

    sample.begin("bfcl")
    flags = "--tasks parallel,memory_kv --n 1 --concurrency 1 --backend none"
    sample.stop(f"eval bfcl {at('agent')} {flags}", ("agent", 4), "--n 2")

    sample.begin("tau2")
    roles = f"{at('agent')} --roles.user.model user {at('second-judge', 'judge-')}"
    flags = "--tasks retail --n 1 --concurrency 1 --backend none"
    sample.stop(f"eval tau2 {roles} {flags}", ("agent", 1), "--seeds 2")

    sample.begin("python", "sequences.py")
    sample.stop(f"sequences.py sequences {ADDRESS}", ("sequences", 11))


def synthesis(sample):
    sample.begin("tasks")
    command = "synth tasks --builtin --environments rooms --seed 3 --variants 4"
    sample.stop(command, "runs/*/0*/admission.json", "--variants 5")

    sample.begin("authoring")
    listed = [
        {"name": t.name, "description": t.description, "inputSchema": t.parameters} for t in TOOLS
    ]
    sample.write("counter.json", json.dumps({"tools": listed}))
    sample.write("machine.yaml", "{cpus: 1, memory_gib: 1, disk_gib: 1}")
    flags = "--variants 2 --repairs 1 --config machine.yaml --top-p 0.9"
    # The teacher never writes a whole task.
    sample.stop(
        f"synth tasks --from-tool-list counter.json {at('author')} {flags}", ("author", 1), status=1
    )

    sample.begin("dataset")
    write_builtin("tasks", count=8)
    sample.run(f"synth rollouts tasks {at('careful')} {NOISE} --save-path run")
    sample.run(finished := "synth dataset run --validation-share 0 --save-path finished")
    flags = f"--validation-share 0 --min-score 20 {at('reviewer', 'reviewer.')}"
    sample.kill(command := f"synth dataset run {flags}", ("reviewer", 2))
    sample.rehearse(command, finished)

    sample.begin("skills")
    write_builtin("tasks", count=16)
    pool = {name: {"model": name, "base_url": ADDRESS} for name in ("careful", "hasty")}
    sample.write("pool.yaml", yaml.safe_dump(pool))
    analyzer = at("analyzer", "analyzer.")
    shared = f"tasks {NOISE} --seeds 2 --n 5 --concurrency 2 {analyzer}"
    command = f"synth skills {shared} --teachers pool.yaml --min-tasks 2 --max-skills 1"
    sample.stop(f"{command} --trial-seeds 1", "runs/*/trials/**/result.json", "--trial-seeds 2")

    sample.begin("resft")
    write_builtin("tasks", count=16)
    shutil.copy(sample.home / "recipe/output/skills/skills.jsonl", ".")
    command = f"synth resft {shared} {at('hasty')} --skills skills.jsonl --dataset.min-score 20"
    sample.stop(command, "runs/*/runs/skill-recovery/**/result.json")


def recipes(sample):
    def begin(name):
        sample.begin(name, "q.jsonl", "corpus")
        sample.write("recipe.yaml", RECIPE)

    begin("recipe")
    write_base()
    command = "run recipe.yaml --save-path output"
    sample.kill(command, "output/resft/runs/skill-recovery/**/result.json")
    sample.rehearse(f"{command} --stage mining", f"{command} --until dataset")

    begin("trained-recipe")
    shutil.copytree(sample.home / "recipe/base", "base")
    sample.kill("run recipe.yaml", "runs/*/eval/**/result.json")


def training(sample):
    (recipe,) = sample.home.glob("trained-recipe/runs/2*")

    sample.begin("sft")
    shutil.copytree(sample.home / "recipe/base", "base")
    shutil.copytree(recipe / "dataset", "dataset")
    settings = "--set epochs=1 --set batch_size=2 --set save_steps=1 --set max_length=8192"
    command = f"train sft tiny --base-model base --dataset dataset {settings}"
    sample.kill(command, "runs/*/steps/checkpoint-1")

    sample.begin("orpo")
    shutil.copytree(sample.home / "recipe/base", "base")
    for name in "ab":
        write_counter(f"tasks/{name}", split="mining")
    sample.write("skills.jsonl", json.dumps({"env_id": "counter", "skills": ["Add 3 at once."]}))
    settings = "steps=2", "rollouts.calls_per_round=1", "rollouts.max_output_tokens=8"
    settings += "rollouts.noise=0.5", "rollouts.temperature=0.7", "rollouts.concurrency=1"
    command = "train orpo tiny-orpo --base-model base --train-tasks tasks --skills skills.jsonl"
    command += "".join(f" --set {each}" for each in settings)
    sample.kill(command, "runs/*/episodes/step-2/**/result.json")

    sample.begin("checkpoints", "tasks/held-out")
    skipped = shutil.ignore_patterns("steps", "episodes")
    shutil.copytree(recipe / "checkpoint", "tuned", ignore=skipped)
    shutil.copytree(sample.home / "recipe/base", "base")
    flags = "--actions reply --wording short --rounds 1 --calls-per-round 1 --max-output-tokens 4"
    command = f"eval tasks/held-out {flags} --serve.engine transformers --checkpoint tuned base"
    sample.kill(command, "runs/*/tuned/**/result.json")


def dry_runs(sample):
    sample.begin("dry-runs", "tasks/", "skills.jsonl", "q.jsonl", "corpus")
    sample.entry["printed"] = {
        each: json.loads(sample.run(f"{each} --dry-run")) for each in DRY_RUNS
    }


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, MockEndpoint() as endpoint:
        (home := Path(scratch, "sample")).mkdir()
        sample = Sample(home, endpoint)
        for part in (dry_runs, families, recipes, synthesis, training):
            part(sample)
        os.chdir(home)
        Path("expected.json").write_text(json.dumps(sample.expected))
        local = {endpoint.url: ADDRESS, ROOT: "/source", sys.prefix: "/python"}
        pack(home, SAMPLE, {"logs", "transcripts", "env", "__pycache__"}, local)
