"""Writes docs/reference/commands.md and keys.md from the code. Run it as `make reference`."""

import json
import re
import textwrap
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path
from typing import Literal, get_args, get_origin

from cyclopts import App
from docstring_parser import parse_from_object

from redraft.cli import app
from redraft.cluster.slurm_settings import SlurmSettings
from redraft.help.defaults import BY_TRACK, as_typed, flag_of, track_defaults
from redraft.help.flags import Flag, flags_by_topic, with_choices
from redraft.help.pages import PAGES
from redraft.help.terminal import usage, wrapped
from redraft.help.topics import ARGUMENTS, DATASET, NOTES, ORDER, OWN, SERVER, topic_of
from redraft.recipes.recipe import PilotSettings, Recipe, RecipeEval, RecipeResft
from redraft.recipes.task_source import TaskSource
from redraft.wiring.own_server import OwnServer, OwnServeSettings
from redraft_core.models.settings import Endpoint
from redraft_core.settings.base import Settings
from redraft_synth.dataset.settings import DatasetSettings
from redraft_synth.reflex.settings import SkillSettings
from redraft_tasks.families.tools.family import ATTEMPTS
from redraft_tasks.settings import RunSettings
from redraft_train.orpo_settings import OrpoSettings
from redraft_train.settings import SftSettings, TrainSettings

FOLDER = Path(__file__).parents[1] / "docs" / "reference"
GENERATED = "`make reference` writes this page from the code, so change the code and not the page."
NOT_RUN = "<!-- not run: the files and models are the reader's -->"
FAMILIES = {
    "competition": "`mle-lite`",
    "problem": "`frontier-cs`, and other C++ problems",
    "repository": "`redraft solve` on a folder of code",
    "research": "Research tracks, unless you give `--profile default`",
    "scripted": "Scripted tasks",
    "tools": "Tool tasks",
}


def prose(text: str) -> str:
    """A link or a piece of code is never broken."""
    joined = re.sub(r"`.*?`|\[.*?\]", lambda found: found[0].replace(" ", "\0"), text)
    filled = textwrap.fill(joined, 100, break_long_words=False, break_on_hyphens=False)
    return filled.replace("\0", " ")


def codes(names: Iterable[str]) -> str:
    return ", ".join(f"`{name}`" for name in names)


def link(title: str, page: str = "") -> str:
    return f"[{title}]({page}#{title.lower().replace(' ', '-')})"


def table(headers: list[str], rows: Iterable[list[str]]) -> str:
    lines = ["| " + " | ".join(cells) + " |" for cells in (headers, *rows)]
    return "\n".join([lines[0], "|---" * len(headers) + "|", *lines[1:]])


def row(flag: Flag) -> list[str]:
    """A short default that the meaning gives in words moves to its own column."""
    meaning, default = flag.meaning, shown_default(flag.default)
    if not default and (said := re.fullmatch(r"(.*) Default: (.{1,24})\.", meaning)):
        meaning, default = said.groups()
    return [f"`{f'{flag.name} {flag.value}'.strip()}`", default, meaning]


def shown_default(default: str) -> str:
    if default == "required":
        return default
    if default == BY_TRACK:
        return "[by track](#defaults-by-track)"
    if re.fullmatch(r"[a-z][\w/.-]*", default):
        return f"`{default}`"
    # Outside code, and with spaces, a long default can be wrapped.
    return re.sub(r",(?=[a-z])", ", ", re.sub(r"--[\w-]+", r"`\g<0>`", default))


def flag_table(title: str, flags: list[Flag], first: str = "Flag") -> Iterator[str]:
    if title in NOTES:
        yield prose(NOTES[title])
    rows = list(map(row, flags))
    if any(default for _, default, _ in rows):
        yield table([first, "Default", "Meaning"], rows)
    else:
        yield table([first, "Meaning"], (cells[::2] for cells in rows))


def command_named(name: str) -> App:
    return app.parse_commands(name.split())[1][-1]


def commands_page() -> Iterator[str]:
    commands = {name: flags_by_topic(command_named(name), name) for name in PAGES}
    uses = defaultdict(list)
    for name in sorted(commands, key=lambda name: name != "eval"):
        for title, flags in commands[name].items():
            uses[title].append(flags)
    shared = {title: uses[title][0] for title in ORDER if len(uses[title]) > 1}
    yield "# Commands"
    yield prose(
        "This page has every command, with examples and all its flags. In a terminal, `--help` "
        "shows a command's examples and common flags, and `--help-all` shows every flag. "
        "[Settings](settings.md) explains how to give the same values in variables and files, and "
        f"the [glossary](glossary.md) explains the terms. {GENERATED}"
    )
    yield prose(
        "In the examples, `NAME` and `URL` stand for your model and its address. A flag without a "
        "value is a switch, and `--flag=false` turns off one that is on by default. Separate "
        "several values by commas, or by spaces where the table shows three dots."
    )
    yield table(
        ["Command", "What it does"],
        ([link(f"redraft {name}"), command_named(name).help] for name in commands),
    )
    for name, topics in commands.items():
        yield from command_section(name, topics, shared)
    yield "## Shared flags"
    yield prose(
        "Each command above links to the groups that it takes, and names the defaults that it "
        "changes. The defaults here are those of `redraft eval`."
    )
    for title, flags in shared.items():
        yield f"### {title}"
        yield from flag_table(title, flags)
    yield from defaults_section()


def command_section(
    name: str, topics: dict[str, list[Flag]], shared: dict[str, list[Flag]]
) -> Iterator[str]:
    page, arguments = PAGES[name], topics.get(ARGUMENTS, [])
    yield f"## redraft {name}"
    yield prose(f"{command_named(name).help} {page.about}")
    examples = (f"# {purpose}\n{wrapped(line, 80)}" for purpose, line in page.examples.items())
    yield f"{NOT_RUN}\n```sh\n" + "\n\n".join(examples) + "\n```"
    if arguments:
        yield f"Usage: `{usage(name, arguments)}`"
        yield from flag_table(ARGUMENTS, arguments, "Argument")
    links = []
    for title, every in topics.items():
        if title == ARGUMENTS or not (flags := [flag for flag in every if flag.is_used]):
            continue
        if title == DATASET:
            links.append(
                f"The flags of {link('redraft synth dataset')} that shape the dataset, each after "
                "`dataset.`, as in `--dataset.min-score`."
            )
        elif meanings(flags) <= meanings(shared.get(title, [])):
            links.append(link(title) + differences(flags, shared[title]))
        else:
            if title != OWN:
                yield f"**{title}**"
            yield from flag_table(title, flags)
    if links:
        yield "It also takes these groups of flags:"
        yield "\n".join(prose(f"- {each}").replace("\n", "\n  ") for each in links)


def meanings(flags: list[Flag]) -> set[tuple[str, str]]:
    return {(flag.name, flag.meaning) for flag in flags}


def differences(flags: list[Flag], shared: list[Flag]) -> str:
    """What a command lacks of a shared group, and where its defaults are others."""
    usual, own = ({flag.name: flag.default for flag in each} for each in (shared, flags))
    lacking = [name for name in usual if name not in own]
    text = f", without {codes(lacking)}" if lacking else ""
    text = f": only {codes(own)}" if len(own) < len(lacking) else text
    plain = {flag_of(key): as_typed(each.default) for key, each in RunSettings.model_fields.items()}
    others = [name for name in own if own[name] not in (usual[name], plain.get(name))]
    sentences = [f"`{name}` defaults to {shown_default(own[name])}" for name in others]
    return ". ".join([text, *sentences]) + "."


def defaults_section() -> Iterator[str]:
    def typed(values: dict[str, object]) -> str:
        return codes(
            f"{flag_of(key)} '{json.dumps(value)}'"
            if isinstance(value, dict)
            else f"{flag_of(key)} {as_typed(value)}".removesuffix(" true")
            for key, value in values.items()
        )

    varying = [
        flag.name.removeprefix("--").replace("-", "_")
        for flags in flags_by_topic(command_named("eval"), "eval").values()
        for flag in flags
        if flag.default == BY_TRACK
    ]
    usual = {key: RunSettings.model_fields[key].default for key in varying}
    yield "## Defaults by track"
    yield prose(
        "`redraft eval` and `redraft synth rollouts` take some defaults from the track, and "
        "`--dry-run` shows the values that a command would use. Table tasks have no defaults of "
        "their own. Where neither a track nor a command sets one, a flag has its usual default: "
        f"{typed({key: value for key, value in usual.items() if as_typed(value)})}, or else none."
    )
    rows = track_defaults().items()
    yield table(["Tasks", "Defaults"], ([FAMILIES.get(n, f"`{n}`"), typed(own)] for n, own in rows))
    yield prose(
        f"Tool tasks get {ATTEMPTS} rounds under `--strategy reflexion` or `--control restart`."
    )


def choices_in(annotation: object) -> tuple[str, ...]:
    if get_origin(annotation) is Literal:
        return tuple(map(str, get_args(annotation)))
    return tuple(choice for part in get_args(annotation) for choice in choices_in(part))


def key_table(kind: type[Settings], without: Collection[str] = ()) -> str:
    docstrings = {
        each.arg_name: each.description
        for base in reversed(kind.__mro__)
        if issubclass(base, Settings)
        for each in parse_from_object(base).params
    }
    keys = []
    for key, field in kind.model_fields.items():
        if key not in without:
            value = field.get_default(call_default_factory=True)
            default = "" if isinstance(value, Settings | dict) else as_typed(value)
            default = "required" if field.is_required() else "false" if value is False else default
            choices = () if isinstance(value, dict) else choices_in(field.annotation)
            keys.append(Flag(key, "", default, with_choices(docstrings[key], choices)))
    return next(flag_table("", keys, "Key"))


def keys_page() -> Iterator[str]:
    def command(name: str) -> str:
        return link(f"redraft {name}", "commands.md")

    run_keys = defaultdict(list)
    for key in RunSettings.model_fields:
        run_keys[topic_of(flag_of(key), "The run")].append(key)
    yield "# Keys of recipes and training presets"
    yield prose(
        "This page has every key of a [recipe](../guides/recipes.md) and of a "
        "[training preset](../guides/training.md). Write a key in the YAML file, or override it "
        "for one command with `--set`. The defaults are those of a file that leaves the key out. "
        f"The shipped files set many keys, and `--dry-run` shows the result. {GENERATED}"
    )
    yield (
        "```sh\nredraft run tiny --set rollouts.rounds=3 --dry-run\n"
        "redraft train sft tiny --set learning_rate=0.001 --dry-run\n```"
    )
    yield prose(
        "Any such file may have the key `extends`, with the name of a shipped file or the path of "
        "another. It then holds only what differs. A recipe's `train` and `orpo` may each extend a "
        "preset too. Where a meaning names a flag, the key has the same name with underscores: "
        "`--hold-out` is `hold_out`."
    )
    yield "## Recipes"
    yield key_table(Recipe)
    yield "### train_tasks, eval_tasks and stopping_tasks"
    yield key_table(TaskSource)
    yield "### rollouts"
    yield "This section takes [the keys of a run](#the-keys-of-a-run), and these."
    yield key_table(OwnServer)
    yield "### teachers"
    yield prose(
        "Each teacher stands under a name that you choose. It takes `checkpoint` and `serve` as "
        f"`rollouts` does, and these keys of a run: {codes(Endpoint.model_fields)}."
    )
    yield "### mining"
    yield prose(
        f"These are the settings of {command('synth skills')}. It takes `allow_benchmarks` from "
        "`dataset`."
    )
    yield key_table(SkillSettings, ["allow_benchmarks"])
    yield "### resft"
    yield prose(
        f"These are the settings of {command('synth resft')}. It uses the `analyzer` of `mining`, "
        "unless you give it its own."
    )
    yield key_table(RecipeResft, ["analyzer"])
    yield "### dataset"
    yield f"These are the settings of {command('synth dataset')}."
    yield key_table(DatasetSettings)
    yield "### train and orpo"
    yield prose(
        f"They take the keys of {link('Training presets')}. `orpo` needs no `base_model`, since "
        "it starts from the checkpoint that `train` made."
    )
    yield "### serve"
    yield prose(
        f"These keys mean the same as the flags under {link(SERVER, 'commands.md')}: "
        f"{codes(OwnServeSettings.model_fields)}."
    )
    yield "### eval and tracks"
    yield prose(
        "`eval` takes [the keys of a run](#the-keys-of-a-run), apart from those that name the "
        "model, and this one. Each entry of `tracks` takes the same keys, and its own `serve`."
    )
    yield key_table(RecipeEval, RunSettings.model_fields)
    yield "### pilot"
    yield key_table(PilotSettings)
    yield "### slurm"
    yield key_table(SlurmSettings)
    yield "## The keys of a run"
    yield prose(
        f"These are the flags of {command('eval')}, which the links explain. The file of "
        "`--config` takes them too. The entries of `tracks`, and tool tasks anywhere, have "
        f"{link('Defaults by track', 'commands.md')}. Other tasks of a recipe have the usual "
        "defaults that are given there. A recipe sets `backend` at its top, and `eval.controls` "
        "in place of `control`."
    )
    titles = sorted(run_keys, key=ORDER.index)
    yield table(["Group", "Keys"], ([link(t, "commands.md"), codes(run_keys[t])] for t in titles))
    yield "## Training presets"
    yield "### Any training"
    yield key_table(TrainSettings)
    yield "### Fine-tuning"
    yield f"{command('train sft')} also takes these."
    yield key_table(SftSettings, TrainSettings.model_fields)
    yield "### ORPO"
    yield f"{command('train orpo')} also takes these."
    yield key_table(OrpoSettings, TrainSettings.model_fields)


def pages() -> dict[Path, str]:
    made = {"commands.md": commands_page(), "keys.md": keys_page()}
    return {FOLDER / name: "\n\n".join(blocks) + "\n" for name, blocks in made.items()}


if __name__ == "__main__":
    for path, text in pages().items():
        path.write_text(text, encoding="utf-8")
