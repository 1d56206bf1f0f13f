"""The example recommender, trained in each format or quantized afterwards, for measure.py."""

import importlib
import statistics
import sys
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import torch

import embq

sys.path.append(str(Path(__file__).parents[2] / "docs/examples"))
example = importlib.import_module("train_recommender")

DIMS, SEEDS = (16, 64), (0, 1, 2)


class Way(NamedTuple):
    format: str
    trained: str  # "in fp32", "in place", or "with no remainder"
    method: str = "minmax"


IN_PLACE = [Way(format, "in place") for format in ("fp16", "bf16", "int8", "int8h", "int4")]
IN_PLACE.append(Way("int8", "with no remainder"))
AFTERWARDS = [
    Way(format.name, "in fp32", method)
    for format in embq.formats().values()
    for method in ("minmax", "mse")[: 1 + format.has_methods]
]


def trained(dim: int, seed: int, format: str, remainder_rows: int | None = None) -> Any:
    model = example.Recommender(dim, format, seed=seed, remainder_rows=remainder_rows)
    example.train(model, example.STEPS, seed)
    return model


def quantized(model: Any, way: Way) -> Any:
    """It scores as `model` does, from its tables in another format."""
    tables = {
        name: embq.quantize(table.dequantize(), way.format, method=way.method)
        for name, table in model.sparse.tables().items()
    }

    def pool(name: str, ids: torch.Tensor) -> Any:
        offsets = torch.arange(len(ids) + 1) * ids.shape[1]
        return embq.Lookup([tables[name]], "mean")(ids.flatten(), offsets)

    return lambda history, film: (pool("history", history) * pool("film", film)).sum(1) + model.bias


def scores(dim: int, seed: int, ways: list[Way]) -> Iterator[tuple[Way, tuple[float, float]]]:
    floats = trained(dim, seed, "fp32")
    for way in ways:
        if way.trained == "in fp32":
            model = quantized(floats, way)
        else:
            model = trained(dim, seed, way.format, None if way.trained == "in place" else 0)
        yield way, example.evaluate(model)


def recommender_results() -> Iterator[dict[str, Any]]:
    for dim in DIMS:
        runs = defaultdict(list)
        for seed in SEEDS:
            for way, score in scores(dim, seed, AFTERWARDS + IN_PLACE):
                runs[way].append(score)
        for way, own in runs.items():
            losses, aucs = zip(*own, strict=True)
            yield {
                "model": f"recommender at dim {dim}",
                **way._asdict(),
                "row_bytes": embq.row_bytes(way.format, dim),
                "log_loss": round(statistics.mean(losses), 5),
                "auc": round(statistics.mean(aucs), 5),
                "log_losses": [round(loss, 5) for loss in losses],
            }
