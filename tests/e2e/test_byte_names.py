"""A name that is not UTF-8 is a name like any other."""

import json
import os

import pytest

from harness.commands import weir_run, write_file
from harness.control import Control
from harness.controller import Place, policy_file
from harness.health import WatchedDaemon, states
from harness.modules import bucket, classifier
from harness.units import MIB

LATIN = os.fsdecode(b"caf\xe9")
LOOK_ALIKES = [LATIN, os.fsdecode(b"caf\xe8"), "caf\\xe9", "caf\uefe9", "caf\ufffd", "é" * 100 + "a", "é" * 100 + "b"]
PER_JOB = {"per": "job", "channel": "jobs"}


@pytest.mark.parametrize("job", [LATIN, "é" * 100], ids=["Latin-1", "long"])
def test_a_job_gets_its_share_from_a_controller(box, job):
    policies = policy_file(box, {"name": "all", "match": {"job": "*"}, "per": "job"}, capacity="200MiB/s")
    Place(box).start_daemon().start_controller(policies).await_overlay()
    # A job that the controller cannot name is left with about a twentieth of the capacity, or less.
    assert box.run(weir_run(["--job", job], write_file("out", 100 * MIB))).seconds < 6


@pytest.mark.parametrize("execution", ["inline", "queued"])
def test_names_that_look_alike_stay_apart_everywhere(box, execution):
    daemon = WatchedDaemon(box)
    box.mount(classifier(PER_JOB), bucket(), execution=execution)
    for size, job in enumerate(LOOK_ALIKES, 1):
        box.run(weir_run(["--job", job], write_file("out", size)))
    control = Control(box)
    written = {name: channel["write_bytes"] for name, channel in control.channels().items() if channel["write_bytes"]}
    assert sorted(written.values()) == list(range(1, len(LOOK_ALIKES) + 1))
    for name, size in written.items():
        assert control.on_stack("get_queue_stats", queue=name.encode().decode())["write_bytes"] == size
    assert control.on_stack("get_queue_stats", queue=f"jobs/{LATIN}")["write_bytes"] == 1
    series = [line.rpartition(" ")[0] for line in daemon.metrics().splitlines() if not line.startswith("#")]
    assert len(series) == len(set(series))
    assert "jobs/caf\\xe9" in box.run("weir stats").stdout


def test_a_path_and_a_rule_survive_a_restart_and_a_stack_file(box):
    daemon = WatchedDaemon(box)
    (box.work / LATIN).mkdir()
    name = f"fs::{box.work}/{LATIN}"
    modules = [classifier({"match": {"job": LATIN}, "channel": "it"}), {"type": "passthrough"}]
    Control(box).call("mount", stack={"mount": name, "modules": modules})
    daemon.kill()
    daemon.start()
    assert list(states(box)) == [f"fs::{box.work}/caf\uefe9"]
    (box.root / "shown.yaml").write_text(box.run(["weir", "show", name]).stdout)
    box.run(["weir", "unmount", name])
    box.run(["weir", "mount", box.root / "shown.yaml"])
    box.run(weir_run(["--job", LATIN], write_file(f"{LATIN}/out", 5)))
    channels = json.loads(box.run("weir stats --json").stdout)["stacks"][0]["channels"]
    assert {channel["name"]: channel["write_bytes"] for channel in channels} == {"default": 0, "it": 5}
