"""Under `weir run` a store is a whole file system where it has a mount, and says what it lacks where it has none."""

import sys

import pytest

from harness.commands import require_root, weir_run
from harness.sandbox import PROGRAM_SOURCES
from harness.stores import file_stack, mount_point, require_fuse

ANYWHERE = [
    "renamed_working_directory",
    "removed_working_directory",
    "descriptors_in_proc",
    "spawn_actions",
    "spawn_actions_on_every_descriptor",
    "search_path",
    "interpreter_in_the_store",
    "places_in_a_directory_stream",
    "copies",
    "far_times",
    "locks_in_order_of_arrival",
    "locks_end_with_close",
    "locks_end_with_their_holders",
    "fork_with_no_spare_descriptor",
    "any_descriptor_number",
    "temporary_file",
    "privileges",
    "long_paths",
]
WITH_A_MOUNT = [
    "positions_in_proc",
    "python_environment",
    "shared_library",
    "static_program",
    "write_ahead_log",
    "shared_mapping",
    "sockets_and_pipes",
    "watched_directory",
    "asynchronous_io",
    "tree_walk",
    "open_mode_outlasts_the_files",
    "mount_inside",
    "mount_inside_by_the_newer_calls",
]


def check(box, case, *front, **keys):
    if case.startswith(("privileges", "open_mode_outlasts_the_files", "mount_inside")):
        require_root()
    if case == "python_environment":
        pytest.importorskip("ensurepip", reason="python3-venv is not installed")
    stack = file_stack(box, "permissions", "labfs", allow={"user": "*"}, **keys)
    program = [sys.executable, "-I", "-S", PROGRAM_SOURCES / "whole_file_system.py", case]
    outcome = box.run(weir_run(["--stack", stack], ["env", "-C", mount_point(box), *front, *program]))
    assert outcome.stdout == "passed\n"
    assert "is clean" in box.run(["weir", "fsck", stack]).stdout
    return outcome


@pytest.mark.parametrize("case", ANYWHERE + WITH_A_MOUNT)
def test_with_a_mount(box, case):
    require_fuse(box)
    assert check(box, case).stderr == ""


@pytest.mark.parametrize("case", ["far_times", "locks_in_order_of_arrival", "privileges", "sockets_and_pipes"])
def test_through_the_mount_alone(box, case):
    require_fuse(box)
    # A shell that lacks the interposer does not hand it on.
    check(box, case, "sh", "-c", 'unset LD_PRELOAD; exec "$@"', "sh")


@pytest.mark.parametrize("case", ANYWHERE)
def test_with_no_mount(box, case):
    assert check(box, case, vfs=False).stderr == ""


def test_what_needs_a_mount_fails_with_one_message(box):
    (warning,) = check(box, "refusals", vfs=False).warnings
    assert "needs FUSE" in warning
