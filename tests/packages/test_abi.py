"""The ABI check passes what a release may change, and nothing else."""

import re
import shutil
import subprocess
from pathlib import Path
from xml.etree import ElementTree

import pytest

ROOT = Path(__file__).parents[2]
STRUCT = ".//class-decl[@name='{}'][@size-in-bits]"


def drop_last_field(corpus, name, bits):
    for struct in corpus.iterfind(STRUCT.format(name)):
        struct.remove(struct.findall("data-member")[-1])
        struct.set("size-in-bits", str(int(struct.get("size-in-bits")) - bits))


def swap_arguments(corpus):
    for function in corpus.iterfind(".//function-decl[@name='embq_stream_wait']"):
        function[0], function[1] = function[1], function[0]


def change(corpus, path, key, value):
    for element in corpus.iterfind(path):
        element.set(key, value)


def rename_function(corpus):
    for element in corpus.iter():
        element.attrib = {k: v.replace("embq_copy", "embq_gone") for k, v in element.items()}


def grow_and_move_a_field(corpus):
    drop_last_field(corpus, "embq_lookup_options", 64)
    flags = STRUCT.format("embq_lookup_options") + "/data-member[2]"
    change(corpus, flags, "layout-offset-in-bits", "96")


def drop_last_status(corpus):
    for enum in corpus.iterfind(".//enum-decl[@name='embq_status']"):
        enum.remove(enum.findall("enumerator")[-1])


def add_a_status(corpus):
    for enum in corpus.iterfind(".//enum-decl[@name='embq_status']"):
        ElementTree.SubElement(enum, "enumerator", name="EMBQ_ERROR_GONE", value="99")


def grow_an_enum_and_swap_arguments(corpus):
    drop_last_status(corpus)
    swap_arguments(corpus)


# Each edits the baseline, so that the build seems to have made the change.
CHANGES = {
    "a sized struct grows": (lambda c: drop_last_field(c, "embq_lookup_options", 64), 0),
    "it also moves a field": (grow_and_move_a_field, 1),
    "a field lies in old padding": (lambda c: drop_last_field(c, "embq_observer_settings", 0), 1),
    "a struct with no size grows": (lambda c: drop_last_field(c, "embq_region", 64), 1),
    "arguments swap": (swap_arguments, 1),
    "an enum grows": (drop_last_status, 0),
    "arguments also swap": (grow_an_enum_and_swap_arguments, 1),
    "an enumerator goes": (add_a_status, 1),
    "a function goes": (rename_function, 1),
    "an enumerator changes": (
        lambda c: change(c, ".//enumerator[@name='EMBQ_FORMAT_INT4']", "value", "9"),
        1,
    ),
}


@pytest.mark.parametrize("stored", ["libembq.abi", "libembq_0_2.abi"])
def test_a_baseline_leaves_opaque_structs_free_to_change(stored):
    baseline = ElementTree.parse(ROOT / "tests/compatibility" / stored)
    assert baseline.find(".//class-decl[@name='embq_table'][@is-declaration-only]") is not None
    assert baseline.find(STRUCT.format("embq_table")) is None


@pytest.mark.parametrize(
    ("name", "stored"),
    [*((name, "libembq.abi") for name in CHANGES), ("arguments swap", "libembq_0_2.abi")],
)
def test_a_change(name, stored, tmp_path):
    edit, status = CHANGES[name]
    shutil.copytree(ROOT / "tests/compatibility", tmp_path, dirs_exist_ok=True)
    baseline = ElementTree.parse(tmp_path / stored)
    before = ElementTree.tostring(baseline.getroot())
    edit(baseline.getroot())
    assert ElementTree.tostring(baseline.getroot()) != before
    baseline.write(tmp_path / stored)
    command = [ROOT / "scripts/check_abi.py", ROOT / "build/abi", "--baselines", tmp_path]
    checked = subprocess.run(command, capture_output=True, text=True)
    assert checked.returncode == status, checked.stdout
    assert ("breaks the ABI" in checked.stderr) == bool(status)
    assert bool(re.search(r"[1-9]\d* (Removed|Changed)", checked.stdout)) == bool(status)
    assert not re.search(r"Changed \(\d+ filtered out", checked.stdout)
