"""Every command with its flags."""

from redraft.cli import app


def flags_by_command(command=app, words="redraft"):
    if command.default_command:
        arguments = command.assemble_argument_collection(parse_docstring=False)
        names = (name for argument in arguments if argument.parse for name in argument.names)
        return {words: sorted(name for name in names if name.startswith("--"))}
    children = (name for name in command if not name.startswith("-"))
    found = (flags_by_command(command[name], f"{words} {name}") for name in children)
    return {path: flags for each in found for path, flags in each.items()}
