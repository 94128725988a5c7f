"""A policy's `latency`, `capacity: auto` and `met`, with real programs on a share that serves in order."""

import urllib.request

import pytest

from harness.bypass import require_filter
from harness.commands import python, read_file, weir_run
from harness.controller import Place, free_port, policy_file
from harness.devices import slow_share
from harness.modules import bucket, classifier
from harness.timing import wait_until
from harness.units import MIB

SPEED = 8 * MIB
DB = {"name": "db", "match": {"job": "db"}}
BULK = {"name": "bulk", "match": {"job": "bulk"}}


@pytest.fixture
def share(box):
    with slow_share(box, SPEED) as mounted:
        yield mounted
        # A process cannot end while its call hangs.
        mounted.set_speed(SPEED)
        box.kill_processes()


def start_reader(box, share, job, name):
    return box.start(weir_run(f"--job {job}", [*read_file(share.endless_file(name), "128K").split(), "iflag=direct"]))


def start_small_reads(box, share, options=""):
    return box.start(
        weir_run(
            f"--job db {options}",
            python(f"""
        import mmap, os, random, time
        file = os.open("{share.endless_file("table")}", os.O_RDONLY | os.O_DIRECT)
        page = mmap.mmap(-1, 4096)
        while True:
            os.preadv(file, [page], random.randrange(1 << 20) * 4096)
            time.sleep(0.005)
    """),
        )
    )


def is_slowed_to(controller, most):
    return (controller.allocated("bulk") or float("inf")) <= most


def test_a_latency_slows_the_others_and_a_looser_one_lets_them_go(box, share):
    Place(box).start_daemon()
    controller = Place(box).start_controller(policy_file(box, DB | {"latency": "30ms"}, BULK, floor="256K"))
    for number in range(4):
        start_reader(box, share, "bulk", f"file{number}")
    wait_until(lambda: controller.policy("bulk")["matched"], "the readers run")
    assert controller.allocated("bulk") is None
    start_small_reads(box, share)
    wait_until(lambda: is_slowed_to(controller, SPEED), "the readers are held under the share's speed")
    policy_file(box, DB | {"latency": "20s"}, BULK, floor="256K")
    box.run("weir reload")
    wait_until(lambda: not is_slowed_to(controller, SPEED), "the readers are let go")
    wait_until(lambda: controller.policy("db")["met"], "it is met")


@pytest.mark.parametrize("door", ["preload", "seccomp"])
def test_a_latency_that_cannot_be_held_leaves_the_others_their_minimums_and_says_so(box, share, door):
    if door == "seccomp":
        require_filter(box)
    Place(box).start_daemon()
    port = free_port()
    # No round trip is this quick, so the call itself must have been timed.
    policies = policy_file(box, DB | {"latency": "200us"}, BULK | {"min": "1M"}, capacity="8M", floor="64K")
    controller = Place(box).start_controller(policies, f"--metrics {port}")
    start_reader(box, share, "bulk", "file")
    start_small_reads(box, share, f"--intercept {door}")
    wait_until(lambda: "at their minimums" in controller.policy("db").get("reason", ""), "nobody is left to slow")
    assert controller.policy("db")["latency"]["p99_seconds"] > 4096 / SPEED
    wait_until(lambda: MIB <= controller.allocated("bulk") < 1.2 * MIB, "the reader has its minimum")
    assert "db is not met: its p99 is" in box.run("weir status").stdout
    metrics = urllib.request.urlopen(f"http://127.0.0.1:{port}/metrics", timeout=10).read().decode()
    assert 'weir_policy_latency_seconds{policy="db"}' in metrics
    assert 'weir_policy_met{policy="db"} 0' in metrics


@pytest.mark.parametrize("capacity", ["auto", "80M"])
def test_a_minimum_is_kept_out_of_what_the_storage_delivers(box, share, capacity):
    Place(box).start_daemon()
    controller = Place(box).start_controller(policy_file(box, DB | {"min": "3M"}, BULK, capacity=capacity))
    for number in range(6):
        start_reader(box, share, "bulk", f"file{number}")
    start_reader(box, share, "db", "table")
    wait_until(lambda: controller.status()["shares"][0].get("delivered", 2 * SPEED) < 1.2 * SPEED, "it is noticed")
    assert "the storage delivers about" in box.run("weir status").stdout
    # The share's own queue would give it a seventh.
    wait_until(lambda: controller.policy("db")["meters"]["rate"]["used"] > 3 * MIB, "it has its minimum")


def test_a_tenant_that_waits_on_the_storage_below_its_minimum_is_not_met_and_a_light_one_is(box, share):
    Place(box).start_daemon()
    controller = Place(box).start_controller(policy_file(box, DB | {"min": "2G"}, capacity="4G"))
    reader = start_reader(box, share, "db", "table")
    wait_until(lambda: "waits on the storage" in controller.policy("db").get("reason", ""), "it is not met")
    assert "of its minimum of 2.0 GiB/s, and waits on the storage" in box.run("weir status").stdout
    reader.kill_group()
    box.file("small", 1)
    box.start(weir_run("--job db", python("import time\nwhile True: open('small').read(); time.sleep(0.02)")))
    wait_until(lambda: controller.policy("db")["met"], "it is met")


@pytest.mark.parametrize("scheduler", [[], [{"type": "priority"}]], ids=["inline", "queued"])
def test_no_busy_policy_is_met_while_the_storage_hangs(box, share, scheduler):
    node = Place(box).start_daemon(modules=[classifier(), bucket(), *scheduler])
    idle = {"name": "idle", "match": {"job": "idle"}, "min": "64K"}
    policies = policy_file(box, DB | {"latency": "500ms"}, BULK | {"min": "64K"}, idle, capacity="4M")
    controller = Place(box).start_controller(policies)
    node.await_overlay()
    box.file("small", 1)
    box.start(weir_run("--job idle", python("import time; open('small').read(); time.sleep(100)")))
    start_reader(box, share, "bulk", "file")
    start_small_reads(box, share)

    def reasons():
        return [policy.get("reason", "") for policy in controller.status()["policies"] if policy["matched"]]

    wait_until(lambda: len(reasons()) == 3, "all have matched")
    wait_until(lambda: not any(reasons()), "all are met")
    share.set_speed(0)
    wait_until(lambda: ["has hung" in reason for reason in reasons()] == [True, True, False], "the stall is seen")
    share.set_speed(SPEED)
    wait_until(lambda: not any("has hung" in reason for reason in reasons()), "the stall has ended")


@pytest.mark.parametrize("scheduler", [[], [{"type": "priority"}]], ids=["inline", "queued"])
@pytest.mark.parametrize("door", ["preload", "seccomp"])
def test_whoever_has_no_latency_has_its_write_back_paced(box, scheduler, door):
    box.require("strace")
    if door == "seccomp":
        require_filter(box)
    node = Place(box).start_daemon(modules=[classifier(), bucket(), *scheduler])
    Place(box).start_controller(policy_file(box, DB | {"latency": "1s"}, BULK))
    node.await_overlay()

    def write_backs(job):
        write = weir_run(f"--job {job} --intercept {door}", "dd if=/dev/zero of=out bs=256K count=32")
        return box.run(["strace", "-f", "-e", "trace=sync_file_range", *write]).stderr.count("sync_file_range(")

    assert write_backs("bulk") >= 7
    assert write_backs("db") == 0
