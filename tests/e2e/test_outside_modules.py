"""Modules from libraries: finding, upgrading and setting aside; and the long run through every kind of change."""

import json
import random
import re
import time
from pathlib import Path

import pytest

from harness.blocks import nbd_plugin
from harness.commands import shell, weir_run
from harness.control import Control, restart, start_writer, stop_writer
from harness.modules import bucket, classifier, rule
from harness.timing import wait_until

TUTORIAL = Path(__file__).resolve().parents[2] / "docs" / "writing-a-module.md"


@pytest.fixture
def builds(box):
    """Build 1 is on the module path. Build 2 fails writes with another error, and build X refuses any state."""
    original = (box.programs / "libprobe_module.so").read_bytes()
    assert b"probe-build-1" in original
    (box.root / "modules").mkdir()
    box.environment["WEIR_MODULE_PATH"] = f"/nowhere:{box.root}/modules"
    paths = {
        "1": box.root / "modules/libprobe.so",
        "2": box.root / "two.so",
        "X": box.root / "refuses.so",
        "T": box.root / "throws.so",
    }
    for letter, path in paths.items():
        path.write_bytes(original.replace(b"probe-build-1", f"probe-build-{letter}".encode()))
    return paths


def write_once(box, name="out"):
    """The error, or nothing."""
    outcome = box.run(weir_run("", f"dd if=/dev/zero of={name} bs=1 count=1 status=none"), status=None)
    return outcome.stderr.rpartition(": ")[2].strip()


def test_an_upgrade_hands_over_the_state_and_outlasts_a_crash(box, builds):
    daemon = box.start_daemon()
    assert "probe" in box.run("weir modules").stdout
    box.mount({"type": "probe", "writes": 1})
    assert [write_once(box), write_once(box)] == ["", "Disk quota exceeded"]
    assert box.run(["weir", "upgrade", builds["2"]]).stdout == f"upgraded probe in {box.mount_name}\n"
    assert write_once(box) == "No space left on device"

    builds["2"].unlink()
    restart(box, daemon)
    Control(box).on_stack("set", module="probe", options={"writes": 0})
    assert write_once(box) == "No space left on device"


def test_the_old_build_goes_on_when_the_new_one_is_refused(box, builds):
    box.start_daemon()
    box.mount({"type": "probe", "writes": 1})
    assert write_once(box) == ""
    assert "this build reads no state" in box.run(["weir", "upgrade", builds["X"]], status=1).stderr
    assert "exception was thrown: stoull" in box.run(["weir", "upgrade", builds["T"]], status=1).stderr

    bad = box.root / "bad.so"
    for content, cause in [(b"text" * 100, "ELF"), (builds["2"].read_bytes()[:5000], "cut short")]:
        bad.write_bytes(content)
        assert cause in box.run(["weir", "upgrade", bad], status=2).stderr
    for source, cause in [
        ("int other;", "it has no module"),
        ("unsigned type[] = {8, 999}; void* weir_module() { return type; }", "version 999 of the module kit"),
    ]:
        box.run(["gcc", "-shared", "-fPIC", "-xc", "-", "-o", bad], stdin=source)
        assert cause in box.run(["weir", "upgrade", bad], status=2).stderr
    assert write_once(box) == "Disk quota exceeded"


def test_upgrades_under_load_lose_no_call_and_keep_no_old_build(box, builds):
    daemon = box.start_daemon()
    box.mount({"type": "probe"})
    writer = start_writer(box, "out")
    control = Control(box)
    for step in range(100):
        control.call("upgrade", library=str(builds["12"[step % 2]]))
    assert stop_writer(writer) == control.total("write_ops")
    copies = {
        line.split()[4] for line in Path(f"/proc/{daemon.pid}/maps").read_text().splitlines() if "weir-module" in line
    }
    # The last two, and the first, which the loader keeps if it was the first to define one of GCC's unique symbols.
    assert 1 <= len(copies) <= 3


def test_a_module_that_keeps_crashing_the_daemon_is_set_aside(box, builds):
    command = "prlimit --core=0 weir daemon"
    daemon = box.start_daemon(command)
    box.mount(bucket(), {"type": "probe"})
    victim = box.start(weir_run("", shell("echo text > poison")))
    for _ in range(3):
        assert daemon.wait(15) < 0
        daemon = restart(box, daemon, command)
    victim.finish()
    assert '"probe" is set aside: it crashed the daemon 3 times' in box.run("weir ls").stderr
    assert "set aside" in box.run(["weir", "apply", box.root / "stack.yaml"], status=2).stderr

    box.run(["weir", "upgrade", builds["2"]])
    assert box.run(["weir", "apply", box.root / "stack.yaml"]).stdout == "add probe (probe)\n"
    assert write_once(box, "poison") == ""


@pytest.mark.parametrize("door", ["files", "nbd"])
def test_fio_verifies_its_data_through_every_kind_of_change(box, builds, door, pytestconfig):
    box.require("fio")
    daemon = box.start_daemon()
    if door == "files":
        driver = {"type": "passthrough"}
    else:
        box.mount_name = "blk::/disk"
        driver = {"type": "disk", "device": str(box.root / "disk.img"), "size": "16M"}
    modules = [
        classifier(rule("reads", op="read")),
        bucket(id="limit"),
        {"type": "probe"},
        {"id": "scheduler", "type": "priority"},
        driver,
    ]
    document = {"mount": box.mount_name, "modules": modules}
    Control(box).call("mount", stack=document)

    seconds = pytestconfig.getoption("soak")
    job = f"""fio --name=soak --size=8M --bsrange=4k-128k --rw=randwrite --verify=crc32c --verify_backlog=64
              --verify_fatal=1 --time_based --runtime={seconds} --output-format=json --output={box.root}/fio.json"""
    if door == "files":
        fio = box.start(weir_run("", f"{job} --ioengine=psync --numjobs=2 --group_reporting"))
    else:
        socket = box.root / "nbd.sock"
        box.start(["nbdkit", "-f", "-U", socket, nbd_plugin(box), "stack=blk::/disk"])
        wait_until(socket.exists, "nbdkit listens")
        fio = box.start(f"{job} --ioengine=nbd --iodepth=8 --uri=nbd+unix:///?socket={socket}")
    wait_until(lambda: Control(box).total("write_ops") > 0, "fio writes")

    chance = random.Random(2)
    while fio.poll() is None:
        control = Control(box)
        for change in chance.sample(range(5), 5):
            time.sleep(chance.uniform(0, 0.03))
            if change == 0:
                control.on_stack("set", module="limit", options={"rate": chance.choice(["50M", "1G", "unlimited"])})
            elif change == 1:
                control.on_stack("swap", module="scheduler", type=chance.choice(["wfq", "priority", "noop"]))
            elif change == 2:
                control.on_stack("configure_queue_routing", queue="reads", next=chance.choice(["scheduler", None]))
            elif change == 3:
                control.call("upgrade", library=str(builds[chance.choice("12")]))
            else:
                control.call("apply", document=document)
        daemon = restart(box, daemon, pause=chance.uniform(0, 0.02))

    assert fio.finish().warnings == []
    (report,) = json.loads((box.root / "fio.json").read_text())["jobs"]
    assert report["error"] == 0
    assert report["read"]["io_bytes"] > 0
    assert Control(box).total("write_bytes") >= report["write"]["io_bytes"] * 0.99


def test_the_tutorial_works_as_it_is_written(box):
    box.start_daemon()
    text = TUTORIAL.read_text().replace("/tmp/scratch", str(box.root / "scratch"))
    for name, content in re.findall(r"^`([\w.]+)`:\n\n```\w+\n(.*?)^```", text, re.M | re.S):
        (box.work / name).write_text(content)
    blocks = "".join(re.findall(r"^```console\n(.*?)^```", text, re.M | re.S))
    steps = re.findall(r"^\$ (.*)\n((?:[^$].*\n)*)", blocks, re.M)
    assert len(steps) > 8
    for command, printed in steps:
        fails = printed.startswith("dd: ")
        outcome = box.run(shell(f"exec 2>&1; {command}"), status=1 if fails else 0)
        assert printed in outcome.stdout
