"""Quantizes TorchRec's DLRM and compiles it into a package for serve_dlrm.cpp.

Usage: python export_dlrm.py PACKAGE.pt2
It prints the model's scores for the batch that serve_dlrm.cpp makes.
"""

import sys
from typing import Any

import torch
import torchrec
from torch import Tensor, nn
from torchrec.models.dlrm import DLRM

import embq.torch

KEYS = ["user", "item", "genres"]
ROWS, DIM, DENSE_FEATURES = 1000, 16, 4


class Served(nn.Module):
    """A package takes plain tensors, so the batch is put together inside."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, dense: Tensor, ids: Tensor, lengths: Tensor) -> Any:
        return self.model(dense, torchrec.KeyedJaggedTensor(KEYS, ids, lengths=lengths))


def make_batch(samples: int) -> tuple[Tensor, Tensor, Tensor]:
    lengths = torch.arange(len(KEYS) * samples) % 3
    ids = torch.arange(int(lengths.sum())) * 37 % ROWS
    return torch.linspace(0, 1, samples * DENSE_FEATURES).view(samples, -1), ids, lengths


def main(package: str) -> None:
    torch.manual_seed(0)
    tables = [
        torchrec.EmbeddingBagConfig(ROWS, DIM, f"{key}_table", feature_names=[key]) for key in KEYS
    ]
    model = DLRM(torchrec.EmbeddingBagCollection(tables), DENSE_FEATURES, [DIM], [32, 1])
    served = Served(embq.torch.quantize(model, "int4")).eval()
    any_size = {0: torch.export.Dim.AUTO}
    with torch.no_grad():
        program = torch.export.export(served, make_batch(8), dynamic_shapes=[any_size] * 3)
        torch._inductor.aoti_compile_and_package(program, package_path=package)
        print(*served(*make_batch(5)).flatten().tolist(), sep="\n")


if __name__ == "__main__":
    main(*sys.argv[1:])
