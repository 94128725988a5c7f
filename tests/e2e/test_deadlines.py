"""The daemon answers while stacks start, change and stop, and no client waits for a stopped server for ever."""

import signal
import time
from pathlib import Path

import pytest

from harness.commands import python, shell, weir_run
from harness.control import Control
from harness.controller import Place, policy_file
from harness.health import WatchedDaemon, await_state, states
from harness.modules import bucket
from harness.stores import (
    KEYS,
    file_stack,
    fuse_obstacle,
    key_stack,
    mount_point,
    mounted_in_kernel,
    on_image,
    unmount_lazily,
    write_stack,
)
from harness.timing import AT_ONCE, wait_until

NEVER = "1h"

READ_UNDER_SIGNALS = """
    import os, signal, sys
    if sys.argv[1] == "has a queue":
        os.stat("in")
    print("ready")
    input()
    signal.signal(signal.SIGALRM, lambda *_: None)
    signal.setitimer(signal.ITIMER_REAL, 0.01, 0.01)
    print(len(open("in", "rb").read()))
    signal.setitimer(signal.ITIMER_REAL, 0)
"""


def store_over(box, module, mount=KEYS):
    """A store with `module` between its log and its device."""
    *above, disk = on_image(box, ["labfs"] if mount.startswith("fs::") else [], "32MiB")
    return write_stack(box, "store", mount, [*above, module, disk])


def has_taken_request(box):
    workers = Control(box).call("stats")["workers"]
    return any(queue["messages"] > 0 for worker in workers for queue in worker["queues"])


def start_put(box, name):
    (box.root / "value").write_text("blue")
    putting = box.start(["weir", "kv", "put", name, "colour", box.root / "value"])
    wait_until(lambda: has_taken_request(box), "the request waits")
    return putting


@pytest.mark.parametrize("ending", ["unmount", "SIGTERM"])
def test_a_stack_stops_though_its_request_waits_in_a_paused_one(box, ending):
    daemon = WatchedDaemon(box)
    paused = [bucket(id="limit", rate="paused"), {"type": "labkvs"}, {"type": "ram", "size": "16MiB"}]
    box.run(["weir", "mount", write_stack(box, "paused", KEYS, paused)])
    box.run(["weir", "mount", write_stack(box, "link", "kv::/link", [{"type": "link", "to": KEYS}])])
    putting = start_put(box, "kv::/link")
    if ending == "unmount":
        assert box.run("weir unmount --force kv::/link").stderr == ""
        assert states(box) == {KEYS: "running"}
    assert daemon.terminate() == 0
    putting.finish(status=1)


def test_a_request_that_waits_two_links_away_is_cancelled(box, daemon):
    box.run(["weir", "mount", key_stack(box, bucket(id="limit", rate="paused"))])
    for name, to in ("near", KEYS), ("far", "kv::/near"):
        box.run(["weir", "mount", write_stack(box, name, f"kv::/{name}", [{"type": "link", "to": to}])])
    putting = start_put(box, "kv::/far")
    assert box.run("weir unmount --force kv::/far").stderr == ""
    putting.finish(status=1)
    box.run(f"weir set {KEYS} limit rate=unlimited")
    assert box.run(f"weir kv list {KEYS}").stdout == ""


def test_a_store_writes_its_log_out_past_a_paused_limit_when_it_stops(box, daemon):
    box.run(["weir", "mount", store_over(box, bucket(id="limit"), box.mount_name)])
    box.run(["weir", "set", box.mount_name, "limit", "rate=paused"])
    box.run(weir_run("", shell(f"echo acknowledged > {box.work}/file")))
    box.run(["weir", "unmount", box.mount_name])
    assert b"acknowledged" in (box.root / "store.img").read_bytes()


def test_a_stop_that_waits_for_a_device_is_listed_and_ends(box, daemon):
    box.run(["weir", "mount", store_over(box, {"type": "fault"})])
    box.run(f"weir set {KEYS} fault delay={NEVER}")
    unmounting = box.start(f"weir unmount {KEYS}")
    await_state(box, KEYS, "stopping")
    box.mount(bucket())
    unmounting.finish()
    assert states(box) == {box.mount_name: "running"}


@pytest.mark.parametrize("ending", ["unmount", "SIGTERM"])
def test_a_start_that_waits_for_a_device_is_listed_and_can_be_cancelled(box, ending):
    daemon = WatchedDaemon(box)
    mounting = box.start(["weir", "mount", store_over(box, {"type": "fault", "delay": NEVER})])
    await_state(box, KEYS, "starting")
    box.mount(bucket())
    if ending == "unmount":
        box.run(f"weir unmount {KEYS}")
        assert states(box) == {box.mount_name: "running"}
    assert daemon.terminate() == 0
    mounting.finish(status=1)
    assert [path.name for path in box.weir_dir.iterdir()] == ["namespace"]


@pytest.fixture
def file_server(box):
    """Serves the folder `served` through FUSE. Stopping it makes an image there hang, as on a dead NFS server."""
    if obstacle := fuse_obstacle():
        pytest.skip(obstacle)
    for name in "source", "served":
        (box.root / name).mkdir()
    server = box.start(["bindfs", "-f", "--no-allow-other", box.root / "source", box.root / "served"])
    wait_until((box.root / "served").is_mount, "it serves")
    yield server
    server.kill_group()
    unmount_lazily(box.root / "served")


def test_a_failed_stack_whose_file_cannot_be_read_for_a_while_holds_up_no_command(box, file_server):
    (box.root / "stacks.d").mkdir()
    (box.root / "stacks.d/stack.yaml").symlink_to(box.root / "served/stack.yaml")
    (box.root / "source/stack.yaml").write_text("nonsense: [")
    daemon = WatchedDaemon(box, f"--config {box.root}/stacks.d")
    file_server.send_signal(signal.SIGSTOP)
    tasks = Path(f"/proc/{daemon.process.pid}/task")
    wait_until(lambda: any("request_wait" in (task / "wchan").read_text() for task in tasks.iterdir()), "it reads")
    box.stack(name="source/stack.yaml")
    assert list(states(box).values()) == ["failed"]
    file_server.send_signal(signal.SIGCONT)
    await_state(box, box.mount_name, "running")


def test_fsck_does_not_wait_for_the_mount_of_a_stopped_daemon(box, daemon):
    stack = file_stack(box, vfs=True)
    with mounted_in_kernel(box, stack, mount_point(box)):
        daemon.send_signal(signal.SIGSTOP)
        checking = box.start(["weir", "fsck", stack])
        try:
            assert checking.wait(AT_ONCE) != 0
        finally:
            daemon.send_signal(signal.SIGCONT)
        assert "in use" in checking.finish(status=None).stderr


def test_a_device_that_hangs_holds_up_no_other_stack_and_no_command(box, daemon, file_server):
    def stack_on(image):
        disk = {"type": "disk", "device": str(box.root / "served" / image), "size": "32MiB"}
        return write_stack(box, image, f"kv::/{image}", [{"type": "labkvs"}, disk])

    box.run(["weir", "mount", stack_on("old")])
    file_server.send_signal(signal.SIGSTOP)
    putting = start_put(box, "kv::/old")
    mounting = box.start(["weir", "mount", stack_on("new")])
    await_state(box, "kv::/new", "starting")
    unmounting = [box.start(f"weir unmount --force kv::/{name}") for name in ("old", "new")]
    box.run(["weir", "mount", key_stack(box)])
    box.run(f"weir kv put {KEYS} colour", stdin="blue")
    box.run("weir stats")
    assert all("still waits for its device" in each.finish().stderr for each in unmounting)
    assert states(box) == {KEYS: "running", "kv::/old": "stopping", "kv::/new": "stopping"}
    assert "cancelled" in mounting.finish(status=1).stderr
    putting.finish(status=1)
    file_server.send_signal(signal.SIGCONT)
    wait_until(lambda: states(box) == {KEYS: "running"}, "both have stopped")


def test_a_change_that_drains_holds_up_only_the_next_change_of_its_stack(box, daemon):
    modules = [{"type": "noop"}, {"type": "fault", "delay": NEVER}, {"type": "labkvs"}, {"type": "ram", "size": "8MiB"}]
    box.run(["weir", "mount", write_stack(box, "slow", KEYS, modules)])
    box.mount(bucket(id="limit"))
    putting = start_put(box, KEYS)
    swapping = box.start(f"weir swap {KEYS} noop token_bucket")
    await_state(box, KEYS, "changing")
    setting = box.start(f"weir set {KEYS} fault probability=0.5")
    box.run(["weir", "set", box.mount_name, "limit", "rate=1G"])
    box.run("weir stats")
    assert (swapping.poll(), setting.poll()) == (None, None)
    box.run(f"weir unmount --force {KEYS}")
    assert "cancelled" in swapping.finish(status=1).stderr
    putting.finish(status=1)


def test_programs_and_commands_outwait_their_timeout_for_a_store_that_recovers(box):
    daemon = WatchedDaemon(box)
    box.run(["weir", "mount", store_over(box, {"type": "fault", "op": "read"}, box.mount_name)])
    box.environment["WEIR_TIMEOUT"] = "1500ms"
    old = box.start(weir_run("", shell(f"exec 3> {box.work}/log; echo one >&3; echo ready; read _; echo two >&3")))
    assert old.hear() == "ready"
    box.run(["weir", "set", box.mount_name, "fault", "delay=400ms"])
    daemon.kill()
    old.say("go")
    restarted = time.monotonic()
    daemon.start()
    assert states(box) == {box.mount_name: "starting"}
    new = box.start(weir_run("", ["ls", box.work]))
    command = box.start(["weir", "show", box.mount_name])
    old.finish()
    assert time.monotonic() - restarted > 2
    assert new.finish().stdout == "log\n"
    assert "did not answer" not in command.finish(status=None).stderr
    assert box.run(weir_run("", ["cat", box.work / "log"])).stdout == "one\ntwo\n"


@pytest.mark.parametrize("door", ["preload", "seccomp"])
@pytest.mark.parametrize("program", ["has a queue", "has none"])
def test_a_program_under_signals_goes_on_beside_a_stopped_daemon(box, daemon, door, program):
    box.file("in", 100)
    box.mount(bucket(), execution="queued")
    command = [*python(READ_UNDER_SIGNALS), program]
    reader = box.start(weir_run(f"--intercept {door}", command), env={"WEIR_TIMEOUT": "500ms"})
    assert reader.hear() == "ready"
    daemon.send_signal(signal.SIGSTOP)
    outcome = reader.finish(stdin="\n")
    assert outcome.stdout == "100\n"
    assert outcome.warnings
    assert outcome.seconds < AT_ONCE


def test_every_command_gives_up_on_a_stopped_daemon_or_controller(box):
    place = Place(box).start_daemon()
    daemon = place.process
    controller = place.start_controller(policy_file(box, capacity="1G")).process
    for server in daemon, controller:
        server.send_signal(signal.SIGSTOP)
    commands = ["status", "reload", "ls", "stats", "top", "env", "run -- true", f"kv get {KEYS} key", "mount tenants"]
    for waiting in [box.start(f"weir {command}", env={"WEIR_TIMEOUT": "2s"}) for command in commands]:
        outcome = waiting.finish(status=None)
        assert outcome.status != 0
        assert "did not answer within 2s" in outcome.stderr, waiting.args
        assert outcome.seconds < AT_ONCE
