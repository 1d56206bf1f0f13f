"""A trained table's bytes and sums are equal to those of PyTorch's CPU operators, bit for bit."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file, save_file

ROOT = Path(__file__).parents[2]
WORDS = "embeddings.word_embeddings.weight"
OPERATORS = {"int8": "byte", "int4": "4bit", "int2": "2bit"}


def operator(name, what):
    return getattr(torch.ops.quantized, f"embedding_bag_{OPERATORS[name]}_{what}")


def assert_same_bits(ours, theirs):
    assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
    assert torch.equal(ours.view(torch.uint8), theirs.view(torch.uint8))


@pytest.fixture(params=["best-cpu", "avx2", "simulated-cuda"])
def embq(request, tmp_path, monkeypatch):
    """Runs the command in a scratch folder, on one backend."""
    monkeypatch.chdir(tmp_path)
    simulated = request.param == "simulated-cuda"
    program = ROOT / "build" / ("gpu-rehearsal" if simulated else "two-chips") / "bin" / "embq"
    environment = os.environ | {"EMBQ_CPU": "avx2" if request.param == "avx2" else ""}

    def run(command, *arguments):
        device = ["--device", "cuda:3" if simulated else "cpu"] if command != "export" else []
        subprocess.run([program, command, *arguments, *device], check=True, env=environment)

    return run


@pytest.fixture(scope="session")
def minilm():
    return hf_hub_download(
        "sentence-transformers/all-MiniLM-L6-v2",
        "model.safetensors",
        revision="1110a243fdf4706b3f48f1d95db1a4f5529b4d41",
    )


@pytest.mark.parametrize("name", OPERATORS)
def test_mse_lowers_the_error_of_minilm_in_rows_that_pytorch_reads(embq, minilm, name):
    weight = load_file(minilm)[WORDS][2000:2500].clone()
    save_file({WORDS: weight}, "some")
    embq("quantize", "some", "-o", "model", "--format", name, "--method", "mse")
    embq("export", "model", "-o", "rows")
    ours, usual = (
        (operator(name, "unpack")(rows).double() - weight).norm(dim=1)
        for rows in (load_file("rows")[WORDS], operator(name, "prepack")(weight))
    )
    assert (ours <= usual).all()
    assert ours.mean() < 0.97 * usual.mean()


@pytest.mark.parametrize("name", OPERATORS)
def test_minilm_word_embeddings(embq, minilm, name):
    weight = load_file(minilm)[WORDS]
    assert weight.shape == (30522, 384)
    packed = operator(name, "prepack")(weight)
    embq("quantize", minilm, "-o", "model", "--format", name, "--table", WORDS)
    embq("export", "model", "-o", "rows")
    assert_same_bits(load_file("rows")[WORDS], packed)

    torch.manual_seed(0)
    ids = torch.randperm(len(weight))  # every row, in bags of 0 to 60 ids and a long last one
    ends = torch.randint(61, (900,)).cumsum(0)
    offsets = torch.cat([torch.tensor([0]), ends, torch.tensor([len(ids)])])
    batch = {f"{WORDS}.indices": ids, f"{WORDS}.offsets": offsets}
    for weights in (None, torch.randn(len(ids))):
        save_file(batch if weights is None else batch | {f"{WORDS}.weights": weights}, "batch")
        embq("lookup", "model", "--batch", "batch", "-o", "sums")
        expected = operator(name, "rowwise_offsets")(
            packed, ids, offsets, per_sample_weights=weights, include_last_offset=True
        )
        assert_same_bits(load_file("sums")[WORDS], expected)


def test_the_trellis_formats_have_the_errors_that_they_are_meant_to():
    environment = os.environ | {"PYTHONPATH": str(ROOT / "host/python")}
    script = [sys.executable, ROOT / "perf/trellis.py", "error"]
    printed = subprocess.run(script, check=True, env=environment, stdout=subprocess.PIPE, text=True)
    assert printed.stdout.count("target") == 14
