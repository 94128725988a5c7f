"""A directory, an environment and a WEIR_DIR for one test, and the processes started in them."""

import json
import os
import shutil
import signal
import subprocess
import time
from dataclasses import dataclass
from pathlib import Path

import pytest

from harness.commands import arguments, require_root, weir_run
from harness.stats import Stats
from harness.timing import wait_until

PROGRAM_SOURCES = Path(__file__).resolve().parents[1] / "programs"
COMMAND_TIMEOUT_SECONDS = 60


@dataclass
class Outcome:
    status: int
    stdout: str
    stderr: str
    seconds: float
    stats: Stats | None = None

    @property
    def warnings(self):
        return [line for line in self.stderr.splitlines() if line.startswith("weir: ")]


class Process(subprocess.Popen):
    """The leader of a process group of its own, with pipes for its streams."""

    def __init__(self, command, **options):
        streams = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        self.started = time.monotonic()
        super().__init__(arguments(command), start_new_session=True, encoding="latin-1", **(streams | options))

    def say(self, line):
        print(line, file=self.stdin, flush=True)

    def hear(self):
        """The next line of output. The test's own timeout bounds the wait."""
        return self.stdout.readline().rstrip("\n")

    def send_signal(self, number):
        """A SIGSTOP has taken effect on return. Until one thread gets a core to take it on, the others run on."""
        super().send_signal(number)
        if number == signal.SIGSTOP and self.returncode is None:
            change = os.WSTOPPED | os.WEXITED | os.WNOHANG | os.WNOWAIT
            wait_until(lambda: os.waitid(os.P_PID, self.pid, change), f"{self.args} has stopped")

    def outlasts(self, seconds):
        time.sleep(seconds)
        return self.poll() is None

    def finish(self, status=0, stdin=None):
        """Waits for the end of the process and its output, and checks its status unless that is None."""
        stdout, stderr = self.communicate(stdin, timeout=COMMAND_TIMEOUT_SECONDS)
        assert status in (None, self.returncode), f"{self.args} ended with {self.returncode}:\n{stderr}"
        return Outcome(self.returncode, stdout, stderr, time.monotonic() - self.started)

    def kill_group(self):
        # Once the leader is reaped, its number may be someone else's.
        if self.returncode is None:
            os.killpg(self.pid, signal.SIGKILL)
            self.wait(COMMAND_TIMEOUT_SECONDS)


class Sandbox:
    """Commands start in `work`, the directory that tests govern. Stack files and reports are beside it, in `root`."""

    def __init__(self, root, prefix, programs, daemon="weir"):
        self.daemon_program = daemon
        self.root = root
        self.prefix = prefix
        self.programs = programs
        self.work = root / "work"
        self.work.mkdir()
        self.mount_name = f"fs::{self.work}"
        self.weir_dir = root / "runtime"
        self.weir_dir.mkdir()
        self.stats_file = root / "stats.json"
        self.environment = {
            "PATH": f"{prefix}/bin:{prefix}/sbin:{programs}:/usr/bin:/usr/sbin:/bin:/sbin:{os.environ['PATH']}",
            "HOME": str(root),
            "LC_ALL": "C",
            "WEIR_DIR": str(self.weir_dir),
        }
        self._processes = []

    def file(self, name, size):
        """Makes a file of random bytes in `work`."""
        path = self.work / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(os.urandom(size))
        return path

    def stack(self, *modules, name="stack.yaml", **keys):
        """Writes a stack file for `work`, whose modules are these and then passthrough."""
        path = self.root / name
        path.write_text(json.dumps({"mount": self.mount_name, "modules": [*modules, {"type": "passthrough"}]} | keys))
        return path

    def give_to(self, user):
        require_root()
        for directory in self.root, self.work, self.weir_dir:
            os.chown(directory, user, -1)

    def require(self, *programs):
        for program in programs:
            if not shutil.which(program, path=self.environment["PATH"]):
                pytest.skip(f"{program} is not installed")

    def build_reader(self, name, compiler="gcc"):
        """Builds programs/reader.c, or skips the test if a program of that kind does not run here."""
        self.require(arguments(compiler)[0])
        program = self.root / name
        trial = self.run(
            ["sh", "-c", f'{compiler} "$0" -o "$1" && "$1" /dev/null', PROGRAM_SOURCES / "reader.c", program],
            status=None,
        )
        if trial.status != 0:
            pytest.skip(f"`{compiler}` makes no program that runs here: {trial.stderr}")
        return program

    def start(self, command, env=None, **options):
        process = Process(command, cwd=self.work, env=self.environment | (env or {}), **options)
        self._processes.append(process)
        return process

    def run(self, command, status=0, stdin=None, env=None):
        return self.start(command, env).finish(status, stdin)

    def measure(self, options, command, **keywords):
        """Runs a command under `weir run` with these options, and collects the statistics."""
        outcome = self.run(weir_run(arguments(options, ["--stats", self.stats_file]), command), **keywords)
        outcome.stats = Stats(self.stats_file.read_text())
        self.stats_file.unlink()
        return outcome

    def govern(self, command, limits="--limit 1T", **keywords):
        """Measures a command with limits on `work` alone, so that the counts are exact."""
        return self.measure(arguments(limits, ["--path", self.work]), command, **keywords)

    def through(self, modules, command, options="", **keywords):
        """Measures a command under a stack of these modules on `work`."""
        return self.measure(arguments(options, ["--stack", self.stack(*modules)]), command, **keywords)

    def start_daemon(self, command=None):
        command = command or f"{self.daemon_program} daemon"
        # Its log goes where pytest captures it: a pipe that nobody reads could fill.
        daemon = self.start(command, stdout=None, stderr=None)
        wait_until(
            lambda: daemon.poll() is not None or self.run("weir ls", status=None).status == 0, "the daemon answers"
        )
        assert daemon.returncode is None
        return daemon

    def mount(self, *modules, **keys):
        self.run(["weir", "mount", self.stack(*modules, **keys)])

    def daemon_stats(self):
        return Stats(self.run("weir stats --json").stdout)

    def kill_processes(self):
        for process in reversed(self._processes):
            process.kill_group()
            for stream in filter(None, (process.stdin, process.stdout, process.stderr)):
                stream.close()
        # The runtime of a run that was killed takes a moment to remove its mount.
        mounts = Path("/proc/self/mounts")
        wait_until(lambda: f"weir-run {self.root}/" not in mounts.read_text("latin-1"), "the runs' mounts are gone")
