"""Training on several ranks, under torchrun."""

from pathlib import Path

import pytest
import torch
from support import assert_same_bits, torchrun

import embq

JOB = Path(__file__).with_name("training_job.py")
EXAMPLE = Path(__file__).parents[2] / "docs/examples/fake_quantize_recommender.py"


@pytest.mark.slow
def test_four_processes_over_gloo():
    torchrun(4, JOB, "cpu", "gloo")
    assert embq.load("served")["0.weight"].format == "int4"


@pytest.mark.cuda
def test_a_process_for_each_gpu_over_nccl(real_gpu):
    torchrun(min(torch.cuda.device_count(), 4), JOB, "cuda", "nccl")
    assert embq.load("served")["0.weight"].format == "int4"


@pytest.mark.slow
def test_the_manuals_recommender_stops_resumes_and_is_served_with_its_bits(command):
    from safetensors.torch import load_file

    torchrun(2, EXAMPLE, "straight", "--steps", 300)
    torchrun(2, EXAMPLE, "run", "--steps", 100)
    said = torchrun(2, EXAMPLE, "run", "--steps", 300)
    assert "steps 100 to 300 in int4" in said and float(said.split("AUC ")[1]) > 0.8
    batch = ["--batch", "run/batch.safetensors", "--pooling", "mean"]
    ranks = ["--devices", "cpu,cpu,cpu", "--shard", "column"]
    command("lookup", "run/serving.embq", *batch, *ranks, "-o", "served")
    served = load_file("served")
    for folder in ("run", "straight"):
        trained = load_file(f"{folder}/trained.safetensors")
        assert served.keys() == trained.keys() == {"history.weight", "film.weight"}
        for name, expected in trained.items():
            assert_same_bits(served[name], expected)
