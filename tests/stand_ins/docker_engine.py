"""A stand-in for the Docker Engine API. It runs each "container" in bubblewrap, as asked."""

import json
import os
import re
import socketserver
import struct
import subprocess
import threading
import time
from contextlib import suppress
from dataclasses import replace
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

import psutil

from redraft_core.sandbox.backends.host import Bubblewrap
from redraft_core.sandbox.base import MIB, SUPPLIES, Access, Limits, Project


class StandInEngine(socketserver.ThreadingUnixStreamServer):
    daemon_threads = True

    def __init__(self, path):
        super().__init__(str(path), _Handler)
        self.url = f"unix://{path}"
        self.sandbox = Bubblewrap()
        self.abilities = dict.fromkeys(("MemoryLimit", "PidsLimit", "CPUSet"), True)
        self.containers, self.requests = {}, []
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def handle_error(self, *_):
        """A client that is killed hangs up."""


class _Container:
    def __init__(self, request):
        self.request = request
        self.process = None
        self.attached, self.started = threading.Event(), threading.Event()

    def command(self, sandbox):
        host, home = self.request["HostConfig"], self.request["WorkingDir"]
        mounts = {mount["Target"]: mount for mount in host.get("Mounts") or ()}
        assert all(mount["ReadOnly"] for at, mount in mounts.items() if at != home)
        access = Access(
            workspace=Path(mounts.pop(home)["Source"]) if home in mounts else None,
            supplies=Path(mounts.pop(SUPPLIES)["Source"]) if SUPPLIES in mounts else None,
            read_only={os.path.relpath(at, home): Path(m["Source"]) for at, m in mounts.items()},
            hidden=[Path(at) for at, options in host["Tmpfs"].items() if options == "ro"],
            cores=[int(core) for core in host.get("CpusetCpus", "").split(",") if core],
            network=host["NetworkMode"] != "none",
        )
        if "HOME=/tmp" in self.request["Env"]:  # Only `solve` on a folder asks for that.
            access = replace(access, project=Project(Path(home), {}, (), {}))
        assert {f"{k}={v}" for k, v in access.environment(home).items()} <= {*self.request["Env"]}
        (file_bytes,) = (limit["Hard"] for limit in host["Ulimits"] if limit["Name"] == "fsize")
        limits = Limits(
            memory_mib=host["Memory"] // MIB,
            processes=host["PidsLimit"],
            disk_mib=file_bytes // MIB or 1,
        )
        argv = [*self.request["Entrypoint"], *(self.request["Cmd"] or ())]
        return sandbox.command(argv, limits, replace(access, is_full=not file_bytes))

    def kill_if_too_large(self):
        while self.process.poll() is None:
            with suppress(psutil.Error):
                family = psutil.Process(self.process.pid).children(recursive=True)
                sizes = {member: member.memory_full_info().pss for member in family}
                if sum(sizes.values()) > self.request["HostConfig"]["Memory"]:
                    self.process.kill()
            time.sleep(0.1)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def route(self):
        url = urlsplit(self.path)
        path = re.sub(r"^/v[\d.]+", "", url.path).split("/")[1:]
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        containers = self.server.containers
        match self.command, *path:
            case "GET", "version" | "info":
                self.reply(200, {"ApiVersion": "1.47", **self.server.abilities})
            case "GET", "images", "redraft-ml", "json":
                self.reply(200, {"Id": "sha256:0123"})
            case "GET", "images", name, "json":
                self.reply(404, {"message": f"No such image: {name}"})
            case "POST", "containers", "create":
                (name,) = parse_qs(url.query)["name"]
                containers[name] = _Container(json.loads(body))
                self.server.requests.append(containers[name].request)
                self.reply(201, {"Id": name})
            case _, "containers", name, *_ if name not in containers:
                self.reply(404, {"message": f"No such container: {name}"})
            case "GET", "containers", name, "json":
                self.reply(200, {"Id": name, "Config": {"Tty": False}})
            case "POST", "containers", name, "attach":
                self.attach(containers[name])
            case "POST", "containers", name, "start":
                containers[name].started.set()
                containers[name].attached.wait(30)
                self.reply(204)
            case "POST", "containers", name, "wait":
                status = containers[name].process.wait()
                self.reply(200, {"StatusCode": status if status >= 0 else 128 - status})
            case "DELETE", "containers", name:
                if process := containers.pop(name).process:
                    process.kill()
                    process.wait()
                self.reply(204)

    do_GET = do_POST = do_DELETE = route

    def attach(self, container):
        self.close_connection = True
        self.wfile.write(b"HTTP/1.1 101 UPGRADED\r\nConnection: Upgrade\r\nUpgrade: tcp\r\n\r\n")
        if not container.started.wait(30):
            return
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        lock = threading.Lock()

        def feed():
            with suppress(OSError, ValueError), process.stdin:
                while chunk := self.connection.recv(2**16):
                    os.write(process.stdin.fileno(), chunk)

        def frame(number, stream):
            with suppress(OSError):
                while chunk := stream.read1(2**16):
                    with lock:
                        self.wfile.write(struct.pack(">BxxxL", number, len(chunk)) + chunk)

        with subprocess.Popen(container.command(self.server.sandbox), **pipes) as process:
            container.process = process
            container.attached.set()
            errors = threading.Thread(target=frame, args=(2, process.stderr))
            errors.start()
            for job in (feed, container.kill_if_too_large):
                threading.Thread(target=job, daemon=True).start()
            frame(1, process.stdout)
            errors.join()

    def reply(self, status, body=None):
        data = json.dumps(body).encode() if body else b""
        self.send_response(status)
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)

    def log_message(self, *_):
        pass
