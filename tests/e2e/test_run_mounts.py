"""`weir run` mounts its file store through FUSE, and takes the mount away however it ends."""

import json
import os
import shlex
import signal
from pathlib import Path

import pytest

from harness.commands import NOBODY, arguments, as_user, require_root, shell, unshared, weir_run
from harness.runtime import private_directory
from harness.stores import file_stack, mount_point, require_fuse, write_stack
from harness.timing import wait_until

# fusermount3 needs a user with a name, and Weir gives no user namespace to "nobody".
USER = 1
WAIT = 'echo "$WEIR_RUNTIMES"; read _'
IN_MEMORY = [{"type": "labfs"}, {"type": "labkvs"}, {"type": "ram", "size": "16MiB"}]


@pytest.fixture(autouse=True)
def _fuse(box):
    require_fuse(box)


@pytest.fixture
def lab(box):
    return mount_point(box)


@pytest.fixture
def static_cat(box):
    """A static program that reads the files that it is given."""
    box.require("busybox")
    if "not a dynamic" not in box.run(shell('ldd "$(command -v busybox)" 2>&1'), status=None).stdout:
        pytest.skip("busybox is not static")
    return "busybox cat"


def stack_of(box, *modules, **keys):
    return file_stack(box, *modules, size="16MiB", **keys)


def under(stack, script):
    return weir_run(["--stack", stack], shell(script))


def mounts_at(path):
    return Path("/proc/self/mounts").read_text().count(f" {path} fuse.weir ")


def is_gone(lab):
    return not mounts_at(lab) and not lab.parent.exists()


def with_fuse_device(box, mode, command):
    """In a mount namespace whose /dev/fuse has this mode."""
    require_root()
    nodes = box.root / "nodes"
    nodes.mkdir(exist_ok=True)
    script = f"""mount -t tmpfs none {nodes} && mknod -m {mode} {nodes}/fuse c 10 229 &&
                 mount --bind {nodes}/fuse /dev/fuse && exec "$@" """
    return unshared("--mount", arguments(shell(script), ["sh"], command))


def test_the_mount_is_there_for_every_process_and_gone_when_the_run_returns(box, lab):
    stack = stack_of(box)
    run = box.start(under(stack, f"echo stored >{lab}/file; {WAIT}"))
    run.hear()
    assert (lab / "file").read_text() == "stored\n"
    assert run.finish(stdin="\n").stderr == ""
    assert is_gone(lab)
    box.run(["flock", "--nonblock", box.root / "store.img", "true"])


def test_the_files_of_a_directory_that_was_there_are_hidden_only_from_the_run(box, lab):
    require_root()
    lab.mkdir(parents=True)
    (lab / "beneath").touch()
    process = box.start(under(stack_of(box), f"touch {lab}/stored; LD_PRELOAD= ls {lab}; read _"))
    assert (process.hear(), os.listdir(lab)) == ("stored", ["beneath"])
    assert (process.finish(stdin="\n").stderr, os.listdir(lab)) == ("", ["beneath"])


def test_vfs_false_mounts_nothing_and_warns_of_a_real_directory(box, lab):
    lab.mkdir(parents=True)
    outcome = box.run(under(stack_of(box, vfs=False), "cat /proc/self/mounts"))
    assert str(lab) not in outcome.stdout
    assert "also exists outside the stack" in outcome.stderr


def test_a_mount_never_covers_its_own_image(box, lab):
    lab.mkdir(parents=True)
    disk = {"type": "disk", "device": str(lab / "image"), "size": "16MiB"}
    stack = write_stack(box, "files", f"fs::{lab}", [*IN_MEMORY[:2], disk])
    assert str(lab) not in box.run(under(stack, "cat /proc/self/mounts")).stdout


def test_a_killed_command_leaves_nothing(box, lab):
    box.run(under(stack_of(box), "kill -KILL $$"), status=-signal.SIGKILL)
    assert is_gone(lab)


def test_a_killed_weir_run_leaves_nothing(box, lab):
    run = box.start(under(stack_of(box), WAIT))
    run.hear()
    assert mounts_at(lab) == 1
    run.kill_group()
    wait_until(lambda: is_gone(lab), "the mount and its directories have gone")


def test_a_killed_runtime_keeps_the_directory_covered_until_the_command_ends(box, lab):
    run = box.start(under(stack_of(box), WAIT))
    directory = private_directory(run.hear())
    runtime = json.loads((directory / "join.json").read_text())["pid"]
    os.kill(runtime, signal.SIGKILL)
    with pytest.raises(OSError, match=r"not connected|connection abort"):
        wait_until(lambda: os.listdir(lab), "the mount is dead")
    run.finish(stdin="\n")
    assert is_gone(lab)
    assert not directory.exists()


def test_a_process_that_lives_on_keeps_the_mount(box, lab):
    os.mkfifo(box.work / "go")
    box.run(under(stack_of(box), "cat go >/dev/null 2>&1 &"))
    assert os.listdir(lab) == []
    assert mounts_at(lab) == 1
    (box.work / "go").write_text("")
    wait_until(lambda: is_gone(lab), "the mount and its directories have gone")


def test_a_store_that_cannot_start_leaves_no_directory(box, lab):
    (box.root / "store.img").touch()
    assert "is empty" in box.run(under(stack_of(box), "true"), status=125).stderr
    assert is_gone(lab)


@pytest.mark.parametrize("vfs", [True, False])
def test_a_command_in_the_store_runs(box, lab, vfs):
    stack = stack_of(box, vfs=vfs)
    box.run(under(stack, f"mkdir {lab}/bin && cp /bin/echo {lab}/bin/tool"))
    assert box.run(weir_run(["--stack", stack], [lab / "bin/tool", "ran"])).stdout == "ran\n"


def test_a_command_in_the_store_is_found_in_the_search_path(box, lab):
    stack = stack_of(box)
    box.run(under(stack, f"mkdir {lab}/bin && cp /bin/echo {lab}/bin/tool"))
    search_path = {"PATH": f"{lab}/bin:{box.environment['PATH']}"}
    assert box.run(weir_run(["--stack", stack], "tool found"), env=search_path).stdout == "found\n"


def test_a_working_directory_under_the_mount_point_is_the_stores(box, lab, static_cat):
    stack = stack_of(box)
    (lab / "only-beneath").mkdir(parents=True)
    (lab / "sub").mkdir()
    box.run(under(stack, f"mkdir {lab}/sub && echo stored >{lab}/sub/file"))
    read = weir_run(["--stack", stack], f"{static_cat} file")
    assert box.run(arguments(["env", "-C", lab / "sub"], read)).stdout == "stored\n"
    refused = box.run(arguments(["env", "-C", lab / "only-beneath"], read), status=125)
    assert "the store covers the working directory" in refused.stderr


def test_with_no_mount_a_static_program_is_kept_out_of_the_directory_beneath(box, lab, static_cat):
    lab.mkdir(parents=True)
    (lab / "beneath").write_text("secret")
    script = f"busybox touch {lab}/new; busybox ls {lab}; {static_cat} {lab}/beneath"
    outcome = box.run(weir_run(["--stack", stack_of(box, vfs=False)], ["busybox", "sh", "-c", script]), status=1)
    assert (outcome.stdout, os.listdir(lab)) == ("", ["beneath"])
    assert outcome.stderr.count("not connected") == 3
    assert outcome.stderr.count("only through a FUSE mount") == 1


def test_a_second_store_at_the_same_path_has_a_namespace_of_its_own_which_a_joiner_enters(box, lab, static_cat):
    first = box.start(under(write_stack(box, "other", f"fs::{lab}", IN_MEMORY), f"echo first >{lab}/who; {WAIT}"))
    first.hear()
    stack = stack_of(box)
    second = box.start(under(stack, f"echo second >{lab}/who; {WAIT}; {static_cat} {lab}/who"))
    second.hear()
    assert ((lab / "who").read_text(), mounts_at(lab)) == ("first\n", 1)
    assert box.run(under(stack, f"{static_cat} {lab}/who; pwd")).stdout == f"second\n{box.work}\n"
    first.finish(stdin="\n")
    assert second.finish(stdin="\n").stdout == "second\n"
    assert is_gone(lab)


@pytest.mark.parametrize(("allowed", "status"), [([], 1), ([str(NOBODY)], 0)])
def test_allow_decides_who_else_may_use_roots_mount(box, lab, allowed, status):
    require_root()
    run = box.start(under(stack_of(box, allow={"user": allowed}), f"touch {lab}/file; {WAIT}"))
    run.hear()
    box.run(as_user(NOBODY, ["cat", lab / "file"]), status=status)
    run.finish(stdin="\n")


def test_a_descriptor_serves_a_child_whom_the_mount_does_not_allow(box, lab):
    require_root()
    other = shlex.join(as_user(NOBODY, "sort"))
    assert box.run(under(stack_of(box), f"cd {lab}; echo text >in; {other} <in >out; cat out")).stdout == "text\n"


def test_the_mode_of_a_named_pipe_is_checked(box, lab):
    require_root()
    stack = stack_of(box, "permissions", "labfs", allow={"user": ["*"]})
    run = box.start(under(stack, f"chmod 755 {lab}; mkfifo -m 600 {lab}/closed; mkfifo -m 666 {lab}/open; {WAIT}"))
    run.hear()
    box.run(as_user(NOBODY, shell(f"exec 3<>{lab}/open")))
    assert "Permission denied" in box.run(as_user(NOBODY, shell(f"exec 3<>{lab}/closed")), status=2).stderr
    run.finish(stdin="\n")


@pytest.mark.parametrize("way", ["fusermount3", "user namespace"])
def test_an_ordinary_user_gets_a_mount_and_can_join_it(box, lab, static_cat, way):
    box.give_to(USER)
    # With no new privileges, fusermount3 cannot become root.
    restricted = [] if way == "fusermount3" else ["setpriv", "--no-new-privs"]
    if restricted and box.run(as_user(USER, "unshare --user --map-current-user --mount true"), status=None).status:
        pytest.skip("an ordinary user cannot make a user namespace")
    stack = stack_of(box, "permissions", "labfs", allow={"user": ["*"]})
    nested = shlex.join(under(stack, f"echo stored >{lab}/file"))
    script = f"""
        mkfifo ready go
        {shlex.join(under(stack, f"{nested}; echo >ready; read _ <go"))} &
        read _ <ready
        grep -c ' {lab} ' /proc/self/mounts
        {shlex.join(under(stack, f"{static_cat} {lab}/file; id -u"))}
        echo >go; wait
        grep -c ' {lab} ' /proc/self/mounts"""
    command = with_fuse_device(box, 666, as_user(USER, arguments(restricted, shell(script)), group=USER))
    outcome = box.run(command, status=1)
    assert (outcome.stdout.split(), outcome.stderr) == (["0" if restricted else "1", "stored", str(USER), "0"], "")
    assert is_gone(lab)


@pytest.mark.parametrize("obstacle", ["no device", "no directory"])
def test_where_fuse_cannot_be_had_the_run_goes_on_without(box, lab, obstacle):
    box.give_to(USER)
    if obstacle == "no directory":
        lab.parent.mkdir()
    command = as_user(USER, under(stack_of(box), f"echo stored >{lab}/file; cat {lab}/file"))
    outcome = box.run(with_fuse_device(box, 600 if obstacle == "no device" else 666, command))
    assert (outcome.stdout, outcome.stderr, lab.exists()) == ("stored\n", "", False)


def test_a_daemon_publishes_its_mounts_device_also_after_a_restart(box, daemon, lab):
    def published():
        (state,) = box.weir_dir.glob("*.state")
        return int.from_bytes(state.read_bytes()[24:28], "little")

    box.run(["weir", "mount", stack_of(box, vfs=True)])
    try:
        assert published() == lab.stat().st_dev
        daemon.kill_group()
        box.start_daemon()
        wait_until(lambda: "starting" not in box.run("weir ls").stdout, "the store is back")
        assert published() == lab.stat().st_dev
    finally:
        box.run(["weir", "unmount", f"fs::{lab}"])
