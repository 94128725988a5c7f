"""Programs that use a store for ever, check all that they do, and count it in a ledger."""

import signal
import sys
import time

from harness.blocks import library_directory
from harness.commands import weir_run
from harness.controller import QUIET
from harness.sandbox import PROGRAM_SOURCES
from harness.timing import wait_until


class Client:
    def __init__(self, box, name, door, target, options=None, program="ledger.py", front=()):
        self.box, self.name, self.ledger = box, name, box.root / f"{name}.ledger"
        command = [*front, sys.executable, "-I", "-S", PROGRAM_SOURCES / program, door, target, self.ledger]
        self.command = command if options is None else weir_run(f"--job {name} {options}", command)
        self.ledger.touch()
        self.start()

    def start(self):
        variables = {"LD_LIBRARY_PATH": str(library_directory(self.box))}
        with self.errors.open("w") as errors:
            self.process = self.box.start(self.command, variables, **(QUIET | {"stderr": errors}))

    @property
    def errors(self):
        return self.box.root / f"{self.name}.errors"

    def assert_alive(self):
        assert self.process.poll() is None, (
            f"{self.name} ended with {self.process.returncode}:\n{self.errors.read_text()}"
        )

    def count(self):
        self.assert_alive()
        return int(self.ledger.read_text() or 0)

    def await_progress(self):
        before = self.count()
        wait_until(lambda: self.count() > before + 1, f"the client {self.name} goes on")

    def replace(self):
        self.count()
        self.process.kill_group()
        self.start()
        self.await_progress()

    def freeze(self):
        self.process.send_signal(signal.SIGSTOP)
        time.sleep(0.3)
        self.process.send_signal(signal.SIGCONT)
