"""Reads the files and commands that the manual shows."""

import re
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[3]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
BLOCK = r"^ *```(\w*)\n(.*?)^ *```"
NOT_COMMANDS = {"c", "cpp", "cmake", "json", "python", "text", "yaml"}


@dataclass
class Step:
    command: str
    shown: str = ""
    """What the page says that it prints."""


def blocks(text, language):
    return [body for found, body in re.findall(BLOCK, text, re.M | re.S) if found == language]


def files_of(page):
    """A YAML block is the file that a comment on its first line names."""
    texts = blocks(page.read_text(), "yaml")
    return {name[1]: text for text in texts if (name := re.match(r"# (\S+\.yaml)\n", text))}


def steps_in(language, body):
    body = body.replace("\\\n", "")
    if language == "console" or re.search(r"^\$ ", body, re.M):
        return [Step(*step) for step in re.findall(r"^\$ (.*)\n((?:[^$].*\n)*)", body, re.M)]
    # A block with no language is a drawing or a message, unless somebody forgot to give it one.
    if language in NOT_COMMANDS or (not language and not re.search(r"^ *(weir|sudo|scripts/\w+)( |$)", body, re.M)):
        return []
    lines = [re.sub(r"(^|\s+)# .*", "", line).strip() for line in body.splitlines()]
    return [Step(line) for line in lines if line]


def sections():
    """The steps under each heading that has any, by "page: heading"."""
    found = {}
    for page in PAGES:
        heading = ""
        for language, body, title in re.findall(rf"{BLOCK}|^#+ ([^\n]*)", page.read_text(), re.M | re.S):
            heading = title or heading
            if not title and (steps := steps_in(language, body)):
                found.setdefault(f"{page.name}: {heading}", []).extend(steps)
    return found
