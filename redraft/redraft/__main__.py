"""The program's entry, which is ready for Ctrl-C before the slow imports begin."""

import os
import signal


def _exit_at_once(number: int, frame: object) -> None:
    # Nothing is begun yet, and a library would turn an exception in its import into another.
    os.write(2, b"Stopped.\n")
    os._exit(130)


def main() -> None:
    usual = signal.getsignal(signal.SIGINT)
    if usual != signal.SIG_IGN:
        signal.signal(signal.SIGINT, _exit_at_once)
    from redraft import cli

    cli.main(on_loaded=lambda: signal.signal(signal.SIGINT, usual))


if __name__ == "__main__":
    main()
