"""weir.context, weir.connect, and the controller in examples/."""

import signal

from harness.commands import read_file, weir_run
from harness.control import Control
from harness.manual import ROOT
from harness.modules import bucket, classifier, rule
from harness.timing import least_seconds, wait_until
from harness.units import MIB

BY_CONTEXT = classifier(rule("outer", context="outer"), rule("inner", context="inner"), rule("start", context="start"))


def test_a_context_tags_the_ordinary_writes_of_its_thread_alone(box, package):
    script = """
        def write(size):
            with open("out", "wb") as file:
                file.write(bytes(size))
        @weir.context("inner")
        def fail(size):
            write(size)
            raise RuntimeError
        write(1)
        with weir.context("outer"):
            write(10)
            error_of(fail, 100), error_of(fail, 100)
            write(10)
            in_threads(lambda: write(1000))
        write(1)
        assert isinstance(error_of(weir.context, "x" * 126), ValueError)
        async def later():
            pass
        assert isinstance(error_of(weir.context("inner"), later), TypeError)
    """
    outcome = box.through([BY_CONTEXT], package.command(script), env={"WEIR_CONTEXT": "start"})
    assert outcome.stats.by_channel("write_bytes") == {"start": 1002, "outer": 20, "inner": 200}


def test_a_context_tags_calls_on_a_store_even_if_blocks_end_out_of_order(box, package):
    package.keys("daemon", BY_CONTEXT)
    package.run("""
        store, outer, inner = weir.Store(NAME), weir.context("outer"), weir.context("inner")
        outer.__enter__()
        store[b"key"] = bytes(1)
        inner.__enter__()
        outer.__exit__(None, None, None)
        store[b"key"] = bytes(10)
        inner.__exit__(None, None, None)
        store[b"key"] = bytes(100)
    """)
    assert box.daemon_stats().by_channel("write_bytes") == {"outer": 1, "inner": 10, "default": 100}


def test_calls_and_batches_change_a_stack_or_raise(box, package):
    box.weir_dir = box.root / ("long" * 30)
    box.environment["WEIR_DIR"] = str(box.weir_dir)
    package.run("assert isinstance(error_of(weir.connect), FileNotFoundError)")
    box.start_daemon()
    box.mount(bucket(id="limit"))
    package.run(f"""
        control, stack = weir.connect(), "{box.mount_name}"
        def change(rate):
            return "set", dict(stack=stack, module="limit", options=dict(rate=rate))
        def rate():
            return control.call("show", stack=stack)["document"]["modules"][0]["rate"]
        assert control.batch([change("1M"), change("2M")])[1]["version"] == 2 and rate() == "2MiB/s"
        error = error_of(control.batch, [change("3M"), change("fast")])
        assert (error.errno, error.code, rate()) == (errno.EINVAL, -32602, "2MiB/s") and "fast" in error.strerror

        error = error_of(control.call, "collect", stack="fs::/absent")
        assert isinstance(error, weir.ControlError) and isinstance(error, FileNotFoundError)
        assert pickle.loads(pickle.dumps(error)).code == -32001
        assert error_of(control.call, "colect").errno == errno.ENOSYS
        error = error_of(control.call, "mount", text="mount: fs::/a\\nmodules: [{{type: nope}}]", file="a.yaml")
        assert (error.data["file"], error.data["line"]) == ("a.yaml", 2)

        joins = [fork(rate) for _ in range(2)]
        assert in_threads(rate, rate, rate) == ["2MiB/s"] * 3 and [join() for join in joins]
    """)


def test_a_client_gives_up_on_a_stopped_daemon_and_follows_a_new_one(box, package, daemon):
    process = package.start(f"""
        control = weir.connect(timeout=0.2)
        os.kill({daemon.pid}, signal.SIGSTOP)
        while open("/proc/{daemon.pid}/stat").read().split()[2] != "T":
            time.sleep(0.01)
        time.sleep(0.1)
        print(type(error_of(control.call, "list")).__name__)
        input()
        print(type(error_of(control.call, "list")).__name__)
        input()
        control.timeout = 15
        print(control.call("list")["stacks"])
    """)
    assert process.hear() == "TimeoutError"
    daemon.kill_group()
    process.say("")
    assert process.hear() == "FileNotFoundError"
    box.start_daemon()
    assert process.finish(stdin="\n").stdout == "[]\n"


def test_the_example_divides_a_rate_among_busy_jobs_until_it_is_killed(box, package, daemon):
    example = ROOT / "examples/controller"
    (box.root / "jobs.yaml").write_text((example / "jobs.yaml").read_text().replace("fs::/data", box.mount_name))
    box.run("weir mount ../jobs.yaml")
    box.file("data", MIB)
    with (box.work / "endless").open("w") as file:
        file.truncate(1 << 40)
    controller = box.start([package.interpreter, example / "fair_share.py", box.mount_name, "4", "train=3"])

    def await_line(line):
        while (heard := controller.hear()) != line:
            assert heard, controller.stderr.read()

    await_line("idle")
    train = box.start(weir_run("--job train", read_file("endless")))
    await_line("train 4 MiB/s")
    backup = box.start(weir_run("--job backup", read_file("endless")))
    await_line("backup 1 MiB/s, train 3 MiB/s")
    backup.kill_group()
    assert box.run(weir_run("--job backup", read_file("data"))).seconds > least_seconds(1, 1)
    await_line("train 4 MiB/s")

    controller.send_signal(signal.SIGKILL)
    control = Control(box)
    wait_until(lambda: not control.on_stack("stage_info")["stacks"][0].get("overlay"), "the overlay has ended")
    train.kill_group()
    assert box.daemon_stats().by_channel("read_bytes").keys() >= {"jobs/train", "jobs/backup"}
