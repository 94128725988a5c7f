"""What a new user types first."""

import re
from pathlib import Path

import pytest

from harness.commands import shell
from harness.timing import least_seconds
from harness.units import MIB

READY_STACKS = Path(__file__).resolve().parents[2] / "stacks"


def test_tar_is_held_to_a_read_limit_with_no_daemon(box):
    box.file("data/big", 50 * MIB)
    outcome = box.run("weir run --read 50MiB/s -- tar cf backup.tar data")
    assert outcome.seconds >= least_seconds(50, per_second=50)
    assert outcome.stderr == ""
    box.run("tar df backup.tar")


def test_a_job_shows_in_the_statistics_of_the_ready_tenants_stack(box, daemon):
    box.file("a/part", MIB)
    (box.work / "big").write_text("b\na\n" * 1000)
    box.run(["weir", "mount", READY_STACKS / "tenants.yaml"])
    box.run(["weir", "run", "--job", "etl", "--", *shell("cp -r a b & sort big > sorted; wait")])

    assert (box.work / "sorted").read_text() == "a\n" * 1000 + "b\n" * 1000
    assert box.daemon_stats().total("write_bytes") >= 4000
    assert "etl" in box.run("weir stats").stdout


def test_the_version_is_printed(box):
    assert re.search(r"\d+\.\d+\.\d+", box.run("weir --version").stdout)


@pytest.mark.parametrize("command", ["run", "env", "daemon", "mount", "unmount", "ls", "check", "modules", "stats"])
def test_the_help_of_a_command_shows_it_in_use(box, command):
    assert f"weir {command}" in box.run(["weir", command, "--help"]).stdout


@pytest.mark.parametrize("command", ["weir frobnicate", "weir mount", "weir ls --frobnicate"])
def test_wrong_usage_is_status_2_and_a_message(box, command):
    outcome = box.run(command, status=2)
    assert outcome.stderr
    assert outcome.stdout == ""


def test_modules_lists_the_types(box):
    words = set(re.findall(r"\w+", box.run("weir modules").stdout))
    assert {"classifier", "token_bucket", "noop", "passthrough"} <= words


def test_modules_lists_the_options_of_a_type(box):
    words = set(re.findall(r"\w+", box.run("weir modules token_bucket").stdout))
    assert {"rate", "read", "write", "iops", "meta", "burst", "channels"} <= words


def test_a_command_that_needs_the_daemon_says_how_to_start_one(box):
    assert "weir daemon" in box.run("weir ls", status=1).stderr
