"""`weir run --latency` and `--yield`."""

import json
import os
import re
import shlex
import time

import pytest

from harness.commands import NOBODY, as_user, python, read_file, shell, unshared, weir_run
from harness.devices import on_loop_devices, slow_share
from harness.timing import least_seconds, wait_until
from harness.units import KIB, MIB

FLOOR = 256 * KIB
EXT4 = "mkfs.ext4 -q -E lazy_itable_init=0,lazy_journal_init=0"


@pytest.fixture
def disk(box):
    with on_loop_devices(box, EXT4) as mounted:
        yield mounted


@pytest.fixture
def share(box):
    with slow_share(box, 16 * MIB) as mounted:
        yield mounted


def start_job(box, options, command):
    """Returns a function that tells its rate: infinite while it has no limit, and None until it has started."""
    box.start(weir_run(f"--job backup --floor {FLOOR}B/s {options}", command))

    def rate():
        outcome = box.run("weir top backup --count 1 --json --interval 10ms", status=None)
        return json.loads(outcome.stdout)["stacks"][0]["limits"].get("rate", float("inf")) if outcome.stdout else None

    wait_until(lambda: rate() is not None, "the run has started")
    return rate


def appender(path):
    return python(f"""
        import os, time
        while True:
            with open("{path}", "wb", buffering=0) as file:
                for _ in range(256):
                    file.write(bytes(64 << 10))
                    time.sleep(0.002)
    """)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--latency 20", "--latency: "),
        ("--latency 0ms", "--latency runs from 10us to 1m"),
        ("--latency 20ms --yield", "not both"),
        ("--latency 20ms --floor paused", "cannot be paused"),
        ("--latency 20ms --probe missing", '--probe "missing": No such file'),
        ("--latency 20ms --probe /dev/null", 'but cannot read "/dev/null"'),
        ("--yield --probe .", "--probe needs --latency"),
        ("--floor 1M", "--floor needs --yield or --latency"),
    ],
)
def test_a_bad_option_is_refused_before_the_command_starts(box, options, cause):
    assert cause in box.run(weir_run(options, "touch ran"), status=125).stderr
    assert not (box.work / "ran").exists()


def test_a_command_leaves_its_floor_and_is_told_what_held(box, disk):
    box.file("mounted/tree/data", 32 * MIB)
    before = (disk / "tree").stat().st_mtime_ns
    # At the floor this would take 17 minutes.
    outcome = box.measure("--latency 10s --floor 64K", shell(f"tar cf {disk}/out.tar {disk}/tree; exit 7"), status=7)
    assert f'--latency 10s held: reads and syncs on "{disk}"' in outcome.stderr
    [probed] = [each for each in outcome.stats.document["latency"] if each["mount"] == str(disk)]
    assert probed["held"]
    assert probed["probes"] > 5
    assert 0 < probed["idle_seconds"] <= probed["p99_seconds"]
    assert (disk / "tree").stat().st_mtime_ns == before
    assert sorted(os.listdir(disk)) == ["lost+found", "out.tar", "tree"]


def test_a_target_that_the_idle_device_misses_is_reported_and_the_command_goes_on_at_the_floor(box, share):
    (share.served / "data").write_bytes(bytes(MIB))
    outcome = box.run(weir_run(f"--latency 10us --floor 1M --path {share.path}", read_file(share.path / "data")))
    assert "--latency 10us cannot be held" in outcome.warnings[0]
    assert "at the floor, 1MiB/s" in outcome.warnings[0]
    assert "--latency 10us was missed" in outcome.warnings[1]
    assert outcome.seconds > least_seconds(1, 1)


def test_a_command_that_has_paused_starts_at_its_floor(box, share):
    (share.served / "data").write_bytes(bytes(MIB))
    # An output that is a file would keep a probe going.
    script = f"exec </dev/null >/dev/null; sleep 1; date +%s.%N >&2; {read_file(share.path / 'data')}; date +%s.%N >&2"
    outcome = box.run(weir_run("--latency 10us --floor 1M", shell(script)))
    began, ended = (float(line) for line in outcome.stderr.splitlines() if line[0].isdigit())
    assert ended - began > 0.5


def test_large_buffered_reads_are_cut_so_that_the_kernel_reads_little_ahead(box):
    box.require("strace")
    box.file("data", 2 * MIB)
    run = weir_run("--latency 10s --floor 10G", "dd if=data of=/dev/null bs=1M")
    trace = box.run(["strace", "-f", "-s0", "-e", "trace=read", *run]).stderr
    assert max(int(size) for size in re.findall(r'read\(0, ""\.\.\., (\d+)', trace)) == 128 * KIB


def test_a_probe_in_memory_is_warned_of(box):
    assert "is in memory" in box.run(weir_run("--latency 1s --probe /dev/shm", "true")).warnings[0]


REMOUNT_BY_FSCONFIG = """import ctypes, sys
libc, set_flag, reconfigure, empty_path = ctypes.CDLL(None), 0, 7, 8
context = libc.fspick(libc.open_tree(-100, sys.argv[1].encode(), 0), b"", empty_path)
sys.exit(libc.fsconfig(context, set_flag, b"ro", None, 0) or libc.fsconfig(context, reconfigure, None, None, 0))"""


@pytest.mark.parametrize(
    "change", ["umount", "mount -o remount,ro", pytest.param(shlex.join(python(REMOUNT_BY_FSCONFIG)), id="fsconfig")]
)
def test_the_probe_does_not_fail_the_commands_own_unmount(box, disk, change):
    script = f"head -c 1M /dev/zero > {disk}/data && {change} {disk}"
    outcome = box.run(unshared("--mount", weir_run("--latency 10s --floor 2M", shell(script))))
    assert f'reads and syncs on "{disk}"' in outcome.stderr


def test_a_read_only_file_system_is_probed_by_reads(box, disk):
    box.file("mounted/data", 16 * MIB)
    box.run(["mount", "-o", "remount,ro", disk])
    outcome = box.run(weir_run("--latency 10s", read_file(disk / "data")))
    assert f'held: reads on "{disk}"' in outcome.stderr


def test_a_user_who_may_write_nowhere_on_the_file_system_probes_by_reads(box, disk):
    box.file("mounted/tree/data", 16 * MIB)
    box.give_to(NOBODY)
    outcome = box.run(as_user(NOBODY, weir_run(f"--latency 10s --path {disk}", read_file(disk / "tree/data"))))
    assert f'held: reads on "{disk}"' in outcome.stderr


def test_storage_that_cannot_be_measured_is_named(box, disk):
    box.run(["mount", "-o", "remount,ro", disk])
    outcome = box.run(weir_run(f"--latency 10s --path {disk}", "sleep 1.3"))
    assert f'cannot measure the latency of "{disk}"' in outcome.stderr
    assert "measured nothing" in outcome.stderr


def test_the_probe_keeps_busy_no_mount_that_the_command_has_made(box):
    box.require("mkfs.ext4")
    with on_loop_devices(box, EXT4) as disk:
        box.file("mounted/data", 4 * MIB)
        device = box.run(["findmnt", "--noheadings", "--output=SOURCE", disk]).stdout.strip()
        script = f"mount {device} {disk} && {read_file(disk / 'data')} && umount {disk}"
        run = shell(f"umount {disk} && weir run --latency 10s --floor 2M -- sh -c '{script}'")
        box.run(unshared("--mount", run))


def test_on_a_share_the_probe_leaves_no_trace_for_tar_or_rm(box, share):
    (share.served / "tree").mkdir()
    (share.served / "tree/data").write_bytes(bytes(4 * MIB))
    script = f"cd {share.path} && tar cf - . | tar tf - && rm -r tree"
    outcome = box.run(weir_run("--latency 10s", shell(script)))
    assert outcome.stdout.split() == ["./", "./tree/", "./tree/data"]
    assert f'on "{share.path}"' in outcome.stderr
    assert not os.listdir(share.served)


def test_a_chosen_directory_on_a_share_is_probed_by_syncs_too(box, share):
    outcome = box.run(weir_run(f"--latency 10s --probe {share.path}", "sleep 0.1"))
    assert f'reads and syncs on "{share.path}"' in outcome.stderr
    wait_until(lambda: not os.listdir(share.served), "the probe's file has gone")


@pytest.mark.parametrize("option", ["--latency 200ms", "--yield"])
def test_on_a_share_a_command_backs_off_while_others_fill_the_queue(box, share, option):
    data = share.endless_file("data")
    rate = start_job(box, option, read_file(data))
    wait_until(lambda: rate() > 4 * FLOOR, "it has left the floor")
    share.set_speed(2 * MIB)
    others = [box.start(read_file(share.endless_file(f"other{number}"), "1M")) for number in range(3)]
    wait_until(lambda: rate() == FLOOR, "it is at the floor")
    for other in others:
        other.kill_group()
    share.set_speed(16 * MIB)
    wait_until(lambda: rate() > FLOOR, "it has left the floor again")


def test_a_buffered_writer_yields_to_a_databases_commits(box, disk):
    rate = start_job(box, "--yield", appender(disk / "backup"))
    wait_until(lambda: rate() == float("inf"), "it runs at full speed")
    database = box.start(
        python(f"""
        import os, time
        log = os.open("{disk}/log", os.O_WRONLY | os.O_CREAT)
        while True:
            os.pwrite(log, bytes(8192), 0)
            os.fdatasync(log)
            time.sleep(0.02)
    """)
    )
    wait_until(lambda: rate() == FLOOR, "it is at the floor")
    for _ in range(10):
        time.sleep(0.1)
        assert rate() == FLOOR
    database.kill_group()
    wait_until(lambda: rate() == float("inf"), "it runs at full speed again")


@pytest.mark.parametrize("flags", ["", "oflag=direct", "oflag=dsync"])
def test_a_copy_onto_a_mirror_does_not_yield_to_itself(box, flags):
    with on_loop_devices(box, "mkfs.btrfs -q -d raid1 -m raid1", count=2) as mirror:
        pieces = "for _ in $(seq 32); do head -c 1M /dev/zero; sleep 0.02; done"
        # At the floor this would take 9 minutes.
        copy = shell(f"({pieces}) | dd of={mirror}/copy bs=256K iflag=fullblock {flags}")
        box.run(weir_run("--yield --floor 64K", copy))
        assert (mirror / "copy").stat().st_size == 32 * MIB
