"""Gets that the caller answers by itself, from the store's shared cache."""

from functools import partial

import pytest

from harness.blocks import library_directory
from harness.modules import bucket
from harness.registers import Register, check_through_faults, stopped
from harness.stores import KEYS, key_stack


@pytest.mark.threads
def test_reads_are_linearizable_while_readers_and_the_daemon_are_stopped_and_killed(box, daemon):
    box.run(["weir", "mount", key_stack(box, size="8MiB")])
    check_through_faults(box, daemon, partial(Register, box, KEYS), KEYS, "labkvs", 50, 100)
    box.run(["weir", "unmount", "--force", KEYS])


def test_reads_of_a_hosted_store_are_linearizable_while_its_host_is_killed(box):
    host = Register(box, key_stack(box, size="8MiB"), 0, writers=2, readers=2)
    for _ in range(3):
        host.await_calls(1500)
        host.replace()


def reader_of_one_value(box, stack):
    box.run(["weir", "mount", stack])
    box.run(f"weir kv put {KEYS} key", stdin="value")
    environment = {"LD_LIBRARY_PATH": str(library_directory(box)), "WEIR_TIMEOUT": "500ms"}
    reader = box.start(["store_client", "gets", KEYS], environment)

    def get():
        reader.say("key")
        return reader.hear()

    assert get() == "value"
    return get


def test_a_cached_value_is_read_with_no_request_and_is_counted(box, daemon):
    get = reader_of_one_value(box, key_stack(box))
    with stopped(daemon):
        assert [get(), get()] == ["value", "value"]
    stats = box.daemon_stats()
    assert (stats.total("read_ops"), stats.total("read_bytes")) == (3, 15)
    box.run(f"weir kv put {KEYS} key", stdin="other")
    with stopped(daemon):
        assert get() == "other"
    box.run(f"weir unmount --force {KEYS}")
    assert get() == "ESHUTDOWN"


def test_a_dead_daemon_s_cache_is_not_read(box, daemon):
    get = reader_of_one_value(box, key_stack(box))
    daemon.kill_group()
    assert get() == "ETIMEDOUT"


def test_no_read_passes_a_limit(box, daemon):
    get = reader_of_one_value(box, key_stack(box, bucket()))
    with stopped(daemon):
        assert get() == "ETIMEDOUT"
    box.run(f"weir unmount --force {KEYS}")


def test_a_cache_that_has_grown_takes_a_large_value_at_its_second_get(box, daemon):
    get = reader_of_one_value(box, key_stack(box))
    large = "x" * 2**20
    box.run(f"weir kv delete {KEYS} key")
    for name in [*range(16), "key"]:
        box.run(f"weir kv put {KEYS} {name}", stdin=large)
        assert box.run(f"weir kv get {KEYS} {name}").stdout == large
    with stopped(daemon):
        assert get() == "ETIMEDOUT"
    box.run(f"weir kv get {KEYS} key")
    with stopped(daemon):
        assert get() == large[:100]
