"""The `weir` on a wheel's PATH. It lies outside the package, so that starting the real program loads none of that."""

import _signal  # type: ignore  # Unlike `signal`, it is built in, and imports nothing.
import os
import sys


def environment_at_start() -> "dict[bytes, bytes]":
    """Python sets LC_CTYPE if the locale is C. The kernel still has the environment that the process was given."""
    try:
        with open("/proc/self/environ", "rb") as file:
            entries = [entry.partition(b"=") for entry in file.read().split(b"\0")]
    except OSError:
        return dict(os.environb)
    environment: dict[bytes, bytes] = {}
    for name, separator, value in entries:
        if name and separator:
            environment.setdefault(name, value)
    return environment


def main() -> None:
    program = os.path.join(os.path.dirname(__file__), "weir", "tree", "bin", "weir")
    # Python ignores these two, and every program under `weir run` would inherit that.
    for number in _signal.SIGPIPE, _signal.SIGXFSZ:
        _signal.signal(number, _signal.SIG_DFL)
    try:
        os.execve(program, [program, *sys.argv[1:]], environment_at_start())
    except OSError as error:
        print(f"weir: cannot run {program}: {error.strerror}", file=sys.stderr)
        sys.exit(125)
