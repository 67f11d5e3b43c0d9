"""`completion`."""

from typing import Annotated, Literal

from cyclopts import Parameter

from redraft.cli import app


def completion(
    shell: Annotated[Literal["bash", "zsh", "fish"], Parameter(help="Your shell.")], /
) -> None:
    print(app.generate_completion(shell=shell))
    if shell == "zsh":  # So that it is used as the others are: by `source`.
        print("compdef _cyclopts_redraft redraft")
