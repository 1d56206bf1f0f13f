"""The model and the data, which the trainer and the client share.

The data is generated. Each user, film and shop adds its own hidden amount to the chance of a click,
and new ones keep arriving.
"""

from typing import Any

import torch
import torchrec
from torch import Tensor
from torchrec.models.dlrm import DLRM

IDS_PER_BAG = {"user": 1, "film": 3, "shop": 1}
ROWS, DIM, BATCH = 4096, 64, 256


def configs() -> list[Any]:
    return [
        torchrec.EmbeddingBagConfig(ROWS, DIM, f"{name}s", feature_names=[name])
        for name in IDS_PER_BAG
    ]


def build() -> Any:
    """Its tables are on meta. The trainer replaces them, and the client has the server's."""
    tables = torchrec.EmbeddingBagCollection(configs(), device=torch.device("meta"))
    return DLRM(tables, 4, [32, DIM], [32, 1])


def generate(step: int, seed: int) -> tuple[Tensor, Any, Tensor]:
    """Dense features, raw 64-bit keys and clicks, as they are at that step."""
    random = torch.Generator().manual_seed(seed)
    known = min(200 + 2 * step, ROWS // 2)
    bags = [
        (torch.rand(BATCH, length, generator=random) ** 2 * known).long()
        for length in IDS_PER_BAG.values()
    ]
    dense = torch.randn(BATCH, 4, generator=random)
    liking = dense[:, 0] + sum((bag % 2 * 4.0 - 2).mean(1) for bag in bags)
    keys = (torch.cat([bag.flatten() for bag in bags]) + 1) * 0x1E3779B97F4A7C15 & 2**63 - 1
    lengths = torch.tensor(list(IDS_PER_BAG.values())).repeat_interleave(BATCH)
    batch = torchrec.KeyedJaggedTensor(list(IDS_PER_BAG), keys, lengths=lengths)
    return dense, batch, torch.bernoulli(liking.sigmoid(), generator=random)
