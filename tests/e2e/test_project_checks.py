"""The project's own checks can fail."""

from pathlib import Path

import pytest

CHECK_SKIPS = Path(__file__).resolve().parents[2] / "scripts/check-skips"


@pytest.mark.parametrize(
    ("line", "status"),
    [
        ("3 passed in 1.00s", 0),
        ("SKIPPED [1] harness/sandbox.py:109: munged is not installed", 0),
        ("SKIPPED [12] harness/stores.py:53: FUSE cannot be used here", 1),
        ("[  SKIPPED ] Drivers.ReadWhatTheyWrote/io_uring (0 ms)", 1),
    ],
)
def test_only_a_skip_that_is_listed_passes(box, line, status):
    (box.work / "list").write_text("# A comment.\n\nmunged is not installed$\n")
    (box.work / "log").write_text(line + "\n")
    box.run([CHECK_SKIPS, "list", "log"], status=status)


def test_a_missing_log_is_no_proof_that_nothing_was_skipped(box):
    assert box.run([CHECK_SKIPS, "/dev/null", "missing"], status=None).status != 0


def test_a_benchmark_that_cannot_measure_a_row_fails(box, build):
    command = [build / "bench/limiter", "--benchmark_filter=two threads"]
    assert "not measured" in box.run(command, status=1, env={"TMPDIR": str(box.root / "missing")}).stdout
