"""A command's flags by topic, each with its default and its meaning."""

import re
from dataclasses import dataclass

from cyclopts import App, Parameter
from cyclopts.help import HelpEntry, create_parameter_help_panel

from redraft.help.defaults import as_typed, flag_of, run_defaults
from redraft.help.pages import PAGES
from redraft.help.topics import ARGUMENTS, NOT_USED, ORDER, OWN, topic_of

_FIRST = ".model", ".base-url", ".api-key-env", "--model", "--base-url", "--api-key-env"
_VALUES = {"model": "NAME", "url": "URL", "env": "VARIABLE", "checkpoint": "PATH"}
_VALUES |= {"set": "KEY=VALUE", "run": "COMMAND", "holdout": "COMMAND", "body": "JSON"}
_TYPES = {"STR": "TEXT", "INT": "N", "FLOAT": "NUMBER", "CHOICE|CHOICE": "CHOICE"}


@dataclass(frozen=True)
class Flag:
    name: str
    """Such as `--rounds`, or for an argument, `TRACKS...`."""
    value: str
    """What follows the name, such as `URL`."""
    default: str
    meaning: str
    is_used: bool = True
    """False if the command takes it only because it shares its settings with `eval`."""


def flags_by_topic(command: App, name: str) -> dict[str, list[Flag]]:
    """`name` is the command's words after `redraft`."""
    shown = Parameter(show_default=as_typed, negative=())
    arguments = command.assemble_argument_collection(default_parameter=shown, parse_docstring=True)
    spaced = {each.name for each in arguments if each.parameter.consume_multiple}
    defaults = run_defaults(name) | dict(PAGES[name].defaults)
    unused = NOT_USED.get(name, ())
    topics: dict[str, list[Flag]] = {ARGUMENTS: [], OWN: []}
    for group in arguments.groups:
        panel = create_parameter_help_panel(group, arguments.filter_by(group=group), "plaintext")
        for entry in panel.entries:
            if entry.positional_label:
                more = "..." if (entry.metavar or "").endswith("...") else ""
                topics[ARGUMENTS].append(Flag(entry.positional_label + more, "", "", _text(entry)))
                continue
            flag = entry.names[0].replace("{NAME}", "NAME")
            topic = topic_of(flag, group.name)
            # A role takes what is unset from the agent.
            default = "" if flag.startswith("--roles.") else defaults.get(flag, entry.default or "")
            is_used = topic not in unused and flag not in map(flag_of, unused)
            value = _value(flag, entry.metavar or "", flag in spaced)
            if flag.endswith(".serve"):
                flag, value = f"{flag}.FLAG", "VALUE"
            topics.setdefault(topic, []).append(Flag(flag, value, default, _text(entry), is_used))
    titles = sorted(topics, key=lambda title: ORDER.index(title) if title in ORDER else -1)
    return {
        title: sorted(topics[title], key=lambda flag: not flag.name.endswith(_FIRST))
        for title in titles
        if topics[title]
    }


def _value(flag: str, metavar: str, is_spaced: bool) -> str:
    """Dots stand only where several values may follow with spaces, and not with commas."""
    kind = "TIME" if flag == "--max-time" else metavar.removesuffix("...")
    named = _VALUES.get(re.split("[-.]", flag)[-1]) if kind == "STR" else None
    return (named or _TYPES.get(kind, kind)) + "..." * is_spaced


def _text(entry: HelpEntry) -> str:
    return with_choices(str(entry.description.primary_renderable), entry.choices or ())


def with_choices(meaning: str, choices: tuple[str, ...]) -> str:
    """The choices are listed unless the meaning explains each of them."""
    meaning = " ".join(meaning.split())
    if all(f"`{choice}`" in meaning for choice in choices):
        return meaning
    text, word, default = meaning.partition(" Default: ")
    return f"{text} Choices: {', '.join(f'`{choice}`' for choice in choices)}.{word}{default}"
