"""The FUSE door over a `backing` directory, compared with that directory itself."""

import os
import shutil
import struct
import sys
from contextlib import contextmanager, suppress

import pytest

from harness.commands import NOBODY, arguments, as_user, python, require_root, shell
from harness.sandbox import PROGRAM_SOURCES
from harness.stores import fuse_obstacle, mounted_in_kernel, unmount_lazily, write_stack
from harness.timing import wait_until

OWNER, USER, GROUP, MASK, OTHERS = 1, 2, 4, 16, 32


@contextmanager
def door_to(box, backing, *modules):
    front = box.root / "front"
    keys = {"vfs": True, "backing": str(backing), "allow": {"user": "*"}}
    stack = write_stack(box, "front", f"fs::{front}", [*modules, {"type": "passthrough"}], **keys)
    with mounted_in_kernel(box, stack, front):
        yield front


@pytest.fixture
def front(box, daemon):
    with door_to(box, box.work) as mounted:
        yield mounted


def set_list(path, kind, *entries):
    """Each entry is a tag, its rights and an id."""
    value = struct.pack("<I", 2) + b"".join(struct.pack("<HHi", *entry) for entry in entries)
    try:
        os.setxattr(path, f"system.posix_acl_{kind}", value)
    except OSError:
        pytest.skip("the temporary directory has no access lists")


def described(path):
    status = path.lstat()
    return status.st_mode, status.st_uid, status.st_gid, {name: os.getxattr(path, name) for name in os.listxattr(path)}


@pytest.mark.parametrize("user", [None, NOBODY])
def test_random_calls_agree_with_the_directory_behind(box, front, user):
    plain = box.root / "plain"
    plain.mkdir()
    for directory in plain, box.work:
        directory.chmod(0o777)
    program = shutil.copy(PROGRAM_SOURCES / "compare_files.py", box.root)
    command = [sys.executable, "-I", "-S", program, plain, front, 1, 3000]
    assert int(box.run(as_user(user, command) if user else command, env={"THROUGH_FUSE": "1"}).stdout) > 300


def test_a_write_larger_than_the_parts_of_split_arrives_whole(box, daemon):
    data = os.urandom(1_000_000)
    (box.root / "source").write_bytes(data)
    with door_to(box, box.work, {"type": "split", "size": "4KiB"}) as front:
        box.run(["dd", f"if={box.root}/source", f"of={front}/copy", "bs=1M"])
    assert (box.work / "copy").read_bytes() == data


def test_an_access_list_lets_in_and_shuts_out_the_same_callers(box, front):
    require_root()
    (box.work / "directory").mkdir()
    for name in "file", "directory/inner":
        (box.work / name).write_text("text")
    for name in "file", "directory":
        os.chown(box.work / name, 0, 5000)
        set_list(
            box.work / name, "access", (OWNER, 7, -1), (USER, 7, 6001), (GROUP, 0, -1), (MASK, 7, -1), (OTHERS, 0, -1)
        )
    scripts = (
        "cat file",
        "echo more >>file",
        "test -r file",
        "ls directory",
        "cat directory/inner",
        "touch directory/new",
    )
    for top in box.work, front:
        for user, group, is_let_in in (6001, 6001, True), (6002, 5000, False):
            for script in scripts:
                outcome = box.run(as_user(user, shell(f"cd {top} && {script}"), group), status=None)
                assert (outcome.status == 0) == is_let_in, f"{script} in {top} as {user}"


@pytest.mark.parametrize("has_default_list", [False, True])
def test_new_files_get_the_owner_mode_and_list_that_they_would_directly(box, front, has_default_list):
    require_root()
    for name in "direct", "door":
        (box.work / name).mkdir()
        os.chown(box.work / name, 0, 5000)
        (box.work / name).chmod(0o2777)
        if has_default_list:
            entries = (OWNER, 7, -1), (USER, 7, 6002), (GROUP, 5, -1), (MASK, 7, -1), (OTHERS, 0, -1)
            set_list(box.work / name, "default", *entries)
    script = "umask 027 && touch file && mkdir directory && mkfifo pipe && umask 0 && touch open directory/inner"
    for directory in box.work / "direct", front / "door":
        box.run(as_user(6001, shell(f"cd {directory} && {script}")))
    for name in "file", "directory", "pipe", "open", "directory/inner":
        assert described(box.work / "door" / name) == described(box.work / "direct" / name), name


def test_a_write_takes_the_set_user_id_bit_and_a_program_that_may_only_be_run_runs(box, front):
    require_root()
    for name, mode in ("marked", 0o4777), ("program", 0o711):
        shutil.copy("/bin/true", box.work / name)
        (box.work / name).chmod(mode)
    box.run(as_user(NOBODY, shell(f"cd {front} && echo >>marked && ./program && ! cat program")))
    assert (box.work / "marked").stat().st_mode & 0o7777 == 0o777


def test_a_caller_keeps_its_capabilities_but_not_those_of_a_namespace_of_its_own(box, front):
    require_root()
    (box.work / "secret").write_text("text")
    (box.work / "secret").chmod(0o600)
    agent = f"setpriv --reuid={NOBODY} --inh-caps=+dac_read_search --ambient-caps=+dac_read_search"
    assert box.run(f"{agent} cat {front}/secret").stdout == "text"
    for prefix in "", "unshare --map-root-user":
        assert box.run(as_user(NOBODY, f"{prefix} cat {front}/secret"), status=1).stdout == ""


def test_an_append_only_file_takes_appends_and_nothing_else(box, front):
    log = box.file("log", 0)
    box.require("chattr")
    if box.run(["chattr", "+a", log], status=None).status != 0:
        pytest.skip("no file can be made append-only here")
    try:
        box.run(shell(f"echo one >> {front}/log && ! (echo two > {front}/log)"))
    finally:
        box.run(["chattr", "-a", log])
    assert log.read_text() == "one\n"


@pytest.mark.threads
def test_appends_beside_those_made_directly_overwrite_nothing(box, front):
    program = python("""
        import os, sys
        file = os.open(sys.argv[1], os.O_CREAT | os.O_WRONLY | os.O_APPEND)
        for _ in range(2000):
            os.write(file, b"a record\\n")
            os.sched_yield()
    """)
    for writer in [box.start([*program, top / "log"]) for top in (front, front, box.work)]:
        writer.finish()
    assert (box.work / "log").read_text() == "a record\n" * 6000


@pytest.mark.threads
def test_files_are_not_held_for_long_and_a_working_directory_is_found_again(box, daemon, front):
    def held():
        names = []
        for entry in os.scandir(f"/proc/{daemon.pid}/fd"):
            with suppress(FileNotFoundError):
                names.append(os.readlink(entry))
        return [name for name in names if name.startswith(f"{box.work}/")]

    for number in range(50):
        box.file(f"outer/inner/{number}", 1)
    inside = box.start(shell(f"cd {front}/outer/inner && cat * >/dev/null && echo read && read line && ls | wc -l"))
    assert inside.hear() == "read"
    (front / "outer").rename(front / "renamed")
    wait_until(lambda: not held(), "the daemon lets go of the files")
    assert inside.finish(stdin="\n").stdout == "50\n"


def test_an_error_that_the_directory_reports_at_close_reaches_the_program(box, daemon):
    share = box.root / "share"
    share.mkdir()
    if obstacle := fuse_obstacle():
        pytest.skip(obstacle)
    box.require("over_quota")
    box.run(["over_quota", share])
    try:
        with door_to(box, share) as front:
            assert "Disk quota exceeded" in box.run(arguments("cp /etc/passwd", [front / "copy"]), status=1).stderr
    finally:
        unmount_lazily(share)
