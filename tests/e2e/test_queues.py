"""A daemon and its clients' queues, when clients die, misbehave or are too many."""

import json
import os
import random
import signal
from pathlib import Path

import pytest

from harness.blocks import NAME, RAM, block_stack, mount_blocks, native, queue_files
from harness.commands import NOBODY, as_user
from harness.timing import wait_until

SLOW_DISK = {"type": "sim_disk", "size": "16MiB", "latency": "1ms"}
FUTEX_WAITV = 449


def start_stream(box):
    client = box.start(native(box, "stream"))
    assert client.hear() == "ready"
    return client


def await_traffic(box):
    before = box.daemon_stats().total("read_ops")
    wait_until(lambda: box.daemon_stats().total("read_ops") > before + 10, "requests flow")


def threads_of(process):
    return [(task / "comm").read_text().strip() for task in Path(f"/proc/{process.pid}/task").iterdir()]


def test_workers_exist_only_while_a_queued_stack_is_mounted(box):
    daemon = box.start_daemon("weir daemon --workers 3")
    box.mount()
    assert "weir-worker" not in threads_of(daemon)
    mount_blocks(box, RAM)
    wait_until(lambda: threads_of(daemon).count("weir-worker") == 3, "the workers run")
    box.run(["weir", "unmount", NAME])
    assert "weir-worker" not in threads_of(daemon)


def test_stats_shows_each_workers_queues_and_pinning_holds(box):
    cpu = min(os.sched_getaffinity(0))
    daemon = box.start_daemon(f"weir daemon --workers 2 --policy round_robin --pin {cpu}")
    mount_blocks(box, SLOW_DISK)
    clients = [start_stream(box) for _ in range(2)]
    await_traffic(box)
    workers = box.daemon_stats().document["workers"]
    assert [[queue["pid"] for queue in worker["queues"]] for worker in workers] == [[each.pid] for each in clients]
    assert f"native[{clients[0].pid}]" in box.run("weir stats").stdout
    tasks = [task for task in Path(f"/proc/{daemon.pid}/task").iterdir() if "worker" in (task / "comm").read_text()]
    assert [os.sched_getaffinity(int(task.name)) for task in tasks] == [{cpu}, {cpu}]


def test_a_killed_client_leaves_nothing_and_a_stopped_one_goes_on(box, daemon):
    mount_blocks(box, {"type": "priority", "depth": 1}, SLOW_DISK)
    killed, stopped = start_stream(box), start_stream(box)
    await_traffic(box)
    killed.kill()
    stopped.send_signal(signal.SIGSTOP)
    assert box.run(native(box, "read")).stdout == "4096\n"
    wait_until(lambda: len(queue_files(box)) == 2, "only the stopped client has a queue")
    stopped.send_signal(signal.SIGCONT)
    stopped.finish(stdin="\n")
    wait_until(lambda: not queue_files(box), "no queue is left")
    wait_until(lambda: "queue-" not in Path(f"/proc/{daemon.pid}/maps").read_text(), "no queue is mapped")


@pytest.mark.parametrize("damage", ["garbage", "truncation"])
def test_a_damaged_segment_harms_only_its_own_client(box, daemon, damage):
    mount_blocks(box, {"type": "wfq"}, RAM)
    honest = start_stream(box)
    others = set(queue_files(box))
    victim = start_stream(box)
    (segment,) = (path for path in set(queue_files(box)) - others if path.suffix == ".rings")
    with segment.open("r+b", buffering=0) as file:
        for seed in range(200 if damage == "garbage" else 0):
            os.pwrite(file.fileno(), random.Random(seed).randbytes(4096), 0)
        if damage == "truncation":
            file.truncate(0)
    await_traffic(box)
    victim.kill()
    wait_until(lambda: not segment.exists(), "the damaged queue is gone")
    honest.finish(stdin="\n")
    assert daemon.poll() is None


@pytest.mark.parametrize("command", ["weir daemon", f"filtered {FUTEX_WAITV} weir daemon"], ids=["waitv", "no_waitv"])
def test_256_clients_all_make_progress(box, command):
    box.start_daemon(command)
    mount_blocks(box, {"type": "priority"}, RAM)
    assert box.run(native(box, "crowd")).stdout.split() == ["4096", "256"]


@pytest.mark.parametrize(
    ("limit", "reason"),
    [("--max-queues 5", "at most 5 queues"), ("--max-memory 8MiB", "at most 8MiB of queue memory")],
)
def test_past_a_limit_a_client_is_refused_with_the_reason_until_there_is_room(box, limit, reason):
    box.start_daemon(f"weir daemon {limit}")
    mount_blocks(box, RAM)
    assert reason in box.run(native(box, "open_many"), status=1).stderr
    assert box.run(native(box, "read")).stdout == "4096\n"


def test_past_the_limit_on_clients_one_is_refused_with_the_reason(box):
    box.start_daemon("weir daemon --max-clients 1")
    mount_blocks(box, SLOW_DISK)
    start_stream(box)
    assert "at most 1 clients" in box.run(native(box, "overfill"), status=1).stderr


def test_another_user_reaches_only_the_stacks_that_allow_it_and_changes_none(box, daemon):
    mount_blocks(box, RAM)
    assert "permission denied" in box.run(as_user(NOBODY, native(box, "read")), status=1).stderr
    stolen = block_stack(box, {"type": "posix", "device": str(box.work / "new"), "size": "1MiB"}, mount="blk::/mine")
    box.run(as_user(NOBODY, ["weir", "mount", stolen]), status=1)
    box.run(as_user(NOBODY, ["weir", "unmount", NAME]), status=1)
    assert not (box.work / "new").exists()

    mount_blocks(box, RAM, mount="blk::/shared", allow={"user": str(NOBODY)})
    client = box.start(as_user(NOBODY, native(box, "read_twice", "blk::/shared")))
    assert [client.hear(), client.hear()] == ["4096", "ready"]
    for path in [*box.weir_dir.glob("stack-*"), *queue_files(box)]:
        box.run(as_user(NOBODY, ["test", "!", "-w", path]))


def test_requests_survive_changes_of_their_stack(box, daemon):
    mount_blocks(box, SLOW_DISK)
    client = start_stream(box)
    fronts = [[{"type": "priority", "depth": 1}], [{"type": "split", "size": 1024}, {"type": "wfq"}], []]
    for front in fronts * 3:
        text = block_stack(box, *front, SLOW_DISK).read_text()
        box.run(["weir", "rpc", "apply", json.dumps({"text": text})])
    sent = int(client.finish(stdin="\n").stdout)
    stats = box.daemon_stats()
    assert stats.total("read_ops") + stats.total("write_ops") == sent


def test_a_client_learns_that_its_stack_was_unmounted(box, daemon):
    mount_blocks(box, SLOW_DISK)
    client = start_stream(box)
    box.run(["weir", "unmount", "--force", NAME])
    complaint = client.finish(status=1).stderr
    assert "ESHUTDOWN" in complaint or "no longer mounted" in complaint
    assert not queue_files(box)


def test_a_client_waits_for_a_dead_daemon_as_long_as_it_was_told(box, daemon):
    mount_blocks(box, RAM)
    client = box.start(native(box, "read_twice"), env={"WEIR_TIMEOUT": "1s"})
    assert [client.hear(), client.hear()] == ["4096", "ready"]
    daemon.kill_group()
    assert client.finish(stdin="\n").stdout == "ETIMEDOUT\n"
