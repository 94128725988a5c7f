"""Runs scripts that use the build tree's Python package, each in a process of its own."""

import os
import sys
import textwrap
from pathlib import Path

import pytest

from harness.stores import KEYS, file_stack, key_stack, mount_point

PROLOGUE = '''
import errno, multiprocessing, os, pickle, signal, sys, threading, time
import weir

NAME = os.environ.get("STORE")

def error_of(call, *arguments, **keywords):
    try:
        call(*arguments, **keywords)
    except Exception as error:
        return error
    raise AssertionError("nothing was raised")

def fork(work):
    """Returns a function that waits for the child, and checks that it has succeeded."""
    pid = os.fork()
    if pid == 0:
        signal.alarm(20)
        try:
            work()
        except BaseException:
            sys.excepthook(*sys.exc_info())
            os._exit(1)
        os._exit(0)
    def join():
        assert os.waitpid(pid, 0)[1] == 0
    return join

def in_threads(*works):
    from concurrent.futures import ThreadPoolExecutor
    with ThreadPoolExecutor(len(works)) as pool:
        return [future.result() for future in [pool.submit(work) for work in works]]
'''

everywhere = pytest.mark.parametrize("place", ["hosted", "daemon"])


class Package:
    """A script finds the name of the latest store in NAME.

    WEIR_TEST_INTERPRETER names another Python to run it, and WEIR_TEST_PACKAGE a folder with an installed wheel.
    """

    def __init__(self, box, build):
        folder = Path(os.environ.get("WEIR_TEST_PACKAGE", build / "python"))
        if not (folder / "weir/_native.abi3.so").exists():
            pytest.skip("Weir was built without Python's headers")
        self.box = box
        self.interpreter = os.environ.get("WEIR_TEST_INTERPRETER", sys.executable)
        self.count = 0
        box.environment |= {"PYTHONPATH": str(folder), "PYTHONUNBUFFERED": "1"}

    def keys(self, place, *modules, **options):
        return self._provide(place, key_stack(self.box, *modules, **options), KEYS)

    def files(self, place):
        return self._provide(place, file_stack(self.box), f"fs::{mount_point(self.box)}")

    def _provide(self, place, stack, mount):
        if place == "daemon":
            self.daemon = self.box.start_daemon()
            self.box.run(["weir", "mount", stack])
        self.box.environment["STORE"] = mount if place == "daemon" else str(stack)
        return self.box.environment["STORE"]

    def command(self, script):
        """A file, for multiprocessing's workers to import. Python's own checks of its memory are on."""
        self.count += 1
        path = self.box.root / f"script{self.count}.py"
        path.write_text(PROLOGUE + textwrap.dedent(script))
        return ["env", "PYTHONMALLOC=debug", self.interpreter, "-X", "faulthandler", "-Wignore", path]

    def start(self, script):
        return self.box.start(self.command(script))

    def run(self, script):
        outcome = self.start(script).finish()
        assert outcome.stderr == ""
        return outcome.stdout
