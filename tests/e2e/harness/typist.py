"""Types commands as a reader of the manual would, but inside a sandbox."""

import re
import signal
import socket

from harness.timing import AT_ONCE, wait_until

ABSOLUTE_PATH = r"(?<![\w./~*)}-])(?<!kv::)(?<!blk::)/(?!dev/|usr/)(?=\w)"
SERVERS = ("weir daemon", "weir controller", "nbdkit")


def bash(command):
    return ["bash", "-o", "pipefail", "-c", command]


class Typist:
    def __init__(self, box):
        self.box = box
        self.servers = []
        self.jobs = []
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port = probe.getsockname()[1]

    def localize(self, text):
        """Moves absolute paths into the sandbox, and HOST:PORT to a free port of this machine."""
        text = re.sub(r"(--listen|--controller) \S+", rf"\1 127.0.0.1:{self.port}", text)
        return re.sub(ABSOLUTE_PATH, f"{self.box.root}/", text)

    def type(self, command, status=0):
        """Returns what the command printed."""
        command = self.localize(command)
        if command == "wait":
            self.wait()
        elif command.endswith(" &"):
            self._start(command.removesuffix(" &"))
        elif command.startswith("weir top"):
            self._watch(command)
        else:
            outcome = self.box.run(bash(command), status=status)
            return outcome.stdout + outcome.stderr
        return ""

    def wait(self):
        while self.jobs:
            self.jobs.pop().finish()

    def interrupt_jobs(self):
        while self.jobs:
            job = self.jobs.pop()
            job.terminate()
            job.finish(-signal.SIGTERM)

    def stop_servers(self):
        """Returns their exit statuses. A daemon that is killed instead leaves its FUSE mounts behind."""
        statuses = []
        for server in reversed(self.servers):
            server.terminate()
            statuses.append(server.wait(AT_ONCE))
        return statuses

    def _start(self, command):
        """A person sees that a program has started before typing the next command."""
        if not command.startswith(SERVERS):
            self.jobs.append(self.box.start(bash(f"exec {command}")))
            if job := re.match(r"weir run --job (\S+)", command):
                wait_until(lambda: self.box.run(["weir", "stats", job[1]], status=None).status == 0, "the run answers")
            return
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
            manager.bind(str(self.box.root / f"notify-{len(self.servers)}"))
            manager.settimeout(AT_ONCE)
            environment = {"NOTIFY_SOCKET": manager.getsockname()}
            self.servers.append(self.box.start(bash(f"exec {command}"), environment, stdout=None, stderr=None))
            if path := re.search(r"--unix (\S+)", command):
                wait_until(lambda: self._accepts(self.box.work / path[1]), "nbdkit listens")
            else:
                manager.recv(100)

    def _watch(self, command):
        """It runs until Ctrl-C."""
        viewer = self.box.start(bash(f"exec {command}"))
        assert viewer.hear(), viewer.finish(None).stderr
        viewer.kill_group()

    @staticmethod
    def _accepts(path):
        with socket.socket(socket.AF_UNIX) as client:
            return client.connect_ex(str(path)) == 0
