"""docs/serving.md, from top to bottom. Its servers run meanwhile, on free ports."""

import contextlib
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from files import PROGRAM
from servers import SERVICES, Server, eventually, free_port
from support import ROOT

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("_triton")]

# A block is a file if the sentence before it ends with that file's name.
BLOCK = re.compile(r"(?:`(\S+\.\w+)`:\n\n)?^```(\w+)\n(.*?)^```", re.DOTALL | re.MULTILINE)


def server_of(text, port):
    """The last command of the block becomes the server's process."""
    *setup, last = re.split(r"(?<!\\)\n", re.sub(r" *#.*", "", text).strip())
    if last.startswith("embq serve"):
        ports, name = f"--port={port}", "embq"
    elif "tritonserver" in last:
        flags = (f"--{service}-port={port + n}" for n, service in enumerate(SERVICES))
        ports, name = " ".join(flags), "ranker"
    else:
        return None
    return Server(["bash", "-ec", "\n".join([*setup, f"exec {last} {ports}"])], port, name, {})


def test_the_page_runs_as_it_is_printed(monkeypatch):
    folders = (PROGRAM.parent, Path(sys.executable).parent, os.environ["PATH"])
    monkeypatch.setenv("PATH", os.pathsep.join(map(str, folders)))
    monkeypatch.setenv("TMPDIR", os.getcwd())
    port, servers = free_port(), []
    with contextlib.ExitStack() as stack:
        for file, language, text in BLOCK.findall((ROOT / "docs/serving.md").read_text()):
            text = text.replace(":8000", f":{port}")
            if file:
                Path(file).write_text(text)
            elif language == "python":
                subprocess.run([sys.executable, "-c", text], check=True, timeout=300)
            elif not text.startswith("pip install"):  # scripts/test installs the same
                for last in servers[-1:]:
                    last.process.terminate()
                    assert last.process.wait(timeout=60) == 0
                if server := server_of(text, port):
                    servers.append(stack.enter_context(server))
                    eventually(server.is_ready, seconds=300)
                else:
                    subprocess.run(["bash", "-ec", text], check=True)
        servers[-1].process.terminate()  # its backend for Python has a process of its own
        servers[-1].process.wait(timeout=60)
    assert [server.name for server in servers] == ["embq", "embq", "ranker"]
