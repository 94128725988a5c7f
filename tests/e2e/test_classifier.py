"""Rules send requests to channels. The amounts read are chosen so that a sum shows which requests it holds."""

import pytest

from harness.commands import NOBODY, as_user, python, read_file, shell, weir_run
from harness.modules import bucket, classifier, rule
from harness.timing import AT_ONCE, is_usually_under, least_seconds
from harness.units import KIB, MIB


@pytest.fixture(autouse=True)
def _files(box):
    for name, size in {"a.log": 1, "logs/b.log": 20, "logs/deep/c.log": 300, "d.txt": 4000}.items():
        box.file(name, size)


READ_ALL = "cat a.log logs/b.log logs/deep/c.log d.txt"


def read_by_channel(box, rules, command, **keywords):
    return box.through([classifier(*rules)], command, **keywords).stats.by_channel("read_bytes")


def matched(box, match, command, **keywords):
    """The bytes read that the match catches."""
    return read_by_channel(box, [rule("hit", **match)], command, **keywords).get("hit", 0)


@pytest.mark.parametrize(
    ("pattern", "expected"),
    [
        ("*.log", 321),
        ("?.txt", 4000),
        ("[ab].log", 21),
        ("logs", 0),
        ("{work}/*.log", 1),
        ("{work}/logs/*", 20),
        ("{work}/logs/**", 320),
        ("**/deep/*", 300),
    ],
)
def test_path_matches_a_name_or_a_whole_path(box, pattern, expected):
    assert matched(box, {"path": pattern.format(work=box.work)}, READ_ALL) == expected


def test_op_tells_reads_writes_syncs_and_metadata_apart(box):
    rules = classifier(*(rule(op, op=op) for op in ("read", "write", "sync", "unlink", "meta")))
    stats = box.through([rules], shell("dd if=d.txt of=out conv=fsync; unlink out")).stats
    assert stats.by_channel("read_bytes") == {"read": 4000}
    assert stats.by_channel("write_bytes") == {"write": 4000}
    assert stats.by_channel("sync_ops") == {"sync": 1}
    assert stats.by_channel("meta_ops").keys() == {"unlink", "meta"}
    assert stats.by_channel("meta_ops")["unlink"] == 1


@pytest.mark.parametrize(
    ("size", "expected"), [(">=1KiB", 1024 + 2000), (">1KiB", 2000), ("<=1KiB", 100 + 1024), ("<1KiB", 100)]
)
def test_size_compares_each_call(box, size, expected):
    program = python("""
        import os
        file = os.open("d.txt", os.O_RDONLY)
        for size in [100, 1024, 2000] * 10:
            os.pread(file, size, 0)
    """)
    assert matched(box, {"size": size}, program) == 10 * expected


@pytest.mark.parametrize(("program", "expected"), [("cat", 1), ("d?", 4000), (["cat", "dd"], 4001), ("sh", 0)])
def test_program_is_the_executables_base_name(box, program, expected):
    assert matched(box, {"program": program}, shell("/bin/cat a.log; dd if=d.txt")) == expected


@pytest.mark.parametrize("match", [{"user": "nobody"}, {"user": NOBODY}, {"user": "nob*"}, {"group": 54321}], ids=str)
def test_user_and_group_match_by_name_or_number(box, daemon, match):
    box.mount(classifier(rule("hit", **match)), allow={"user": "*"})
    box.run(as_user(NOBODY, weir_run("", "cat d.txt"), group=54321))
    box.run(weir_run("", "cat a.log"))
    assert box.daemon_stats().by_channel("read_bytes") == {"hit": 4000, "default": 1}


def test_pid_matches_one_process_and_not_its_children(box):
    stack = box.stack(classifier(rule("hit", pid="PID")))
    # The shell writes its own pid into the rule, and then becomes the command.
    inner = "cat a.log; exec cat d.txt"
    script = f"sed -i s/PID/$$/ {stack}; weir mount {stack}; exec weir run -- sh -c '{inner}'"
    box.start_daemon()
    box.run(shell(script))
    assert box.daemon_stats().by_channel("read_bytes") == {"hit": 4000, "default": 1}


def test_thread_sees_a_name_given_later_by_another_thread(box):
    box.file("data", 4 * KIB)
    channels = read_by_channel(box, [rule("hit", thread="rocksdb:*")], "hazards name_another_thread")
    assert channels == {"default": 4 * KIB, "hit": 8 * KIB}


@pytest.mark.parametrize(("job", "expected"), [("etl-7", 4000), ("etl", 0), ("my-etl-7", 0)])
def test_job_is_a_glob_over_the_whole_name(box, job, expected):
    assert matched(box, {"job": "etl-*"}, "cat d.txt", options=["--job", job]) == expected


def test_context_comes_from_each_processs_environment(box):
    assert matched(box, {"context": "flush"}, shell("WEIR_CONTEXT=flush cat d.txt; cat a.log")) == 4000


def test_keys_combine_with_and(box):
    script = shell("cat a.log d.txt; dd if=logs/b.log")
    assert matched(box, {"program": "cat", "path": "*.log"}, script) == 1


def test_the_first_match_wins_and_no_match_means_default(box):
    rules = [rule("first", path="a.*"), rule("second", path="*.log")]
    assert read_by_channel(box, rules, READ_ALL) == {"first": 1, "second": 320, "default": 4000}


def test_the_last_of_a_thousand_rules_matches(box):
    rules = [rule(f"c{number % 10}", job=f"job-{number}") for number in range(1000)]
    assert read_by_channel(box, rules, "cat d.txt", options="--job job-999") == {"c9": 4000}


@pytest.mark.parametrize(
    ("per", "channels"),
    [("user", ("bulk/root", "bulk/nobody")), ("group", ("bulk/root", "bulk/54321")), ("job", ("bulk/a", "bulk/b"))],
)
def test_per_makes_a_channel_for_each_value(box, daemon, per, channels):
    box.mount(classifier(rule("bulk", op="read") | {"per": per}), allow={"user": "*"})
    box.run(as_user(0, weir_run("--job a", "cat a.log"), group=0))
    box.run(as_user(NOBODY, weir_run("--job b", "cat d.txt"), group=54321))
    assert box.daemon_stats().by_channel("read_bytes") == dict(zip(channels, (1, 4000), strict=True))


def test_each_channel_made_by_per_has_its_own_copy_of_the_limits(box, daemon):
    box.file("data", MIB)
    box.mount(classifier(rule("bulk", op="read") | {"per": "job"}), bucket(channels={"bulk": {"rate": "1M"}}))

    def slowest_of_five_jobs():
        jobs = [box.start(weir_run(["--job", name], read_file("data"))) for name in "abcde"]
        seconds = [job.finish().seconds for job in jobs]
        assert min(seconds) >= least_seconds(1, per_second=1)
        return max(seconds)

    assert is_usually_under(3, slowest_of_five_jobs)


def test_a_rules_next_sends_only_its_own_requests_past_a_module(box):
    box.file("express", 64 * MIB)
    box.file("ordinary", 512 * KIB)
    modules = [classifier(rule("fast", path="express") | {"next": "passthrough"}), bucket(rate="512K")]
    assert box.through(modules, read_file("express")).seconds < AT_ONCE
    assert box.through(modules, read_file("ordinary")).seconds >= least_seconds(512, per_second=512)


def test_a_modules_next_skips_the_module_after_it(box):
    box.file("data", MIB)
    modules = [
        classifier(rule("slow", path="*.log") | {"next": "crawl"}),
        {"type": "noop", "next": "passthrough"},
        bucket(id="crawl", rate="1K"),
    ]
    outcome = box.through(modules, read_file("data"))
    assert outcome.stats.by_channel("read_bytes") == {"default": MIB}
    assert outcome.seconds < AT_ONCE
