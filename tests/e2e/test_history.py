"""`weir stats --since`: who used a daemon's stacks, how much, and when."""

import contextlib
import json
import os
import pwd
import re
import time
from datetime import datetime, timedelta, timezone
from pathlib import Path

import pytest

from harness.blocks import library_directory
from harness.commands import NOBODY, as_user, python, read_file, shell, weir_run, write_file
from harness.control import Control, restart
from harness.modules import bucket, classifier, rule
from harness.stores import KEYS, key_stack
from harness.timing import wait_until
from harness.units import KIB, MIB

USER = pwd.getpwuid(os.geteuid()).pw_name
# It has a large lease left each time that it waits for a line.
BURSTS = """
    import os, sys
    file = os.open("data", os.O_RDWR | os.O_CREAT)
    os.write(file, bytes(512))
    print("ready")
    for line in sys.stdin:
        for _ in range(int(line)):
            assert len(os.pread(file, 512, 0)) == 512
        print("done")
"""


def history(box, options="--since 10m"):
    return json.loads(box.run(f"weir stats --json {options}").stdout)


def callers(window):
    return [
        caller | {"channel": channel["name"]}
        for stack in window["stacks"]
        for channel in stack["channels"]
        for caller in channel["callers"]
    ]


def amounts(window, counter, *keys):
    found = {}
    for caller in callers(window):
        key = tuple(caller.get(key) for key in keys)
        found[key] = found.get(key, 0) + caller[counter]
    return {key if len(keys) > 1 else key[0]: amount for key, amount in found.items() if amount}


def await_sleep(daemon, earlier=(), count=1):
    """Without a call, which would wake it. Each sleep has new threads that wait for traffic, and they are returned."""
    waiters = set()

    def is_asleep():
        waiters.clear()
        with contextlib.suppress(OSError):
            threads = Path(f"/proc/{daemon.pid}/task").iterdir()
            waiters.update(thread for thread in threads if (thread / "comm").read_text() == "weir-history\n")
        return len(waiters.difference(earlier)) == count

    wait_until(is_asleep, "the daemon sleeps")
    return waiters


def burst(process, calls):
    """Returns the times between which it happened."""
    began = time.time()
    process.say(calls)
    assert process.hear() == "done"
    return began, time.time()


@pytest.mark.parametrize(("execution", "door"), [("inline", "preload"), ("queued", "preload"), ("inline", "seccomp")])
def test_each_user_job_and_program_has_exactly_what_it_moved(box, daemon, execution, door):
    box.mount(classifier(rule("bulk", job="backup")), bucket(), execution=execution)
    box.file("data", 3 * MIB)
    both = shell(f"{write_file('a', 5 * MIB)} & {read_file('data')} & head -c {MIB} data | wc -c; wait")
    box.run(weir_run(f"--intercept {door} --job backup", both))
    box.run(weir_run(f"--intercept {door}", write_file("b", 2 * MIB)))
    window = history(box)
    assert amounts(window, "write_bytes", "channel", "user", "job", "program") == {
        ("bulk", USER, "backup", "dd"): 5 * MIB,
        ("default", USER, None, "dd"): 2 * MIB,
    }
    assert amounts(window, "read_bytes", "program") == {"dd": 3 * MIB, "head": MIB}
    for counter in "read_ops", "write_ops", "meta_ops":
        assert amounts(window, counter, "channel") == {
            name: count for name, count in box.daemon_stats().by_channel(counter).items() if count
        }


def test_a_burst_that_finds_the_daemon_asleep_is_recorded_at_its_time(box, daemon):
    box.mount()
    reader = box.start(weir_run("", python(BURSTS)))
    assert reader.hear() == "ready"
    burst(reader, 2000)
    history(box)
    waiters = await_sleep(daemon)
    began, ended = burst(reader, 7)
    await_sleep(daemon, waiters)
    asked = time.time()
    (late,) = callers(history(box, f"--since @{began}"))
    assert (late["read_ops"], late["read_bytes"]) == (7, 7 * 512)
    assert late["program"].startswith("python")
    assert began - 0.01 <= late["first"] <= late["last"] < asked
    assert amounts(history(box, f"--since 10m --until @{began - 0.01}"), "read_ops", "channel") == {"default": 2000}
    steps = history(box, f"--since @{ended - 60} --step 1s")["steps"]
    assert sum(caller["read_ops"] for step in steps for caller in callers(step)) == 2007
    assert all(step["until"] - step["since"] < 1.01 for step in steps)


def test_reads_from_a_stores_shared_cache_wake_the_daemon(box, daemon):
    box.run(["weir", "mount", key_stack(box)])
    box.run(f"weir kv put {KEYS} key", stdin="value")
    reader = box.start(["store_client", "gets", KEYS], {"LD_LIBRARY_PATH": str(library_directory(box))})

    def get():
        reader.say("key")
        assert reader.hear() == "value"

    get()
    history(box)
    await_sleep(daemon, count=2)
    began = time.time()
    get()
    (caller,) = callers(history(box, f"--since @{began}"))
    assert (caller["read_bytes"], caller.get("program")) == (5, None)
    assert caller["first"] >= began - 0.01


def test_a_program_whose_own_filter_forbids_futexes_lives_and_is_recorded_later(box, daemon):
    box.mount()
    box.file("data", 1000)
    waits_then_reads = shell("echo ready; read line; read other <data; echo done")
    confined = box.start(weir_run("", ["hardened", "kill", "futex", *waits_then_reads]))
    assert confined.hear() == "ready"
    history(box)
    await_sleep(daemon)
    assert confined.finish(stdin="go\n").stdout == "done\n"
    assert sum(amounts(history(box), "read_ops", "program").values()) == box.daemon_stats().total("read_ops") > 0


def test_leased_metadata_calls_and_waits_have_their_callers(box, daemon):
    box.mount(classifier(rule("slow", job="slow")), bucket(channels={"slow": {"write": "1M", "burst": "16K"}}))
    box.file("data", 1)
    box.run(weir_run("--job scan", python("import os\nfor _ in range(5000): os.stat('data')")))
    box.run(weir_run("--job slow", write_file("out", 256 * KIB)))
    window = history(box, "--since 10m --by job")
    assert set(amounts(window, "meta_ops", "job")) == {"scan", "slow"}
    assert amounts(window, "meta_ops", "job")["scan"] >= 5000
    assert amounts(window, "wait_seconds", "job") == {
        "slow": pytest.approx(box.daemon_stats().by_channel("wait_seconds")["slow"])
    }


def test_the_table_names_callers_as_text_and_says_where_the_record_begins(box, daemon):
    box.mount()
    assert "had any traffic between" in box.run("weir stats --since 1m").stderr
    box.run(weir_run(["--job", "night\x1b[2J"], write_file("out", 3 * MIB)))
    outcome = box.run("weir stats --since 1h")
    head, line = outcome.stdout.splitlines()
    assert " ".join(head.split()) == "FIRST LAST STACK CHANNEL USER JOB PROGRAM READ WRITTEN READS WRITES META WAITED"
    assert re.search(rf":\d\d  {box.mount_name} +default +{USER} +night\\x1b\[2J +dd +0 B +3(\.0)? MiB +0 +192 ", line)
    assert re.fullmatch(r"weir: the record reaches back only to .*:\d\d, when the daemon started\n", outcome.stderr)
    assert box.run(f"weir stats --since @{history(box)['started'] + 0.002}").stderr == ""
    head = box.run("weir stats --since 1h --step 1m --by program").stdout.split()
    assert head[:6] == ["FROM", "TO", "STACK", "CHANNEL", "PROGRAM", "READ"]


def test_a_time_of_day_is_the_last_one_in_the_askers_time_zone(box, daemon):
    zone = timezone(timedelta(hours=9))
    start = datetime.now(zone).replace(microsecond=0) - timedelta(hours=23)
    end = start + timedelta(hours=22)
    for form in "%H:%M:%S", "%Y-%m-%d %H:%M:%S":
        command = ["weir", "stats", "--json", "--since", start.strftime(form), "--until", end.strftime(form)]
        window = json.loads(box.run(command, env={"TZ": "JST-9"}).stdout)
        assert (window["since"], window["until"]) == (start.timestamp(), end.timestamp())
        assert not window["is_complete"]


def test_bad_windows_are_explained(box, daemon):
    for options, message in {
        "--since 10": '"10" is not a time; write how long ago',
        "--since 2026-02-30": "is not a time",
        "--since @soon": "is not a Unix time",
        "--since 2200-01-01": "has yet to come",
        "--since 5m --until 10m": "the window is empty",
        "--since 5m --step 10ms": "the shortest is 1s",
        "--since 5m --by usr": "user",
        "--until 5m": "--until needs --since",
    }.items():
        assert message in box.run(f"weir stats {options}", status=2).stderr
    assert "fs::/nowhere" in box.run("weir stats fs::/nowhere --since 5m", status=1).stderr
    run = box.start(weir_run("--job own --limit 1G", shell("echo started; cat")))
    assert run.hear() == "started"
    assert "only a daemon keeps a history" in box.run("weir stats own --since 5m", status=1).stderr


def test_traffic_outlasts_its_channel_and_its_stack_and_is_counted_once(box, daemon):
    box.mount(classifier(rule("old", job="old")), bucket())
    box.run(weir_run("--job old", write_file("a", MIB)))
    Control(box).on_stack("housekeeping_rule", action="remove_channel", channel="old")
    Control(box).on_stack("create_queue_rule", match={"job": "old"}, queue="old")
    box.run(weir_run("--job old", write_file("a", 2 * MIB)))
    box.run(f"weir unmount {box.mount_name}")
    assert amounts(history(box, f"--since 1m {box.mount_name}"), "write_bytes", "channel", "job") == {
        ("old", "old"): 3 * MIB
    }


def test_a_restarted_daemon_records_the_programs_that_went_on_and_not_their_past(box, daemon):
    box.mount()
    reader = box.start(weir_run("--job survivor", python(BURSTS)))
    assert reader.hear() == "ready"
    burst(reader, 2000)
    restart(box, daemon)
    Control(box).on_stack("show")
    burst(reader, 30)
    assert amounts(history(box), "read_ops", "job") == {"survivor": 30}


def test_a_user_sees_only_the_stacks_that_allow_that_user(box, daemon):
    (box.root / "private").mkdir()
    private = f"fs::{box.root}/private"
    box.mount(allow={"user": [NOBODY]})
    box.mount(mount=private)
    box.file("data", MIB)
    box.run(weir_run("", write_file("../private/out", MIB)))
    box.run(as_user(NOBODY, weir_run("", read_file("data"))))

    def seen():
        return json.loads(box.run(as_user(NOBODY, "weir stats --since 1m --json")).stdout)

    assert [stack["mount"] for stack in seen()["stacks"]] == [box.mount_name]
    assert amounts(seen(), "read_bytes", "user") == {pwd.getpwuid(NOBODY).pw_name: MIB}
    assert "permission denied" in box.run(as_user(NOBODY, f"weir stats {private} --since 1m"), status=1).stderr
    box.run(f"weir unmount {private}")
    assert [stack["mount"] for stack in seen()["stacks"]] == [box.mount_name]
    assert box.run(as_user(NOBODY, f"weir stats {private} --since 1m"), status=1).stdout == ""
    assert len(history(box)["stacks"]) == 2
