"""What is left when a controller or a daemon goes: the stack's own file, the counters, and a node that dials again."""

import json
import re
import signal
import socket
import time
import urllib.request
from contextlib import ExitStack
from itertools import pairwise

import pytest

from harness.commands import read_file, shell, weir_run
from harness.control import Control
from harness.controller import Place, free_port, policy_file
from harness.doors import Stack, every_door
from harness.modules import bucket, classifier, rule
from harness.timing import AT_ONCE, least_seconds, wait_until
from harness.units import KIB, MIB

JOBS = {"name": "jobs", "match": {"job": "*"}, "per": "job"}


def set_overlay(control, lease, rate):
    rules, channels = [{"channel": "all"}], {"all": {"rate": rate}}
    control.on_stack("set_overlay", owner="test", term=1, lease=lease, rules=rules, limits={}, channels=channels)


@pytest.fixture
def stack(box, daemon, door):
    with ExitStack() as cleanup:
        yield Stack(box, door, daemon, cleanup)


@every_door(kinds=["inline"])
@pytest.mark.parametrize("end", [signal.SIGKILL, signal.SIGSTOP], ids=["killed", "stopped"])
def test_a_paused_call_goes_on_under_the_files_rules_without_the_daemon(stack, end):
    stack.mount(classifier(rule("writes", op="write")))
    stack.limit(**{"channels.writes.rate": "1M"})
    caller = stack.caller("open data rwc")
    set_overlay(stack.control, "1m", "paused")
    caller.send("write 1")
    wait_until(lambda: stack.waited() > 0, "the call waits")
    set_overlay(stack.control, "300ms", "paused")
    stack.daemon.send_signal(end)
    assert caller.results() == [1]
    started = time.monotonic()
    assert caller.call(f"write {256 * KIB}", "write 1") == [256 * KIB, 1]
    assert time.monotonic() - started > 0.15

    if end == signal.SIGKILL:
        stack.restart_daemon()
    else:
        stack.daemon.send_signal(signal.SIGCONT)
    assert stack.counters("write_bytes")["writes"] == 256 * KIB + 2
    set_overlay(stack.control, "1m", "unlimited")
    with stack.counting("write_bytes") as added:
        assert caller.call("write 7") == [7]
    assert added == {"all": 7}


def test_a_program_that_starts_after_the_daemons_death_has_the_files_limit(box, daemon):
    box.mount(classifier(), bucket(rate="1M"))
    box.file("data", 512 * KIB)
    parent = box.start(weir_run("", shell(f"echo ready; read _; {read_file('data')}")))
    assert parent.hear() == "ready"
    set_overlay(Control(box), "300ms", "unlimited")
    daemon.kill_group()
    time.sleep(0.3)
    started = time.monotonic()
    parent.finish(stdin="\n")
    assert time.monotonic() - started > least_seconds(0.45, 1)


def test_a_job_that_waits_for_its_turn_goes_on_when_the_daemon_dies(box):
    node = Place(box).start_daemon()
    file = policy_file(box, JOBS, capacity="10K", algorithm="io_sets")
    file.write_text(json.dumps(json.loads(file.read_text()) | {"lease": "500ms"}))
    Place(box).start_controller(file)
    node.await_overlay()
    box.file("data", 4 * MIB)
    readers = [box.start(weir_run(f"--job {job} --period 100s", read_file("data"))) for job in "ab"]
    control = Control(box)
    wait_until(lambda: {"jobs/a", "jobs/b"} <= set(control.channels()), "both jobs have begun")
    node.process.kill_group()
    for reader in readers:
        assert reader.finish().seconds < AT_ONCE


def test_many_new_jobs_in_one_interval_stay_within_their_policys_limit(box):
    node = Place(box).start_daemon()
    box.file("data", 32 * KIB)
    count = 64
    # One program at a time would stay within the limit anyway.
    script = f"echo ready; read _; for job in $(seq {count}); do WEIR_JOB=$job {read_file('data')} & done; wait"
    jobs = box.start(weir_run("", shell(script)))
    assert jobs.hear() == "ready"
    file = policy_file(box, JOBS | {"limit": "2M"}, interval="1s")
    file.write_text(json.dumps(json.loads(file.read_text()) | {"lease": "10s"}))
    Place(box).start_controller(file)
    node.await_overlay()
    started = time.monotonic()
    jobs.finish(stdin="\n")
    assert time.monotonic() - started > least_seconds(count * 32 * KIB, 2 * MIB)
    assert box.daemon_stats().by_channel("read_bytes") == {f"jobs/{job + 1}": 32 * KIB for job in range(count)}


def test_a_jobs_totals_outlast_its_controller_and_the_daemon_until_its_policy_goes(box):
    port = free_port()
    node = Place(box).start_daemon(f"--metrics {port}")
    box.file("data", 1000)

    def read_under(*policies):
        controller = Place(box).start_controller(policy_file(box, *policies))
        node.await_overlay()
        box.run(weir_run("--job a", read_file("data")))
        controller.process.terminate()
        wait_until(lambda: "overlay" not in node.stage(), "the overlay has ended")
        controller.process.finish(None)
        return box.daemon_stats().by_channel("read_bytes")

    assert read_under(JOBS) == {"jobs/a": 1000}
    with urllib.request.urlopen(f"http://127.0.0.1:{port}/metrics", timeout=AT_ONCE) as metrics:
        assert re.search(r'channel="jobs/a".*} 1000\n', metrics.read().decode())
    node.process.kill_group()
    box.start_daemon()
    assert read_under(JOBS) == {"jobs/a": 2000}
    assert read_under({"name": "other"}) == {"default": 2000, "other": 1000}
    assert set(Control(box).channels()) == {"default", "other"}


def test_a_node_that_is_turned_away_dials_ever_more_slowly(box):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.settimeout(AT_ONCE)
        box.start(f"weir daemon --controller 127.0.0.1:{listener.getsockname()[1]}", stdout=None, stderr=None)
        dials = []
        # A node that did not back off would dial every 200 ms.
        while not any(later - earlier > 0.4 for earlier, later in pairwise(dials)):
            assert len(dials) < 10
            listener.accept()[0].close()
            dials.append(time.monotonic())
