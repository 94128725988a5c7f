"""A stack that should be there and is not, and a store whose device fails: no data goes elsewhere in silence."""

import json
import os
import shutil
import subprocess

import pytest

from harness.commands import arguments, python, require_root, shell, weir_run
from harness.health import WatchedDaemon, await_state, states
from harness.stores import KEYS, fuse_obstacle, key_stack, unmount_lazily, write_stack
from harness.timing import AT_ONCE, wait_until


@pytest.fixture
def store(box):
    """A configured store at `work`, whose image is in the folder `disk`."""
    (box.root / "disk").mkdir()
    (box.root / "stacks.d").mkdir()
    disk = {"type": "disk", "device": str(box.root / "disk/image"), "size": "32MiB"}
    modules = [{"type": "labfs"}, {"type": "labkvs"}, {"type": "fault"}, disk]
    return write_stack(box, "stacks.d/store", box.mount_name, modules)


@pytest.fixture
def point(box, store):
    """Where the store is mounted through FUSE, in place of `work`."""
    if obstacle := fuse_obstacle():
        pytest.skip(obstacle)
    point = box.root / "point"
    point.mkdir()
    store.write_text(json.dumps(json.loads(store.read_text()) | {"mount": f"fs::{point}", "vfs": True}))
    return point


@pytest.fixture
def tmpfs():
    """Mounts a small file system of the test's own."""
    require_root()
    mounted = []

    def mount(path, size):
        trial = subprocess.run(
            ["mount", "-t", "tmpfs", "-o", f"size={size}", "tmpfs", path], capture_output=True, timeout=AT_ONCE
        )
        if trial.returncode != 0:
            pytest.skip("no tmpfs can be mounted here")
        mounted.append(path)

    yield mount
    for path in mounted:
        subprocess.run(["umount", "-l", path], capture_output=True, timeout=AT_ONCE, check=False)


def configured(box):
    return WatchedDaemon(box, f"--config {box.root}/stacks.d")


def in_store(box, script, status=0, options=""):
    return box.run(weir_run(options, shell(script.replace("STORE", str(box.work)))), status=status)


def take_disk_away(box):
    (box.root / "disk").rename(box.root / "away")
    (box.root / "disk").mkdir()


def bring_disk_back(box):
    (box.root / "away").replace(box.root / "disk")


def reboot(box, daemon):
    daemon.kill()
    shutil.rmtree(box.weir_dir)


def fill(directory):
    subprocess.run(arguments(f"dd if=/dev/zero of={directory}/filler bs=4K"), capture_output=True, check=False)


def assert_fails_visibly(box, daemon, cause):
    await_state(box, box.mount_name, "failed")
    assert cause in box.run("weir ls").stdout
    wait_until(lambda: cause in daemon.log(), "the log has the cause")
    assert daemon.is_failed_in_metrics(box.mount_name)
    assert in_store(box, "echo new > STORE/new && sync STORE/new", status=None).status != 0
    in_store(box, "touch STORE/new", status=1, options="--intercept seccomp")
    assert list(box.work.iterdir()) == []


def assert_comes_back(box, daemon):
    await_state(box, box.mount_name, "running")
    assert in_store(box, "echo more > STORE/more && sync STORE/more && cat STORE/old").stdout == "precious\n"
    assert not daemon.is_failed_in_metrics(box.mount_name)
    assert list(box.work.iterdir()) == []


@pytest.mark.parametrize("ending", [lambda _, daemon: daemon.kill(), reboot], ids=["restart", "reboot"])
def test_a_store_whose_image_is_out_of_reach_fails_until_it_is_back(box, store, ending):
    daemon = configured(box)
    in_store(box, "echo precious > STORE/old && sync STORE/old")
    ending(box, daemon)
    take_disk_away(box)
    # A failed stack outlasts a crash too.
    for _ in range(2):
        daemon.kill()
        daemon.start()
        assert_fails_visibly(box, daemon, "is missing")
    assert "is missing" in box.run(["weir", "mount", store], status=1).stderr
    assert list((box.root / "disk").iterdir()) == []
    bring_disk_back(box)
    assert_comes_back(box, daemon)


def test_a_failed_store_can_be_unmounted_and_then_made_anew(box, store):
    daemon = configured(box)
    daemon.kill()
    take_disk_away(box)
    daemon.start()
    box.run(["weir", "unmount", box.mount_name])
    assert states(box) == {}
    assert not list(box.weir_dir.glob("stack-*"))
    assert "created the image" in box.run(["weir", "mount", store]).stderr


def test_no_door_makes_a_new_image_while_its_file_system_is_not_mounted(box, store, tmpfs):
    tmpfs(box.root / "disk", "8M")
    in_store(box, "echo precious > STORE/old", options=f"--stack {store}")
    unmount_lazily(box.root / "disk")
    assert "is not mounted" in in_store(box, "true", status=125, options=f"--stack {store}").stderr
    box.start_daemon()
    assert "is not mounted" in box.run(["weir", "mount", store], status=1).stderr
    assert list((box.root / "disk").iterdir()) == []


def test_a_daemon_does_not_start_on_an_image_that_lies_beneath_its_stores_file_system(box, store, tmpfs):
    in_store(box, "true", options=f"--stack {store}")
    tmpfs(box.root / "disk", "8M")
    daemon = configured(box)
    daemon.kill()
    unmount_lazily(box.root / "disk")
    daemon.start()
    assert_fails_visibly(box, daemon, "is not the one that was last used")


@pytest.mark.parametrize("text", ["", '{"mount": "fs::', "modules: [[ # was passthrough"])
def test_a_store_whose_file_no_longer_names_its_path_still_fails_there(box, store, text):
    daemon = configured(box)
    assert daemon.terminate() == 0
    shutil.rmtree(box.weir_dir)
    store.write_text(text)
    daemon.start()
    assert_fails_visibly(box, daemon, "store.yaml:")


@pytest.mark.parametrize("door", ["preload", "seccomp"])
def test_a_job_starts_no_program_beneath_a_store_while_the_daemon_is_restarted(box, store, door):
    daemon = configured(box)
    script = f"cd /; while read name; do touch {box.work}/$name 2>/dev/null; echo $?; done"
    job = box.start(weir_run(f"--intercept {door}", shell(f"echo started; {script}")))
    assert job.hear() == "started"
    assert daemon.terminate() == 0
    job.say("lost")
    assert job.hear() == "1"
    daemon.start()
    if door == "preload":
        job.say("kept")
        assert job.hear() == "0"
        assert in_store(box, "ls STORE").stdout == "kept\n"
    assert list(box.work.iterdir()) == []
    assert len(list(box.weir_dir.glob("stack-*.shape"))) == 1


def test_a_filtered_program_follows_no_link_to_beneath_a_store(box, store):
    configured(box)
    (box.root / "first").symlink_to("second")
    (box.root / "second").symlink_to(box.work / "log")
    assert in_store(box, f"echo lost > {box.root}/first", status=None, options="--intercept seccomp").status != 0
    assert list(box.work.iterdir()) == []


@pytest.mark.parametrize("damage", [('"labkvs"', '"labkvz"'), ("modules: [", "modules: [[")])
def test_a_store_whose_file_is_bad_fails_until_the_file_is_mended(box, store, damage):
    daemon = configured(box)
    in_store(box, "echo precious > STORE/old")
    assert daemon.terminate() == 0
    good = "".join(f"{key}: {json.dumps(value)}\n" for key, value in json.loads(store.read_text()).items())
    store.write_text(good.replace(*damage))
    daemon.start()
    assert_fails_visibly(box, daemon, "store.yaml:")
    store.write_text(good)
    assert_comes_back(box, daemon)


def test_a_store_whose_journal_is_damaged_fails_until_it_is_mounted_again(box, store):
    daemon = configured(box)
    in_store(box, "echo precious > STORE/old")
    daemon.kill()
    (journal,) = box.weir_dir.glob("stack-*.journal")
    journal.write_text("{")
    daemon.start()
    assert_fails_visibly(box, daemon, "it is damaged")
    box.run(["weir", "mount", store])
    assert_comes_back(box, daemon)


def test_a_restart_with_no_room_for_shared_memory_forgets_no_store(box, store, tmpfs):
    tmpfs(box.weir_dir, "16M")
    daemon = configured(box)
    in_store(box, "echo precious > STORE/old")
    fill(box.weir_dir)
    for _ in range(2):
        daemon.kill()
        daemon.start()
    (box.weir_dir / "filler").unlink()
    assert_comes_back(box, daemon)


def test_a_fresh_start_with_no_room_for_shared_memory_lets_no_program_beneath_a_store(box, store, tmpfs):
    tmpfs(box.weir_dir, "16M")
    daemon = configured(box)
    in_store(box, "echo precious > STORE/old")
    assert daemon.terminate() == 0
    fill(box.weir_dir)
    daemon.start()
    assert_fails_visibly(box, daemon, "No space left")
    (box.weir_dir / "filler").unlink()
    assert_comes_back(box, daemon)


def test_a_failed_store_fails_through_fuse_too(box, point):
    daemon = configured(box)
    try:
        if "built without it" in daemon.log():
            pytest.skip("Weir was built without FUSE")
        box.run(shell(f"echo precious > {point}/old"))
        assert daemon.terminate() == 0
        take_disk_away(box)
        daemon.start()
        assert "not connected" in box.run(["touch", point / "new"], status=1).stderr
        bring_disk_back(box)
        await_state(box, f"fs::{point}", "running")
        assert box.run(weir_run("--intercept seccomp", ["cat", point / "old"])).stdout == "precious\n"
    finally:
        daemon.terminate()
    assert list(point.iterdir()) == []


CREATOR = """
    import contextlib, itertools, select, sys
    print("creating")
    for number in itertools.takewhile(lambda _: not select.select([0], [], [], 0)[0], itertools.count()):
        with contextlib.suppress(OSError):
            open(f"{sys.argv[1]}/{number % 100}", "w").close()
"""


def test_the_directory_beneath_a_fuse_mount_never_shows_while_the_daemon_comes_back(box, point):
    require_root()
    if [int(part) for part in os.uname().release.split(".")[:2]] < [6, 5]:
        pytest.skip("before Linux 6.5, no mount can be put beneath another")
    daemon = configured(box)
    try:
        if "built without it" in daemon.log():
            pytest.skip("Weir was built without FUSE")
        creator = box.start([*python(CREATOR), point])
        assert creator.hear() == "creating"
        for is_disk_away in False, False, True, False:
            daemon.kill()
            if is_disk_away:
                take_disk_away(box)
            daemon.start()
            if is_disk_away:
                bring_disk_back(box)
            await_state(box, f"fs::{point}", "running")
        creator.finish(stdin="\n")
        box.run(["touch", point / "kept"])
    finally:
        daemon.terminate()
    assert list(point.iterdir()) == []
    (point / "stray").touch()
    daemon.start()
    assert daemon.terminate() == 0
    assert 'hides what is in the directory beneath it, such as "stray"' in daemon.log()


def test_a_stack_that_links_to_one_that_is_gone_has_failed(box):
    daemon = WatchedDaemon(box)
    box.run(["weir", "mount", key_stack(box)])
    box.run(["weir", "mount", write_stack(box, "link", "kv::/link", [{"type": "link", "to": KEYS}])])
    box.run(f"weir unmount --force {KEYS}")
    assert states(box) == {"kv::/link": "failed"}
    assert daemon.is_failed_in_metrics("kv::/link")
    wait_until(lambda: "links to is gone" in daemon.log(), "the log says so")


def test_a_failed_stack_of_keys_says_why_and_one_that_links_to_it_follows_it(box):
    daemon = WatchedDaemon(box)
    box.run(["weir", "mount", key_stack(box)])
    box.run(["weir", "mount", write_stack(box, "link", "kv::/link", [{"type": "link", "to": KEYS}])])
    box.run(f"weir kv put {KEYS} colour", stdin="blue")
    daemon.kill()
    (box.root / "store.img").rename(box.root / "away")
    daemon.start()
    assert states(box) == {KEYS: "failed", "kv::/link": "failed"}
    assert "is missing" in box.run(f"weir kv get {KEYS} colour", status=1).stderr
    (box.root / "away").rename(box.root / "store.img")
    await_state(box, "kv::/link", "running")
    assert box.run("weir kv get kv::/link colour").stdout == "blue"


def test_a_run_beside_a_killed_daemon_keeps_out_of_the_directory_beneath_its_store(box, store):
    daemon = configured(box)
    daemon.kill()
    box.environment["WEIR_TIMEOUT"] = "200ms"
    assert in_store(box, "echo lost > STORE/lost", status=None, options="--limit 1G").status != 0
    box.environment["WEIR_TIMEOUT"] = "30s"
    waiting = box.start(weir_run("--limit 1G", shell(f"echo kept > {box.work}/kept")))
    assert "has died" in waiting.stderr.readline()
    daemon.start()
    waiting.finish()
    assert in_store(box, "cat STORE/kept").stdout == "kept\n"
    assert list(box.work.iterdir()) == []


def test_a_store_on_a_full_file_system_fails_keeps_what_it_acknowledged_and_recovers(box, store, tmpfs):
    tmpfs(box.root / "disk", "12M")
    daemon = configured(box)
    in_store(box, "echo precious > STORE/old")
    box.run(f"fallocate -l 8M {box.root}/disk/filler")
    written = in_store(box, "for n in $(seq 99); do head -c 256K /dev/zero > STORE/$n || break; echo $n; done").stdout
    assert_fails_visibly(box, daemon, "No space left")
    assert in_store(box, "cat STORE/old").stdout == "precious\n"
    (box.root / "disk/filler").unlink()
    assert_comes_back(box, daemon)
    last = written.split()[-1]
    assert in_store(box, f"wc -c < STORE/{last}").stdout == f"{256 * 1024}\n"
    wait_until(lambda: "has recovered" in daemon.log(), "the log says so")


@pytest.mark.parametrize("ending", ["unmount", "SIGTERM"])
def test_a_store_that_is_moved_off_a_full_file_system_keeps_what_it_acknowledged(box, store, tmpfs, ending):
    tmpfs(box.root / "disk", "4M")
    daemon = configured(box)
    written = in_store(box, "for n in $(seq 99); do head -c 256K /dev/zero > STORE/$n || break; echo $n; done").stdout
    if ending == "unmount":
        assert "only in /dev/shm" in box.run(["weir", "unmount", box.mount_name]).stderr
    assert daemon.terminate() == 0
    assert "only in /dev/shm" in daemon.log()
    shutil.copy(box.root / "disk/image", box.root / "roomy")
    store.write_text(store.read_text().replace("disk/image", "roomy"))
    sizes = in_store(box, f"cd STORE && stat -c %s {' '.join(written.split())}", options=f"--stack {store}").stdout
    assert sizes.split() == [str(256 * 1024)] * len(written.split())


@pytest.mark.parametrize("op", ["write", "sync"])
def test_a_store_whose_device_fails_recovers_beneath_an_open_file(box, store, op):
    daemon = configured(box)
    in_store(box, "echo precious > STORE/old")
    holder = box.start(weir_run("", shell(f"exec 3> {box.work}/held; echo open; read _; echo later >&3")))
    assert holder.hear() == "open"
    box.run(["weir", "set", box.mount_name, "fault", "error=EIO", f"op={op}"])
    assert in_store(box, "echo x > STORE/x && sync STORE/x", status=None).status != 0
    assert_fails_visibly(box, daemon, "Input/output error")
    box.run(["weir", "set", box.mount_name, "fault", "error="])
    assert_comes_back(box, daemon)
    holder.finish(stdin="\n")
    assert in_store(box, "cat STORE/held").stdout == "later\n"


def test_a_store_that_cannot_be_read_and_one_with_no_room_say_so_until_that_passes(box, store):
    daemon = configured(box)
    in_store(box, "cat /dev/zero > STORE/big", status=1)
    assert states(box) == {box.mount_name: "full"}
    assert daemon.is_failed_in_metrics(box.mount_name)
    box.run(["weir", "set", box.mount_name, "fault", "error=EIO", "op=read"])
    in_store(box, "cat STORE/big > /dev/null", status=1)
    assert "cannot read from its device" in box.run("weir ls").stdout
    box.run(["weir", "set", box.mount_name, "fault", "error="])
    in_store(box, "rm STORE/big")
    await_state(box, box.mount_name, "running")
