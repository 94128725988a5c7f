"""Processes that write and read the same keys or files, and check that reads are linearizable. See register.hpp."""

import signal
import struct
from contextlib import contextmanager

from harness.commands import weir_run
from harness.control import Control, restart
from harness.load import Client
from harness.timing import wait_until


@contextmanager
def stopped(process):
    process.send_signal(signal.SIGSTOP)
    yield
    process.send_signal(signal.SIGCONT)


class Register(Client):
    """Only one at a time may have writers. Each needs a `slot` of its own, from 0 to 7."""

    program = ("key_register",)

    def __init__(self, box, target, slot, writers=0, readers=1):
        self.box, self.name, self.slot = box, f"register-{slot}", slot
        self.board = box.root / f"{type(self).__name__}.board"
        if not self.board.exists():
            self.board.write_bytes(bytes(4096))
        self.command = [*self.program, target, self.board, slot, writers, readers]
        self.has_threads = readers > 0, writers > 0
        self.start()

    def count(self):
        """Of the reads or of the writes, whichever are fewer."""
        self.assert_alive()
        counts = struct.unpack_from("2Q", self.board.read_bytes(), 16 * self.slot)
        return min(count for count, has in zip(counts, self.has_threads, strict=True) if has)

    def await_calls(self, count):
        before = self.count()
        wait_until(lambda: self.count() > before + count, f"{self.name} goes on")


class FileRegister(Register):
    def __init__(self, *words, door="run", **keywords):
        self.program = weir_run("", "file_register") if door == "run" else ["file_register"]
        super().__init__(*words, **keywords)


def check_through_faults(box, daemon, register, stack, module, writes, reads):
    """Stops and kills a reader, kills the daemon and resizes the cache. `register(slot, ...)` starts one process."""
    writer = register(0, writers=2, readers=1)
    steady, victim = register(1), register(2)
    for size in "1MiB", "0", "4MiB":
        writer.await_calls(writes)
        victim.await_calls(reads)
        with stopped(victim.process):
            writer.await_calls(writes)
            steady.await_calls(reads)
        victim.await_calls(reads)
        victim.replace()
        writer.await_calls(writes)
        daemon = restart(box, daemon, f"{box.daemon_program} daemon")
        Control(box).call("version")
        writer.await_calls(writes)
        box.run(["weir", "set", stack, module, f"shared_cache={size}"])
    for each in writer, steady, victim:
        each.await_calls(writes)
        each.process.kill_group()
