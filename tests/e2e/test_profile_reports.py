"""A profile's report as text, JSON and HTML, made from saved reports that the tests write."""

import json
import os
import random
import re
import shutil
import unicodedata

import pytest
from selenium import webdriver
from selenium.webdriver.chrome.service import Service
from selenium.webdriver.common.by import By

from harness.commands import NOBODY, as_user
from harness.reports import COUNTERS, REQUIRED_COUNTERS, call, counters, file, missing, process, report, timeline

KiB, MiB, GiB = 2**10, 2**20, 2**30
REFUSED = 125
CACHE_COUNTERS = ["hits", "misses", "saved_bytes", "fetched_bytes", "evictions"]

HOSTILE_NAMES = [
    "</script><script>window.injected=1</script>",
    "<img src=x onerror=window.injected=1>",
    "<!--<script>",
    "{{data}}",
    'it\'s "quoted" $(touch injected) `touch injected` \\ !!',
    "line\nbreak\x1b[2J\x07\x9b\u202e",
    os.fsdecode(b"caf\xe9\xff"),
]

SMALL_READS = file("/data/a.csv", read_ops=50_000, read_bytes=50_000 * 512, seconds=2)
SMALL_WRITES = file("/out/log", write_ops=50_000, write_bytes=50_000 * 80, seconds=2)
REREAD = file("/usr/labels", read_ops=400, read_bytes=400 * MiB, read_extent=4 * MiB, seconds=2)
SYNCED = file("/out/db", write_ops=5000, write_bytes=5000 * 100, sync_ops=5000, seconds=2)
LOOKUPS = [missing(f"/opt/env/lib/module{number}.py", 100) for number in range(30)]
BURST = timeline(read_bytes=[10 * MiB] * 99 + [1000 * MiB])
TROUBLES = [SMALL_READS, SMALL_WRITES, REREAD, SYNCED, *LOOKUPS]


def save(box, saved):
    text = saved if isinstance(saved, str) else json.dumps(saved)
    (box.work / "saved.json").write_text(text, encoding="utf-8")


def shown(box, saved, options="", status=0):
    save(box, saved)
    outcome = box.run(f"weir profile --report saved.json {options}", status=status)
    assert outcome.stdout == ""
    return outcome.stderr.encode("latin-1").decode("utf-8")


def rewritten(box, saved):
    shown(box, saved, "--output again.json")
    return json.loads((box.work / "again.json").read_bytes())


def table(text, title):
    """The rows of one table, each split into its figures and its name."""
    lines = text.splitlines()
    start = next(number for number, line in enumerate(lines) if line.endswith(f"  {title}"))
    rows = []
    for line in lines[start + 1 :]:
        if not re.match(r" *\d", line):
            break
        rows.append(line.split(None, len(lines[start].split()) - 1))
    return rows


def commands_in(text):
    return re.findall(r"^    (weir (?:.*\\\n)*.*)$", text, re.MULTILINE)


def words_of(box, command):
    """What bash passes to `weir` when the command is pasted."""
    (box.root / "pasted").write_text(f'weir() {{ printf "%s\\0" "$@"; }}\n{command}\n', encoding="utf-8")
    output = box.run(["bash", box.root / "pasted"]).stdout
    return os.fsdecode(output.encode("latin-1")).split("\0")[:-1]


def test_the_text_leads_with_where_the_time_went(box):
    data = file("/data/a", read_ops=100, read_bytes=100 * MiB, sequential_ops=75, seconds=3)
    calls = [
        call("open", 1, 0.001, {0.001: 1}),
        call("read", 100, 3, {0.002: 60, 0.016: 39, 1: 1}, {0: 60, MiB: 30, 8 * MiB: 10}),
    ]
    text = shown(box, report(data, missing("/data/b", 7, seconds=1), calls=calls, command=["cat", "a b"]))
    assert text.splitlines()[:3] == [
        "Profile of cat 'a b'",
        "108 file calls took 4.0s in a run of 10.0s (40%); 7 failed.",
        "Read 100 MiB (median 1.0M), wrote nothing; 75% sequential.",
    ]
    assert table(text, "CALL")[0] == ["3.0s", "100", "-", "2.0ms", "16.0ms", "75%", "read"]
    assert table(text, "FILE") == [
        ["3.0s", "101", "-", "100M", "-", "1.0M", "75%", "/data/a"],
        ["1.0s", "7", "7", "-", "-", "-", "-", "/data/b"],
    ]
    assert table(text, "PROCESS")[0][-1] == "job (pid 41)"


def test_directories_are_neither_a_chain_nor_one_of_many_alike(box):
    library = [file(f"/usr/lib/python3/{number}.py", seconds=0.1) for number in range(10)]
    shards = [file(f"/mnt/data/train/shard{number}/x", seconds=0.1) for number in range(20)]
    text = shown(box, report(*library, *shards, file("/mnt/data.lock"), file("/etc/hosts", seconds=0.5)))
    assert [row[-1] for row in table(text, "DIRECTORY")] == ["/mnt/data/train", "/usr/lib/python3", "/etc"]


@pytest.mark.parametrize(
    ("keys", "said"),
    [
        ({"folded_files": 70, "most_files": 500}, "Past 500 files, 70 were folded into their directories; totals stay"),
        ({"folded_processes": 9}, "folded into one row: 9; totals stay exact"),
        ({"untimed_ops": 12}, "Untimed calls, counted as they were submitted: 12"),
        ({"traced_events": 90, "dropped_events": 10}, "90 events, and 10 more were dropped"),
        ({"cache": {"hits": 372, "misses": 21}}, "The cache had 372 hits, 21 misses and 0 evictions."),
        ({"waited_seconds": 0.5}, "limits took 500ms, 25% of the time"),
    ],
)
def test_the_text_says_what_qualifies_its_figures(box, keys, said):
    assert said in shown(box, report(file("/a", seconds=2), **keys))
    assert not re.search("folded|Untimed|dropped|limits", shown(box, report(file("/a", seconds=2))))


@pytest.mark.parametrize("name", ["x" * 3000, "資料" * 500, "\x1b\udcff" * 500], ids=["long", "wide", "escaped"])
@pytest.mark.parametrize("troubles", [[], TROUBLES], ids=["healthy", "troubled"])
@pytest.mark.parametrize("words", [1, 12, 500])
def test_the_text_fits_a_screen(box, name, troubles, words):
    files = [file(f"/d{number}/{name}/end", seconds=5) for number in range(20)]
    files += [row | {"path": f"/{name}{row['path']}"} for row in troubles]
    notes = ["folded_files", "folded_processes", "most_files", "untimed_ops", "traced_events", "dropped_events"]
    saved = report(
        *files,
        command=[name] if words == 1 else ["argument"] * words,
        calls=[call(name, 2**64 - 1, 1e12, {1e9: 1})] * 20,
        processes=[process(pid, name, *files) for pid in range(20)],
        timeline=BURST if troubles else [],
        waited_seconds=0.1,
        cache=dict.fromkeys(CACHE_COUNTERS, 2**64 - 1),
        **dict.fromkeys(notes, 2**64 - 1),
    )
    text = shown(box, saved)
    lines = text.splitlines()
    assert len(lines) <= 32
    assert max(sum(1 + (unicodedata.east_asian_width(letter) == "W") for letter in line) for line in lines) <= 80
    assert re.fullmatch(r"/d\d+/.*\.\.\..*/end", table(text, "FILE")[0][-1])
    assert all(table(text, title) for title in ["CALL", "DIRECTORY", "PROCESS"])
    if troubles:
        left_out = int(re.search(r"And (\d) more", text)[1])
        assert len(commands_in(text)) + left_out == len(rewritten(box, saved)["findings"])


@pytest.mark.parametrize("name", HOSTILE_NAMES)
def test_no_control_character_reaches_the_terminal(box, name):
    data = SMALL_READS | {"path": f"/{name}/{name}"}
    saved = report(data, command=[name], processes=[process(1, name, data)], calls=[call(name, 1, 1)])
    text = shown(box, saved)
    assert {letter for letter in text if not letter.isprintable()} == {"\n"}
    assert len(table(text, "FILE")) == 1


@pytest.mark.parametrize(
    ("saved", "kind", "said"),
    [
        (report(SMALL_READS), "small_reads", "small reads: 50.0k of about 512 B, in /data/a.csv"),
        (report(SMALL_WRITES), "small_writes", "small writes: 50.0k of about 80 B, in /out/log"),
        (report(REREAD), "rereads", "again and again: 100 times over, the file /usr/labels"),
        (report(*LOOKUPS), "missing_paths", "missing paths: 3000 lookups failed, most in /opt/env/lib"),
        (report(SYNCED), "frequent_syncs", "sync after every write: 5000 for 5000 writes, in /out/db"),
        # At 91 MiB/s the burst takes 11 s and not 1, so the 100 s become 110.
        (report(file("/a"), timeline=BURST), "fitting_limit", "weir run --read 91MiB/s -- true"),
        # 10 s at 11,000 a second are 11 s at 10,000.
        (report(file("/a"), timeline=timeline(meta_ops=[10_990] * 10)), "fitting_limit", "run --meta 10000 -- true"),
    ],
    ids=lambda each: each if isinstance(each, str) and " " not in each else "",
)
def test_each_trouble_has_its_finding_and_a_command(box, saved, kind, said):
    text = shown(box, saved)
    assert said in text
    [finding] = rewritten(box, saved)["findings"]
    assert finding["kind"] == kind
    assert commands_in(text) == [finding["command"]]


def test_half_the_pace_is_that_of_the_storm_and_not_of_the_whole_run(box):
    saved = report(*LOOKUPS, timeline=timeline(meta_ops=[3000] + [0] * 9))
    assert commands_in(shown(box, saved)) == ["weir run --meta 1500 -- true"]


def test_small_reads_are_found_in_folded_files(box):
    saved = report(SMALL_READS) | {"files": []}
    saved["directories"][-1]["own"] = counters(SMALL_READS)
    assert "small reads: 50.0k of about 512 B, in /data\n" in shown(box, saved)


HEALTHY = {
    "nothing": report(),
    "true": report(file("/lib/libc.so.6", read_ops=1, read_bytes=832), missing("/etc/ld.so.preload")),
    "a large copy": report(
        file("/in", read_ops=8192, read_bytes=GiB, seconds=4),
        file("/out", write_ops=8192, write_bytes=GiB, sync_ops=1, seconds=5),
        timeline=timeline(read_bytes=[90 * MiB, 115 * MiB] * 5, write_bytes=[90 * MiB, 115 * MiB] * 5),
    ),
    "a copy that fills the page cache": report(file("/a"), timeline=timeline(write_bytes=[GiB] + [100 * MiB] * 99)),
    "small files read whole": report(*(file(f"/src/{n}.h", read_ops=2, read_bytes=900) for n in range(1000))),
    "a copy and its check": report(file("/in", read_ops=2048, read_bytes=2 * GiB, read_extent=GiB)),
    "a scratch file that is rewritten": report(
        file("/tmp/x", read_ops=99, read_bytes=99 * MiB, read_extent=MiB, write_ops=99, write_bytes=99 * MiB)
    ),
    "a sync for each large write": report(file("/out", write_ops=50, write_bytes=50 * 64 * MiB, sync_ops=50)),
    "few lookups fail": report(file("/a", meta_ops=4000), missing("/b", 300)),
    "limited already": report(file("/a", seconds=9), timeline=BURST, waited_seconds=8),
}


@pytest.mark.parametrize("job", HEALTHY)
def test_a_healthy_job_has_no_findings(box, job):
    assert shown(box, HEALTHY[job]).endswith("\nNo findings.\n")


def test_the_limits_that_are_suggested_run(box):
    job = ["sh", "-c", 'echo "it\'s $0"', "a b"]
    bursts = timeline(write_bytes=[MiB] * 9 + [GiB], meta_ops=[9000] * 10)
    bursts += [bursts[0] | {"seconds": 100}]
    reports = [report(*rows, command=job) for rows in [[SMALL_READS], [SYNCED], LOOKUPS]]
    reports.append(report(file("/a"), command=job, timeline=bursts))
    commands = [command for saved in reports for command in commands_in(shown(box, saved))]
    assert set(re.findall(r"--[a-z-]+", " ".join(commands))) == {"--iops", "--write-back", "--meta", "--write"}
    for command in commands:
        assert box.run(["sh", "-c", command]).stdout == "it's a b\n"


@pytest.mark.parametrize("name", [*HOSTILE_NAMES, "", "~", "*", "=x"])
def test_a_pasted_command_has_the_words_of_the_job(box, name):
    saved = report(REREAD | {"path": "/my data/it's/labels"}, command=["job", name])
    [command] = commands_in(shown(box, saved))
    expected = ["profile", "--trace", "weir-trace.json", "--path", "/my data/it's", "--", "job", name]
    assert words_of(box, command) == expected


def test_a_command_too_long_for_the_screen_is_whole_in_the_json(box):
    saved = report(SYNCED, command=["job", "x" * 100])
    assert commands_in(shown(box, saved)) == ["weir run --write-back -- CMD"]
    assert rewritten(box, saved)["findings"][0]["command"] == "weir run --write-back -- job " + "x" * 100


MINIMAL = {
    "version": 1,
    "files": [{"path": "/data/a"} | dict.fromkeys(REQUIRED_COUNTERS, 0) | {"read_ops": 2, "read_bytes": 2 * KiB}],
    "directories": [],
    "processes": [],
    "calls": [{"name": "read", "count": 2, "failed": 0, "seconds": 0.5, "p50_seconds": 0.125, "p99_seconds": 0.375}],
}
WHOLE = json.dumps(MINIMAL, indent=1)


def test_a_report_with_only_the_promised_keys_reads(box):
    text = shown(box, MINIMAL)
    assert "Read 2.0 KiB" in text
    assert table(text, "CALL")[0][3:5] == ["125ms", "375ms"]


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + WHOLE,
        WHOLE.replace("\n", "\r\n"),
        json.dumps(MINIMAL, sort_keys=True),
        WHOLE.replace("2048", "2.048e3"),
        WHOLE.replace('"path"', '"new": [{"path": 1}], "path"').replace('"files"', '"newer": [[null]], "files"'),
    ],
    ids=["BOM", "CRLF", "version last", "exponent", "unknown keys"],
)
def test_another_spelling_reads_the_same(box, text):
    assert rewritten(box, text) == rewritten(box, WHOLE)


DAMAGED = {
    "empty": ("", 1, "the file is empty"),
    "cut short": (WHOLE[: WHOLE.index("read_ops")], 8, "cut short"),
    "text": ("Profile of make\n", 1, "not valid JSON"),
    "two reports": ("{}\n{}", 2, "not valid JSON"),
    "a NUL": ("{}\n\0", 2, "a NUL character"),
    "a list": ("[1]", 1, "not a report"),
    "statistics": ('{"stacks": []}', 1, "not a report"),
    "no files": ('{"version": 1}', 1, 'it has no "files"'),
    "later": ('{"files": [{"new": 1}],\n"version": 2}', 2, "has version 2, and this Weir reads version 1"),
    "version as text": (WHOLE.replace('"version": 1', '"version": "1"'), 2, '"version" has "1" where a whole number'),
    "negative": (WHOLE.replace("2048", "-1"), 6, '"read_bytes" has -1 where a whole number'),
    "fraction": (WHOLE.replace("2048", "1.5"), 6, '"read_bytes" has 1.5 where a whole number'),
    "too large": (WHOLE.replace("2048", str(2**64)), 6, '"read_bytes" has 18446744073709551616'),
    "negative time": (WHOLE.replace("0.5", "-0.5"), 22, '"seconds" has -0.5'),
    "path as number": (WHOLE.replace('"/data/a"', "7"), 5, '"path" has 7 where a string'),
    "lost key": (WHOLE.replace("read_bytes", "read"), 4, 'an object in "files" lacks "read_bytes"'),
    "key twice": (WHOLE.replace("write_bytes", "read_bytes"), 7, 'duplicate key "read_bytes"'),
    "rows as object": (WHOLE.replace('"processes": []', '"processes": {}'), 16, '"processes" has an object where a'),
    "deep": ('{"version": 1, "x": ' + "[" * 1_000_000, 1, "nested more than 64 deep"),
}


@pytest.mark.parametrize("damage", DAMAGED)
def test_a_damaged_report_is_refused_with_its_line_and_cause(box, damage):
    text, line, cause = DAMAGED[damage]
    message = shown(box, text, "--output page.html", status=REFUSED)
    assert message.startswith(f"saved.json:{line}:")
    assert cause in message
    assert os.listdir(box.work) == ["saved.json"]


@pytest.mark.parametrize(("name", "cause"), [("/usr", "Is a directory"), ("absent.json", "No such file")])
def test_a_report_that_cannot_be_read_is_refused(box, name, cause):
    message = box.run(["weir", "profile", "--report", name], status=REFUSED).stderr
    assert name in message
    assert cause in message


def random_report(chance):
    def name():
        pieces = [bytes([chance.randrange(1, 256)]), "é資😀\uef80".encode(), b'"\\/\n', b"\xed\xb2\x80"]
        return os.fsdecode(b"".join(chance.choices(pieces, [6, 1, 1, 1], k=chance.randrange(12))))

    def count():
        return chance.getrandbits(chance.choice([1, 12, 40, 64]))

    def seconds():
        return chance.random() * 10 ** chance.randrange(-9, 9)

    def row(**keys):
        return {key: count() for key in COUNTERS} | {"seconds": seconds()} | keys

    def some(make):
        return [make() for _ in range(chance.randrange(12))]

    def sample(at):
        return {"seconds": at} | {key: count() for key in ["read_bytes", "write_bytes", "data_ops", "meta_ops"]}

    tallies = ["most_files", "folded_files", "folded_processes", "untimed_ops", "traced_events", "dropped_events"]
    return {key: count() for key in tallies} | {
        "version": 1,
        "command": some(name),
        "options": some(name),
        "elapsed_seconds": seconds(),
        "waited_seconds": seconds(),
        "total": row(),
        "cache": {key: count() for key in CACHE_COUNTERS},
        "remote_mounts": some(name),
        "files": some(lambda: row(path="/" + name(), read_extent=count())),
        "directories": [row(path="/" + path, own=row()) for path in sorted(some(name), key=os.fsencode)],
        "processes": some(lambda: row(pid=chance.getrandbits(32), program=name(), user=name(), job=name())),
        "calls": some(lambda: call(name(), count(), seconds(), sizes={2**bit: count() for bit in range(5)})),
        "timeline": [sample(at) for at in sorted(some(seconds))],
    }


def as_bytes(tree):
    """Weir writes a byte XX that is not UTF-8 as U+EFXX."""
    if isinstance(tree, dict):
        return {key: as_bytes(value) for key, value in tree.items()}
    if isinstance(tree, list):
        return [as_bytes(item) for item in tree]
    if isinstance(tree, str):
        return os.fsencode(re.sub("[\uef80-\uefff]", lambda found: chr(0xDC00 + ord(found[0]) % 256), tree))
    return tree


def as_saved(tree):
    """JSON in which a real U+EF80 is escaped byte by byte, as it must be."""
    return json.dumps(tree).replace("\\uef80", "\\udcee\\udcbe\\udc80")


@pytest.mark.parametrize("seed", range(25))
def test_a_report_survives_being_written_and_read(box, seed):
    original = as_saved(random_report(random.Random(seed)))
    text = shown(box, original, "--output first.json")
    assert len(text.splitlines()) <= 32
    first = (box.work / "first.json").read_text(encoding="utf-8")
    assert as_bytes(json.loads(first) | {"findings": []}) == as_bytes(json.loads(original) | {"findings": []})
    assert shown(box, first, "--output second.json") == text
    assert (box.work / "second.json").read_text(encoding="utf-8") == first


@pytest.mark.parametrize(
    ("name", "cause"),
    [("report.txt", "must end in .json or .html"), ("no/a.html", "No such file"), ("folder.json", "not a regular")],
)
def test_a_bad_output_is_refused_before_anything_is_written(box, name, cause):
    (box.work / "folder.json").mkdir()
    (box.work / "old.json").write_text("old")
    [message] = shown(box, MINIMAL, f"--output old.json --output {name}", status=REFUSED).splitlines()
    assert name in message
    assert cause in message
    assert sorted(os.listdir(box.work)) == ["folder.json", "old.json", "saved.json"]
    assert (box.work / "old.json").read_text() == "old"


def test_a_read_only_output_is_not_replaced(box):
    save(box, MINIMAL)
    (box.work / "old.json").touch(0o444)
    command = "weir profile --report saved.json --output old.json"
    if os.geteuid() == 0:
        box.give_to(NOBODY)
        command = as_user(NOBODY, command)
    assert 'cannot write "old.json": Permission denied' in box.run(command, status=REFUSED).stderr


def test_an_output_that_does_not_fit_leaves_the_old_file_and_spoils_no_other(box):
    save(box, MINIMAL)
    (box.work / "old.html").write_text("old")
    script = "trap '' XFSZ; ulimit -f 8; weir profile --report saved.json --output old.html --output small.json"
    assert 'cannot write "old.html": File too large' in box.run(["sh", "-c", script], status=REFUSED).stderr
    assert (box.work / "old.html").read_text() == "old"
    assert sorted(os.listdir(box.work)) == ["old.html", "saved.json", "small.json"]


def test_an_output_keeps_its_link_and_its_mode(box):
    target = box.root / "private"
    target.touch(0o600)
    (box.work / "link.json").symlink_to(target)
    shown(box, MINIMAL, "--output link.json")
    assert json.loads(target.read_text())["version"] == 1
    assert target.stat().st_mode & 0o777 == 0o600


@pytest.fixture(scope="module")
def chromium(tmp_path_factory):
    programs = {name: shutil.which(name) for name in ["chromium", "chromedriver"]}
    for name, path in programs.items():
        if not path:
            pytest.skip(f"{name} is not installed")
    options = webdriver.ChromeOptions()
    options.binary_location = programs["chromium"]
    flags = "headless disable-gpu disable-quic no-first-run disable-background-networking disable-component-update"
    for flag in [*flags.split(), "disable-sync", f"user-data-dir={tmp_path_factory.mktemp('chromium')}"]:
        options.add_argument(f"--{flag}")
    if os.geteuid() == 0:
        options.add_argument("--no-sandbox")
    options.set_capability("goog:loggingPrefs", {"browser": "ALL", "performance": "ALL"})
    with webdriver.Chrome(service=Service(programs["chromedriver"]), options=options) as browser:
        browser.set_page_load_timeout(30)
        browser.set_script_timeout(30)
        yield browser


class Page:
    def __init__(self, box, browser):
        self.box = box
        self.browser = browser
        self.path = box.work / "page.html"

    def open(self, saved, width=1200):
        shown(self.box, saved, "--output page.html")
        metrics = {"width": width, "height": 900, "deviceScaleFactor": 1, "mobile": False}
        self.browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", metrics)
        self.browser.get(self.path.as_uri())

    def texts(self, selector):
        script = "return [...document.querySelectorAll(arguments[0])].map((node) => node.textContent)"
        return self.browser.execute_script(script, selector)

    def click(self, section, label):
        self.browser.find_element(By.XPATH, f"//*[@id='{section}']//button[starts-with(., '{label}')]").click()

    def requests(self):
        events = [json.loads(entry["message"])["message"] for entry in self.browser.get_log("performance")]
        sent = [event["params"] for event in events if event["method"] == "Network.requestWillBeSent"]
        return {each["request"]["url"] for each in sent if each["documentURL"] == self.path.as_uri()}


@pytest.fixture
def page(box, chromium):
    """Fails the test if the page has a script error, or asks for anything but itself."""
    page = Page(box, chromium)
    yield page
    assert chromium.get_log("browser") == []
    assert page.requests() == {page.path.as_uri()}


@pytest.mark.parametrize("width", [1200, 360])
def test_the_page_shows_each_part_within_its_width(page, width):
    calls = [call("read", 9, 2, {1e-5: 5, 1e-4: 3, 1e-3: 1}, {0: 1, 512: 8}), call("stat", 4, 1, {1e-6: 4})]
    page.open(report(*TROUBLES, calls=calls, timeline=BURST, folded_files=3), width)
    assert page.texts("#throughput .curve") == [""]
    assert len(page.texts("#latency .bar")) == 3
    assert len(page.texts("#size .bar")) == 2
    assert len(page.texts(".finding code")) == 6
    assert "3 were folded" in page.texts("#notes")[0]
    page.click("latency-call", "stat")
    assert len(page.texts("#latency .bar")) == 1
    assert page.browser.execute_script("return document.documentElement.scrollWidth") <= width


@pytest.mark.parametrize(("saved", "files"), [(report(), []), (MINIMAL, ["/data/a"])], ids=["empty", "minimal"])
def test_a_page_with_little_to_show_says_so(page, saved, files):
    page.open(saved)
    assert page.texts("#throughput") == ["This report has no timeline."]
    assert page.texts("#files td:first-child") == files


def test_a_table_sorts_by_value_on_a_click(page):
    sizes = {"/b": (3, 900), "/c": (2, 2 * GiB), "/a": (1, 10 * KiB)}
    page.open(report(*(file(path, seconds=seconds, read_bytes=size) for path, (seconds, size) in sizes.items())))
    orders = [page.texts("#files td:first-child")]
    for column in ["Read", "Read", "Path"]:
        page.click("files", column)
        orders.append(page.texts("#files td:first-child"))
    assert orders == [["/b", "/c", "/a"], ["/c", "/a", "/b"], ["/b", "/a", "/c"], ["/a", "/b", "/c"]]


def test_the_tree_map_has_areas_by_time_and_goes_down_and_up(page):
    page.open(report(file("/srv/data/a", seconds=2), file("/srv/data/b", seconds=1), file("/etc/c", seconds=1)))
    outer = "#treemap .tile:not(.inner)"
    large, small = (tile.rect for tile in page.browser.find_elements(By.CSS_SELECTOR, outer))
    assert large["width"] * large["height"] == pytest.approx(3 * small["width"] * small["height"], rel=0.03)
    page.click("treemap", "a")
    assert page.texts(f"{outer} .name") == ["a", "b"]
    assert page.texts("#treemap-path") == ["/srv/data/"]
    page.click("treemap-path", "/")
    assert page.texts(f"{outer} .name") == ["srv/data/", "etc/"]


def test_the_tree_map_draws_a_thousand_directories_alike(page):
    page.open(report(*(file(f"/train/class{number}/image") for number in range(1000))))
    assert len(page.texts("#treemap button.tile")) == 1000


def test_hostile_names_stay_text_in_the_page(page):
    files = [SMALL_READS | {"path": f"/{name}/{name}"} for name in HOSTILE_NAMES]
    processes = [process(1, name, *files) | {"user": name, "job": name} for name in HOSTILE_NAMES]
    calls = [call(name, 1, 1, {1: 1}) for name in HOSTILE_NAMES]
    page.open(report(*files, command=HOSTILE_NAMES, processes=processes, calls=calls))
    names = [*HOSTILE_NAMES[:-2], r"line\nbreak\x1b[2J\x07\xc2\x9b\xe2\x80\xae", r"caf\xe9\xff"]
    assert set(page.texts("#files td:first-child")) == {f"/{name}/{name}" for name in names}
    assert set(page.texts("#processes td:first-child")) == set(names)
    assert len(page.texts("script, img")) == 2
    assert page.browser.execute_script("return window.injected") is None


def test_a_page_of_many_files_holds_the_heaviest_and_says_so(page):
    light = file("")
    files = [light | {"path": f"/data/{number}"} for number in range(20_000)]
    files += [file("/data/slow", seconds=9), file("/data/large", read_bytes=GiB, seconds=1e-6)]
    page.open(report() | {"files": files, "total": counters(*files)})
    assert page.path.stat().st_size < MiB
    assert "the heaviest 3,000 of 20,002" in page.texts("#files h2")[0]
    assert page.texts("#files td:first-child")[0] == "/data/slow"
    page.click("files", "Read")
    assert page.texts("#files td:first-child")[0] == "/data/large"
    page.browser.find_element(By.CSS_SELECTOR, "#files input").send_keys("slo")
    assert page.texts("#files td:first-child") == ["/data/slow"]
