"""Programs that were written against a release keep working."""

import json
import re
import shutil
import subprocess
import sys

import numpy as np
import pytest
import stored_data
import surface
import torch
from support import ROOT, assert_same_bits, build_c_program

import embq.torch

RELEASED, FIXTURES = ROOT / "tests/compatibility", ROOT / "tests/fixtures"


@pytest.mark.parametrize("client", sorted(RELEASED.glob("client_*")), ids=lambda path: path.name)
def test_a_releases_client_still_runs(client):
    command = [build_c_program(client)] if client.suffix == ".c" else [sys.executable, client]
    assert subprocess.check_output(command, text=True) == "ok\n"


@pytest.mark.parametrize("stored", sorted(RELEASED.glob("surface*")), ids=lambda path: path.name)
def test_no_python_name_parameter_or_flag_has_gone(stored):
    promised = json.loads(stored.read_text())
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


@pytest.mark.parametrize("read", stored_data.READERS, ids=lambda read: read.__name__)
@pytest.mark.parametrize("release", sorted(FIXTURES.glob("release-*")), ids=lambda path: path.name)
def test_what_a_release_stored_gives_the_results_that_it_gave_then(release, read):
    if read is stored_data.read_program and torch.__version__ < (2, 13):
        pytest.skip("torch 2.13 exported it")
    if read is stored_data.read_hugging_face:
        pytest.importorskip("transformers")
    shutil.copytree(release, ".", dirs_exist_ok=True)
    with np.load("expected.npz") as expected:
        for name, found in read().items():
            assert_same_bits(found, expected[name])


SAVED, IDS = FIXTURES / "torch-0.1", torch.tensor([[1, 2]])


def assert_released_outputs(model):
    assert model["bag"](IDS)[0, 0] == 30 and model["rows"](IDS)[0, :, 0].tolist() == [10, 20]
    assert model["bag"].weight is model["rows"].weight and model["bag"].weight.dim == 4
    result = model["many"](["y", "x"], IDS[0], torch.ones(2, dtype=torch.int64))
    assert result.values()[0, ::4].tolist() == [20, 10]
    assert model["training_bag"].weight_fake_quant.max_val[1] == 13
    assert model["training_bag"](IDS)[0, 0] == 30


def test_a_releases_pickle_and_state_still_load():
    model = torch.load(SAVED / "model.pt", weights_only=False)
    assert_released_outputs(model)
    state = torch.load(SAVED / "state.pt")
    assert list(model.state_dict()) == list(state)
    for tensor in model.state_dict().values():
        tensor.mul_(tensor.dim() < 2)
    assert model["bag"](IDS)[0, 0] == 0
    model.load_state_dict(state)
    assert_released_outputs(model)


def test_a_releases_pickle_of_a_torchrec_collection_still_runs_and_can_be_fused():
    torchrec = pytest.importorskip("torchrec")
    collection = torch.load(SAVED / "torchrec.pt", weights_only=False)
    batch = torchrec.KeyedJaggedTensor(["x", "y"], IDS[0], lengths=torch.ones(2).int())
    assert collection(batch).values()[0, ::4].tolist() == [10, 20]
    assert isinstance(embq.torch.quantize(collection), embq.torch.QuantizedEmbeddingBagCollection)
    assert collection(batch).values()[0, ::4].tolist() == [10, 20]


@pytest.mark.skipif(torch.__version__ < (2, 13), reason="torch 2.13 exported it")
def test_a_releases_exported_program_still_runs():
    program = torch.export.load(SAVED / "program.pt2").module()
    bag, rows, many = program(IDS)
    assert (bag[0, 0], rows[0, :, 0].tolist(), many[0, ::4].tolist()) == (40, [10, 20], [10, 20])
    with pytest.raises(embq.BatchError, match="id 3 "):
        program(IDS + 1)


@pytest.mark.skipif(torch.__version__ < (2, 13), reason="torch 2.13 traced it")
def test_a_releases_traced_program_still_runs_again_and_again():
    program = torch.jit.load(SAVED / "traced.pt")
    assert [program(IDS)[0, 1, 0] for _ in range(5)] == [20] * 5
