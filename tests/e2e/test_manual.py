"""The manual's files and links are valid. test_manual_commands.py runs its commands."""

import re

import pytest

from harness.manual import PAGES, ROOT, blocks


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


@pytest.mark.parametrize("name", ["architecture.md", "internals.md", "papers.md"])
def test_every_source_path_exists(name):
    folders = "base|client|cmake|controller|guest|include|kit|labmods|runtime|scripts|tests|tools"
    paths = re.findall(rf"`((?:{folders})/[\w./-]*)`", (ROOT / "docs" / name).read_text())
    assert len(paths) > 10
    assert [path for path in paths if not (ROOT / path).exists()] == []
