"""labkvs as its users meet it: `weir kv`, libweir, `weir fsck`, and processes that are killed."""

import json
import os
import random
import signal

import pytest

from harness.blocks import library_directory
from harness.commands import shell
from harness.stores import KEYS, encrypt, key_stack, write_stack


def client(box, *words):
    return ["env", f"LD_LIBRARY_PATH={library_directory(box)}", "store_client", *words]


def kv(box, action, stack, *words, **keywords):
    return box.run(["weir", "kv", action, stack, *words], **keywords)


@pytest.fixture
def mounted(box, daemon):
    box.run(["weir", "mount", key_stack(box)])
    yield KEYS
    box.run(f"weir unmount --force {KEYS}", status=None)


def test_a_shell_puts_gets_lists_and_deletes(box, mounted):
    kv(box, "put", KEYS, "colour", stdin="deep blue")
    kv(box, "put", KEYS, "col\nour", box.file("value", 100_000))
    kv(box, "put", KEYS, "empty", stdin="")
    assert kv(box, "get", KEYS, "colour", "--offset", "5", "--size", "3").stdout == "blu"
    box.run(shell(f"weir kv get {KEYS} \"$(printf 'col\\nour')\" | cmp - value"))
    assert len(kv(box, "list", KEYS, "col").stdout.splitlines()) == 2
    assert json.loads(kv(box, "list", KEYS, "--json").stdout) == {"keys": ["col\nour", "colour", "empty"]}
    kv(box, "delete", KEYS, "colour")
    assert 'no key "colour"' in kv(box, "get", KEYS, "colour", status=3).stderr
    kv(box, "delete", KEYS, "colour", status=3)
    assert json.loads(kv(box, "usage", KEYS, "--json").stdout)["keys"] == 2
    assert "1024" in kv(box, "put", KEYS, "k" * 1025, stdin="", status=2).stderr
    assert 'did you mean "list"' in kv(box, "lst", KEYS, status=2).stderr
    kv(box, "get", "kv::/elsewhere", "colour", status=1)
    assert "in use" in box.run(["weir", "fsck", key_stack(box)], status=1).stderr


def test_the_library_serves_the_largest_value_and_refuses_more(box):
    lines = box.run(client(box, "keys", key_stack(box, "checksum", size="128MiB"))).stdout.splitlines()
    assert lines[:3] == ["none hre .", "a/2", "same"]
    assert lines[3].startswith("EFBIG: a value has at most 64 MiB")
    assert lines[4].startswith("ENAMETOOLONG: a key has from 1 to 1024 bytes")
    assert lines[5] == "4"


def test_a_snapshot_keeps_the_earlier_values_hosted_and_through_a_link(box, daemon):
    expected = ["added=new", "changed=new", "changed=old", "deleted=old", "EROFS"]
    assert box.run(client(box, "snapshot", key_stack(box))).stdout.split() == expected
    (box.root / "store.img").unlink()
    box.run(["weir", "mount", key_stack(box)])
    modules = [{"type": "cache"}, encrypt(box), {"type": "link", "to": KEYS}]
    box.run(["weir", "mount", write_stack(box, "linked", "kv::/linked", modules)])
    assert box.run(client(box, "snapshot", "kv::/linked")).stdout.split() == expected
    for name in "kv::/linked", KEYS:
        box.run(["weir", "unmount", "--force", name])


def test_an_export_of_a_store_in_use_is_a_snapshot_or_fails(box, mounted):
    def overwrite(letter, size):
        for key in "a", "b", "c":
            kv(box, "put", KEYS, key, stdin=letter * size)

    def start_export():
        """It waits for its pipe in the middle of the first value."""
        export = box.start(["weir", "kv", "export", KEYS])
        assert os.read(export.stdout.fileno(), 10) == b"weir-kv 1\n"
        return export

    overwrite("x", 200_000)
    export = start_export()
    overwrite("y", 6_000_000)
    kv(box, "put", KEYS, "d", stdin="y")
    saved = export.finish().stdout
    assert (saved.count("x"), saved.count("y"), saved[-6:]) == (600_000, 0, "end 3\n")

    export = start_export()
    overwrite("z", 6_000_000)
    outcome = export.finish(status=1)
    assert "has dropped the snapshot" in outcome.stderr
    assert "end" not in outcome.stdout


def test_an_export_is_imported_whole_or_not_at_all(box):
    stack = key_stack(box, "compress")
    for key in "one", "two":
        kv(box, "put", stack, key, box.file(key, 3000))
    kv(box, "export", stack, "saved")
    (box.root / "store.img").unlink()
    (box.work / "cut").write_bytes((box.work / "saved").read_bytes()[:-100])
    assert "cut: record 2: the file is cut short" in kv(box, "import", stack, "cut", status=2).stderr
    assert kv(box, "list", stack).stdout == ""
    box.run(shell(f"cat saved | weir kv import {stack} && weir kv get {stack} two | cmp - two"))


def test_a_failed_export_keeps_the_earlier_one(box):
    stack = key_stack(box, encrypt(box))
    assert "no image" in kv(box, "export", stack, "saved", status=1).stderr
    assert "the store is a new one" in kv(box, "put", stack, "key", stdin="value").stderr
    for _ in range(2):
        kv(box, "export", stack, "saved")
    earlier = (box.work / "saved").read_bytes()
    kv(box, "export", key_stack(box, encrypt(box, b"w" * 32)), "saved", status=1)
    assert b"value" in earlier
    assert [path.read_bytes() for path in box.work.iterdir()] == [earlier]


def test_a_wrong_key_and_a_missing_module_are_named(box):
    kv(box, "put", key_stack(box, encrypt(box)), "secret", stdin="attack at dawn")
    assert b"attack at dawn" not in (box.root / "store.img").read_bytes()
    wrong = kv(box, "get", key_stack(box, encrypt(box, b"w" * 32)), "secret", status=1)
    assert (wrong.stdout, '"secret"' in wrong.stderr, "another key" in wrong.stderr) == ("", True, True)
    other = key_stack(box, encrypt(box, b"w" * 32) | {"sole_key": True})
    assert "another key" in kv(box, "put", other, "new", stdin="x", status=1).stderr
    assert box.run(["weir", "fsck", other], status=1).stdout.endswith("needs another key: 1 key, 0 bytes\n")
    assert kv(box, "list", key_stack(box, encrypt(box))).stdout == "secret\n"
    assert "has no `encrypt`" in kv(box, "get", key_stack(box), "secret", status=1).stderr
    assert "needs from 32" in kv(box, "list", key_stack(box, encrypt(box, b"short")), status=1).stderr


def test_the_name_of_a_new_image_is_made_durable(box):
    box.require("strace")
    box.run(["strace", "-fyo", "calls", "-e", "trace=fsync", "weir", "kv", "put", key_stack(box), "key"], stdin="value")
    assert f"<{box.root}>" in (box.work / "calls").read_text()


def test_fsck_names_a_damaged_key_and_saves_the_rest(box):
    stack = key_stack(box)
    image = box.root / "store.img"
    box.run(["weir", "fsck", stack], status=1)
    assert not image.exists()
    for key in "before", "victim", "after":
        kv(box, "put", stack, key, stdin=f"the value of {key}")
    assert "is clean: 3 keys" in box.run(["weir", "fsck", stack]).stdout
    image.write_bytes(image.read_bytes().replace(b"value of victim", b"value of Victim"))

    assert '"victim"' in kv(box, "get", stack, "victim", status=1).stderr
    report = json.loads(box.run(["weir", "fsck", stack, "--json", "--export", "saved"], status=1).stdout)
    assert report["problems"] == ['"victim": it is damaged: its checksum does not match']
    image.unlink()
    kv(box, "import", stack, "saved")
    assert kv(box, "list", stack).stdout == "after\nbefore\n"


def assert_last_batch_is_there(box, stack, acknowledged):
    left, right = (int(kv(box, "get", stack, key).stdout) for key in ("left", "right"))
    assert left == right
    assert left - acknowledged in (0, 1)
    return left


def test_a_killed_host_loses_no_acknowledged_write(box):
    stack = key_stack(box)
    chance = random.Random(1)
    last = 0
    for _ in range(8):
        writer = box.start(client(box, "count", stack, last + 1))
        heard = [writer.hear() for _ in range(chance.randrange(1, 1500))]
        writer.kill()
        heard += writer.stdout.read().split()
        last = assert_last_batch_is_there(box, stack, int(heard[-1]))
    box.run(["weir", "fsck", stack])


def test_a_writer_goes_on_through_killed_daemons(box, daemon):
    stack = key_stack(box)
    box.run(["weir", "mount", stack])
    writer = box.start(client(box, "count", KEYS, 1))
    chance = random.Random(2)
    for _ in range(5):
        for _ in range(chance.randrange(1, 1500)):
            assert writer.hear()
        daemon.kill()
        daemon.wait()
        daemon = box.start_daemon()
    daemon.send_signal(signal.SIGSTOP)
    writer.kill()
    acknowledged = int(writer.stdout.read().split()[-1])
    daemon.kill()
    daemon.wait()
    assert_last_batch_is_there(box, stack, acknowledged)
    fillers = kv(box, "list", stack, "filler").stdout.split()
    assert len(fillers) >= min(acknowledged, 500)
    box.run(["weir", "fsck", stack])


def test_two_mounts_with_different_modules_reach_the_same_keys(box, daemon, mounted):
    packed = write_stack(box, "packed", "kv::/packed", [{"type": "compress"}, {"type": "link", "to": KEYS}])
    box.run(["weir", "mount", packed])
    kv(box, "put", KEYS, "plain", stdin="p" * 1000)
    kv(box, "put", "kv::/packed", "packed", stdin="z" * 1000)
    daemon.kill()
    daemon.wait()
    box.start_daemon()
    assert [kv(box, "get", "kv::/packed", key).stdout for key in ("plain", "packed")] == ["p" * 1000, "z" * 1000]
    assert "other modules" in kv(box, "get", KEYS, "packed", status=1).stderr
    assert "links to" in box.run(f"weir unmount {KEYS}", status=1).stderr
    astray = write_stack(box, "astray", "kv::/astray", [{"type": "link", "to": KEYS, "at": "disk"}])
    assert "takes block requests there" in box.run(["weir", "mount", astray], status=None).stderr
