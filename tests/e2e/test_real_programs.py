"""Nothing escapes and nothing changes: real programs behave as without Weir, and Weir counts what strace sees."""

import random
import shutil

import pytest

from harness.commands import python, shell
from harness.strace import trace

JAVA_SOURCE = """
import java.io.*;
import java.nio.file.*;

public class Copy {
  public static void main(String[] arguments) throws IOException {
    try (var in = new FileInputStream("text"); var out = new FileOutputStream("streamed")) {
      System.out.println(in.transferTo(out));
    }
    Files.write(Path.of("rewritten"), Files.readAllLines(Path.of("text")));
    Files.copy(Path.of("text"), Path.of("copied"));
  }
}
"""
NODE_SOURCE = """
const fs = require("fs");
fs.writeFileSync("whole", fs.readFileSync("text"));
fs.createReadStream("text").pipe(fs.createWriteStream("streamed"));
fs.promises.copyFile("text", "copied").then(() => console.log(fs.statSync("copied").size));
"""
PYTHON_SOURCE = """
import shutil
with open("text") as lines, open("upper", "w") as out:
    out.writelines(line.upper() for line in lines)
print(shutil.copyfile("text", "copied"))
"""
GIT_SCRIPT = """
export GIT_AUTHOR_DATE='1700000000 +0000' GIT_COMMITTER_DATE='1700000000 +0000'
# git reads a file again if it is as new as the index.
find . -type f -exec touch -d @1700000000 {} +
git init -q -b main && git add . && git -c user.name=A -c user.email=a@example.org commit -qm First &&
rm -r tree && git checkout -q . && git rev-parse HEAD && rm -rf .git
"""
SQL = "create table t(line); \n.import text t\ncreate index i on t(line); select count(*), max(line) from t;"

# Each is the program to require, and a command that uses it.
COMMANDS = {
    "dd": "dd if=text of=copy bs=10000 status=noxfer",
    "cat": shell("cat text text > twice; cat text missing"),
    "cp": shell("cp -r tree tree2 && cp --reflink=never text copy"),
    "tar": shell("tar cf all.tar --sort=name --mtime=@0 text tree && mkdir out && tar xf all.tar -C out"),
    "rsync": "rsync -r text tree copy/",
    "gzip": shell("gzip -kn text && gzip -dc text.gz > again"),
    "sort": "sort -S 200K -T . -o sorted text",
    "sed": "sed -i s/a/b/g text",
    "awk": ["awk", '{ print $1 > "first" } END { print NR }', "text"],
    "grep": shell("grep -r abc text tree/0 > found; grep -c nowhere text"),
    "sha256sum": "sha256sum text tree/0 tree/1",
    "tee": shell("tee one two < text"),
    "sqlite3": shell(f"echo '{SQL}' | sqlite3 db"),
    "git": shell(GIT_SCRIPT),
    "python3": python(PYTHON_SOURCE),
    "perl": ["perl", "-i.old", "-pe", "tr/a-f/A-F/", "text"],
    "java": "java -Xshare:auto -XX:TieredStopAtLevel=1 -XX:-UsePerfData ../Copy.java",
    "node": ["node", "-e", NODE_SOURCE],
}


def lay_out_input(box):
    shutil.rmtree(box.work)
    (box.work / "tree").mkdir(parents=True)
    generator = random.Random(1)
    lines = [generator.randbytes(24).hex() + "\n" for _ in range(20_000)]
    (box.work / "text").write_text("".join(lines))
    for number in range(20):
        (box.work / f"tree/{number}").write_text("".join(lines[: number * 100]))
    (box.root / "Copy.java").write_text(JAVA_SOURCE)


def all_that_shows(box, outcome):
    files = {path: hash(path.read_bytes()) for path in box.work.rglob("*") if path.is_file()}
    return outcome.status, hash(outcome.stdout), outcome.stderr, files


@pytest.mark.parametrize("program", COMMANDS)
def test_a_program_behaves_as_without_weir_and_is_counted_as_strace_counts_it(box, program):
    box.require(program)
    lay_out_input(box)
    bare, traced_bytes = trace(box, COMMANDS[program])
    expected = all_that_shows(box, bare)
    assert sum(traced_bytes) > 900_000, f"the command did not do its work: {bare.stderr}"

    lay_out_input(box)
    governed = box.govern(COMMANDS[program], status=None)
    assert all_that_shows(box, governed) == expected
    assert governed.stats.moved == pytest.approx(traced_bytes, rel=0.01)
