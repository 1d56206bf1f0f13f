"""What each format does to a sentence model's own results. measure.py records it."""

import re
from collections.abc import Iterator
from pydoc_data.topics import topics
from typing import Any

import torch
from sentence_transformers import SentenceTransformer

import embq.torch

NEIGHBOURS = 10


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
