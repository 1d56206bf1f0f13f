"""docs/end-to-end.md, from top to bottom, with each of its two optimizers."""

import contextlib
import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from files import PROGRAM
from servers import Server, eventually, free_port
from support import ROOT

import embq

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("_triton")]


def commands():
    """After the first block, whose packages scripts/test installs."""
    page = (ROOT / "docs/end-to-end.md").read_text()
    blocks = re.findall(r"^```sh\n(.*?)^```", page, re.DOTALL | re.MULTILINE)
    return [block.strip().removesuffix(" &") for block in blocks[1:]]


@contextlib.contextmanager
def running(command):
    with subprocess.Popen(["bash", "-c", f"exec {command}"]) as process:
        try:
            yield process
        finally:
            process.terminate()


@pytest.mark.parametrize("optimizer", ["torchrec", "embq"])
def test_dlrm_is_trained_served_while_it_changes_and_gated(optimizer, monkeypatch):
    folders = (PROGRAM.parent, Path(sys.executable).parent, os.environ["PATH"])
    monkeypatch.setenv("PATH", os.pathsep.join(map(str, folders)))
    monkeypatch.setenv("TMPDIR", os.getcwd())
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    shutil.copytree(ROOT / "docs/examples/live_dlrm", ".", dirs_exist_ok=True)
    (train, serve, ask, gate), port = commands(), free_port()
    with running(train.replace("--optimizer torchrec", f"--optimizer {optimizer}")) as trainer:
        eventually(lambda: trainer.poll() is not None or Path("run/dense-0.pt").exists(), 300)
        with Server(["bash", "-c", f"exec {serve} --port={port}"], port, "embq", {}) as server:
            eventually(server.is_ready, seconds=300)
            command = f"{ask} --server 127.0.0.1:{port}"
            said = subprocess.check_output(command, shell=True, text=True, timeout=300)
            assert server.metric("embq_refresh_failures_total") == 0
            assert "warning" not in server.log
    lines = re.findall(r"version (\d+): log loss ([\d.]+), and ([\d.]+) in", said)
    assert len(lines) == 3 and [int(one[0]) for one in lines] == sorted({int(o[0]) for o in lines})
    assert all(abs(float(served) - float(trained)) < 0.02 for _, served, trained in lines)
    assert float(lines[-1][1]) < 0.5  # the dense features alone give 0.66

    for table in embq.load("run/live.embq").values():
        assert table.format == "tq4" and table.key_count > 300 and table.keys().max() > 2**60
    verdict = subprocess.run(f"{gate} --samples 5", shell=True, capture_output=True, text=True)
    assert re.search(r"^user/dlrm +\d", verdict.stdout, re.MULTILINE), verdict.stderr
    assert (verdict.returncode == 1) == ("REGRESSION" in verdict.stdout)
    assert len(json.loads(Path("gate/new.json").read_text())["cases"][0]["samples_ns"]) == 5
