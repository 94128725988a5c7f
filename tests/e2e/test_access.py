"""Who may use a daemon's stack."""

import pytest

from harness.commands import NOBODY, as_user, weir_run
from harness.runtime import world_writable

GROUP = 54321


@pytest.fixture(autouse=True)
def _data(box):
    box.file("data", 1000)


def bytes_counted_for_nobody(box, **groups):
    box.run(as_user(NOBODY, weir_run("", "cat data"), **groups), status=None)
    return box.daemon_stats().total("read_bytes")


@pytest.mark.parametrize(
    ("allow", "groups"),
    [
        ({"user": "nobody"}, {}),
        ({"user": NOBODY}, {}),
        ({"user": "*"}, {}),
        ({"group": GROUP}, {"group": GROUP}),
        ({"group": GROUP}, {"other_groups": GROUP}),
    ],
    ids=str,
)
def test_allow_lets_another_user_in(box, daemon, allow, groups):
    box.mount(allow=allow)
    assert bytes_counted_for_nobody(box, **groups) == 1000


@pytest.mark.parametrize("keys", [{}, {"allow": {"user": 54322}}, {"allow": {"group": GROUP}}], ids=str)
def test_a_user_whom_the_file_does_not_name_cannot_use_the_stack(box, daemon, keys):
    box.mount(**keys)
    assert bytes_counted_for_nobody(box) == 0


def test_allowing_one_user_makes_nothing_world_writable(box, daemon):
    box.mount(allow={"user": "nobody"})
    assert bytes_counted_for_nobody(box) == 1000
    assert world_writable(box.weir_dir) == []


def test_the_daemon_outlives_an_inline_stack_whose_memory_is_cut_short(box, daemon):
    box.mount(allow={"user": "nobody"})
    [state] = box.weir_dir.glob("stack-*.state")
    box.run(as_user(NOBODY, ["truncate", "-s0", state]))
    box.run("weir stats")
    assert "cut short" in box.run(["weir", "run", "--", "cat", box.file("later", 10)]).stderr
    assert (
        "cut the stack's memory short"
        in box.run(["weir", "swap", box.mount_name, "passthrough", "passthrough"], status=1).stderr
    )
    box.run(["weir", "unmount", box.mount_name])
    box.mount(allow={"user": "nobody"})
    assert bytes_counted_for_nobody(box) == 1000


def test_a_user_who_may_use_a_stack_may_neither_unmount_it_nor_mount_another(box, daemon):
    box.mount(allow={"user": "*"})
    box.run(as_user(NOBODY, ["weir", "unmount", box.mount_name]), status=1)
    box.run(as_user(NOBODY, ["weir", "mount", box.stack(mount="fs::/usr")]), status=1)
    assert box.daemon_stats().mounts == [box.mount_name]


def test_an_ordinary_users_daemon_serves_that_user_and_root(box):
    box.give_to(NOBODY)
    box.start_daemon(as_user(NOBODY, "weir daemon"))
    box.run(as_user(NOBODY, ["weir", "mount", box.stack()]))
    box.run("weir run -- cat data")
    assert bytes_counted_for_nobody(box) == 2000
