"""The references and pictures are current and complete, and their generators see new code."""

import hashlib
import json
import re
import statistics
import subprocess
from pathlib import Path

import c_reference
import diagrams
import generate
import numpy as np
import pytest
import python_reference
from support import ROOT
from surface import python_names

import embq
from embq._library import library_path

HEADER = """/* Gadgets. */
#ifndef EMBQ_GADGET_H
#define EMBQ_GADGET_H

#define EMBQ_MAX_GADGETS 4 /* for each rank */

typedef bool (*embq_progress)(void *context, double done);

typedef struct embq_gadget {
  int32_t teeth; /* odd; never {0} */
} embq_gadget;

/* Turns an embq_gadget.
 * Borrows; no wait; thread-safe. */
EMBQ_API embq_status embq_gadget_turn(embq_gadget *gadget,
                                      embq_progress progress);

EMBQ_API void embq_gadget_free(embq_gadget *gadget);

#endif
"""
MODULE = '''
class _Base:
    def stop(self): ...

class Gadget(_Base):
    """A gadget."""
    def __init__(self, teeth: int = 3, *, _secret=None): ...

def turn(gadget: "Gadget", *, by: float = 1) -> None: ...
'''


def test_the_generated_files_are_current():
    files = generate.files()
    stale = [name for name in files if (ROOT / name).read_text() != files[name]]
    assert not stale, "run scripts/update-manual"


@pytest.mark.parametrize("name", ["error", "quality", "speed"])
def test_a_plot_was_drawn_from_the_current_measurements(name):
    digest = hashlib.sha256((ROOT / f"docs/measurements/{name}.json").read_bytes()).hexdigest()
    is_current = digest in (ROOT / f"docs/pictures/{name}.svg").read_text()
    assert is_current, "run scripts/update-manual --plots"


@pytest.mark.parametrize("page", ["README.md", "docs/performance.md"])
def test_a_page_quotes_the_measured_speeds_of_a_whole_model(page):
    results = json.loads((ROOT / "docs/measurements/speed.json").read_text())["results"]
    for format in ("int8", "int4", "int2", "tq4"):
        medians = [
            statistics.median(one["ratios"])
            for one in results
            if (one["group"], one["format"]) == ("model", format)
        ]
        figures = [*medians, statistics.geometric_mean(medians)]
        quoted = " | ".join([f"`{format}`", *(f"{figure:.2f}" for figure in figures)])
        assert quoted in (ROOT / page).read_text(), f"the figures are now {quoted}"


def test_the_pictured_row_has_the_librarys_bytes():
    row = embq.pack(np.array([diagrams.EXAMPLE_VALUES], "f4"), "int4")
    assert row.tobytes() == diagrams.EXAMPLE_ROW


def test_every_public_c_function_has_a_comment():
    assert list(c_reference.undocumented(generate.HEADERS)) == []


def test_every_public_python_function_and_class_has_a_docstring():
    assert list(python_reference.undocumented(generate.PYTHON)) == []


def test_the_c_reference_has_every_function_that_the_library_exports():
    symbols = subprocess.check_output(["nm", "-D", "--defined-only", library_path()], text=True)
    exported = set(re.findall(r" T (embq_\w+)", symbols))
    listed = set(re.findall(r"^### (\w+)", c_reference.page(generate.HEADERS), re.MULTILINE))
    assert "embq_lookup_run" in exported
    assert exported <= listed


def test_the_python_reference_has_every_name_that_the_package_exports():
    page = python_reference.page(generate.PYTHON)
    words = {name.split(".")[-1] for name in python_names()} - {"__init__", "extra_repr"}
    assert [word for word in sorted(words) if not re.search(rf"\b{word}\b", page)] == []


def test_a_new_header_is_described_and_its_bare_function_is_noticed():
    Path("gadget.h").write_text(HEADER)
    page = c_reference.page(Path())
    assert re.findall(r"^### (.*)", page, re.MULTILINE) == [
        "EMBQ_MAX_GADGETS",
        "embq_progress",
        "embq_gadget",
        "embq_gadget_turn",
        "embq_gadget_free",
    ]
    assert "Turns an [`embq_gadget`](#embq_gadget).\n\n*Borrows; no wait; thread-safe.*" in page
    assert list(c_reference.undocumented(Path())) == ["embq_gadget_free"]


def test_new_python_names_are_described_and_bare_ones_are_noticed(tmp_path):
    Path("embq").mkdir()
    Path("embq/_gadget.py").write_text(MODULE)
    Path("embq/torch.py").write_text("__all__ = []")
    Path("embq/__init__.py").write_text(
        "from embq._gadget import Gadget, turn\n__all__ = ['Gadget', 'turn']"
    )
    page = python_reference.page(tmp_path)
    assert "Gadget(teeth: int = 3)\n```\n\nA gadget." in page
    assert "turn(gadget: Gadget, *, by: float = 1) -> None" in page
    assert list(python_reference.undocumented(tmp_path)) == ["embq.Gadget.stop", "embq.turn"]
