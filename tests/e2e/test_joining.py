"""A second `weir run` or `weir kv` on an image joins the first."""

import fcntl
import os

import pytest

from harness.commands import read_file, shell, weir_run
from harness.stores import KEYS, encrypt, file_stack, key_stack, mount_point, on_image, write_stack
from harness.units import MIB

WAIT = "echo ready; read _"


@pytest.fixture
def lab(box):
    return mount_point(box)


def under(stack, script, *options):
    return weir_run(["--stack", stack, *options], shell(script))


def started(box, command):
    process = box.start(command)
    assert process.hear() == "ready"
    return process


def is_locked(box):
    return box.run(["flock", "--nonblock", box.root / "store.img", "true"], status=None).status != 0


@pytest.mark.parametrize("vfs", [True, False])
def test_the_store_lasts_until_the_last_run_ends(box, lab, vfs):
    stack = file_stack(box, size="16MiB", vfs=vfs)
    first = started(box, under(stack, f"echo first >{lab}/file; {WAIT}"))
    second = started(box, under(stack, f"{WAIT}; echo second >>{lab}/file; cat {lab}/file"))
    first.finish(stdin="\n")
    assert is_locked(box)
    outcome = second.finish(stdin="\n")
    assert (outcome.stdout, outcome.stderr) == ("first\nsecond\n", "")
    assert not lab.parent.exists()
    assert box.run(under(stack, f"cat {lab}/file")).stdout == "first\nsecond\n"


def test_a_joiner_is_not_under_the_first_runs_limits(box, lab):
    box.file("data", 16 * MIB)
    stack = file_stack(box, size="16MiB")
    first = started(box, under(stack, WAIT, "--limit", "10K", "--path", box.work))
    # `--path` has moved the first run's store.
    assert "it is mounted at" in box.run(under(stack, "true"), status=125).stderr
    first.finish(stdin="\n")
    first = started(box, under(stack, WAIT, "--limit", "100K"))
    box.run(under(stack, f"{read_file('data')} && touch {lab}/file"))
    first.finish(stdin="\n")


def test_many_runs_that_come_and_go_lose_no_write(box, lab):
    stack = file_stack(box, size="16MiB")
    loop = f'for round in 1 2 3 4; do weir run --stack {stack} -- sh -c "echo $0.$round >>{lab}/log" || exit; done'
    for writer in [box.start([*shell(loop), number]) for number in range(6)]:
        assert all(line.startswith("weir: waiting") for line in writer.finish().stderr.splitlines())
    assert not lab.parent.exists()
    lines = box.run(under(stack, f"cat {lab}/log")).stdout.split()
    assert sorted(lines) == [f"{number}.{turn}" for number in range(6) for turn in range(1, 5)]


def test_a_run_within_a_run_joins_it(box, lab):
    stack = file_stack(box, size="16MiB")
    script = f"echo outer >{lab}/file; weir run --stack {stack} -- cat {lab}/file"
    assert box.run(under(stack, script)).stdout == "outer\n"
    assert not lab.parent.exists()


def test_many_puts_at_once_make_one_store(box):
    stack = key_stack(box)
    puts = [box.start(shell(f"echo {number} | weir kv put {stack} key{number}")) for number in range(8)]
    for put in puts:
        put.finish()
    assert not is_locked(box)
    assert box.run(["weir", "kv", "list", stack]).stdout.split() == [f"key{number}" for number in range(8)]


def test_kv_and_its_export_join_a_run(box):
    stack = key_stack(box)
    run = started(box, under(stack, WAIT))
    box.run(["weir", "kv", "put", stack, "colour"], stdin="blue")
    assert box.run(["weir", "kv", "export", stack, "saved"]).stderr == ""
    run.finish(stdin="\n")
    box.run(["weir", "kv", "delete", stack, "colour"])
    box.run(["weir", "kv", "import", stack, "saved"])
    assert box.run(["weir", "kv", "get", stack, "colour"]).stdout == "blue"


def test_an_export_of_a_store_in_use_is_a_snapshot(box):
    stack = key_stack(box)
    run = started(box, under(stack, WAIT))
    box.run(["weir", "kv", "put", stack, "first"], stdin="v" * MIB)
    box.run(["weir", "kv", "put", stack, "last"], stdin="value-before")
    # It stops within the first value until its output is read.
    export = box.start(["weir", "kv", "export", stack])
    os.read(export.stdout.fileno(), 1)
    box.run(["weir", "kv", "put", stack, "last"], stdin="value-after")
    assert "value-before" in export.finish().stdout
    run.finish(stdin="\n")


def test_a_run_joins_kv_and_outlasts_it(box):
    stack = key_stack(box)
    value = "v" * MIB
    box.run(["weir", "kv", "put", stack, "large"], stdin=value)
    # It has the store open until its output is read.
    get = box.start(["weir", "kv", "get", stack, "large"])
    assert os.read(get.stdout.fileno(), 1) == b"v"
    run = started(box, under(stack, f"{WAIT}; weir kv list {stack}"))
    assert get.finish().stdout == value[1:]
    assert run.finish(stdin="\n").stdout == "large\n"


@pytest.mark.parametrize("directory", ["runtime", "elsewhere"])
def test_a_daemons_store_is_joined_wherever_the_daemon_is(box, daemon, lab, directory):
    environment = {"WEIR_DIR": str(box.root / directory)}
    files = file_stack(box, size="16MiB")
    box.run(["weir", "mount", files])
    assert box.run(under(files, f"echo joined >{lab}/file"), env=environment).stderr == ""
    assert box.run(weir_run("", ["cat", lab / "file"])).stdout == "joined\n"
    box.run(["weir", "unmount", f"fs::{lab}"])

    (box.root / "store.img").unlink()
    keys = key_stack(box)
    box.run(["weir", "mount", keys])
    box.run(["weir", "kv", "put", keys, "colour"], stdin="blue", env=environment)
    assert box.run(["weir", "kv", "get", KEYS, "colour"]).stdout == "blue"


def test_a_stack_file_that_differs_is_refused_with_the_difference(box):
    run = started(box, under(key_stack(box, encrypt(box)), WAIT))
    for mount, modules, difference in [
        ("kv::/other", [encrypt(box)], 'it is mounted at "kv::/lab", not at "kv::/other"'),
        (KEYS, [], "its modules are [encrypt, labkvs, disk], not [labkvs, disk]"),
        (KEYS, [encrypt(box, b"t" * 32)], '`key_file` of its module "encrypt" is'),
    ]:
        other = write_stack(box, "other", mount, on_image(box, modules, "32MiB"))
        assert difference in box.run(["weir", "kv", "list", other], status=1).stderr
    larger = key_stack(box, encrypt(box), size="64MiB", name="larger")
    assert "already open with a `size` of 32MiB" in box.run(["weir", "kv", "list", larger]).stderr
    run.finish(stdin="\n")


def test_a_stack_that_links_to_a_joined_store_is_joined_too(box, lab):
    keys = key_stack(box)
    files = write_stack(box, "files", f"fs::{lab}", [{"type": "labfs"}, {"type": "link", "to": KEYS}])
    run = started(box, under(keys, WAIT))
    assert "already running without it" in box.run(under(keys, "true", "--stack", files), status=125).stderr
    run.finish(stdin="\n")
    run = started(box, under(keys, f"echo linked >{lab}/file; {WAIT}", "--stack", files))
    assert box.run(under(keys, f"cat {lab}/file", "--stack", files)).stdout == "linked\n"
    run.finish(stdin="\n")


def test_a_holder_that_cannot_be_joined_is_named_and_waited_for(box):
    stack = key_stack(box)
    box.run(["weir", "kv", "put", stack, "colour"], stdin="blue")
    with (box.root / "store.img").open() as image:
        fcntl.flock(image, fcntl.LOCK_EX)
        get = box.start(["weir", "kv", "get", stack, "colour"])
        assert f"for process {os.getpid()} " in get.stderr.readline()
        refused = box.run(under(stack, "true"), status=125, env={"WEIR_TIMEOUT": "2s"})
        assert f"is in use by another stack, in process {os.getpid()} " in refused.stderr
    assert get.finish().stdout == "blue"
