import os
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


@pytest.fixture(params=["best-cpu", "avx2", "simulated-cuda"])
def embq(request, tmp_path, monkeypatch):
    """Runs the command in a scratch folder, on one backend."""
    monkeypatch.chdir(tmp_path)
    simulated = request.param == "simulated-cuda"
    program = ROOT / "build" / ("sim" if simulated else "release") / "bin" / "embq"
    environment = os.environ | {"EMBQ_CPU": "avx2" if request.param == "avx2" else ""}

    def run(command, *arguments):
        device = ["--device", "cuda:3" if simulated else "cpu"] if command != "export" else []
        subprocess.run([program, command, *arguments, *device], check=True, env=environment)

    return run
