"""What the manual shows: its recipes run, and its other commands, files and links are valid."""

import re
import shlex
from pathlib import Path

import pytest

from harness.commands import unshared

ROOT = Path(__file__).resolve().parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
RECIPES = dict(re.findall(r"^## (.*)\n((?:(?!## ).*\n)*)", (ROOT / "docs/recipes.md").read_text(), re.M))

# A person waits for a server to start before typing the next command.
AT_TYPING_SPEED = """
set -e
await() { until "$@" >/dev/null 2>&1; do sleep 0.01; done; }
trap 'kill $(jobs -p) 2>/dev/null || true; wait' EXIT
"""
SIGNS_OF_A_START = {
    "weir daemon": "weir ls",
    "weir controller": "weir status",
    "weir run --job scan": "weir stats scan",
}


def blocks(text, language):
    return re.findall(rf"^```{language}\n(.*?)^```", text, re.M | re.S)


@pytest.mark.parametrize("title", [title for title, text in RECIPES.items() if blocks(text, "sh")])
def test_a_recipe_runs(box, title):
    box.require("rsync", "sqlite3")
    box.file("data/file", 100_000)
    for text in blocks(RECIPES[title], "yaml"):
        (box.work / text.split()[1]).write_text(text.replace("/tmp/", f"{box.root}/"))
    script = "".join(blocks(RECIPES[title], "sh"))
    if namespaces := re.search(r"^unshare (.*?) weir", script, re.M):
        unshared(namespaces[1], "true")
    if "--yield" in script and (trial := box.run("weir run --yield -- true", status=None)).status != 0:
        pytest.skip(trial.stderr)
    for start, sign in SIGNS_OF_A_START.items():
        script = re.sub(rf"^{start}.*&$", rf"\g<0>\nawait {sign}", script, flags=re.M)
    box.run(["bash", "-c", AT_TYPING_SPEED + script])


def test_every_command_has_the_options_that_it_is_shown_with(box):
    lines = [line for page in PAGES for text in blocks(page.read_text(), "sh") for line in text.splitlines()]
    commands = [shlex.split(line, comments=True) for line in lines if line.startswith("weir ") and line[-1] != "\\"]
    assert len(commands) > 50
    for words in commands:
        end = min(words.index(stop) for stop in ["--", "&", "|", ">", "<", words[-1]] if stop in words)
        end += words[end] not in ["--", "&", "|", ">", "<"]
        assert box.run([*words[:end], "--help"]).stdout.startswith("Usage"), words


def test_every_whole_file_is_valid(box):
    texts = [text for page in PAGES if page.name != "writing-a-module.md" for text in blocks(page.read_text(), "yaml")]
    files = [text for text in texts if re.search(r"^(mount|shares|window):", text, re.M)]
    assert len(files) > 8
    for text in files:
        box.run("weir check /dev/stdin", stdin=text)


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)", re.sub(r"^```.*?^```", "", page.read_text(), flags=re.M | re.S), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_somewhere(page):
    prose = re.sub(r"^```.*?^```", "", page.read_text(), flags=re.M | re.S)
    for path, anchor in re.findall(r"\]\(([^)#:]*)(?:#([^)]*))?\)", prose):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors_of(target), f"{path}#{anchor}"
