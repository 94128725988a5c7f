"""`weir profile` on real programs, and `weir top --by`. test_profile_reports.py has what is made of the numbers."""

import itertools
import json
import os
import pwd
import signal

import pytest

from harness.commands import NOBODY, arguments, as_user, python, shell, weir_run
from harness.control import Control
from harness.modules import bucket
from harness.reports import COUNTERS, counters
from harness.stores import file_stack, mount_point
from harness.strace import trace
from harness.timing import wait_until

EXACT = [key for key in COUNTERS if key != "seconds"]


def profiling(box, command, options=""):
    return arguments("weir profile --output", [box.root / "report.json"], options, "--", command)


class Report:
    def __init__(self, box):
        self.work = box.work
        self.document = json.loads((box.root / "report.json").read_text())
        self.calls = {call["name"]: call for call in self.document["calls"]}
        self.findings = {finding["kind"] for finding in self.document["findings"]}

    def __getitem__(self, key):
        return self.document[key]

    def row(self, kind, name):
        [row] = [row for row in self[kind] if row["path"] == os.path.normpath(self.work / name)]
        return row

    def check_sums(self):
        by_path = counters(*self["files"], *(directory["own"] for directory in self["directories"]))
        by_process = counters(*self["processes"])
        for key in EXACT:
            assert by_path[key] == by_process[key] == self.row("directories", "/")[key], key


def profile(box, command, options="", **keywords):
    outcome = box.run(profiling(box, command, options), **keywords)
    report = Report(box)
    report.check_sums()
    return outcome, report


def test_it_counts_each_file_directory_process_and_call(box):
    box.file("in/a", 10_000)
    box.file("in/b", 40_960)
    program = """
        import os
        a, b = os.open("in/a", os.O_RDONLY), os.open("in/b", os.O_RDONLY)
        while os.read(a, 1000): pass
        for block in 3, 9, 1, 5, 7, 2:
            os.lseek(b, block * 4096, os.SEEK_SET)
            os.read(b, 4096)
        out = os.open("out", os.O_WRONLY | os.O_CREAT)
        os.write(out, bytes(3 << 20))
        os.fsync(out)
        for _ in range(7): os.path.exists("in/missing")
        print(os.getpid())
    """
    outcome, report = profile(box, python(program), ["--path", box.work, "--job", "counted"])
    keys = ["read_ops", "read_bytes", "write_ops", "write_bytes", "sequential_ops", "meta_ops", "failed_ops"]
    rows = [("files", "in/a"), ("files", "in/b"), ("files", "out"), ("files", "in/missing"), ("directories", "in")]
    assert [[report.row(*row)[key] for key in keys] for row in rows] == [
        [11, 10_000, 0, 0, 11, 1, 0],
        [6, 24_576, 0, 0, 0, 1, 0],
        [0, 0, 1, 3 << 20, 1, 1, 0],
        [0, 0, 0, 0, 0, 7, 7],
        [17, 34_576, 0, 0, 11, 9, 7],
    ]
    [process] = report["processes"]
    assert (process["pid"], process["job"]) == (int(outcome.stdout), "counted")
    assert process["program"].startswith("python")
    assert {name: (call["count"], call["failed"]) for name, call in report.calls.items()} == {
        "open": (3, 0),
        "read": (17, 0),
        "write": (1, 0),
        "sync": (1, 0),
        "stat": (7, 7),
    }
    assert {each["most"]: each["count"] for each in report.calls["read"]["sizes"]} == {0: 1, 1024: 10, 4096: 6}
    assert all(0 < call["p50_seconds"] <= call["p99_seconds"] for call in report.calls.values())
    assert sum(sample["write_bytes"] for sample in report["timeline"]) == 3 << 20
    assert len(outcome.stderr.splitlines()) <= 32


def test_the_time_goes_to_the_file_that_was_slow(box):
    box.file("fast", 1000)
    box.file("slow/file", 1000)
    slow = box.stack({"type": "fault", "op": "read", "delay": "150ms"}, mount=f"fs::{box.work}/slow")
    outcome, report = profile(box, "dd if=slow/file of=fast count=1 status=none", ["--stack", slow])
    assert 0.15 <= report.row("files", "slow/file")["seconds"] <= report["elapsed_seconds"]
    assert report["waited_seconds"] >= 0.15
    assert report["calls"][0]["name"] == "read"
    assert "slow/file" in outcome.stderr


@pytest.mark.parametrize("door", ["preload", "seccomp"])
@pytest.mark.parametrize(
    "command",
    [
        "tar cf out tree",
        "cp -r --reflink=never tree out",
        "sort tree/0 tree/1 -o out",
        "sqlite3 out 'create table t(a)'",
    ],
)
def test_bytes_agree_with_strace(box, command, door):
    box.require(command.split()[0])
    for number in range(20):
        box.file(f"tree/{number}", 1000 * number * number + 1)
    _, truth = trace(box, command)
    box.run("rm -r out")
    _, report = profile(box, command, ["--intercept", door])
    work = report.row("directories", ".")
    assert (work["read_bytes"], work["write_bytes"]) == truth


def test_threads_and_children_lose_no_call(box):
    box.file("shared", 4096)
    program = """
        import os, threading
        def read():
            file = os.open("shared", os.O_RDONLY)
            for _ in range(20_000): os.pread(file, 10, 0)
        child = os.fork()
        threads = [threading.Thread(target=read) for _ in range(3)]
        for thread in threads: thread.start()
        for thread in threads: thread.join()
        if child: os.wait()
    """
    _, report = profile(box, python(program), ["--path", box.work])
    assert report.row("files", "shared")["read_ops"] == 120_000
    assert [process["read_bytes"] for process in report["processes"]] == [600_000, 600_000]


def test_a_killed_worker_is_in_the_report(box):
    box.file("data", 50_000)
    worker = "import os; open('data', 'rb').read(); print(os.getpid()); os.kill(os.getpid(), 9)"
    outcome, report = profile(box, ["sh", "-c", '"$@"; exit 3', "sh", *python(worker)], ["--path", box.work], status=3)
    assert {process["pid"]: process["read_bytes"] for process in report["processes"]}[int(outcome.stdout)] == 50_000


def test_ctrl_c_still_gives_a_report(box):
    box.file("data", 1234)
    run = box.start(profiling(box, shell("cat data > /dev/null; echo ready; exec sleep 100")))
    assert run.hear() == "ready"
    os.killpg(run.pid, signal.SIGINT)
    assert "read" in run.finish(-signal.SIGINT).stderr
    assert Report(box).row("files", "data")["read_bytes"] == 1234


def test_it_needs_no_root(box):
    box.give_to(NOBODY)
    box.file("data", 77)
    box.run(as_user(NOBODY, profiling(box, "cat data")))
    report = Report(box)
    assert [(each["user"], each["program"]) for each in report["processes"]] == [(pwd.getpwuid(NOBODY).pw_name, "cat")]


def test_past_its_room_the_coldest_fold_and_totals_stay_exact(box):
    for number in range(600):
        box.file(f"set/{number % 7}/{'n' * (number % 40)}{number}", 100)
    box.file("hot", 100)
    program = """
        import glob, os
        hot = os.open("hot", os.O_RDONLY)
        for _ in range(5000): os.pread(hot, 1, 0)
        os.fork()
        for name in glob.glob("set/*/*"): os.read(os.open(name, os.O_RDONLY), 100)
        try: os.wait()
        except OSError: pass
    """
    outcome, report = profile(box, python(program), ["--files", "100", "--path", box.work])
    assert len(report["files"]) + len(report["directories"]) <= 100
    assert report.row("directories", "set")["read_bytes"] == 2 * 600 * 100
    assert report.row("files", "hot")["read_ops"] == 5000
    assert "folded" in outcome.stderr


@pytest.mark.parametrize(
    ("program", "finding"),
    [
        ("f = os.open('data', os.O_RDONLY)\nwhile os.read(f, 64): pass", "small_reads"),
        ("for _ in range(20): open('data', 'rb').read()", "rereads"),
        ("for n in range(2000): os.path.exists(f'lib/{n}.so')", "missing_paths"),
        (
            "f = os.open('log', os.O_WRONLY | os.O_CREAT)\nfor _ in range(40): os.write(f, b'x'); os.fsync(f)",
            "frequent_syncs",
        ),
        ("open('copy', 'wb').write(open('data', 'rb').read())", None),
    ],
)
def test_a_real_habit_is_found_and_its_command_runs(box, program, finding):
    box.file("data", 1 << 20)
    (box.root / "job.py").write_text(f"import os\n{program}\n")
    _, report = profile(box, ["python3", "-I", "-S", box.root / "job.py"])
    assert report.findings == ({finding} if finding else set())
    for each in report["findings"]:
        # Half the rate of a job this short takes little time.
        box.run(["bash", "-c", each["command"]])


def test_a_findings_command_keeps_the_runs_guards(box):
    box.file("data", 1 << 20)
    guard = box.stack({"type": "deny", "changes": True})
    _, report = profile(box, shell("dd if=data of=/dev/null bs=64; touch made; true"), ["--stack", guard])
    box.run(["weir", "profile", "--report", box.root / "report.json", "--output", box.root / "again.json"])
    [finding] = json.loads((box.root / "again.json").read_text())["findings"]
    assert finding == report["findings"][0]
    assert "Permission denied" in box.run(["bash", "-c", finding["command"]]).stderr


@pytest.mark.parametrize("options", ["--write-back", "--drop-cache", "--charge-deletes", "--limit 1G"])
def test_the_options_of_a_run_leave_the_counts_alone(box, options):
    box.file("data", 1 << 20)
    command = shell("cat data | cat > copy; rm data")
    _, report = profile(box, command, arguments(options, ["--stats", box.stats_file]))
    assert [report.row("files", name)["write_bytes"] for name in ("data", "copy")] == [0, 1 << 20]
    assert len(json.loads(box.stats_file.read_text())["stacks"]) == 1


def test_the_statistics_are_those_of_the_runs_own_stacks(box):
    profile(box, "true", ["--stack", box.stack(bucket(rate="1G")), "--limit=1G", "--stats", box.stats_file])
    assert [stack["mount"] for stack in json.loads(box.stats_file.read_text())["stacks"]] == ["fs::/", box.mount_name]


def test_the_trace_is_not_taken_for_the_programs_unseen_writes(box):
    box.file("data", 100_000)
    command = shell("dd if=data of=/dev/null bs=1; sleep 0.3")
    profile(box, command, ["--limit=1G", "--trace", box.root / "trace", "--stats", box.stats_file])
    unseen = json.loads(box.stats_file.read_text()).get("ungoverned_write_bytes", 0)
    assert unseen < (box.root / "trace").stat().st_size / 10


def test_a_bad_option_leaves_an_earlier_trace_alone(box):
    earlier = box.file("trace", 1 << 20).read_bytes()
    box.run("weir profile --trace trace --limit bad -- true", status=125)
    assert (box.work / "trace").read_bytes() == earlier
    box.run("weir profile --trace trace -- true")
    assert events_in(box.work / "trace")[-1]["name"] == "weir"


def test_a_directory_stream_is_closed_too(box):
    _, report = profile(box, python("import os; os.listdir('.')"), ["--path", box.work])
    assert report.calls["close"]["count"] == report.calls["open"]["count"] > 0


def test_clients_of_the_first_release_take_a_profile_for_a_noop(box, daemon):
    box.mount({"type": "profile"}, bucket(rate="1G"))
    [shape] = [file.read_bytes() for file in box.weir_dir.rglob("stack-*.shape")]
    assert shape.index(b"noop\0") < shape.index(b"token_bucket\0") < shape.index(b"profile\0")


def events_in(file):
    return json.loads(file.read_text())["traceEvents"]


def test_a_trace_has_every_call_on_its_threads_track(box):
    name = 'odd "name"\n\\'
    box.file(name, 100)
    program = f"""
        import os, threading
        def read():
            file = os.open({name!r}, os.O_RDONLY)
            for offset in range(50): os.pread(file, 1, offset)
            os.write(1, b"%d\\n" % threading.get_native_id())
        threads = [threading.Thread(target=read) for _ in range(3)]
        for thread in threads: thread.start()
    """
    outcome, report = profile(box, python(program), ["--trace", box.root / "trace.json", "--path", box.work])
    events = events_in(box.root / "trace.json")
    calls = [event for event in events if event["ph"] == "X"]
    assert (len(calls), report["traced_events"], report["dropped_events"]) == (153, 153, 0)
    for thread in map(int, outcome.stdout.split()):
        own = [event for event in calls if event["tid"] == thread]
        assert [event["args"].get("offset") for event in own] == [None, *range(50)]
        assert all(one["ts"] + one["dur"] <= later["ts"] + 0.002 for one, later in itertools.pairwise(own))
    assert {event["args"]["path"] for event in calls} == {str(box.work / name)}
    assert [event["args"]["name"][:6] for event in events if event["name"] == "process_name"] == ["python"]


def test_dropped_events_are_counted_and_reported(box):
    box.file("data", 1)
    program = """
        import os, signal
        file = os.open("data", os.O_RDONLY)
        os.kill(os.getppid(), signal.SIGSTOP)
        while open(f"/proc/{os.getppid()}/stat").read().split()[2] != "T": os.sched_yield()
        for _ in range(300_000): os.pread(file, 1, 0)
        os.kill(os.getppid(), signal.SIGCONT)
    """
    outcome, report = profile(box, python(program), "--trace /dev/null --path .")
    assert report["dropped_events"] > 0
    assert report["traced_events"] + report["dropped_events"] == 300_001
    assert report.row("files", "data")["read_ops"] == 300_000
    assert "dropped" in outcome.stderr


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--output report.txt", "report.txt"),
        ("--output missing/report.json", "No such file"),
        ("--trace missing/trace.json", "No such file"),
        ("--trace -", "--trace needs a file"),
        ("--output ./same.json --trace same.json", "need different files"),
        ("--output same.json --stats same.json", "need different files"),
        ("--files some", '--files: "some"'),
        ("--files 3", "--files: a profile has room for 64"),
        ("--report report.json", "either --report or a command"),
    ],
)
def test_bad_options_are_refused_before_the_program_runs(box, options, cause):
    assert cause in box.run(f"weir profile {options} -- touch ran", status=125).stderr
    assert not (box.work / "ran").exists()


def test_a_trace_that_cannot_be_written_is_an_error(box):
    assert "No space left" in box.run("weir profile --trace /dev/full -- true", status=125).stderr


def test_a_program_that_is_not_found_gives_no_report(box):
    assert (
        box.run("weir profile -- nowhere", status=127).stderr
        == 'weir: cannot run "nowhere": No such file or directory\n'
    )


def test_it_sees_calls_in_a_store_and_those_that_are_refused(box):
    file = mount_point(box) / "file"
    guard = box.stack({"type": "deny", "changes": True}, name="guard.yaml")
    script = f"echo hello > {file}; cat {file}; echo x > refused; true"
    _, report = profile(box, shell(script), ["--stack", file_stack(box), "--stack", guard])
    assert [report.row("files", file)[key] for key in ("write_bytes", "read_bytes")] == [6, 6]
    assert report.row("files", "refused")["failed_ops"] == 1


BUSY = python("""
    import os, time
    file = os.open("busy/file", os.O_RDONLY)
    print(os.getpid())
    while True:
        os.pread(file, 1000, 0)
        time.sleep(0.001)
""")


def top_row(box, by, *target):
    rows = []

    def has_rows():
        rows[:] = json.loads(
            box.run(["weir", "top", *target, "--by", by, "--count=1", "--interval=100ms", "--json"]).stdout
        )["rows"]
        return rows

    wait_until(has_rows, "a row shows")
    assert rows[0]["read_bytes_per_second"] == pytest.approx(1000 * rows[0]["data_calls_per_second"], rel=0.2)
    return rows[0]


@pytest.mark.parametrize("way", ["profile", "run", "daemon", "queued daemon", "swapped in"])
def test_top_shows_the_same_live(box, way):
    box.file("busy/file", 1000)
    if way in ("profile", "run"):
        program = box.start(arguments(f"weir {way} --limit 1G --job nightly --", BUSY))
        target = ["nightly"]
    else:
        box.start_daemon()
        box.mount(
            {"id": "first", "type": "noop"}, bucket(rate="1G"), execution="queued" if "queued" in way else "inline"
        )
        program = box.start(weir_run("--job nightly", BUSY))
        target = []
    pid = int(program.hear())
    if way == "swapped in":
        box.run(["weir", "swap", box.mount_name, "first", "profile"])
    user = pwd.getpwuid(os.geteuid()).pw_name
    assert top_row(box, "file", *target)["path"] == f"{box.work}/busy/file"
    assert top_row(box, "directory", *target)["path"] == f"{box.work}/busy"
    assert [top_row(box, "process", *target)[key] for key in ("pid", "user", "job")] == [pid, user, "nightly"]
    assert [top_row(box, by, *target)[by] for by in ("user", "job")] == [user, "nightly"]
    assert "nightly" in box.run(["weir", "top", *target, "--by=process", "--count=1", "--interval=300ms"]).stdout


def test_the_module_that_top_adds_goes_when_top_is_killed(box, daemon):
    box.mount(bucket(rate="1G"))
    shown = box.run(["weir", "show", box.mount_name]).stdout

    def types():
        return [module["type"] for module in Control(box).call("stage_info")["stacks"][0]["modules"]]

    top = box.start("weir top --by file --interval 10ms")
    wait_until(lambda: "profile" in types(), "the module comes")
    assert box.run(["weir", "show", box.mount_name]).stdout == shown
    top.kill_group()
    wait_until(lambda: "profile" not in types(), "the module goes")
