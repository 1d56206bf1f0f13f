"""What each format does to two models' own results. measure.py records it."""

import os
import re
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any

import torch
from sentence_transformers import SentenceTransformer

import embq.torch

EXAMPLE = Path(__file__).parents[2] / "docs/examples/train_recommender.py"
NEIGHBOURS, DIMS = 10, (16, 64)
METHOD = (
    "all-MiniLM-L6-v2 with its word embeddings quantized, on the plain sentences of Python's "
    f"language reference; and {EXAMPLE.name} on two ranks, quantized after training"
)


def sentences() -> list[str]:
    """Python ships this prose, so it needs no download."""
    text = " ".join(" ".join(topics[name].split()) for name in sorted(topics))
    found = dict.fromkeys(re.findall(r"(?<=\. )[A-Z][A-Za-z ,-]{30,200}\.", text))
    return list(found)


def similarities(model: SentenceTransformer, texts: list[str]) -> torch.Tensor:
    vectors = model.encode(texts, convert_to_tensor=True, normalize_embeddings=True)
    return (vectors @ vectors.T).fill_diagonal_(-1)


def sentence_results() -> Iterator[dict[str, Any]]:
    def load() -> SentenceTransformer:
        return SentenceTransformer("sentence-transformers/all-MiniLM-L6-v2", device="cpu")

    texts = sentences()
    floats = similarities(load(), texts)
    nearest = floats.topk(NEIGHBOURS).indices
    for format in embq.formats().values():
        for method in ("minmax", "mse")[: 1 + format.has_methods]:
            model = load()
            embq.torch.quantize(model, {"*.word_embeddings": format.name}, method=method)
            ours = similarities(model, texts)
            kept = (
                ours.topk(NEIGHBOURS).indices[:, :, None] == nearest[:, None]
            ).sum() / nearest.numel()
            change = (ours - floats).abs().sum() / (len(texts) * (len(texts) - 1))
            yield {
                "model": "MiniLM",
                "format": format.name,
                "method": method,
                "row_bytes": embq.row_bytes(format.name, 384),
                "sentences": len(texts),
                "mean_change": round(float(change), 6),
                "neighbours_kept": round(float(kept), 4),
            }


def recommender_results(scratch: Path) -> Iterator[dict[str, Any]]:
    ranks = [
        "--nproc-per-node=2",
        "--rdzv-backend=c10d",
        "--rdzv-endpoint=127.0.0.1:0",
        "--local-addr=127.0.0.1",
    ]
    for dim in DIMS:
        options = [str(scratch / str(dim)), "--format=fp32", f"--dim={dim}"]
        command = [sys.executable, "-m", "torch.distributed.run", *ranks, str(EXAMPLE), *options]
        environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo"}
        printed = subprocess.check_output(command, text=True, env=environment)
        line = r"then (\w+)(?: by (\w+))?: log loss (\S+), AUC (\S+)"
        for format, method, loss, auc in re.findall(line, printed):
            yield {
                "model": f"recommender at dim {dim}",
                "format": format,
                "method": method or "minmax",
                "row_bytes": embq.row_bytes(format, dim),
                "log_loss": float(loss),
                "auc": float(auc),
            }
