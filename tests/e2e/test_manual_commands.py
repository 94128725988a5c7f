"""Every command that the manual shows runs: a section at a time, in order, with the files that its page shows."""

import os
import re
import shutil
import sys

import pytest

from harness.commands import unshared
from harness.manual import PAGES, ROOT, blocks, files_of, sections
from harness.typist import Typist

SECTIONS = sections()
PROFILE = next(step.command for steps in SECTIONS.values() for step in steps if step.command.startswith("case $-"))

NOT_RUN = {
    "scripts/demo": "it builds the product",
    "scripts/test": "it builds everything, and runs this test",
    "scripts/package": "it builds the product; test_package.py runs its last step",
    "scripts/package --portable": "it builds the product; scripts/check-release runs it",
    "tar xf weir-*-linux-x86_64.tar.xz": "it needs that build",
    'export PATH="$(echo "$PWD"/weir-*/bin):$PATH"': "it needs that build",
    "pip install weir_io-*.whl": "it needs that build",
    "micromamba create --yes --file environment.yml": "it changes the user's home",
    "micromamba run --name weir scripts/demo": "it builds the product; scripts/check-release runs it",
    "apptainer exec --bind /opt/weir image.sif /opt/weir/bin/weir run --limit 50M -- ./train": "it needs an image",
    "docker run --volume /opt/weir:/opt/weir:ro image /opt/weir/bin/weir run --limit 50M -- ./train": "likewise",
    "sudo apt install ./build/release/weir_*.deb": "it changes the machine",
    "sudo systemctl enable --now weir": "it changes the machine",
}
# These pages are one session each, and their own tests compare all that is printed.
RUN_BY = {"control-api.md": "test_control_api.py", "writing-a-module.md": "test_outside_modules.py"}

TOOLS = {"cc", "cmake", "db_bench", "fio", "git", "make", "nbdkit", "pkg-config", "qemu-img", "rsync", "sqlite3"}
DIRECTORIES = ["backup", "etc/weir", "mnt/nfs", "run", "scratch", "share/venv/bin", "tmp", "var/lib/db", "var/lib/weir"]
# The reader's own programs, and one that needs more setting up than it would prove.
STAND_INS = {
    "work/Makefile": "made: data/file\n\tcp $< $@\n",
    "work/nightly.sh": "#!/bin/sh\ncp -r data copy\n",
    "work/simulation": "#!/bin/sh\ncp -r data ../scratch\n",
    "work/reads-by-mmap": f"#!{sys.executable}\nimport mmap, os\nmmap.mmap(os.open('data/file', os.O_RDWR), 0).read()",
    "bin/python": f'#!/bin/sh\nexec {sys.executable} "$@"\n',
    "work/train.py": "open('data/file', 'rb').read()\n",
    "share/venv/bin/python": f'#!/bin/sh\nexec {sys.executable} "$@"\n',
    "share/train.py": "open(__file__.replace('train.py', 'train/file'), 'rb').read()\n",
    "share/serve.py": "import mmap, os\nmmap.mmap(os.open('../share/models/file', os.O_RDONLY), 0, prot=1).read()",
    "bin/srun": '#!/bin/sh\nexec "$@"\n',
    "bin/pg_basebackup": '#!/bin/sh\ncp -r data "$2"\n',
    "bin/postgres": "#!/bin/sh\ncp -r data base\n",
}

DAEMON = "weir daemon &"
# What a section takes for granted. `examples/` has the stacks that other pages show, and the ready ones.
GIVEN = {
    "interception.md: Reaching every program": ["echo 'int main() {}' | cc -static -xc - -o ../bin/restic"],
    "io-sets.md: IO-Sets": [DAEMON, "sed 's|fs::/$|fs::/scratch|' examples/tenants.yaml > s.yaml", "weir mount s.yaml"],
    "native-api.md: The native API": ["cp examples/engine/* ."],
    "native-api.md: NBD": [DAEMON, "weir mount disk"],
    "operating.md: Changing a stack": [
        DAEMON,
        "weir mount examples/stack-files.yaml",
        "weir mount disk",
        "weir mount tenants",
        "sed s/200MiB/100MiB/ examples/tenants.yaml > tenants.yaml",
    ],
    "operating.md: A run that is already going": ["truncate -s 2G /srv/big", "cp examples/tenants.yaml ."],
    "operating.md: Seeing": [DAEMON, "weir mount examples/stack-files.yaml"],
    "operating.md: History": [DAEMON, "weir mount examples/stack-files.yaml"],
    "rocksdb.md: By a capacity": ["cp $PREFIX/share/weir/stacks/policies/rocksdb.yaml ."],
    "run.md: Running programs": [DAEMON, "weir mount tenants"],
    "run.md: Where nothing can wrap the program": [DAEMON, "weir mount tenants"],
    "start.md: See, speed up, limit and protect": ["rm -r data"],
    "storage.md: Storage stacks": [
        DAEMON,
        "weir mount examples/keys.yaml",
        "cp -r data ~/project && git init ~/project",
        "cd ~/project && git add . && git -c user.name=test -c user.email=test commit -m first",
    ],
    "storage.md: Damage": [
        "sed s/10GiB/16MiB/ examples/files.yaml > lab.yaml",
        DAEMON,
        "weir mount lab.yaml",
        "weir run -- sh -c 'mkdir /mnt/lab/project && echo some-notes > /mnt/lab/project/notes.txt'",
        "weir unmount fs::/mnt/lab",
        "sed -i s/some-notes/bad-sector/ /var/lib/weir/files.img",
    ],
}
OUTLASTS_ITS_SECTION = {"operating.md: A run that is already going"}
FAILS = {"weir fsck lab.yaml --export saved": 1}


def page_named(name):
    return next(page for page in PAGES if page.name == name)


def steps_to_run(section):
    if section.partition(":")[0] in RUN_BY:
        return []
    return [step for step in SECTIONS[section] if step.command not in NOT_RUN]


def furnish(box, typist, page):
    for directory in [*DIRECTORIES, "bin"]:
        (box.root / directory).mkdir(parents=True)
    for directory in "data", "../data", "../srv/data", "../share/train", "../share/models":
        box.file(f"{directory}/file", 100_000)
    for name, text in STAND_INS.items():
        (box.root / name).write_text(text)
        (box.root / name).chmod(0o755)

    shutil.copytree(ROOT / "examples", box.work / "examples")
    examples = {path.name: path.read_text() for path in ROOT.glob("stacks/*.yaml")} | files_of(page_named("recipes.md"))
    examples["stack-files.yaml"] = blocks(page_named("stack-files.md").read_text(), "yaml")[0]
    for name, text in ({f"examples/{name}": text for name, text in examples.items()} | files_of(page)).items():
        (box.work / name).write_text(typist.localize(text))

    box.environment |= {
        "PATH": f"{box.root}/bin:{box.environment['PATH']}",
        "PREFIX": str(box.prefix),
        "PKG_CONFIG_PATH": str(next(box.prefix.rglob("weir.pc")).parent),
    }


def skip_unless_the_machine_allows(box, script):
    box.require(*TOOLS.intersection(re.split(r"[\s(]", script)))
    if namespaces := re.search(r"^unshare (.*?) weir", script, re.M):
        unshared(namespaces[1], "true")
    if "--yield" in script and (trial := box.run("weir run --yield -- true", status=None)).status != 0:
        pytest.skip(trial.stderr)
    if "weir mount lab.yaml" in script and not os.access("/dev/fuse", os.R_OK | os.W_OK):
        pytest.skip("/dev/fuse cannot be opened")


def without_counts(text):
    return re.sub(r"\d+ (file|byte)s?", r"N \1s", text)


@pytest.mark.parametrize("section", [section for section in SECTIONS if steps_to_run(section)])
def test_the_commands_of_a_section_run(box, section):
    steps = steps_to_run(section)
    skip_unless_the_machine_allows(box, "\n".join(step.command for step in steps))
    typist = Typist(box)
    furnish(box, typist, page_named(section.partition(":")[0]))
    try:
        for command in GIVEN.get(section, []):
            typist.type(command)
        for step in steps:
            printed = typist.type(step.command, FAILS.get(step.command, 0))
            for line in typist.localize(step.shown).splitlines():
                assert without_counts(line.replace(f'"{box.root}', '"')) in without_counts(printed)
        if section in OUTLASTS_ITS_SECTION:
            typist.interrupt_jobs()
        typist.wait()
    finally:
        statuses = typist.stop_servers()
    assert not any(statuses)


def test_the_line_for_a_profile_puts_an_interactive_shell_under_the_daemon(box):
    def is_governed():
        (box.root / ".profile").write_text(f"PATH={box.prefix}/bin:$PATH\n{PROFILE}\n")
        script = 'echo "governed: ${WEIR_RUNTIMES:+yes}"\n'
        return "governed: yes" in box.run("sh -i -l", stdin=script, env={"SHELL": "/bin/sh"}).stdout

    assert not is_governed()
    box.start_daemon()
    box.mount()
    assert is_governed()


def test_the_lists_name_only_what_the_manual_shows():
    commands = {step.command for steps in SECTIONS.values() for step in steps}
    assert {*NOT_RUN, *FAILS} <= commands
    assert {*GIVEN, *OUTLASTS_ITS_SECTION} <= set(SECTIONS)
    for page, test in RUN_BY.items():
        assert page in (ROOT / "tests/e2e" / test).read_text()
        assert not blocks(page_named(page).read_text(), "sh"), f"{test} runs only console blocks"
