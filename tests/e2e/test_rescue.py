"""What is stored can be read: from a device that takes no writes, and from a store that an earlier release made."""

import lzma
import os
import random
from pathlib import Path

import pytest

from harness.commands import NOBODY, as_user, python, shell, unshared, weir_run
from harness.stores import encrypt, file_stack, key_stack, mount_point, write_stack

RELEASED = Path(__file__).parent / "released"


def test_fsck_and_export_need_no_right_to_write_the_image_and_leave_it_as_it_is(box):
    stack, image = key_stack(box, size="4MiB"), box.root / "store.img"
    box.run(["weir", "kv", "put", stack, "colour"], stdin="blue")
    image.chmod(0o444)
    before = image.read_bytes()
    box.work.chmod(0o777)
    for command in ["weir", "fsck", stack, "--export", "checked"], ["weir", "kv", "export", stack, "exported"]:
        box.run(as_user(NOBODY, command) if os.geteuid() == 0 else command)
    assert image.read_bytes() == before
    assert b"colourblue" in (box.work / "exported").read_bytes()
    assert (box.work / "checked").read_bytes() == (box.work / "exported").read_bytes()


def test_every_acknowledged_file_is_saved_from_an_image_whose_host_is_full(box):
    host, lab = box.root / "host", mount_point(box)
    host.mkdir()
    box.file("source", 300_000)
    disk = {"type": "disk", "device": str(host / "image"), "size": "64MiB"}
    stack = write_stack(box, "files", f"fs::{lab}", [{"type": "labfs"}, {"type": "labkvs"}, disk])
    script = f"""
        mount -t tmpfs -o size=6M none {host} && mount -t tmpfs none /dev/shm || exit
        weir run --stack {stack} -- sh -c 'for n in $(seq 100); do cp source {lab}/$n || exit 0; echo $n; done'
        weir fsck {stack} --export saved >&2
    """
    acknowledged = box.run(unshared("--mount", shell(script))).stdout.split()
    assert 15 < len(acknowledged) < 100
    for name in acknowledged:
        assert (box.work / "saved" / name).read_bytes() == (box.work / "source").read_bytes(), name


def test_an_export_of_a_damaged_store_fails_and_says_what_can_save_it(box):
    stack, image = key_stack(box, size="4MiB"), box.root / "store.img"
    box.run(["weir", "kv", "put", stack, "colour"], stdin="the victim")
    image.write_bytes(image.read_bytes().replace(b"the victim", b"the Victim"))
    refused = box.run(["weir", "kv", "export", stack], status=1)
    assert '"colour": it is damaged' in refused.stderr
    assert "weir fsck --export" in refused.stderr
    assert "end" not in refused.stdout


def released_value(size):
    return random.Random(size).randbytes(size // 100) * 100


@pytest.fixture
def transforms(box):
    return ["checksum", "compress", encrypt(box)]


def unpack(box, name):
    """See released/README.md for what it holds."""
    (box.root / "store.img").write_bytes(lzma.decompress((RELEASED / name).read_bytes()))


def test_the_keys_that_the_first_release_stored_and_exported_can_be_read_and_changed(box, transforms):
    unpack(box, "keys-1.img.xz")
    stack = key_stack(box, *transforms, size="4MiB")
    exported = lzma.decompress((RELEASED / "keys-1.kv.xz").read_bytes())
    box.run(["weir", "kv", "export", stack, "again"])
    assert (box.work / "again").read_bytes() == exported
    box.run(["weir", "kv", "delete", stack, "large"])
    box.run(["weir", "kv", "import", stack, "again"])
    box.run(shell(f"weir kv get {stack} large >large"))
    assert (box.work / "large").read_bytes() == released_value(100_000)
    assert box.run(["weir", "kv", "list", stack]).stdout.split() == ["colour", "empty", "large"]


def test_a_store_of_the_first_release_grows(box, transforms):
    unpack(box, "keys-1.img.xz")
    stack = key_stack(box, *transforms, size="1GiB")
    box.run(["weir", "kv", "put", stack, "new", box.file("new", 8_000_000)])
    box.run(["weir", "kv", "delete", stack, "new"])
    box.run(["weir", "kv", "export", stack, "again"])
    assert (box.work / "again").read_bytes() == lzma.decompress((RELEASED / "keys-1.kv.xz").read_bytes())


def test_the_files_that_the_first_release_stored_can_be_read_and_changed(box, transforms):
    unpack(box, "files-1.img.xz")
    stack = file_stack(box, "labfs", *transforms, size="4MiB")
    program = f"""
        import os
        os.chdir("{mount_point(box)}")
        with open("directory/log", "a") as log:
            log.write("three\\n")
        os.rename("hard", "directory/moved")
        assert os.getxattr("soft", "user.origin") == b"released"
    """
    box.run(weir_run(["--stack", stack], python(program)))
    box.run(["weir", "fsck", stack, "--export", "saved"])
    saved = box.work / "saved"
    assert sorted(str(path.relative_to(saved)) for path in saved.rglob("*")) == [
        *("directory", "directory/log", "directory/moved", "large", "soft")
    ]
    assert (saved / "directory/moved").read_text() == "one\ntwo\nthree\n"
    assert ((saved / "large").read_bytes(), (saved / "soft").stat().st_mode & 0o777) == (released_value(100_000), 0o640)
