"""The manual's Python examples run as they are printed."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize(
    "page", ["README.md", "docs/python.md", "docs/pytorch.md", "docs/training.md"]
)
def test_a_pages_examples_run_in_order(page, monkeypatch):
    examples = re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)
    assert examples
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    subprocess.run([sys.executable, "-c", "\n".join(examples)], check=True)
