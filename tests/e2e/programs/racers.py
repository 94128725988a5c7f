"""Threads that race in a store, round after round, each checked against a model: `racers.py DOOR TARGET LEDGER`.

A call that was carried out twice, or reported as failed although it was carried out, breaks the model. LEDGER counts
the rounds.
"""

import ctypes
import errno
import os
import shutil
import sys
import time
from concurrent.futures import ThreadPoolExecutor

THREADS = 4
STEPS = 10
door, target, ledger_path = sys.argv[1:]
pool = ThreadPoolExecutor(4 * THREADS)


def with_room(call, *arguments):
    """A call that finds the store full has changed nothing."""
    while True:
        try:
            return call(*arguments)
        except OSError as error:
            if error.errno != errno.ENOSPC:
                raise
            time.sleep(0.02)


def wins(call, losing_error, *arguments):
    try:
        with_room(call, *arguments)
    except losing_error:
        return False
    return True


def race(*works):
    """Runs each work in THREADS threads, all at once. For each work, the results of its threads."""
    started = [[pool.submit(work, thread) for thread in range(THREADS)] for work in works]
    return [[each.result() for each in threads] for threads in started]


def check_one_winner_a_step(what, wins_by_thread):
    winners = [sum(step) for step in zip(*wins_by_thread, strict=True)]
    assert winners == [1] * STEPS, f"{what} had {winners} winners"


def create(path):
    os.close(os.open(path, os.O_CREAT | os.O_EXCL))


def round_of_files():
    top = f"{target}/round"
    shutil.rmtree(top, ignore_errors=True)
    with_room(os.mkdir, top)
    log = with_room(os.open, f"{top}/log", os.O_CREAT | os.O_WRONLY | os.O_APPEND | os.O_DSYNC)

    def append(thread):
        for step in range(STEPS):
            with_room(os.write, log, b"%d.%d\n" % (thread, step))

    def rename(thread):
        with_room(os.mkdir, f"{top}/moved-{thread}-0")
        for step in range(STEPS):
            with_room(os.rename, f"{top}/moved-{thread}-{step}", f"{top}/moved-{thread}-{step + 1}")
        with_room(os.rmdir, f"{top}/moved-{thread}-{STEPS}")

    def make(_):
        return [wins(create, FileExistsError, f"{top}/made-{step}") for step in range(STEPS)]

    def remove(_):
        return [wins(os.unlink, FileNotFoundError, f"{top}/made-{step}") for step in range(STEPS)]

    check_one_winner_a_step("an exclusive create", race(append, rename, make)[2])
    check_one_winner_a_step("an unlink", race(remove)[0])
    os.close(log)
    with open(f"{top}/log") as file:
        records = sorted(file.read().split(), key=lambda record: record[0])
    assert records == [f"{thread}.{step}" for thread in range(THREADS) for step in range(STEPS)], records
    assert os.listdir(top) == ["log"]


def call_library(name, *arguments):
    wide = [ctypes.c_uint64(each) if isinstance(each, int) else each for each in arguments]
    if (result := getattr(library, name)(stack, *wide)) < 0:
        raise OSError(-result, name)


def round_of_keys():
    keys = [b"raced-%d" % step for step in range(STEPS)]
    for key in keys:
        with_room(call_library, "weir_kv_put", key, len(key), b"", 0, 0)

    def delete(_):
        return [wins(call_library, FileNotFoundError, "weir_kv_delete", key, len(key), 1) for key in keys]

    check_one_winner_a_step("a delete", race(delete)[0])


if door == "keys":
    library, stack = ctypes.CDLL("libweir.so"), ctypes.c_void_p()
    while library.weir_open(None, target.encode(), ctypes.byref(stack)) < 0:
        time.sleep(0.02)
ledger = os.open(ledger_path, os.O_RDWR | os.O_CREAT)
count = int(os.pread(ledger, 20, 0) or 0)
while True:
    round_of_keys() if door == "keys" else round_of_files()
    count += 1
    os.pwrite(ledger, b"%20d" % count, 0)
