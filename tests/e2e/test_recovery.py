"""A daemon that is killed, and the one that follows it."""

import json
import random
import time

import pytest

from harness.commands import NOBODY, as_user, weir_run, write_file
from harness.control import Control, restart, start_writer, stop_writer
from harness.modules import bucket, classifier, rule
from harness.timing import wait_until
from harness.units import MIB


def stack_files(box):
    return sorted(path.suffix for path in box.weir_dir.iterdir() if path.name.startswith(("stack-", "queue-")))


@pytest.mark.parametrize("execution", ["inline", "queued"])
def test_a_restart_keeps_stacks_rules_counters_and_waiting_programs(box, daemon, execution):
    box.mount(classifier(), bucket(), execution=execution)
    control = Control(box)
    control.on_stack("create_queue_rule", match={"job": "etl"}, queue="etl")
    box.run(weir_run("--job etl", write_file("out", MIB)))
    control.on_stack("configure_queue_service", queue="etl", write="paused")
    before = control.on_stack("show")
    waiting = box.start(weir_run("--job etl", write_file("out", MIB)))
    wait_until(lambda: (box.work / "out").stat().st_size == 0, "it has opened its file")

    restart(box, daemon)
    control = Control(box)
    assert control.on_stack("show") == before
    assert waiting.outlasts(0.2)
    control.on_stack("configure_queue_service", queue="etl", write="unlimited")
    waiting.finish()
    assert box.daemon_stats().by_channel("write_bytes") == {"etl": 2 * MIB}


def test_a_restart_keeps_leases_and_terms_but_not_the_overlay(box, daemon):
    box.mount(classifier(), bucket())
    control = Control(box)
    control.on_stack("create_queue_rule", match={"job": "a"}, queue="brief", lease="500ms")
    control.on_stack("set_overlay", owner="c", term=5, lease="1h", limits={"rate": "paused"})
    restart(box, daemon)
    control = Control(box)
    box.run(weir_run("", write_file("out", MIB)))
    assert control.call("stage_info")["stacks"][0]["term"] == 5
    wait_until(lambda: "brief" not in control.channels(), "the lease ends")


def test_a_program_that_drops_its_rights_after_a_restart_is_still_governed(box, daemon):
    box.mount(bucket())
    box.work.chmod(0o777)
    later = ["sh", "-c", 'echo ready; read _; exec "$@"', "sh", *as_user(NOBODY, write_file("out", MIB))]
    program = box.start(weir_run("", later))
    assert program.hear() == "ready"
    restart(box, daemon)
    control = Control(box)
    assert program.finish(stdin="\n").warnings == []
    assert control.total("write_bytes") == MIB


@pytest.mark.parametrize("execution", ["inline", "queued"])
def test_a_hundred_kills_in_the_middle_of_changes_fail_no_call_and_leak_nothing(box, daemon, execution):
    box.mount(classifier(rule("a", path="a")), bucket(id="limit", rate="10G"), execution=execution)
    writers = [start_writer(box, name) for name in "ab"]
    chance = random.Random(1)
    swaps = b"".join(
        json.dumps(
            {"jsonrpc": "2.0", "method": "swap", "params": {"stack": box.mount_name, "module": "limit", "type": type}}
        ).encode()
        + b"\n"
        for type in ["noop", "token_bucket"] * 50
    )
    for kill in range(100):
        # Every fourth daemon is killed while it is still starting.
        if kill % 4:
            control = Control(box)
            control.call("version")
            control.socket.sendall(swaps)
        time.sleep(chance.uniform(0, 0.015))
        daemon = restart(box, daemon)

    control = Control(box)
    calls = sum(map(stop_writer, writers))
    counted = control.total("write_ops")
    # A worker may die between counting a call and noting that it has.
    assert counted == calls if execution == "inline" else abs(counted - calls) <= 200
    wait_until(lambda: stack_files(box) == [".journal", ".shape", ".state"], "only the stack's own files are left")
    daemon.terminate()
    daemon.wait(15)
    assert [path.name for path in box.weir_dir.iterdir()] == ["namespace"]


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda text: text[: len(text) // 2], "it is damaged"),
        (lambda text: text.replace('"end":[', '"end":[64,'), "it is damaged"),
        (lambda text: text.replace('"journal_version":1', '"journal_version":2'), "another version"),
        (lambda text: text.replace('"boot":"', '"boot":"earlier '), "is listening"),
    ],
)
def test_a_journal_that_cannot_be_used_costs_only_its_stack(box, daemon, capfd, damage, message):
    box.mount(bucket(write="paused"))
    (journal,) = box.weir_dir.glob("stack-*.journal")
    box.mount(bucket(), mount="fs::/elsewhere")
    waiting = box.start(weir_run("", write_file("out", MIB)))
    wait_until((box.work / "out").exists, "it has opened its file")
    journal.write_text(damage(journal.read_text()))
    restart(box, daemon)
    assert [stack["mount"] for stack in Control(box).call("list")["stacks"]] == ["fs::/elsewhere"]
    waiting.finish()
    assert message in capfd.readouterr().err
    assert stack_files(box) == [".journal", ".shape", ".state"]


def test_the_configuration_folder_is_mounted_at_a_fresh_start_only(box, capfd):
    (box.root / "stacks.d").mkdir()
    box.stack(bucket(rate="fast"), name="stacks.d/bad.yaml", mount="fs::/bad")
    box.stack(bucket(), name="stacks.d/good.yaml")
    command = f"weir daemon --config {box.root}/stacks.d"
    daemon = box.start_daemon(command)
    assert box.daemon_stats().mounts == [box.mount_name]
    assert "bad.yaml:1:" in capfd.readouterr().err

    box.run(["weir", "unmount", box.mount_name])
    daemon = restart(box, daemon, command)
    assert Control(box).call("list")["stacks"] == []
    daemon.terminate()
    daemon.wait(15)
    box.start_daemon(command)
    assert box.daemon_stats().mounts == [box.mount_name]
