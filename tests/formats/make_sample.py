"""Makes the sample of a new format version. One that has been released is never made again.

    PYTHONPATH=tests:tests/helpers .venv/bin/python tests/formats/make_sample.py

Its tables and questions are invented, its teacher is rule-based, and its model is random.
"""

import json
import os
import shlex
import shutil
import subprocess
import sys
import tarfile
import tempfile
from contextlib import suppress
from pathlib import Path
from random import Random

import yaml

import faults
from in_process import redraft
from manual_model import respond
from redraft.recipes.recipe import Recipe
from redraft_core.loop.prompts import PROMPTS
from redraft_core.settings.presets import load_preset
from redraft_core.store.run import RUN_FORMAT
from redraft_tasks.settings import RunSettings
from scripted import write_scripted
from support import ROOT, MockEndpoint, calling
from surface import flags_by_command

TEMPLATE = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
RECIPE = """\
train_tasks: {path: tasks/tables}
eval_tasks: {path: tasks/held-out}
rollouts: {actions: reply, rounds: 3}
train: {base_model: base, lora_rank: 0, epochs: 1, drop_reasoning: true, max_length: 8192}
serve: {engine: transformers}
eval: {actions: reply, rounds: 2, calls_per_round: 1, max_output_tokens: 4, controls: blind}
"""
GRADED = {
    "tasks/tables/0*": "solutions/reference.py",
    "tasks/problems/0*": "solutions/reference.cpp",
    "tasks/scripted": "solutions/reference.py",
    "tasks/tools/000*": "solutions/reference.json",
}
MACHINE = "--cpus 1 --memory-gib 1 --disk-gib 1"  # Briefs name what the machine can give.
TABLES = "eval tasks/held-out --model rule-based --n 1 --rounds 4"
TOOLS = "tasks/tools --model rule-based-hasty --split all --noise 0.4"
SCRIPTED = "--model NAME --base-url URL --rounds 2"
COMMANDS = [
    *(f"{TABLES} --strategy {s} --save-path runs/{s}" for s in ("parallel", "greedy", "adaptive")),
    f"eval {TOOLS} --rounds 2 --strategy reflexion --save-path runs/reflexion",
    f"eval {TOOLS} --experience experience --save-path runs/expel".replace("all", "evaluation"),
    f"solve folder --run 'wc -c <words.py | sed s/^/bytes:/' --metric bytes --minimize {SCRIPTED} "
    f"--edit words.py {MACHINE} --save-path runs/folder",
    f"solve sums-0.csv --target sum {SCRIPTED} --save-path runs/table",
    f"ask When? --corpus ferries {SCRIPTED} --save-path runs/ask",
]
"""Later releases repeat these, and must find them done."""


def write_base():
    from transformers import LlamaConfig, LlamaForCausalLM, Qwen3_5Tokenizer

    tokenizer = Qwen3_5Tokenizer().train_new_from_iterator(PROMPTS._texts.values(), 400)
    tokenizer.add_special_tokens({"eos_token": "<|im_end|>"})
    tokenizer.chat_template = TEMPLATE
    tokenizer.save_pretrained("base")
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1}
    ends = {"eos_token_id": tokenizer.eos_token_id, "max_position_embeddings": 8192}
    config = LlamaConfig(vocab_size=len(tokenizer), num_attention_heads=1, **sizes, **ends)
    LlamaForCausalLM(config).save_pretrained("base")


def write_tasks():
    for name, seed in (("tables", 0), ("held-out", 1)):
        random = Random(seed)
        points = [(random.randint(0, 99), random.randint(0, 99)) for _ in range(200)]
        rows = (f"{a},{b},{'high' if a + b > 99 else 'low'}\n" for a, b in points)
        (table := Path(f"sums-{seed}.csv")).write_text("a,b,sum\n" + "".join(rows))
        making = "--from-table", table, "--target", "sum"
        redraft("synth", "tasks", *making, "--save-path", f"tasks/{name}")
    making = "synth", "tasks", "--builtin", "--save-path"
    redraft(*making, "tasks/problems", "--families", "packing", "--variants", 1)
    redraft(*making, "tasks/tools", "--environments", "warehouse")
    write_scripted("tasks/scripted")


def write_library():
    Path("pool.yaml").write_text("careful: {model: rule-based}\nhasty: {model: rule-based-hasty}\n")
    noise = "--noise", 0.4, "--faults", "all,lost_reply=16"
    redraft("synth", "skills", "tasks/tools", "--teachers", "pool.yaml", *noise, "--save-path", "m")
    shutil.move("m/skills.jsonl", "skills.jsonl")
    for folder in ["m", *sorted(Path("tasks/tools").glob("0*"))[4:]]:
        shutil.rmtree(folder)
    agent = "--model", "rule-based-hasty", "--skills", "skills.jsonl", "--split", "all"
    redraft("eval", "tasks/tools", *agent, *noise, "--save-path", "runs/tools")


def write_research():
    """Its last case has failed."""
    flags, respond = faults.research()
    with MockEndpoint() as endpoint:
        endpoint.respond = lambda body: (
            (404, "Gone.") if "ferry 3?" in str(body) and "tools" not in body else respond(body)
        )
        redraft(*faults.command(flags, endpoint.url, "runs/research"), status=1)


def write_own_family():
    shutil.copy(ROOT / "examples/python/sequences.py", ".")
    with MockEndpoint() as endpoint:
        endpoint.respond = lambda body: calling(
            ("term", {"n": 1}), ("submit", {"candidate": "1 0"})
        )
        subprocess.run([sys.executable, "sequences.py", "m", endpoint.url], check=True)


def run_commands():
    shutil.copytree(ROOT / "examples/folder", "folder")
    shutil.copytree(ROOT / "examples/research/corpus", "ferries")
    learning = TOOLS.replace("all", "mining").split()
    redraft("synth", "experience", *learning, "--save-path", "experience")
    with MockEndpoint() as endpoint:
        endpoint.respond = respond
        found = {c: printed(*shlex.split(c.replace("URL", endpoint.url))) for c in COMMANDS}
    redraft("export", "runs/greedy", "--format", "atif", "--save-path", "../atif")
    redraft("import", "../atif", "--save-path", "runs/imported")
    kept = "results", "baseline", "best", "improved", "answer", "confidence", "sources"
    for result in (result for each in found.values() for result in each.get("results", ())):
        del result["provenance"]
    return {command: {k: each[k] for k in kept if k in each} for command, each in found.items()}


def write_every_key():
    Path("settings").mkdir()
    every = {"run": RunSettings(model="rule-based")}
    every["recipe"] = Recipe.parse(load_preset("recipes", "reflex"))
    for name, settings in every.items():
        Path(f"settings/{name}.yaml").write_text(yaml.safe_dump(settings.model_dump(mode="json")))


def printed(*command):
    return json.loads(redraft(*command, "--json")[0])


def expectations():
    tasks = {next(Path().glob(pattern)): file for pattern, file in GRADED.items()}
    commands = run_commands()
    runs = "output", "output/rollouts", *sorted(map(str, Path("runs").glob("[!.]*")))
    return {
        "commands": commands,
        "grades": {f"{t}:{t / file}": printed("grade", t, t / file) for t, file in tasks.items()},
        "reports": {run: printed("report", run, "--save-path", "../report") for run in runs},
        "flags": flags_by_command(),
    }


def pack(home, archive, left_out=("logs", "transcripts", "steps"), replaced=None):
    """`replaced` maps this machine's paths and addresses to what text files get instead."""

    def anonymous(entry):
        return entry.replace(uid=0, gid=0, uname="", gname="", mtime=0, deep=False)

    with tarfile.open(archive, "w:xz") as packed:
        for file in sorted(filter(Path.is_file, Path().rglob("*"))):
            if {*left_out} & {*file.parts} or file.stem in ("report", "curve"):
                continue
            with suppress(UnicodeDecodeError):
                text = file.read_bytes().decode()
                for old, new in {home: "/elsewhere", **(replaced or {})}.items():
                    text = text.replace(str(old), new)
                file.write_bytes(text.encode())
            packed.add(file, filter=anonymous)


if __name__ == "__main__":
    archive = Path(__file__).resolve().with_name(f"{RUN_FORMAT}.tar.xz")
    with tempfile.TemporaryDirectory() as scratch:
        (home := Path(scratch, "sample")).mkdir()
        os.chdir(home)
        write_base()
        write_tasks()
        write_library()
        write_research()
        write_own_family()
        write_every_key()
        Path("recipe.yaml").write_text(RECIPE)
        redraft("run", "recipe.yaml", "--save-path", "output")
        Path("expected.json").write_text(json.dumps(expectations(), indent=1))
        pack(home, archive)
