"""How rates may be spelt."""

import pytest

from harness.modules import bucket


def understood(box, rate):
    return box.run(["weir", "check", "--json", box.stack(bucket(rate=rate))]).stdout


@pytest.mark.parametrize(
    ("bytes_per_second", "spellings"),
    [
        (50 * 2**20, ["50MiB/s", "50MiB", "50 mib/s", "50M", "50m", "50Mi", "52_428_800"]),
        (50 * 10**6, ["50MB/s", "50MBps", "50mb", "400Mbit/s", "400Mbps", "5e7"]),
        (3 * 2**29, ["1.5G"]),
    ],
)
def test_a_spelling_means_its_number_of_bytes(box, bytes_per_second, spellings):
    expected = understood(box, bytes_per_second)
    assert {spelling: understood(box, spelling) for spelling in spellings} == dict.fromkeys(spellings, expected)


def test_binary_and_decimal_units_differ(box):
    assert understood(box, "50MiB/s") != understood(box, "50MB/s")


@pytest.mark.parametrize("rate", ["0", "-1", "1,5G", "50Mb/s", "nan", "1e30"])
def test_a_doubtful_rate_is_refused_on_the_command_line_and_in_a_file(box, rate):
    assert rate in box.run(["weir", "run", f"--limit={rate}", "--", "true"], status=125).stderr
    assert rate in box.run(["weir", "check", box.stack(bucket(rate=rate))], status=2).stderr


def test_a_small_number_with_no_unit_gets_a_hint(box):
    assert "K" in box.run("weir run --limit 99999 -- true").stderr
    assert box.run("weir run --limit 100000 -- true").stderr == ""
