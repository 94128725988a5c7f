"""Writes through one door for ever, and checks that all that was acknowledged is there: `ledger.py DOOR TARGET LEDGER`.

Write N goes to slot N % SLOTS. LEDGER counts the acknowledged writes, so that a successor can go on from there.
"""

import ctypes
import errno
import os
import random
import sys
import time

SLOTS = 8
door, target, ledger_path = sys.argv[1:]
# A full store refuses writes, and the kernel fails FUSE calls while their daemon is gone.
PASSING = {errno.ENOSPC} | ({errno.ENOTCONN, errno.ECONNABORTED, errno.ENOENT} if door == "fuse" else set())


class Files:
    def put(self, slot, data):
        with open(f"{target}/new", "wb") as file:
            file.write(data)
        os.rename(f"{target}/new", f"{target}/{slot}")

    def get(self, slot):
        with open(f"{target}/{slot}", "rb") as file:
            return file.read()


class Share(Files):
    """Also reads the old files in `../samples`, a few of them often. Each repeats its own name."""

    def get(self, slot):
        number = int(random.choice(os.listdir(f"{target}/../samples")[: random.choice([4, None])]))
        with open(f"{os.path.dirname(target)}/samples/{number}", "rb") as file:
            if file.read() != b"%8d" % number * 4096:
                sys.exit(f"sample {number} is wrong")
        return super().get(slot)


class Native:
    def __init__(self):
        self.library = ctypes.CDLL("libweir.so")
        self.stack = ctypes.c_void_p()
        while self.library.weir_open(None, target.encode(), ctypes.byref(self.stack)) < 0:
            time.sleep(0.02)
        self.room = ctypes.create_string_buffer(1 << 17)

    def call(self, name, *arguments):
        wide = [ctypes.c_uint64(each) if isinstance(each, int) else each for each in arguments]
        result = getattr(self.library, name)(self.stack, *wide)
        if result < 0:
            raise OSError(-result, name)
        return result


class Keys(Native):
    def put(self, slot, data):
        self.call("weir_kv_put", b"%d" % slot, 1, data, len(data), 0)

    def get(self, slot):
        size = self.call("weir_kv_get", b"%d" % slot, 1, self.room, len(self.room), 0)
        return self.room.raw[:size]


class Blocks(Native):
    def put(self, slot, data):
        self.call("weir_write", data, len(data), slot << 17)

    def get(self, slot):
        size = self.call("weir_read", self.room, len(content(slot)), slot << 17)
        return self.room.raw[:size]


class Nbd:
    """In the half of the device that Blocks leaves alone."""

    def __init__(self):
        self.library = ctypes.CDLL("libnbd.so.0")
        self.library.nbd_create.restype = ctypes.c_void_p
        self.handle = ctypes.c_void_p(self.library.nbd_create())
        if self.library.nbd_connect_unix(self.handle, target.encode()) < 0:
            sys.exit(f"cannot connect to {target}")

    def move(self, name, room, slot):
        place = [ctypes.c_uint64(each) for each in (len(room), (16 + slot) << 17)]
        if getattr(self.library, name)(self.handle, room, *place, 0) < 0:
            raise OSError(self.library.nbd_get_errno(), name)
        return bytes(room)

    def put(self, slot, data):
        self.move("nbd_pwrite", data, slot)

    def get(self, slot):
        return self.move("nbd_pread", ctypes.create_string_buffer(len(content(slot))), slot)


def content(number):
    """In two rounds of the slots out of three, it can be compressed."""
    repeats = 8 if number // SLOTS % 3 else 1
    return random.Random(number).randbytes(4096 * (1 + 3 * (number % SLOTS)) // repeats) * repeats


def patiently(work, *arguments):
    while True:
        try:
            return work(*arguments)
        except OSError as error:
            if error.errno not in PASSING:
                raise
            time.sleep(0.02)


store = {"keys": Keys, "blocks": Blocks, "nbd": Nbd, "share": Share}.get(door, Files)()
ledger = os.open(ledger_path, os.O_RDWR | os.O_CREAT)
count = int(os.pread(ledger, 20, 0) or 0)
while True:
    patiently(store.put, count % SLOTS, content(count))
    count += 1
    os.pwrite(ledger, b"%20d" % count, 0)
    for number in {max(0, count - SLOTS), count - 1}:
        if patiently(store.get, number % SLOTS) != content(number):
            sys.exit(f"write {number} of {count} is lost")
    time.sleep(0.001)
