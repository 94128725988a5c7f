"""Processes that write and read the same keys, and check that every read is linearizable. See key_register.cc."""

import struct

from harness.load import Client
from harness.timing import wait_until


class Register(Client):
    """Only one at a time may have writers. Each needs a `slot` of its own, from 0 to 7."""

    def __init__(self, box, stack, slot, writers=0, readers=1):
        self.box, self.name, self.slot = box, f"register-{slot}", slot
        self.board = box.root / "board"
        if not self.board.exists():
            self.board.write_bytes(bytes(4096))
        self.command = ["key_register", stack, self.board, slot, writers, readers]
        self.has_threads = readers > 0, writers > 0
        self.start()

    def count(self):
        """Of the reads or of the writes, whichever are fewer."""
        assert self.process.poll() is None, f"{self.name} ended with {self.process.returncode}"
        counts = struct.unpack_from("2Q", self.board.read_bytes(), 16 * self.slot)
        return min(count for count, has in zip(counts, self.has_threads, strict=True) if has)

    def await_calls(self, count):
        before = self.count()
        wait_until(lambda: self.count() > before + count, f"{self.name} goes on")
