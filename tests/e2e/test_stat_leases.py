"""One lease serves the stat calls of a whole directory. Each is still counted, limited, and charged to its path."""

import pytest

from harness.commands import python, weir_run
from harness.modules import bucket, classifier, rule
from harness.timing import least_seconds

COUNT_STATS = classifier(rule("stats", op="stat"))


@pytest.fixture(autouse=True)
def _files(box):
    for name in "a/one", "a/two", "a/left_out/one", "b/one":
        box.file(name, 1)


def examiner(body):
    return python(
        "import os\ndef stat(*paths, **at):\n  for _ in range(100):\n    for path in paths: os.stat(path, **at)\n"
        + body
    )


def stats_counted(box, body, modules=(COUNT_STATS,), options=""):
    """Beyond those that Python makes as it starts."""
    idle, busy = (box.through(modules, examiner(each), options).stats.by_channel("meta_ops") for each in ("", body))
    counts = {name: count - idle.get(name, 0) for name, count in busy.items() if name != "default"}
    return {name: count for name, count in counts.items() if count}


def test_every_call_is_counted_and_limited(box):
    assert stats_counted(box, "stat('a/one', 'a/two'); stat('b/one')") == {"stats": 300}
    outcome = box.govern(examiner("stat(*['a/one'] * 10)"), "--meta 2000")
    assert outcome.seconds > least_seconds(1000, 2000)


def test_rules_on_names_tell_the_files_of_a_directory_apart(box):
    modules = [classifier(rule("two", op="stat", path="*wo"), rule("stats", op="stat"))]
    assert stats_counted(box, "stat('a/one', 'a/one', 'a/two')", modules) == {"stats": 200, "two": 100}


def test_an_entry_that_is_left_out_is_not_counted_with_its_neighbours(box):
    body = "stat('a/one', 'a/one', 'a/left_out')"
    assert stats_counted(box, body, options="--except a/left_out") == {"stats": 200}


def test_the_same_name_is_charged_where_it_now_leads(box):
    (box.root / "one").touch()
    body = """
inside, outside = os.open("a", os.O_RDONLY), os.open("..", os.O_RDONLY)
for _ in range(3):
    stat("one", dir_fd=inside); stat("one", dir_fd=outside)
    os.fchdir(inside); stat("one"); os.fchdir(outside); stat("one")
"""
    assert stats_counted(box, body) == {"stats": 600}


def test_a_new_limit_or_stack_acts_on_a_thread_that_has_a_lease(box, daemon):
    process = box.start(weir_run("", examiner("while True: stat('a/one'); print('done'); input()")))
    assert process.hear() == "done"
    box.mount(COUNT_STATS, bucket(id="limit", meta=1_000_000))
    process.say("")
    assert process.hear() == "done"
    assert box.daemon_stats().by_channel("meta_ops") == {"stats": 100}
    box.run(["weir", "set", box.mount_name, "limit", "meta=paused"])
    process.say("")
    assert process.outlasts(0.3)
    assert box.daemon_stats().by_channel("meta_ops") == {"stats": 100}
