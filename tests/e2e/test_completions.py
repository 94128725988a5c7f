"""What Tab does in bash, zsh and fish."""

import os
import pty
import select

import pytest

from harness.timing import wait_until

# The last word as it is typed, and as Tab leaves it.
CASES = {
    "weir unm": "unmount",
    "weir run --lim": "--limit",
    "weir mount my": "my.yaml",
    "weir run --stats my": "my.yaml",
    "weir stats f": "fs::/data",
    "weir stats fs::/d": "fs::/data",
    "weir kv del": "delete",
    "weir run --intercept sec": "seccomp",
    "weir kv get fs::/d": "fs::/data",
    "weir run --limit 1M -- sha256su": "sha256sum",
    "weir run -- cat my": "my.yaml",
    "weir run -- true --lim": "--lim",
    "weir run -- true stats f": "f",
}


@pytest.fixture(autouse=True)
def _things_to_offer(box, daemon):
    box.mount(mount="fs::/data")
    box.file("my.yaml", 0)


def after_tab(box, shell, setup):
    """Types each case at a terminal, then Tab, and then has the shell write the line down instead of running it."""
    keyboard, terminal = pty.openpty()
    log = box.root / "lines"
    log.touch()
    box.start(shell, {"TERM": "xterm"}, stdin=terminal, stdout=terminal, stderr=terminal)

    def type_and_wait(keys):
        def is_written_down():
            while select.select([keyboard], [], [], 0)[0]:
                os.read(keyboard, 4096)
            return log.stat().st_size > size

        size = log.stat().st_size
        os.write(keyboard, keys.encode())
        wait_until(is_written_down, f"the shell has taken {keys!r}")
        return log.read_text().split()[-1]

    try:
        type_and_wait(f"{setup}; echo ready >>{log}\n")
        return {typed: type_and_wait(f"{typed}\t\x01echo >>{log} \n") for typed in CASES}
    finally:
        os.close(keyboard)
        os.close(terminal)


def test_bash_completes(box, prefix):
    setup = f"source {prefix}/share/bash-completion/completions/weir"
    assert after_tab(box, "bash --norc -i", setup) == CASES


def test_zsh_completes(box, prefix):
    box.require("zsh")
    setup = f"bindkey -e; fpath=({prefix}/share/zsh/vendor-completions $fpath); autoload compinit; compinit -u -D"
    assert after_tab(box, "zsh -f -i", setup) == CASES


def test_fish_completes(box, prefix):
    box.require("fish")

    def first_offer(typed):
        script = f"source {prefix}/share/fish/vendor_completions.d/weir.fish; complete --do-complete $argv[1]"
        outcome = box.run(["fish", "--no-config", "-c", script, typed], status=None)
        assert outcome.stderr == ""
        return outcome.stdout.split()[0] if outcome.stdout else typed.split()[-1]

    assert {typed: first_offer(typed) for typed in CASES} == CASES
