"""Adding a format takes the steps in docs/architecture.md, and no others."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from running import run

ROOT = Path(__file__).parents[2]

# int4f has 4-bit codes with an fp32 scale and bias. An edit is a file, a place and what to add.
STEPS = [
    ("include/embq/format.h", "  EMBQ_FORMAT_TQ2 = 8", ",\n  EMBQ_FORMAT_INT4F = 9"),
    (
        "host/format/formats.h",
        "2, EMBQ_DTYPE_NONE, EMBQ_DTYPE_U8, EMBQ_FAMILY_TRELLIS)",
        ' X(EMBQ_FORMAT_INT4F, "int4f", 4, EMBQ_DTYPE_F32, EMBQ_DTYPE_U8, EMBQ_FAMILY_AFFINE)',
    ),
    (
        "tests/support/oracle.c",
        "[EMBQ_FORMAT_TQ2] = {2, false, EMBQ_DTYPE_NONE},",
        " [EMBQ_FORMAT_INT4F] = {4, true, EMBQ_DTYPE_F32},",
    ),
]
IN_PYTHON = """
import embq, numpy as np
assert embq.convert("w.npy", "made", "int4f", "mse") == {"w": "int4f"}
assert embq.load("made")["w"].packed().shape == (5, 16) and embq.formats()["int4f"].bits == 4
"""


@pytest.mark.release
def test_a_new_format_works_everywhere_after_the_manuals_steps(tmp_path):
    files = run("git", "ls-files", cwd=ROOT).splitlines()
    run("cp", "--parents", *files, tmp_path, cwd=ROOT)
    manual = (ROOT / "docs/architecture.md").read_text().partition("## Adding a format")[2]
    for name, place, addition in STEPS:
        text = (tmp_path / name).read_text()
        assert f"`{name}`" in manual and text.count(place) == 1
        (tmp_path / name).write_text(text.replace(place, place + addition))
    options = [
        "-DEMBQ_TESTS=ON",
        "-DEMBQ_WERROR=ON",
        "-DEMBQ_VECTOR_KERNELS=ON",
        "-DEMBQ_VECTOR_SETS=avx2",
    ]
    run("cmake", "--preset", "sim", *options, cwd=tmp_path)
    run("cmake", "--build", "--preset", "sim", cwd=tmp_path)
    build = tmp_path / "build/sim"
    subprocess.run(
        ["ctest", "--output-on-failure", "--no-tests=error", "--label-exclude", "slow"],
        cwd=build,
        check=True,
    )

    np.save(tmp_path / "w.npy", np.eye(5, 16, dtype=np.float32))
    assert "int4f" in run(build / "bin/embq", "quantize", "--help")
    report = json.loads(run(build / "bin/embq", "eval", tmp_path / "w.npy", "--json"))
    assert [result["format"] for result in report["tables"][0]["results"]].count("int4f") == 2
    places = {"PYTHONPATH": "host/python", "EMBQ_LIBRARY": str(build / "lib/libembq.so")}
    run(sys.executable, "-c", IN_PYTHON, cwd=tmp_path, env=os.environ | places)
