"""Programs that were written against a release keep working."""

import json
import re
import subprocess
import sys

import pytest
import surface
from support import ROOT, build_c_program

RELEASED = ROOT / "tests" / "compatibility"


@pytest.mark.parametrize("client", sorted(RELEASED.glob("client_*")), ids=lambda path: path.name)
def test_a_releases_client_still_runs(client):
    command = [build_c_program(client)] if client.suffix == ".c" else [sys.executable, client]
    assert subprocess.check_output(command, text=True) == "ok\n"


def test_no_python_name_parameter_or_flag_has_gone():
    promised = json.loads((RELEASED / "surface.json").read_text())
    assert list(surface.losses(promised, surface.python_names() | surface.flags())) == []


@pytest.mark.parametrize(
    ("changed", "is_loss"),
    [
        (["a", "b=1", "d=3", "*c=2", "*e=4"], False),
        (["a", "b=1", "c=2"], False),
        (["b=1", "a", "*c=2"], True),
        (["a", "b=2", "*c=2"], True),
        (["a", "*b=1", "*c=2"], True),
        (["a", "b=1"], True),
        (["a", "b=1", "*c=2", "*d"], True),
    ],
)
def test_which_changes_to_a_function_are_losses(changed, is_loss):
    assert bool(list(surface.losses({"f": ["a", "b=1", "*c=2"]}, {"f": changed}))) == is_loss


def test_a_missing_name_or_flag_is_a_loss():
    promised = {"f": [], "embq load": ["--map", "--json"]}
    lost = surface.losses(promised, {"embq load": ["--json", "--new"]})
    assert list(lost) == ["f", "embq load --map"]


def test_every_c_function_states_its_terms():
    terms = (
        r"(Borrows|Lends|Gives|Frees); (no wait|queues|blocks|collective); [^;\n]*thread[^;\n]*\."
    )
    for header in (ROOT / "include" / "embq").glob("*.h"):
        for before, name in re.findall(r"(.*)\nEMBQ_API [^(]*?(embq_\w+)\(", header.read_text()):
            assert re.search(rf"{terms} \*/$", before), name


def test_the_main_header_defines_each_term_on_a_line_of_its_own():
    header = (ROOT / "include" / "embq" / "embq.h").read_text()
    defined = re.findall(r"^ \*   (\w[\w -]*?)  +[A-Z]", header, re.MULTILINE)
    assert defined == [
        *("Borrows", "Lends", "Gives", "Frees"),
        *("no wait", "queues", "blocks", "collective"),
        *("thread-safe", "one thread"),
    ]
