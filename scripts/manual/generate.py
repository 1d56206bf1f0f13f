"""Writes the manual's references and diagrams. scripts/update-manual runs it."""

import runpy
from pathlib import Path

import c_reference
import diagrams
import python_reference

ROOT = Path(__file__).parents[2]
HEADERS, PYTHON = ROOT / "include/embq", ROOT / "host/python"


def files() -> dict[str, str]:
    """What each generated file should hold, by its path in the repository."""
    levels = runpy.run_path(str(ROOT / "scripts/check_layers.py"))["LEVELS"]
    return {
        "docs/reference/c.md": c_reference.page(HEADERS),
        "docs/reference/python.md": python_reference.page(PYTHON),
        "docs/pictures/layers.svg": diagrams.layers(levels),
        "docs/pictures/row-bytes.svg": diagrams.row_bytes(),
        "docs/pictures/sharded-lookup.svg": diagrams.sharded_lookup(),
    }


if __name__ == "__main__":
    for name, text in files().items():
        (ROOT / name).write_text(text, encoding="utf-8")
