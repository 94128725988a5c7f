"""labfs through its three doors: `weir run`, FUSE and libweir."""

import json
import os
import sys
from dataclasses import dataclass

import pytest

from harness.blocks import library_directory
from harness.commands import NOBODY, arguments, as_user, python, require_root, shell, unshared, weir_run
from harness.sandbox import PROGRAM_SOURCES, Sandbox
from harness.stores import encrypt, file_stack, mount_point, mounted_in_kernel, write_stack
from harness.timing import wait_until

EVERYONE = {"user": "*"}


@dataclass
class Door:
    box: Sandbox
    is_fuse: bool

    def command(self, command, user=None):
        inside = arguments(["env", "-C", mount_point(self.box)], command)
        inside = inside if self.is_fuse else weir_run("", inside)
        return inside if user is None else as_user(user, inside)

    def run(self, command, user=None, **keywords):
        return self.box.run(self.command(command, user), **keywords)

    def shell(self, script, **keywords):
        return self.run(shell("set -e\n" + script), **keywords).stdout


@pytest.fixture(params=["run", "fuse"])
def door(request, box, daemon):
    """A compressed, encrypted file stack, which is checked afterwards."""
    is_fuse = request.param == "fuse"
    stack = file_stack(box, "permissions", "labfs", "compress", encrypt(box), vfs=is_fuse, allow=EVERYONE)
    with mounted_in_kernel(box, stack, mount_point(box)):
        yield Door(box, is_fuse)
    assert "is clean" in box.run(["weir", "fsck", stack]).stdout


@pytest.mark.parametrize("user", [None, NOBODY])
def test_random_calls_agree_with_the_kernels_file_system(box, door, user):
    try:
        os.setxattr(box.work, "user.probe", b"")
    except OSError:
        pytest.skip("the file system to compare with has no extended attributes")
    box.work.chmod(0o777)
    door.run("chmod 777 .")
    program = box.root / "compare_files.py"
    program.write_text((PROGRAM_SOURCES / program.name).read_text())
    steps = 4000 if door.is_fuse else 12000
    env = {"THROUGH_FUSE": "1"} if door.is_fuse else {}
    outcome = door.run([sys.executable, "-I", "-S", program, box.work, mount_point(box), 1, steps], user, env=env)
    assert int(outcome.stdout) > steps / 10


def test_git_sqlite_tar_and_a_compiler_work(box, door):
    box.require("git", "sqlite3", "gcc", "make")
    for index in range(40):
        box.file(f"tree/{index % 5}/file{index}", index**3)
    (box.work / "tree/link").symlink_to("1/file1")
    os.link(box.work / "tree/2/file2", box.work / "tree/hard")
    git = "git -c user.name=Test -c user.email=test@example.com"
    box.run(shell(f"tar cf tree.tar tree && cd tree && git init -q && git add . && {git} commit -qm one && git gc -q"))
    output = door.shell(f"""
        git clone -q {box.work}/tree clone && cd clone
        echo more >>1/file1 && {git} commit -qam two && git gc -q && git fsck --strict && git status --short
        git log --format=%s && cd ..
        tar xf {box.work}/tree.tar && tar df {box.work}/tree.tar && tar cf again.tar tree
        mkdir {box.work}/back && tar xf again.tar -C {box.work}/back
        diff -r -x .git {box.work}/back/tree {box.work}/tree
        sqlite3 base.db 'create table t(a, b); create index i on t(b);
          insert into t select value, randomblob(200) from generate_series(1, 5000); delete from t where a % 3 = 0;
          vacuum; pragma integrity_check; select count(*) from t'
        printf '#include <stdio.h>\\nint main(void) {{ return puts("compiled") < 0; }}\\n' >hello.c
        make -s hello && ./hello
        printf '#!/bin/sh -e\\necho "$0" "$1"\\n' >script && chmod +x script && ./script ran
        cp -a tree copy && find copy -type f | wc -l && rm -r copy clone tree && ls
    """)
    assert " ".join(output.split()) == "two one ok 3334 compiled ./script ran 41 again.tar base.db hello hello.c script"


@pytest.mark.threads
def test_fio_verifies_what_it_wrote(box, door):
    box.require("fio")
    job = "--rw=randrw --bsrange=512-96k --bs_unaligned --size=6M --numjobs=2 --verify=crc32c --verify_fatal=1"
    engines = "--name=plain --ioengine=psync --name=vectors --ioengine=vsync"
    door.run(f"fio {job} {engines}" + " --name=mapped --ioengine=mmap" * door.is_fuse)


def test_dbench_runs_through_fuse(box, daemon):
    box.require("dbench")
    with mounted_in_kernel(box, file_stack(box, vfs=True), mount_point(box)):
        output = box.run(["dbench", "-t", "2", "-D", mount_point(box), "2"]).stdout
    assert "Throughput" in output
    assert "ERROR" not in output


def test_descriptors_pass_through_dup_fork_and_exec_and_outlive_their_names(door):
    assert door.shell("""
        exec 3>log; echo one >&3; (echo two >&3); sh -c 'echo three' >&3; echo four >>/dev/fd/3
        exec 4<log; rm log; read first <&4; echo "$first"; head -n 3 <&4; ls
        mkdir -p a/b; cd a/b; mv ../../a ../../moved; basename "$(dirname "$(/bin/pwd -P)")"
    """).split() == ["one", "two", "three", "four", "moved"]


def test_sparse_files_take_only_what_is_written(door):
    program = python("""
        import os
        file = os.open("sparse", os.O_CREAT | os.O_RDWR)
        os.pwrite(file, b"end", 1 << 40)
        print(os.fstat(file).st_blocks < 100, os.lseek(file, 0, os.SEEK_DATA) >> 40, os.pread(file, 5, (1 << 40) - 2))
    """)
    assert door.run(program).stdout == "True 1 b'\\x00\\x00end'\n"


@pytest.mark.threads
def test_locks_exclude_other_processes_until_their_holder_dies(box, door):
    take = "import fcntl, sys; a, b = open('a', 'w+'), open('b', 'w'); fcntl.lockf(a, {0}); fcntl.flock(b, {0})"
    holder = box.start(door.command(python(take.format("fcntl.LOCK_EX") + "; print('held'); sys.stdin.read()")))
    assert holder.hear() == "held"
    assert "BlockingIOError" in door.run(python(take.format("fcntl.LOCK_SH | fcntl.LOCK_NB")), status=1).stderr
    door.run("flock --nonblock b true", status=1)
    waiter = box.start(door.command(python(take.format("fcntl.LOCK_EX"))))
    assert waiter.outlasts(0.2)
    holder.kill()
    waiter.finish()


def test_permissions_keep_users_apart_and_a_link_past_them_does_not(box, door):
    require_root()
    door.shell("echo secret >private; chmod 600 private; mkdir -m 1777 shared; touch shared/roots")
    for script in "cat private", "touch new", "rm -f shared/roots", "chmod 666 private":
        door.run(shell(script), NOBODY, status=1)
    assert door.run(shell("touch shared/own && stat -c %u shared/own"), NOBODY).stdout == f"{NOBODY}\n"
    link = {"type": "link", "to": f"fs::{mount_point(box)}", "at": "labfs"}
    box.run(["weir", "mount", write_stack(box, "island", "fs::/island", [link], allow=EVERYONE)])
    assert box.run(as_user(NOBODY, weir_run("", "cat /island/private"))).stdout == "secret\n"
    box.run("weir unmount --force fs::/island")


@pytest.mark.threads
def test_the_doors_see_each_others_writes(box, daemon):
    lab = mount_point(box)
    with mounted_in_kernel(box, file_stack(box, vfs=True), lab):
        (lab / "other").write_text("from FUSE")
        with open(lab / "other", buffering=1) as kept_open:
            assert kept_open.read() == "from FUSE"
            box.run(weir_run("", shell(f"printf ' and weir run' >>{lab}/other")))
            assert kept_open.read() == " and weir run"
        native = box.run(["store_client", "files", f"fs::{lab}"], env={"LD_LIBRARY_PATH": str(library_directory(box))})
        assert (
            " ".join(native.stdout.split())
            == "0 13 9 0 0 0 EXDEV 13 ENOTEMPTY final out 0 0 EBADF from FUSE and weir run"
        )
        assert (lab / "native/final").read_text() == "from the API\n"
        assert os.getxattr(lab / "native/final", "user.origin") == b"api"

        box.run(["weir", "mount", write_stack(box, "objects", "kv::/objects", [{"type": "link", "to": f"fs::{lab}"}])])
        box.run("weir kv put kv::/objects deep/down/value", stdin="from a key")
        assert box.run("weir kv list kv::/objects").stdout.split() == ["deep/down/value", "native/final", "other"]
        mapped = f"import mmap; f = open('{lab}/deep/down/value', 'r+b'); m = mmap.mmap(f.fileno(), 0); m[:4] = b'FROM'"
        box.run(weir_run("", python(mapped + "; m.flush()")))
        assert box.run("weir kv get kv::/objects deep/down/value").stdout == "FROM a key"


def test_a_run_needs_no_daemon_and_no_root_and_its_files_stay(box):
    if os.geteuid() == 0:
        box.give_to(NOBODY)
    stack = file_stack(box)
    lab = mount_point(box)

    def run(script, options="", **keywords):
        command = weir_run(arguments(["--stack", stack], options), shell(script))
        return box.run(as_user(NOBODY, command) if os.geteuid() == 0 else command, **keywords)

    run(f"cd {lab} && echo kept >file && ln -s {box.work} out && echo outside >out/real && ln -s {lab} {box.work}/in")
    assert (
        run(f"cat {box.work}/in/file {lab}/out/real; realpath {box.work}/in/file").stdout
        == f"kept\noutside\n{lab}/file\n"
    )
    assert not lab.parent.exists()
    assert run(f"head -c 2M /dev/zero >{lab}/slow", "--limit 4MiB/s").seconds > 0.4
    shared = f"import mmap; f = open('{lab}/file', 'r+b'); mmap.mmap(f.fileno(), 0)"
    assert "No such device" in run(f'{sys.executable} -ISc "{shared}"', status=1).stderr


def test_a_full_store_says_so_and_an_unlinked_file_is_freed_at_its_last_close(box, daemon):
    box.run(["weir", "mount", file_stack(box, size="8MiB")])
    door = Door(box, False)
    assert "No space left" in door.run("dd if=/dev/urandom of=big bs=64K", status=1).stderr
    holder = box.start(door.command(shell("exec 3<big; rm big; echo removed; exec cat")))
    assert holder.hear() == "removed"

    def free_blocks():
        return int(door.run("stat -f -c %a .").stdout)

    assert free_blocks() < 100
    holder.kill()
    wait_until(lambda: free_blocks() > 1400, "the space is back")
    door.run("dd if=/dev/urandom of=again bs=1M count=5")
    box.run(f"weir unmount --force fs::{mount_point(box)}")


def test_an_open_file_goes_on_through_killed_daemons_with_nothing_lost_or_doubled(box, daemon):
    stack = file_stack(box)
    box.run(["weir", "mount", stack])
    door = Door(box, False)
    program = python("""
        import os, select, sys
        log, count = os.open("log", os.O_CREAT | os.O_WRONLY | os.O_APPEND), 0
        os.mkdir("0")
        while not select.select([0], [], [], 0)[0]:
            os.write(log, b"%d\\n" % count)
            os.rename(str(count), str(count + 1))
            count += 1
            if count % 500 == 0:
                print(count)
        print(open("log").read().split() == [str(number) for number in range(count)])
    """)
    writer = box.start(door.command(program))
    for _ in range(6):
        assert writer.hear()
        daemon.kill()
        daemon.wait()
        daemon = box.start_daemon()
    assert writer.finish(stdin="").stdout.split()[-1] == "True"
    daemon.terminate()
    daemon.wait()
    box.run(["weir", "fsck", stack])


def test_fsck_saves_the_files_of_a_lost_directory(box):
    stack = file_stack(box, size="8MiB")
    script = f"cd {mount_point(box)}; mkdir PROJECT; for name in a b; do echo $name >PROJECT/$name; done; sync ."
    box.run(weir_run(["--stack", stack], shell(script)))
    box.run(["weir", "fsck", stack])
    image = box.root / "store.img"
    image.write_bytes(image.read_bytes().replace(b"PROJECT", b"project"))
    assert "no directory leads to" in box.run(["weir", "fsck", stack, "--export", "saved"], status=1).stdout
    saved = [path.read_text() for path in (box.work / "saved/lost+found").rglob("*") if path.is_file()]
    assert sorted(saved) == ["a\n", "b\n"]


def test_fsck_names_a_damaged_file_and_exports_the_tree(box):
    stack = file_stack(box, size="8MiB")
    lab = mount_point(box)
    script = (
        f"cd {lab}; mkdir d; echo the victim >d/bad; echo fine >d/good; chmod 640 d/good; ln d/good hard; ln -s d soft"
    )
    box.run(weir_run(["--stack", stack], shell(script)))
    assert "is clean: 5 files" in box.run(["weir", "fsck", stack]).stdout
    image = box.root / "store.img"
    image.write_bytes(image.read_bytes().replace(b"the victim", b"the Victim"))
    assert box.run(["weir", "fsck", stack, "--export", "saved"], status=1).stdout.startswith('"/d/bad": it is damaged')
    good = box.work / "saved/soft/good"
    assert (good.read_text(), good.stat().st_nlink, good.stat().st_mode & 0o777) == ("fine\n", 2, 0o640)
    assert "Bad message" in box.run(weir_run(["--stack", stack], ["cat", lab / "d/bad"]), status=1).stderr


def test_fuse_makes_a_limit_binding_and_comes_back_with_the_daemon(box, daemon):
    front = box.root / "front"
    modules = [{"type": "token_bucket", "rate": "4MiB/s"}, {"type": "passthrough"}]
    with mounted_in_kernel(
        box, write_stack(box, "front", f"fs::{front}", modules, vfs=True, backing=str(box.work)), front
    ):
        data = box.file("data", 1 << 20)
        assert box.run(shell(f"cd {front} && mkdir d && cp data d/copy && mv d/copy d/moved")).seconds > 0.4
        assert (box.work / "d/moved").read_bytes() == data.read_bytes()
        with open(front / "data"):
            assert "open through FUSE" in box.run(f"weir unmount fs::{front}", status=1).stderr
        daemon.kill()
        daemon.wait()
        box.start_daemon()
        assert sorted(os.listdir(front)) == ["d", "data"]


def test_unmounting_warns_of_those_who_are_left_in_a_fuse_mount(box, daemon):
    stack, lab = file_stack(box, vfs=True), mount_point(box)
    with mounted_in_kernel(box, stack, lab):
        (lab / "d").mkdir()
        assert box.run(f"weir unmount fs::{lab}").stderr == ""
    with mounted_in_kernel(box, stack, lab):
        inside = box.start(shell(f"cd {lab}/d && echo in && read line"))
        inside.hear()
        [warning] = box.run(f"weir unmount fs::{lab}").warnings
        assert f"working directory of process {inside.pid}," in warning
    with mounted_in_kernel(box, stack, lab):
        box.start(shell(f"exec 3>{lab}/file && echo in && read line")).hear()
        [warning] = box.run(f"weir unmount --force fs::{lab}").warnings
        assert "files were open" in warning


def test_doctor_says_whether_fuse_can_be_used(box, daemon):
    def finding(command):
        checks = json.loads(box.run(command).stdout)["checks"]
        return next((check["available"], check["detail"]) for check in checks if check["name"] == "FUSE mounts")

    with mounted_in_kernel(box, file_stack(box, vfs=True), mount_point(box)):
        assert finding("weir doctor --json")[0]
    without_device = unshared("--mount", shell("mount -t tmpfs none /dev && weir doctor --json"))
    assert finding(without_device) == (False, "/dev/fuse: No such file or directory")


HUNDREDS_OF_WAITERS = """
import fcntl, sys, threading, time
holder, *others = (open(sys.argv[1], "a") for _ in range(301))
fcntl.flock(holder, fcntl.LOCK_EX)
threads = [threading.Thread(target=fcntl.flock, args=(file, fcntl.LOCK_SH)) for file in others]
for thread in threads: thread.start()
time.sleep(0.5)
print(sum(thread.is_alive() for thread in threads))
fcntl.flock(holder, fcntl.LOCK_UN)
"""


def test_a_lock_can_be_let_go_through_fuse_while_hundreds_wait_for_it(box, daemon):
    lab = mount_point(box)
    with mounted_in_kernel(box, file_stack(box, vfs=True), lab):
        outcome = box.run([sys.executable, "-c", HUNDREDS_OF_WAITERS, lab / "file"])
        assert (outcome.stdout, outcome.stderr) == ("300\n", "")


def test_the_threads_of_a_burst_end_while_fuse_goes_on_serving(box, daemon):
    lab = mount_point(box)

    def are_few_after_a_write():
        data = os.urandom(100).hex() * 500
        (lab / "file").write_text(data)
        assert (lab / "file").read_text() == data
        return len(os.listdir(f"/proc/{daemon.pid}/task")) < 50

    with mounted_in_kernel(box, file_stack(box, "labfs", "compress", vfs=True), lab):
        assert box.run([sys.executable, "-c", HUNDREDS_OF_WAITERS, lab / "file"]).stdout == "300\n"
        wait_until(are_few_after_a_write, "the spare threads end")


@pytest.mark.parametrize(
    ("keys", "complaint"),
    [({"vfs": True}, "needs `backing: DIR`"), ({"backing": "/srv"}, "needs `vfs: true`")],
)
def test_a_passthrough_stack_needs_both_vfs_and_backing(box, keys, complaint):
    assert complaint in box.run(["weir", "check", box.stack(**keys)], status=2).stderr


def test_the_island_is_ready_to_use(box):
    assert box.run(weir_run("--stack island", shell("cd /island && echo here >f && cat /island/f"))).stdout == "here\n"
