"""Builds command lines. A command is a list of arguments, or a string to split as a shell would."""

import os
import shlex
import subprocess
import sys
import textwrap

import pytest

from harness.timing import AT_ONCE

NOBODY = 65534


def arguments(*commands):
    return [str(word) for part in commands for word in (shlex.split(part) if isinstance(part, str) else part)]


def weir_run(options, command):
    return arguments("weir run", options, "--", command)


def shell(script):
    return ["sh", "-c", textwrap.dedent(script)]


def python(program):
    """Isolated, so that it looks for no module in the governed directory."""
    return [sys.executable, "-I", "-S", "-u", "-c", textwrap.dedent(program)]


def read_file(name, call_size="16K"):
    return f"dd if={name} of=/dev/null bs={call_size} status=none"


def write_file(name, size):
    return f"dd if=/dev/zero of={name} bs=16K count={size} iflag=count_bytes status=none"


def require_root():
    if os.geteuid() != 0:
        pytest.skip("only root can act as another user")


def as_user(user, command, group=NOBODY, other_groups=None):
    require_root()
    groups = f"--groups={other_groups}" if other_groups else "--clear-groups"
    # Through env, so that the command starts with none of root's capabilities.
    return arguments(f"setpriv --reuid={user} --regid={group} {groups} env", command)


def unshared(namespaces, command):
    """Runs the command in new namespaces, or skips the test where they cannot be made."""
    unshare = arguments("unshare --fork", [] if os.geteuid() == 0 else ["--map-root-user"], namespaces)
    probe = subprocess.run([*unshare, "true"], capture_output=True, text=True, timeout=AT_ONCE)
    if probe.returncode != 0:
        pytest.skip(probe.stderr.strip())
    return arguments(unshare, command)
