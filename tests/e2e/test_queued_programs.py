"""Unmodified programs under queued stacks that end in passthrough."""

import signal

import pytest

from harness.bypass import require_filter
from harness.commands import python, read_file, shell, weir_run
from harness.modules import bucket, classifier, rule
from harness.timing import wait_until

ONE_AT_A_TIME = {"type": "priority", "depth": 1}
ENDLESS_READER = python("""
    import os
    file = os.open("data", os.O_RDONLY)
    while True:
        os.pread(file, 4096, 0)
""")


def delay(time):
    return {"type": "fault", "delay": time, "op": "read"}


@pytest.fixture(autouse=True)
def _data(box):
    box.file("data", 3 << 20)


@pytest.fixture
def patient_daemon(box):
    """No grant expires, so a program that waits for its own place hangs."""
    return box.start_daemon("weir daemon --grant-deadline 1h")


def test_depth_governs_a_tree_of_real_programs_and_counts_exactly(box):
    script = "cp data copy && cat data copy | sha256sum >/dev/null && tar cf - data | cat >/dev/null"
    outcome = box.govern(shell(script), limits="--depth 1")
    assert (outcome.stats.moved, outcome.stderr) == ((4 * (3 << 20), 3 << 20), "")
    assert (box.work / "copy").read_bytes() == (box.work / "data").read_bytes()


def test_a_depth_must_be_a_number(box):
    assert "--depth" in box.run(weir_run("--depth 0", "true"), status=125).stderr


def test_a_limit_beside_a_depth_holds_and_charges_only_what_moves(box):
    box.file("small", 10)
    outcome = box.govern(shell("dd if=small of=/dev/null bs=1G; dd if=data of=/dev/null bs=3M"), "--depth 2 --limit 6M")
    assert outcome.stats.total("read_bytes") == 10 + (3 << 20)
    assert outcome.seconds > 0.4


def test_calls_wait_for_each_other_at_a_depth_of_one(box):
    readers = shell("for n in 1 2 3 4; do head -c 1 data & done; wait")
    assert box.through([ONE_AT_A_TIME, delay("100ms")], readers).seconds > 0.4


def test_a_copy_and_a_signal_handler_do_not_wait_for_their_own_place(box, patient_daemon):
    box.mount(ONE_AT_A_TIME)
    box.run(weir_run("", "cp data copy"))
    reads = int(box.run(weir_run("", "interrupted")).stdout)
    assert box.daemon_stats().total("read_bytes") == (3 << 20) + reads


def test_threads_and_forks_each_get_a_queue(box):
    program = python("""
        import os, threading
        file = os.open("data", os.O_RDONLY)
        os.pread(file, 1, 0)
        child = os.fork()
        threads = [threading.Thread(target=lambda: [os.pread(file, 10, 0) for _ in range(100)]) for _ in range(8)]
        [thread.start() for thread in threads]
        [thread.join() for thread in threads]
        if child:
            assert os.wait()[1] == 0
    """)
    assert box.through([ONE_AT_A_TIME], program).stats.total("read_bytes") == 1 + 2 * 8 * 100 * 10


def reads_by_job(box, scheduler, jobs):
    """Counted from when all are reading."""
    box.mount(classifier(*(rule(job, job=job) for job in set(jobs))), scheduler, delay("2ms"))
    for job in jobs:
        box.start(weir_run(["--job", job], ENDLESS_READER))

    def queues():
        return [queue for worker in box.daemon_stats().document["workers"] for queue in worker["queues"]]

    wait_until(lambda: len(queues()) == len(jobs), "all are reading")
    before = box.daemon_stats().by_channel("read_ops")
    wait_until(lambda: box.daemon_stats().total("read_ops") > sum(before.values()) + 300, "they have read")
    after = box.daemon_stats().by_channel("read_ops")
    return {job: after.get(job, 0) - before.get(job, 0) for job in jobs}


def test_programs_get_their_weights(box, daemon):
    scheduler = {"type": "wfq", "depth": 1, "anticipation": "200ms", "channels": {"a": {"weight": 3}}}
    reads = reads_by_job(box, scheduler, ["a", "b"])
    assert 2.3 < reads["a"] / reads["b"] < 3.9


def test_programs_get_their_priorities(box, daemon):
    reads = reads_by_job(box, ONE_AT_A_TIME | {"channels": {"a": {"priority": "high"}}}, ["a", "a", "a", "b"])
    assert reads["a"] > 8 * reads["b"] > 0


@pytest.mark.parametrize("how", [signal.SIGSTOP, signal.SIGKILL])
def test_a_program_that_stops_or_dies_with_the_only_place_stalls_nobody_for_good(box, how):
    box.start_daemon("weir daemon --grant-deadline " + ("50ms" if how == signal.SIGSTOP else "1h"))
    box.mount(ONE_AT_A_TIME, delay("20ms"))
    holder = box.start(weir_run("", ENDLESS_READER))
    wait_until(lambda: box.daemon_stats().total("read_ops") > 0, "it is reading")
    holder.send_signal(how)
    assert len(box.run(weir_run("", "head -c 5 data")).stdout) > 0


def test_an_injected_error_is_the_programs_errno(box):
    fault = {"type": "fault", "error": "ENOSPC", "op": "write"}
    assert "No space left on device" in box.through([fault], "dd if=data of=copy", status=1).stderr
    assert (box.work / "copy").stat().st_size == 0


def test_a_program_goes_on_with_a_warning_when_the_daemon_stays_dead(box, daemon):
    box.mount(ONE_AT_A_TIME, bucket(read="paused"))
    reader = box.start(weir_run("", read_file("data")), env={"WEIR_TIMEOUT": "500ms"})
    wait_until(lambda: box.daemon_stats().total("meta_ops") > 0, "it has opened the file")
    daemon.kill_group()
    assert len(reader.finish().warnings) == 1


def test_a_filtered_program_waits_for_a_dead_daemon_no_longer_than_its_timeout(box, daemon):
    require_filter(box)
    box.mount(ONE_AT_A_TIME, bucket(read="paused"))
    reader = box.start(weir_run("--intercept seccomp", read_file("data")), env={"WEIR_TIMEOUT": "500ms"})
    wait_until(lambda: box.daemon_stats().total("meta_ops") > 0, "it has opened the file")
    daemon.kill_group()
    # Less than the default timeout.
    reader.wait(9)
    assert len(reader.finish().warnings) == 1


def test_a_filtered_program_that_has_no_queue_yet_waits_for_the_daemon_to_come_back(box, daemon):
    require_filter(box)
    box.mount(ONE_AT_A_TIME)
    script = shell(f"echo ready; read line; exec {read_file('data')}")
    reader = box.start(weir_run("--intercept seccomp", script), env={"WEIR_TIMEOUT": "1m"})
    assert reader.hear() == "ready"
    daemon.kill_group()
    reader.say("go")
    assert reader.outlasts(0.3)
    box.start_daemon()
    assert reader.finish().warnings == []
    assert box.daemon_stats().total("read_ops") > 0


@pytest.mark.parametrize("way", ["preload", "seccomp"])
def test_a_bad_timeout_is_named(box, way):
    require_filter(box)
    outcome = box.run(weir_run(f"--depth 1 --intercept {way}", read_file("data")), env={"WEIR_TIMEOUT": "soon"})
    assert ["WEIR_TIMEOUT is ignored" in warning for warning in outcome.warnings] == [True]


def test_unmounting_lets_a_waiting_program_go_on(box, daemon):
    box.mount(bucket(read="paused"), ONE_AT_A_TIME)
    reader = box.start(weir_run("", read_file("data")))
    wait_until(lambda: box.daemon_stats().total("meta_ops") > 0, "it has opened the file")
    box.run(["weir", "unmount", box.mount_name])
    assert reader.finish().stderr == ""
