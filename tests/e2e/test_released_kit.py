"""What was built against the released headers and kit works with this version, and its source still compiles."""

import errno
import subprocess
import tarfile
from pathlib import Path

import pytest

from harness.blocks import NAME, library_directory, mount_blocks
from harness.modules import classifier, rule
from harness.stores import KEYS, file_stack, key_stack, mount_point
from harness.units import MIB

HERE = Path(__file__).resolve().parent
SOURCES = HERE / "outside"
WARNINGS = ["-Wall", "-Wextra", "-Wshadow", "-Werror"]
CXX = ["g++", "-std=c++20", "-O0", *WARNINGS]
KIT_PARTS = ["decimal", "options", "quantity", "result", "task", "text", "value"]
"""What the module needs of libweir_kit.a."""
DELAY_SECONDS = 0.05


def run(*command):
    outcome = subprocess.run(command, capture_output=True, text=True, timeout=100)
    assert outcome.returncode == 0, outcome.stderr
    return outcome.stdout


def fields(text, separator="="):
    return dict(line.rsplit(separator, 1) for line in text.splitlines())


@pytest.fixture(scope="module")
def released(tmp_path_factory):
    """A directory with the released `include` and `kit`."""
    directory = tmp_path_factory.mktemp("released")
    with tarfile.open(HERE / "released/kit-1.tar.xz") as archive:
        archive.extractall(directory)
    return directory


@pytest.fixture(scope="module")
def old_module(released):
    """As one translation unit, so that the standard headers are read once."""
    sources = [*(released / f"kit/{part}.cc" for part in KIT_PARTS), SOURCES / "mirror.cc"]
    whole, library = released / "whole.cc", released / "libmirror.so"
    whole.write_text("".join(f'#include "{source}"\n' for source in sources))
    options = ["-shared", "-fPIC", "-fvisibility=hidden", "-fvisibility-inlines-hidden", "-Wl,--no-undefined"]
    run("g++", "-std=c++20", "-O0", *options, "-I", released / "include", whole, "-o", library)
    return library


@pytest.fixture(scope="module")
def old_program(released, prefix):
    program, library = released / "old_client", next(prefix.rglob("libweir.so"))
    run("gcc", *WARNINGS, "-I", released / "include", SOURCES / "old_client.c", library, "-o", program)
    # The name that programs of the release ask the loader for.
    assert "[libweir.so.0]" in run("readelf", "--dynamic", program)
    return program


@pytest.fixture
def old_client(box, old_program):
    def start(case, stack):
        environment = {"LD_LIBRARY_PATH": str(library_directory(box)), "WEIR_JOB": "nightly"}
        return box.start([old_program, case, stack], environment)

    return start


@pytest.fixture
def mount_mirror(box, old_module):
    box.environment["WEIR_MODULE_PATH"] = str(old_module.parent)
    box.start_daemon()

    def mount(status=0, **changes):
        options = {
            "report": str(box.root / "report"),
            "label": "first",
            "below": "ram",
            "delay": f"{DELAY_SECONDS}s",
            "quotas": {"bulk": 10},
        }
        modules = [classifier(rule("bulk", context="bulk")), {"type": "mirror"} | options | changes]
        return mount_blocks(box, *modules, {"type": "ram", "size": "2MiB"}, status=status)

    return mount


def test_a_released_module_serves_requests_and_sees_their_callers_and_its_surroundings(box, mount_mirror, old_client):
    assert f"each half has {MIB} bytes" in mount_mirror().stderr
    client = old_client("blocks", NAME)
    outcome = client.finish()
    assert fields(outcome.stdout) == {
        "size": str(2 * MIB),
        "free": "8",
        "within_quota": "8",
        "over_quota": str(-errno.EDQUOT),
        "first_half": "mirrored",
        "tag": "77",
        "second_half": "mirrored",
        "flush": "0",
    }
    assert outcome.seconds >= 4 * DELAY_SECONDS
    assert box.daemon_stats().by_channel("write_bytes") == {"default": 8, "bulk": 8}

    report = fields((box.root / "report").read_text())
    assert Path(report.pop("kept_file")).parent == box.weir_dir
    assert "kv::/missing" in report.pop("refusal")
    assert report == {
        "label": "first",
        "copies": "2",
        "bytes_read": "16",
        "written": "8",
        "pid": str(client.pid),
        "program": "old_client",
        "job": "nightly",
        "context": "bulk",
        "directory": str(box.weir_dir),
        "runtime": "daemon",
    }


def test_a_released_module_keeps_its_state_through_new_options_and_an_upgrade(
    box, mount_mirror, old_module, old_client
):
    mount_mirror(delay="0s")
    old_client("blocks", NAME).finish()
    box.run(["weir", "set", NAME, "mirror", "label=second", "quotas.bulk=24"])
    assert box.run(["weir", "upgrade", old_module]).stdout == f"upgraded mirror in {NAME}\n"
    assert fields(old_client("blocks", NAME).finish().stdout)["over_quota"] == "8"
    report = fields((box.root / "report").read_text())
    assert [report[key] for key in ("label", "copies", "bytes_read", "written")] == ["second", "5", "32", "24"]


def test_a_released_modules_options_are_described_and_checked(box, mount_mirror):
    described = box.run("weir modules mirror").stdout
    assert described.startswith("mirror: Writes each block twice\n")
    assert "The bytes that a channel may write" in described
    for changes, complaint in [
        ({"label": "bad"}, "that label is refused"),
        ({"below": "nowhere"}, '"nowhere"'),
        ({"dealy": "1s"}, 'did you mean "delay"'),
    ]:
        message = mount_mirror(status=2, **changes).stderr
        assert "disk.yaml:1:" in message
        assert complaint in message
    assert "warning: that label is odd" in mount_mirror(label="odd").stderr


def test_a_released_program_uses_keys(box, daemon, old_client):
    box.run(["weir", "mount", key_stack(box)])
    expected = {"put": "0", "apply": "0", "get": "lue", "missing": str(-errno.ENOENT), "listed": "colour", "keys": "1"}
    assert fields(old_client("keys", KEYS).finish().stdout) == expected


def test_a_released_program_uses_files(box, daemon, old_client):
    box.run(["weir", "mount", file_stack(box)])
    expected = {"mkdir": "0", "write": "7", "read": "tent", "close": "0", "rename": "0", "size": "7", "listed": "new"}
    assert fields(old_client("files", f"fs::{mount_point(box)}").finish().stdout) == expected


def test_a_released_program_asks_for_permits(box, daemon, old_client):
    box.mount()
    assert old_client("permits", box.mount_name).finish().stdout == "ask=0\n"
    assert box.daemon_stats().moved == (0, 60)


def test_what_crosses_the_boundary_keeps_its_layout_and_every_released_type_its_name(released, prefix, tmp_path):
    def layouts(tree):
        # The headers' unused coroutines refer to the kit, so the linker has to drop them.
        options = ["-ffunction-sections", "-Wl,--gc-sections"]
        run(*CXX, *options, "-I", tree / "include", SOURCES / "layouts.cc", "-o", tmp_path / "layouts")
        return fields(run(tmp_path / "layouts"), ": ")

    before = layouts(released)
    assert before["offset of Request::op"] == "1"
    assert layouts(prefix) == before


def test_source_that_was_written_for_the_release_still_compiles(prefix):
    run(*CXX, "-fsyntax-only", "-I", prefix / "include", SOURCES / "mirror.cc")
    run("gcc", *WARNINGS, "-fsyntax-only", "-I", prefix / "include", SOURCES / "old_client.c")
