"""The scanner, before real files and in a store."""

import pytest

from harness.commands import shell, weir_run
from harness.stores import file_stack, key_stack, mount_point, yara_scanner

MARK = "forbidden-words"


@pytest.fixture
def scanner(box):
    return yara_scanner(box, MARK)


def test_matching_data_is_neither_written_to_real_files_nor_read_from_them(box, scanner):
    (box.work / "planted").write_text("x" * 50000 + MARK)
    (box.work / "clean").write_text("x" * 3_000_000)
    outcome = box.through([scanner], shell(f"cp clean copy; /bin/echo {MARK} >written; cat planted"), status=1)
    assert outcome.stderr.count("Operation not permitted") == 2
    assert MARK not in outcome.stdout
    assert ((box.work / "written").read_text(), (box.work / "copy").stat().st_size) == ("", 3_000_000)


def test_split_leaves_a_scanned_call_whole(box, scanner):
    (box.work / "clean").write_text("x" * 300_000)
    box.through([{"type": "split", "size": "4KiB"}, scanner], shell("dd if=clean of=copy bs=1M"))
    assert (box.work / "copy").read_text() == "x" * 300_000


def test_only_those_who_are_routed_to_it_are_scanned(box, scanner):
    routes = {"type": "classifier", "rules": [{"match": {"job": "trusted"}, "next": "passthrough"}]}
    for job, status in ("trusted", 0), ("guest", 1):
        box.through([routes, scanner], shell(f"/bin/echo {MARK} >written"), f"--job {job}", status=status)


def test_a_store_takes_no_matching_file_or_value(box, scanner):
    lab = mount_point(box)
    script = f"echo fine >{lab}/a; /bin/echo {MARK} >{lab}/b; cat {lab}/a {lab}/b"
    assert box.run(weir_run(["--stack", file_stack(box, scanner, "labfs")], shell(script))).stdout == "fine\n"
    (box.root / "store.img").unlink()
    refused = box.run(["weir", "kv", "put", key_stack(box, scanner), "key"], stdin=MARK, status=1)
    assert "not permitted" in refused.stderr


def test_a_bad_rule_is_named_by_file_and_line(box, scanner):
    (box.root / "rules.yar").write_text("\nrule broken { condition: nonsense }\n")
    assert "rules.yar:2: " in box.run(weir_run(["--stack", box.stack(scanner)], "true"), status=125).stderr
