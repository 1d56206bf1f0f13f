"""The tutorial's files and commands, run in order, print exactly what the page shows."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from support import ROOT

from embq._library import library_path


@pytest.fixture(autouse=True)
def _the_commands(monkeypatch):
    folders = [library_path().parents[1] / "bin", Path(sys.executable).parent, os.environ["PATH"]]
    monkeypatch.setenv("PATH", os.pathsep.join(map(str, folders)))
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")


def follow(page):
    """Saves each Python block under the name on its first line, and runs each `$` command."""
    commands = []
    for language, text in re.findall(r"^```(\w*)\n(.*?)^```", page, re.DOTALL | re.MULTILINE):
        if language == "python":
            Path(re.match(r"# (\w+\.py)\n", text)[1]).write_text(text)
            continue
        assert language == "console" and text.startswith("$ "), text
        for step in re.split(r"^\$ ", text, flags=re.MULTILINE)[1:]:
            command, shown = re.split(r"(?<!\\)\n", step, maxsplit=1)
            ran = subprocess.run(
                ["bash", "-c", f"exec 2>&1; {command}"], capture_output=True, text=True, timeout=300
            )
            assert (ran.stdout, ran.returncode) == (shown, 0), command
            commands.append(command)
    return commands


def test_the_tutorial_prints_what_it_shows():
    page = (ROOT / "docs/tutorial.md").read_text()
    assert len(follow(page)) == page.count("\n$ ") > 0


@pytest.mark.parametrize("step", ["echo 2\n3\n", "echo 2\n", "echo 2 >&2\n", "false\n"])
def test_a_step_that_fails_or_prints_something_else_is_noticed(step):
    with pytest.raises(AssertionError):
        follow(f"```console\n$ {step}```\n")
