"""`weir set`, `swap` and `apply`, timetables, and what a controller is told, while programs run."""

import json
import resource
import time
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

from harness.commands import NOBODY, as_user, python, read_file, weir_run, write_file
from harness.control import Control, start_writer, stop_writer
from harness.modules import bucket, classifier, rule
from harness.timing import least_seconds, wait_until
from harness.units import KIB, MIB


def limit(**options):
    return bucket(id="limit", **options)


def in_force(box):
    return json.loads(box.run(["weir", "show", "--in-force", "--json", box.mount_name]).stdout)["modules"]


def resident_kib(process):
    return int(Path(f"/proc/{process.pid}/statm").read_text().split()[1]) * 4


@pytest.mark.parametrize("execution", ["inline", "queued"])
@pytest.mark.parametrize("slow", ["paused", "1KiB/s"])
def test_a_new_rate_reaches_a_call_that_is_waiting(box, daemon, execution, slow):
    box.mount(limit(rate=slow), execution=execution)
    writer = box.start(weir_run("", write_file("out", MIB)))
    assert writer.outlasts(0.2)
    box.run(["weir", "set", box.mount_name, "limit", "rate=1G"])
    writer.finish()
    assert box.daemon_stats().total("write_bytes") == MIB


@pytest.mark.parametrize("by", ["pid", "job"])
def test_a_run_that_is_going_is_listed_and_can_be_changed(box, by):
    run = box.start(weir_run("--job nightly --write paused", write_file("out", MIB)))
    wait_until(lambda: "nightly" in box.run("weir ls", status=None).stdout, "the run is listed")
    assert [each["pid"] for each in json.loads(box.run("weir ls --json").stdout)["runs"]] == [run.pid]
    assert "weir ls" in box.run("weir set weekly limit write=1G", status=1).stderr
    assert "name a run" in box.run("weir stats", status=1).stderr
    assert run.poll() is None
    box.run(["weir", "set", run.pid if by == "pid" else "nightly", "limit", "write=1G"])
    run.finish()


def test_a_run_can_be_given_another_stack(box):
    run = box.start(weir_run("--job nightly --write paused", write_file("out", MIB)))
    wait_until(lambda: "nightly" in box.run("weir ls", status=None).stdout, "the run is listed")
    assert "remove limit" in box.run(["weir", "apply", "--to", "nightly", box.stack({"type": "noop"})]).stdout
    run.finish()


def test_apply_says_what_it_changes_and_keeps_the_counters(box, daemon):
    box.mount(classifier(rule("dd", program="dd")), limit(rate="1G"))
    box.run(weir_run("", write_file("out", MIB)))
    file = box.stack(
        classifier(rule("dd", program="dd"), rule("tar", program="tar")), {"type": "noop"}, limit(rate="2G")
    )
    changes = box.run(["weir", "apply", "--dry-run", file]).stdout
    assert changes.splitlines() == [
        'add to classifier.rules: {"match":{"program":["tar"]},"channel":"tar"}',
        "add noop (noop)",
        "change limit.rate: 1GiB/s -> 2GiB/s",
    ]
    assert len(in_force(box)) == 3
    assert box.run(["weir", "apply", file]).stdout == changes
    assert box.run(["weir", "apply", file]).stdout == ""
    assert box.daemon_stats().by_channel("write_bytes") == {"dd": MIB}


def test_a_refused_change_says_why_and_leaves_the_stack_as_it_was(box, daemon):
    box.mount(limit(rate="1G"))
    before = in_force(box)
    for words, status, cause in [
        (["set", "limit", "rate=5M", "raet=1M"], 2, 'did you mean "rate"'),
        (["set", "limit", "rate=25:00 1M"], 2, "is not a time"),
        (["set", "limti", "rate=1M"], 1, 'did you mean "limit"'),
        (["set", "limit", "rate"], 2, "KEY=VALUE"),
        (["set", "limit", "rate=1M", "--if-version", "7"], 1, "stale"),
        (["swap", "limit", "priority"], 2, "`weir show`"),
        (["swap", "limit", "nop"], 2, 'did you mean "noop"'),
    ]:
        assert cause in box.run(["weir", words[0], box.mount_name, *words[1:]], status=status).stderr
    assert "stack.yaml:1:" in box.run(["weir", "apply", box.stack(limit(rate="fast"))], status=2).stderr
    assert in_force(box) == before


@pytest.mark.parametrize("execution", ["inline", "queued"])
def test_a_thousand_changes_under_load_lose_no_call_and_no_memory(box, daemon, execution):
    modules = [classifier(rule("a", path="a")), limit(rate="10G")]
    box.mount(*modules, execution=execution)
    documents = [
        json.loads(box.stack(*each, execution=execution).read_text())
        for each in (modules, [{"type": "noop"}, *modules], [classifier(rule("a", path="b")), limit(iops=1e7)])
    ]
    writers = [start_writer(box, name) for name in "ab"]
    control = Control(box)
    for step in range(500):
        if step == 100:
            warm = resident_kib(daemon)
        control.on_stack("swap", module="limit", type="priority" if execution == "queued" and step % 2 else "noop")
        control.call("apply", document=documents[step % 3])
    assert resident_kib(daemon) - warm < 512
    calls = sum(map(stop_writer, writers))
    assert (control.total("write_ops"), control.total("write_bytes")) == (calls, calls * 512)


def test_a_stack_changes_its_execution_under_a_running_program(box, daemon):
    box.mount(limit(rate="10G"))
    writer = start_writer(box, "out")
    control = Control(box)
    for execution in ["queued", "inline"] * 3:
        box.run(["weir", "apply", box.stack(limit(rate="10G"), execution=execution)])
        before = control.total("write_ops")
        wait_until(lambda before=before: control.total("write_ops") > before + 100, f"it goes on {execution}")
    assert stop_writer(writer) >= control.total("write_ops")


def timetable(seconds, now, later):
    start = datetime.now(UTC)
    return f"{start - timedelta(hours=1):%H:%M} {now}, {start + timedelta(seconds=seconds):%H:%M:%S} {later}"


def test_a_run_follows_its_timetable(box):
    started = time.time()
    box.run(weir_run(["--write", timetable(2, "paused", "1G")], write_file("out", MIB)), env={"TZ": "UTC"})
    assert time.time() >= int(started) + 2


def test_a_rate_set_by_hand_gives_way_to_the_next_slot(box):
    box.environment["TZ"] = "UTC"
    box.start_daemon()
    box.mount(limit(rate=timetable(3600, "1M", "2M")))
    assert in_force(box)[0]["rate"] == "1MiB/s"
    assert "next slot" in box.run(["weir", "set", box.mount_name, "limit", "rate=5MiB/s"]).stderr
    assert in_force(box)[0]["rate"] == "5MiB/s"

    control = Control(box)
    control.on_stack("set", module="limit", options={"rate": timetable(2, "1M", "1G")})
    if "until" in control.on_stack("set", module="limit", options={"rate": "paused"}):
        box.run(weir_run("", write_file("out", MIB)))
    assert in_force(box)[0]["rate"] == "1GiB/s"


def test_an_overlay_limits_one_made_channel_until_its_lease_ends(box, daemon):
    box.mount(classifier(), limit(rate="1KiB/s"))
    box.file("in", 256 * KIB)
    control = Control(box)
    overlay = {
        "owner": "test",
        "term": 1,
        "rules": [{"channel": "jobs", "per": "job"}],
        "limits": {},
        "channels": {"jobs": {"rate": "paused"}, "jobs/etl": {"rate": "512KiB/s"}},
    }
    control.on_stack("set_overlay", lease="1m", **overlay)
    other = box.start(weir_run("--job other", read_file("in")))
    assert box.run(weir_run("--job etl", read_file("in"))).seconds > least_seconds(200 * KIB, 512 * KIB)
    assert other.poll() is None
    control.on_stack("set", module="limit", options={"rate": "1G"})
    control.on_stack("set_overlay", lease="100ms", **overlay)
    other.finish()


@pytest.mark.parametrize("execution", ["inline", "queued"])
@pytest.mark.parametrize("per", [{}, {"per": "job"}])
def test_the_counts_of_a_channel_that_goes_are_added_to_default(box, daemon, execution, per):
    box.mount(classifier(), limit(rate="1G"), execution=execution)
    box.file("in", 64 * KIB)
    control = Control(box)
    for times in 1, 2:
        control.on_stack("set_overlay", lease="1m", owner="test", term=1, rules=[{"channel": "jobs"} | per])
        box.run(weir_run("--job etl", read_file("in")))
        wait_until(lambda times=times: control.total("read_bytes") == times * 64 * KIB, "the reads are counted")
        control.on_stack("set_overlay", lease="1m", owner="test", term=1, rules=[])
        assert box.daemon_stats().by_channel("read_bytes") == {"default": times * 64 * KIB}


def test_a_change_that_takes_a_module_from_a_controller_names_it(box, daemon):
    box.mount(limit(rate="1G"))
    Control(box).on_stack("set_overlay", lease="1m", owner="head", term=1, limits={"rate": "1M"})
    refusal = box.run(["weir", "swap", box.mount_name, "limit", "noop"], status=1).stderr
    assert 'the controller "head"' in refusal
    assert "add a token_bucket" not in refusal


def test_a_new_job_is_reported_and_held_until_a_rule_matches_it(box, daemon):
    box.mount({**classifier(), "hold_unmatched": "30s"})
    control = Control(box)
    writer = box.start(weir_run("--job fresh", write_file("out", MIB)))
    wait_until(lambda: control.on_stack("events")["stacks"][0]["unmatched"], "the job is reported")
    events = control.on_stack("events")
    assert [(each["job"], each["program"]) for each in events["stacks"][0]["unmatched"]] == [("fresh", "dd")]
    control.on_stack("create_queue_rule", match={"job": "fresh"}, queue="fresh")
    writer.finish()
    assert box.daemon_stats().by_channel("write_bytes") == {"fresh": MIB}
    assert control.on_stack("events", since_ns=events["time_ns"])["stacks"][0]["unmatched"] == []

    control.on_stack("set", module="classifier", options={"hold_unmatched": "300ms"})
    assert box.run(weir_run("--job unknown", write_file("out", MIB))).seconds > 0.3


@pytest.mark.parametrize("execution", ["inline", "queued"])
def test_a_queue_that_grows_past_its_size_is_reported(box, daemon, execution):
    box.mount(limit(write="100KiB/s"), execution=execution)
    control = Control(box)
    control.on_stack("configure_queue_service", queue="default", queue_size=2)
    for name in "abcd":
        box.start(weir_run("", write_file(name, 100 * MIB)))
    wait_until(lambda: control.on_stack("events")["stacks"][0]["backlogs"], "the backlog is reported")


def test_a_thousand_idle_connections_hold_nobody_up(box):
    box.start_daemon("prlimit --nofile=256 weir daemon")
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    idle = [Control(box) for _ in range(1000)]
    box.mount(limit())
    assert idle[0].lines.readline() == b""
    assert idle[-1].on_stack("show")["version"] == 1


def test_only_the_admin_group_may_change_another_users_daemon(box):
    box.start_daemon("weir daemon --admin-group 4242")
    box.mount(limit(rate="1G"), allow={"user": "*"})
    change = ["weir", "set", box.mount_name, "limit", "rate=2G"]
    assert "permission denied" in box.run(as_user(NOBODY, change), status=1).stderr
    box.run(as_user(NOBODY, change, other_groups=4242))
    assert in_force(box)[0]["rate"] == "2GiB/s"


def test_a_stack_whose_data_is_in_use_is_unmounted_only_by_force(box, daemon):
    box.run(["weir", "mount", box.stack(mount="blk::/ram", modules=[{"type": "ram", "size": "1M"}])])
    engine = """
        import ctypes, sys
        weir, stack, data = ctypes.CDLL(sys.argv[1]), ctypes.c_void_p(), ctypes.create_string_buffer(4096)
        assert weir.weir_open(None, b"blk::/ram", ctypes.byref(stack)) == 0
        for _ in range(2):
            print(weir.weir_read(stack, data, ctypes.c_size_t(4096), ctypes.c_uint64(0)))
            sys.stdin.readline()
    """
    client = box.start([*python(engine), next(box.prefix.rglob("libweir.so"))])
    assert client.hear() == "4096"
    assert f"in use by process {client.pid}" in box.run("weir unmount blk::/ram", status=1).stderr
    box.run("weir unmount --force blk::/ram")
    assert int(client.finish(stdin="\n").stdout) < 0
