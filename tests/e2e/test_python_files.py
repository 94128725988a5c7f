"""weir.FileStore, compared with the kernel's files."""

from harness.commands import weir_run
from harness.package import everywhere
from harness.stores import mount_point


@everywhere
def test_a_file_does_what_the_kernels_does(package, place):
    package.files(place)
    package.run("""
        import random
        random.seed(20)
        files = weir.FileStore(NAME)
        def outcome(file, name, arguments):
            try:
                return getattr(file, name)(*arguments)
            except OSError as error:
                return type(error), error.errno
        for mode in "xb", "w+b", "rb", "r+b", "ab", "a+b", "wb":
            for buffering in 0, 64:
                path = f"file{buffering}"
                with files.open(path, mode, buffering) as ours, open(path, mode, buffering) as kernels:
                    for step in range(100):
                        size = random.choice([0, 1, 50, 5000])
                        name, *arguments = random.choice([
                            ("read", size), ("read",), ("write", random.randbytes(size)), ("tell",), ("readline", 9),
                            ("seek", size), ("seek", size, os.SEEK_CUR), ("seek", -size, os.SEEK_END),
                            ("truncate", size), ("truncate",),
                        ])
                        assert outcome(ours, name, arguments) == outcome(kernels, name, arguments), (mode, step, name)
                assert files.open(path, "rb").read() == open(path, "rb").read()
                assert isinstance(error_of(ours.seek, 0), ValueError)
    """)


def test_directory_calls_do_what_the_kernels_do(package):
    package.files("hosted")
    package.run("""
        files = weir.FileStore(NAME)
        def outcome(call, arguments):
            try:
                result = call(*arguments)
            except OSError as error:
                return type(error), error.errno
            if isinstance(result, os.stat_result):
                return result.st_mode, result.st_nlink, result.st_size, result.st_uid
            return sorted(result) if isinstance(result, list) else result
        files.open("file", "w").close(), open("file", "w").close()
        for name, *arguments in [
            ("makedirs", "a/b/c"), ("makedirs", "a/b"), ("makedirs", "a/b/", 0o755, True), ("makedirs", "file/a"),
            ("mkdir", "x/y"), ("mkdir", "a/caf\\udce9"), ("listdir", "a"), ("listdir", "file"), ("rmdir", "a"),
            ("rmdir", "a/b/c"), ("truncate", "file", 70), ("chmod", "file", 0o600), ("link", "file", "a/second"),
            ("chown", "file", -1, -1), ("symlink", "second", "a/link"), ("readlink", "a/link"), ("readlink", "file"),
            ("stat", "a/link"), ("lstat", "a/link"), ("rename", "file", "a"), ("rename", "file", "moved"),
            ("stat", "file"), ("unlink", "a"), ("remove", "moved"), ("stat", b"a/second"), ("listdir", "."),
        ]:
            assert outcome(getattr(files, name), arguments) == outcome(getattr(os, name), arguments), (name, arguments)
        assert list(files.walk("a")) == [
            ("a", ["b", "caf\\udce9"], ["link", "second"]), ("a/b", [], []), ("a/caf\\udce9", [], [])
        ]
        assert [files.isfile("a/link"), files.isdir("a/link"), files.exists("a/second/x")] == [True, False, False]
        files.utime("a", ns=(1, 2_000_000_003))
        assert (files.stat("a").st_atime_ns, files.stat("a").st_mtime_ns) == (1, 2_000_000_003)
        files.utime("a", (1.5, 2.25))
        assert files.stat("a").st_mtime == 2.25
        files.utime("a")
        assert abs(files.stat("a").st_mtime - time.time()) < 60
        assert 128 << 20 < files.statvfs().f_blocks * files.statvfs().f_frsize <= 256 << 20
        assert isinstance(error_of(files.open, "a"), IsADirectoryError)
        assert isinstance(error_of(files.open, "a/second", "x"), FileExistsError)
        for arguments in ("a\\0b",), ("new", "rw"), ("new", "wbt"), ("new", "w", 0):
            assert isinstance(error_of(files.open, *arguments), ValueError) and not files.exists("new")
    """)


def test_libraries_write_files_that_other_programs_read(box, package):
    package.files("daemon")
    package.run("""
        import pathlib, zipfile
        large = os.urandom(9 << 20)
        with weir.FileStore(NAME) as files:
            with files.open("archive.zip", "w+b") as file, zipfile.ZipFile(file, "w") as archive:
                archive.writestr("large", large)
            assert zipfile.ZipFile(files.open("archive.zip", "rb")).read("large") == large
            unclosed = files.open(pathlib.Path("notes"), "w")
            print("caf\\u00e9", file=unclosed)
        assert unclosed.closed and isinstance(error_of(files.listdir), weir.ClosedError)

        never_closed = weir.FileStore(NAME).open("notes", "a")
        never_closed.write("at exit\\n")
    """)
    assert box.run(weir_run("", ["cat", mount_point(box) / "notes"])).stdout == "caf\xc3\xa9\nat exit\n"
