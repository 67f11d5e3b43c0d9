"""Prints a command's help: the common flags, or with `--help-all`, all of them."""

import re
from collections.abc import Iterable

from cyclopts import App
from cyclopts.help import (
    ColumnSpec,
    DefaultFormatter,
    DescriptionRenderer,
    HelpEntry,
    HelpPanel,
    InlineText,
    NameRenderer,
)
from rich.console import Console
from rich.text import Text

from redraft.help.flags import Flag, flags_by_topic
from redraft.help.pages import PAGES
from redraft.help.topics import ARGUMENTS, NOTES


def print_help(command: App, name: str, is_whole: bool) -> None:
    page, topics, console = PAGES[name], flags_by_topic(command, name), command.console
    arguments = topics.pop(ARGUMENTS, [])
    console.print(Text(f"Usage: {usage(name, arguments)}\n", style="bold"))
    console.print(_prose(console, f"{command.help} {page.about}".strip()))
    console.print(Text("\nExamples:", style="bold"))
    for purpose, line in page.examples.items():
        console.print(Text(f"  # {purpose}", style="dim"))
        console.print(Text("  " + wrapped(line, console.width - 2).replace("\n", "\n  ")))
    console.print()
    _print_panel(console, ARGUMENTS, arguments)
    flags = {flag.name: flag for each in topics.values() for flag in each}
    if page.common and not is_whole:
        _print_panel(console, "Common flags", [flags[each] for each in page.common.split()])
        console.print(Text(f"For the other flags: redraft {name} --help-all"))
        return
    for title, each in topics.items():
        _print_panel(console, title, [flag for flag in each if flag.is_used])
    if unused := [flag.name for flag in flags.values() if not flag.is_used]:
        text = f"These flags of `redraft eval` do not apply here: {' '.join(unused)}"
        console.print(_prose(console, text))


def usage(name: str, arguments: Iterable[Flag]) -> str:
    return " ".join(["redraft", name, *(each.name for each in arguments), "[FLAGS]"])


def wrapped(line: str, width: int) -> str:
    """Breaks a command line before its flags, so that it can still be pasted into a shell."""
    first, *flags = re.split(r" (?=--(?!base-url|analyzer.base-url))", line)
    lines = [first]
    for flag in flags:
        if len(f"{lines[-1]} {flag} \\") <= width:
            lines[-1] += f" {flag}"
        else:
            lines.append(f"  {flag}")
    return " \\\n".join(lines)


def _prose(console: Console, text: str) -> Text:
    """Code keeps its backticks, unless a colour can set it apart."""
    if not console.is_terminal or console.no_color or not console.color_system:
        return Text(text)
    parts = text.split("`")
    return Text.assemble(*((part, "bold cyan" * (n % 2)) for n, part in enumerate(parts)))


def _with_default(flag: Flag) -> str:
    is_due = flag.default and "Default:" not in flag.meaning
    return f"{flag.meaning} Default: {flag.default}." if is_due else flag.meaning


def _print_panel(console: Console, title: str, flags: list[Flag]) -> None:
    entries = [
        HelpEntry(
            positive_names=(flag.name,),
            metavar=flag.value or None,
            description=InlineText(_prose(console, _with_default(flag))),
        )
        for flag in flags
    ]
    note = _prose(console, NOTES.get(title, ""))
    panel = HelpPanel(format="parameter", title=title, description=note, entries=entries)
    # Wide enough that no flag is broken across lines.
    width = max([console.width // 3, *(len(flag.name) for flag in flags)])
    names = ColumnSpec(renderer=NameRenderer(max_width=width), max_width=width, style="cyan")
    columns = names, ColumnSpec(renderer=DescriptionRenderer(), overflow="fold")
    DefaultFormatter(column_specs=columns)(console, console.options, panel)
