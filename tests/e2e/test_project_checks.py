"""The project's own checks can fail."""

from pathlib import Path

import pytest

SCRIPTS = Path(__file__).resolve().parents[2] / "scripts"
CHECK_SKIPS = SCRIPTS / "check-skips"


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


@pytest.mark.parametrize(
    ("file", "line", "problem"),
    [
        ("runtime/engine/a.cc", '#include "runtime/plan/b.hpp"', None),
        ("runtime/plan/a.cc", '#include "runtime/engine/b.hpp"', "runtime/plan may not include runtime/engine/b.hpp"),
        ("runtime/plan/a.cc", '#include "../engine/b.hpp"', "runtime/plan may not include runtime/engine/b.hpp"),
        ("controller/a.cc", "#include <runtime/plan/b.hpp>", "controller may not include runtime/plan/b.hpp"),
        ("labmods/fuse/a.cc", '#include "runtime/plan/b.hpp"', "labmods/fuse may not include runtime/plan/b.hpp"),
        ("labmods/new/a.cc", '#include "base/b.hpp"', "labmods/new may not include base/b.hpp"),
        ("client/a.cc", '#include "client/host/b.hpp"', "client may not include client/host/b.hpp"),
        ("guest/arch/a.cc", "__builtin_ia32_pause();", None),
        ("guest/door/a.cc", "__builtin_ia32_pause();", "__builtin_ia32 depends on the processor"),
        ("elsewhere/a.cc", "", "its folder is no layer"),
    ],
)
def test_only_an_include_that_points_down_the_layers_passes(box, file, line, problem):
    headers = [f"{folder}/b.hpp" for folder in ("base", "runtime/plan", "runtime/engine", "client/host")]
    for name in [*headers, file]:
        (box.work / name).parent.mkdir(parents=True, exist_ok=True)
        (box.work / name).write_text(line if name == file else "")
    said = box.run([SCRIPTS / "check_layers.py", file], status=1 if problem else 0).stderr
    assert said.startswith(f"{file}:1: {problem}") if problem else said == ""
