"""Ways round the interposer. Each is governed, or is named in a warning and refused under --strict."""

import json
import shutil
import struct

import pytest

from harness.bypass import require_filter
from harness.commands import NOBODY, arguments, as_user, python, shell, weir_run
from harness.modules import bucket, classifier, rule
from harness.stats import Stats
from harness.stores import file_stack, fuse_obstacle, mount_point, unmount_lazily
from harness.timing import wait_until
from harness.units import MIB

SIZE = 10_000
STRICT = "--limit 1T --strict"


@pytest.fixture(autouse=True)
def _data(box):
    box.file("data", SIZE)


def with_library(box, name, program):
    library = box.programs / f"lib{name}.so"
    return arguments(["sh", "-c", f'LD_PRELOAD="$LD_PRELOAD {library}" exec "$@"', "sh"], python(program))


@pytest.mark.parametrize("binding", ["RTLD_NOW", "RTLD_LAZY"])
def test_a_library_loaded_with_deepbind_is_governed_from_its_constructor_on(box, binding):
    host = python(f"""
        import ctypes, os
        libc = ctypes.CDLL(None)
        libc.dlopen.restype = ctypes.c_void_p
        handle = libc.dlopen(b"{box.programs}/libplug_in.so", os.{binding} | os.RTLD_DEEPBIND)
        print(ctypes.CDLL("", handle=handle).read_data(), len(open("data", "rb").read()))
    """)
    outcome = box.govern(host, STRICT)
    assert (outcome.stdout, outcome.stderr, outcome.stats.moved) == (f"{SIZE} {SIZE}\n", "", (3 * SIZE, 0))


@pytest.mark.parametrize("library", ["libc.so.6", "libpthread.so.0", "libm.so.6"])
def test_the_c_librarys_functions_are_governed_through_any_handle(box, library):
    host = python(f"""
        import ctypes
        libc = ctypes.CDLL("{library}")
        libc.read(libc.open(b"data", 0), ctypes.create_string_buffer({SIZE}), {SIZE})
    """)
    assert box.govern(host, STRICT).stats.moved == (SIZE, 0)


def test_dlopen_still_searches_where_its_caller_would(box):
    shutil.copy(box.programs / "libplug_in.so", box.root)
    source = box.root / "host.c"
    source.write_text('#include <dlfcn.h>\nint main(void) { return !dlopen("libplug_in.so", RTLD_NOW); }\n')
    box.run(["gcc", source, "-o", box.root / "host", "-Wl,-rpath,$ORIGIN"])
    assert box.govern([box.root / "host"]).stats.moved == (SIZE, 0)


def test_a_library_in_a_namespace_of_its_own_is_named_or_refused(box):
    host = python(f"""
        import ctypes, os
        libc = ctypes.CDLL(None)
        libc.dlmopen.restype = ctypes.c_void_p
        print(libc.dlmopen(ctypes.c_long(-1), b"{box.programs}/libplug_in.so", os.RTLD_NOW) is not None)
    """)
    tolerated, refused = box.govern(host), box.govern(host, STRICT)
    assert (tolerated.stdout, refused.stdout) == ("True\n", "False\n")
    assert "libplug_in.so is not governed" in tolerated.stderr
    assert "--strict refuses it" in refused.stderr
    require_filter(box)
    assert box.govern(host, f"{STRICT} --intercept seccomp").stats.moved == (SIZE, 0)


def test_liburing_behind_deepbind_is_named(box):
    host = python("import ctypes, os; ctypes.CDLL('liburing.so.2', os.RTLD_DEEPBIND); open('data')")
    [warning] = box.govern(host).warnings
    assert "liburing" in warning


GO_SOURCE = r"""
    #include <signal.h>
    __attribute__((used, aligned(16), section(".go.buildinfo"))) char information[32] = "\xff Go buildinf:";
    const char runtime[1 << 20] = {1};
    char buffer[1 << 20];
    static long call(long number, long first, long second, long third) {
      __asm__ volatile("syscall" : "+a"(number) : "D"(first), "S"(second), "d"(third) : "rcx", "r11", "memory");
      return number;
    }
    static void preempt(int signal) {}
    __attribute__((constructor)) static void start(void) {
      sigaction(SIGURG, &(struct sigaction){.sa_handler = preempt, .sa_flags = SA_ONSTACK | SA_RESTART}, 0);
    }
    int main(void) { return call(0, call(2, (long)"data", 0, 0), (long)buffer, sizeof buffer) <= 0; }
"""


def build_like_go(box, name, options=""):
    """It has what Go's linker leaves in every file, handles SIGURG, and makes its own system calls."""
    box.run(arguments("gcc -x c -", options, ["-o", box.root / name]), stdin=GO_SOURCE)
    return box.root / name


@pytest.mark.parametrize("has_sections", [True, False])
def test_a_dynamic_go_program_with_no_build_id_gets_the_filter(box, has_sections):
    require_filter(box)
    program = build_like_go(box, "go")
    if not has_sections:
        with open(program, "r+b") as file:
            file.seek(60)
            file.write(struct.pack("HH", 0, 0))
    assert box.govern([program], STRICT).stats.moved == (SIZE, 0)


@pytest.mark.parametrize("starter", ["", "env"])
def test_a_go_program_that_the_loader_is_told_to_run_gets_the_filter(box, starter):
    require_filter(box)
    command = arguments(starter, "/lib64/ld-linux-x86-64.so.2 --library-path /none", [build_like_go(box, "go")])
    assert box.govern(command, STRICT).stats.moved == (SIZE, 0)


@pytest.mark.parametrize("way", ["loaded", "linked"])
def test_a_go_library_is_named_or_refused(box, way):
    library = build_like_go(box, "libgo.so", "-shared -fPIC")
    host = python(f"import ctypes; ctypes.CDLL('{library}').main()")
    if way == "linked":
        host = [box.root / "host"]
        box.run(["gcc", library, "-o", *host])
    [warning] = box.run(weir_run("--limit 1T", host)).warnings
    assert "libgo.so is not governed" in warning
    assert "--strict refuses it" in box.govern(host, STRICT, status=125).stderr


def test_a_linked_library_is_governed_in_its_constructor(box):
    source = "int main(void) { return 0; }"
    box.run(
        ["gcc", "-Wl,--no-as-needed", box.programs / "libplug_in.so", "-x", "c", "-", "-o", "../host"], stdin=source
    )
    assert box.govern(["../host"], STRICT).stats.moved == (SIZE, 0)
    in_store = shell(f"cd {mount_point(box)} && echo text >data && exec {box.root}/host")
    assert box.measure(["--stack", file_stack(box)], in_store).stats.moved == (5, 5)


@pytest.mark.parametrize(
    ("actions", "function", "name"),
    [
        ("addchdir_np(actions, b'..'); addchdir_np(actions, b'bin')", "posix_spawn", "./static"),
        ("addfchdir_np(actions, os.open('../bin', os.O_RDONLY))", "posix_spawn", "static"),
        (
            "addopen(actions, 8, b'../bin', 0, 0); adddup2(actions, 8, 9); addfchdir_np(actions, 9)",
            "posix_spawnp",
            "static",
        ),
    ],
)
def test_a_static_program_is_found_in_the_directory_that_posix_spawn_changes_to(box, actions, function, name):
    require_filter(box)
    (box.root / "bin").mkdir()
    box.build_reader("bin/static", "gcc -static")
    parent = python(f"""
        import ctypes, os
        libc, actions = ctypes.CDLL(None), ctypes.create_string_buffer(256)
        os.environ["PATH"] = "/none:."
        {actions.replace("add", "libc.posix_spawn_file_actions_add")}
        words = (ctypes.c_char_p * 3)(b"static", b"{box.work}/data", None)
        assert libc.{function}(ctypes.byref(ctypes.c_int()), b"{name}", actions, None, words, None) == 0
        os.wait()
    """)
    assert box.govern(parent, STRICT).stats.moved == (SIZE, 0)


def run_execute_only(box, compiler, options, status=0):
    program = box.build_reader("hidden", compiler)
    program.chmod(0o711)
    box.give_to(NOBODY)
    run = weir_run(arguments(options, ["--path", box.work, "--stats", box.stats_file]), ["env", program, "data"])
    return box.run(as_user(NOBODY, run), status=status)


@pytest.mark.parametrize("compiler", ["gcc -static", "gcc -static-pie"])
def test_a_static_program_that_cannot_be_read_is_named_or_refused(box, compiler):
    outcome = run_execute_only(box, compiler, "--limit 1T")
    assert outcome.stdout == f"{SIZE}\n"
    assert "hidden is not governed: it is statically linked" in outcome.stderr
    assert run_execute_only(box, compiler, STRICT, status=126).stdout == ""


def test_a_dynamic_program_that_cannot_be_read_is_governed(box):
    outcome = run_execute_only(box, "gcc", STRICT)
    assert (outcome.stdout, outcome.stderr, Stats(box.stats_file.read_text()).moved) == (f"{SIZE}\n", "", (SIZE, 0))


@pytest.mark.parametrize(("function", "program"), [("pidfd_spawn", "/bin/cat"), ("pidfd_spawnp", "cat")])
def test_a_child_of_pidfd_spawn_is_governed_whatever_its_environment(box, function, program):
    parent = f"""
        import ctypes, os
        child, words = ctypes.c_int(), (ctypes.c_char_p * 3)(b"cat", b"data", None)
        assert ctypes.CDLL(None).{function}(ctypes.byref(child), b"{program}", None, None, words, None) == 0
        os.wait()
    """
    assert box.govern(with_library(box, "newer_glibc", parent), STRICT).stats.moved == (SIZE, 0)


OPENAT2 = """
    import ctypes, os
    how = (ctypes.c_uint64 * 3)(os.O_RDWR | os.O_CREAT, 0o644, 0)
    os.write(ctypes.CDLL(None).openat2(-100, b"{path}", how, ctypes.c_size_t(24)), b"text")
"""


def test_glibcs_openat2_is_an_open(box):
    opener = with_library(box, "newer_glibc", OPENAT2.format(path="new"))
    stats = box.through([classifier(rule("opens", op="open", path="new"))], opener).stats
    assert (stats.by_channel("meta_ops")["opens"], stats.moved) == (1, (0, 4))


@pytest.mark.parametrize("is_in_store", [False, True])
def test_another_library_s_wrappers_may_end_in_syscall(box, is_in_store):
    path = (mount_point(box) if is_in_store else box.work) / "new"
    program = f"""
        import mmap, os
        os.write(descriptor := os.open("{path}", os.O_CREAT | os.O_RDWR), b"text")
        with mmap.mmap(descriptor, 0, mmap.MAP_PRIVATE) as mapped:
            print(mapped[:].decode())
    """
    options = ["--stack", file_stack(box)] if is_in_store else "--limit 1T"
    assert box.run(weir_run(options, with_library(box, "bare_wrappers", program))).stdout == "text\n"


def test_openat2_opens_a_stores_file(box):
    path = mount_point(box) / "new"
    opener = python(OPENAT2.format(path=path) + f'    print(open("{path}").read())')
    assert box.run(weir_run(["--stack", file_stack(box)], opener)).stdout == "text\n"


def test_charge_device_finds_no_cache_hits_in_a_store(box, daemon):
    box.run(["weir", "mount", file_stack(box, bucket(rate="8M"), "labfs")])
    box.start(weir_run("", f"dd if=/dev/zero of={mount_point(box)}/data bs=64K"))
    moved = set()

    def collect():
        [stack] = json.loads(box.run(["weir", "rpc", "collect", '{"device": true}']).stdout)["stacks"]
        [channel] = stack["channels"]
        assert channel.get("device_fraction", 1) == 1
        moved.add(channel["write_bytes"])
        return len(moved) > 5

    wait_until(collect, "it has been seen writing")


def test_charge_device_finds_cache_hits_only_where_proc_counts_reads(box, daemon):
    if fuse_obstacle():
        pytest.skip(fuse_obstacle())
    box.file("local/data", MIB)
    (box.work / "fuse").mkdir()
    box.run("bindfs --no-allow-other local fuse")
    try:
        box.mount(classifier(*(rule(job, job=job) for job in ("local", "fuse"))), bucket(rate="8M"))
        reader = "import os\nfile = os.open('{}/data', os.O_RDONLY)\nwhile True: os.pread(file, 1 << 16, 0)"
        for job in "local", "fuse":
            box.start(weir_run(f"--job {job}", python(reader.format(job))))
        fractions = {"local": [], "fuse": []}

        def collect():
            [stack] = json.loads(box.run(["weir", "rpc", "collect", '{"device": true}']).stdout)["stacks"]
            for channel in stack["channels"]:
                if "device_fraction" in channel:
                    fractions[channel["name"]].append(channel["device_fraction"])
            return min(map(len, fractions.values())) >= 4

        wait_until(collect, "both have been seen reading")
        assert min(fractions["local"]) < 0.1
        assert set(fractions["fuse"]) == {1}
    finally:
        unmount_lazily(box.work / "fuse")
