"""Weir follows a program into whatever it starts."""

import pytest

from harness.commands import python, shell

WAYS = """execve execv execvp execvpe execl execlp execle execveat fexecve posix_spawn posix_spawnp system popen vfork
    closefrom"""


@pytest.fixture(autouse=True)
def _data(box):
    (box.work / "data").write_text("x" * 1000)


def assert_data_is_printed_and_counted(outcome):
    assert (outcome.stdout, outcome.stderr) == ("x" * 1000, "")
    assert outcome.stats.total("read_bytes") == 1000


@pytest.mark.parametrize("way", WAYS.split())
def test_a_child_started_after_clearenv_is_governed(box, way):
    assert_data_is_printed_and_counted(box.govern(["launch", way]))


@pytest.mark.parametrize(
    "command",
    [
        "env -i cat data",
        "env -i env -i sh -c 'cat data'",
        "env -u LD_PRELOAD cat data",
        "env LD_PRELOAD= cat data",
        "env -C / setsid --wait sh -c 'cat $HOME/work/data'",
        "sh -c 'cat < data'",
        "sh -c 'exec 7< data; mv data moved; cat <&7'",
        python("import subprocess; subprocess.run(['/bin/cat', 'data'], env={}, close_fds=True)"),
    ],
    ids=["empty", "twice", "unset", "blank", "detached", "redirected", "inherited", "subprocess"],
)
def test_a_descendant_is_governed_whatever_was_done_to_its_surroundings(box, command):
    assert_data_is_printed_and_counted(box.govern(command))


@pytest.mark.parametrize("first_line", ["#!/bin/sh", "#!/usr/bin/env sh", ""])
def test_a_script_is_governed(box, first_line):
    script = box.root / "script"
    script.write_text(f"{first_line}\ncat data\n")
    script.chmod(0o755)
    assert_data_is_printed_and_counted(box.govern([script]))


def test_a_descriptor_that_arrives_in_a_socket_message_is_governed(box):
    program = python("""
        import os, socket
        near, far = socket.socketpair()
        socket.send_fds(near, [b"!"], [os.open("data", os.O_RDONLY)])
        os.write(1, os.read(socket.recv_fds(far, 1, 1)[1][0], 1000))
    """)
    assert_data_is_printed_and_counted(box.govern(program))


@pytest.mark.parametrize("where", ["outside", "inside"])
def test_a_preload_that_was_there_is_kept(box, where):
    library = box.programs / "libearly_reader.so"
    script = shell("grep -q libearly_reader /proc/self/maps && cat data")
    if where == "outside":
        outcome = box.govern(script, env={"LD_PRELOAD": str(library)})
    else:
        outcome = box.govern(["env", f"LD_PRELOAD={library}", *script])
    assert_data_is_printed_and_counted(outcome)


def test_the_environment_does_not_grow_with_each_exec(box):
    early, late = box.run(
        ["weir", "run", "--limit", "1T", "--", *shell("env | wc -c; env env env env | wc -c")]
    ).stdout.split()
    assert late == early
