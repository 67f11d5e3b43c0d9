"""Says what is wrong with a command line that cannot be parsed, and what to type instead.

A flag's value is never repeated, since it might be a key that was pasted in the wrong place.
"""

from collections.abc import Iterable
from difflib import get_close_matches
from typing import get_args

from cyclopts import exceptions as errors
from pydantic import ValidationError

from redraft.help.pages import PAGES
from redraft_core.settings.wording import keys_of, placed, rule_broken

_KINDS: dict[object, str] = {int: "a whole number", float: "a number", bool: "true or false"}


def explain_mistake(error: errors.CycloptsError) -> str:
    chain = list(error.command_chain or ())
    command = " ".join(["redraft", *chain])
    name = error.argument.name if error.argument else ""
    words = error.unused_tokens or [""]
    for cause in (error.__cause__, error.__context__):
        if isinstance(cause, ValidationError):
            return _wrong_value(cause, name, command)
    match error:
        case errors.UnknownCommandError():
            typed = words[0].partition("=")[0]
            return (
                f"`{command}` has no command '{typed}'.{_meant(_commands_like(chain, typed))} "
                f"`{command} --help` lists the commands."
            )
        case errors.UnknownOptionError():
            typed = (error.token.keyword or error.token.value).partition("=")[0]
            known = [flag for each in error.argument_collection for flag in each.names]
            return (
                f"`{command}` has no flag {typed}.{_meant(_flags_like(typed, known))} "
                f"`{command} --help-all` lists its flags."
            )
        case errors.UnusedCliTokensError():
            advice = "Put quotes around text that has spaces"
            if chain == ["ask"]:
                advice += ', as in `redraft ask "How tall is it?"`'
            elif "=" in words[0]:
                advice = "Repeat the flag, as in `--set a=1 --set b=2`"
            return (
                f"`{command}` did not expect '{_without_value(words[0])}'. {advice}, or see "
                f"`{command} --help`."
            )
        case errors.MissingArgumentError() if name.startswith("-"):
            flag = error.keyword or name
            return f"{flag} needs a value. If the value begins with a dash, write {flag}=VALUE."
        case errors.MissingArgumentError():
            return f"`{command}` needs {name}. `{command} --help` explains it, with an example."
        case errors.RepeatArgumentError():
            return f"{error.token.keyword} is given twice. Give it once."
        case errors.MixedArgumentError():
            return _needs_a_key(name, command)
        case errors.CoercionError() if kind := _KINDS.get(error.target_type):
            return f"{name}: must be {kind}."
        case errors.CoercionError() if choices := get_args(error.target_type):
            names, typed = list(map(str, choices)), error.token.value if error.token else ""
            near = get_close_matches(typed, names, n=1)
            return f"{name}: must be one of {', '.join(names)}.{_meant(near)}"
    return f"{error} See `{command} --help`."


def _wrong_value(error: ValidationError, name: str, command: str) -> str:
    """`name` is `*` for a class whose fields are flags without a prefix."""
    problem = error.errors()[0]
    keys = [name.lstrip("-*"), *(key for key in keys_of(problem) if not key.isdecimal())]
    place = ".".join(filter(None, keys)).replace("_", "-")
    flag = place and f"--{place}"
    if problem["type"] in ("dict_type", "model_type"):
        return _needs_a_key(flag, command)
    return placed(flag, rule_broken(problem))


def _without_value(word: str) -> str:
    name, equals, _ = word.partition("=")
    return name + (equals and "=...")


def _needs_a_key(flag: str, command: str) -> str:
    return f"{flag} needs a key after a dot. `{command} --help-all` lists the keys."


def _commands_like(chain: list[str], typed: str) -> list[str]:
    """`sft` finds `train sft` too."""
    below = [words for words in map(str.split, PAGES) if words[: len(chain)] == chain]
    known = {
        word: " ".join(["redraft", *words[:place]])
        for words in sorted(below, key=len, reverse=True)
        for place, word in enumerate(words[len(chain) :], len(chain) + 1)
    }
    return [f"`{known[word]}`" for word in get_close_matches(typed, known, n=1, cutoff=0.7)]


def _flags_like(typed: str, known: Iterable[str]) -> list[str]:
    """The dashes are left out, since they make all short flags alike."""
    bare = {flag.lstrip("-") for flag in known if flag.startswith("--")}
    return [
        f"--{flag}"
        for flag in get_close_matches(typed.lstrip("-").replace("_", "-"), bare, n=2, cutoff=0.75)
    ]


def _meant(guesses: list[str]) -> str:
    return f" Did you mean {' or '.join(guesses)}?" if guesses else ""
