"""Runs one container, and passes on its streams and exit status.

It is a process of its own, so that it can still remove the container when Redraft is killed.
"""

import ctypes
import json
import os
import signal
import socket
import sys
import threading
from contextlib import suppress
from typing import Any

import docker
from docker.errors import DockerException
from docker.utils.socket import STDOUT, frames_iter

ENGINE_FAULT = signal.SIGUSR1
"""It ends by this signal if the engine fails, since any exit status could be the container's."""
PR_SET_PDEATHSIG = 1


def _feed(connection: socket.socket) -> None:
    with suppress(OSError):
        while chunk := os.read(0, 2**16):
            connection.sendall(chunk)
        connection.shutdown(socket.SHUT_WR)


def _run(client: docker.DockerClient, options: dict[str, Any]) -> int:
    container = client.containers.create(**options)
    streams = dict.fromkeys(("stdin", "stdout", "stderr", "stream"), 1)
    attached: Any = container.attach_socket(params=streams)
    connection = getattr(attached, "_sock", attached)
    connection.settimeout(None)
    container.start()
    threading.Thread(target=_feed, args=(connection,), daemon=True).start()
    for stream, chunk in frames_iter(attached, tty=False):  # type: ignore[no-untyped-call]
        out = sys.stdout.buffer if stream == STDOUT else sys.stderr.buffer
        out.write(chunk)
        out.flush()
    return int(container.wait()["StatusCode"])


def main() -> None:
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(128 + signal.SIGTERM))
    ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal.SIGTERM)
    options = json.loads(sys.argv[1])
    try:
        client = docker.from_env()
        try:
            sys.exit(_run(client, options))
        finally:
            signal.signal(signal.SIGTERM, signal.SIG_IGN)
            with suppress(DockerException, OSError):
                client.api.remove_container(options["name"], v=True, force=True)
    except (DockerException, OSError) as error:
        print(error, file=sys.stderr, flush=True)
        signal.raise_signal(ENGINE_FAULT)


if __name__ == "__main__":
    main()
