"""The dot interaction against DLRM's own expression."""

import pytest
import torch

import embq


def dlrm(dense, pooled):
    vectors = torch.cat([dense, pooled], dim=1).view(len(dense), -1, dense.shape[1])
    products = torch.bmm(vectors, vectors.transpose(1, 2))
    rows, columns = torch.tril_indices(vectors.shape[1], vectors.shape[1], offset=-1)
    return torch.cat([dense, products[:, rows, columns]], dim=1)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
def test_it_matches_pytorch_within_the_stated_tolerance(device, dtype):
    dim = 128
    dense, pooled = torch.randn(16, dim).to(dtype), torch.randn(16, 26 * dim).to(dtype)
    exact = dlrm(dense.double(), pooled.double())
    ours = embq.Interaction(26, dim, device, dtype)(dense.to(device), pooled.to(device)).cpu()
    magnitude = dlrm(dense.double().abs(), pooled.double().abs())
    tolerance = dim * 2.0**-23 * magnitude + torch.finfo(dtype).eps / 2 * exact.abs() + 2.0**-25
    assert torch.equal(ours[:, :dim], dense)
    assert ((ours.double() - exact).abs() <= tolerance).all()
    assert ((ours.double() - dlrm(dense, pooled).double()).abs() <= 2 * tolerance).all()
