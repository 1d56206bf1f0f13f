"""Trains a small recommender's sharded tables in the bytes that are served, and publishes them.

    torchrun --standalone --nproc-per-node 2 train_recommender.py run --steps 200
    torchrun --standalone --nproc-per-node 4 train_recommender.py run --steps 400   # it resumes
    embq inspect run/serving.embq

The data is generated: every film has a hidden taste, and a viewer clicks on films whose taste is
like that of their history.
"""

import argparse
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn

import embq.torch

FILMS, TASTES, HISTORY, BATCH, STEPS = 1000, 8, 4, 2048, 2000
TASTE = torch.randn(FILMS, TASTES, generator=torch.Generator().manual_seed(0))


def generate(seed: int, samples: int) -> tuple[Tensor, Tensor, Tensor]:
    random = torch.Generator().manual_seed(seed)
    history = torch.randint(FILMS, (samples, HISTORY), generator=random)
    film = torch.randint(FILMS, (samples, 1), generator=random)
    liking = 2 * (TASTE[history].mean(1) * TASTE[film[:, 0]]).sum(1)
    return history, film, torch.bernoulli(liking.sigmoid(), generator=random)


class Recommender(nn.Module):
    def __init__(self, dim: int, format: str, **options: Any) -> None:
        super().__init__()
        start: dict[str, Any] = {"weight_init_min": -0.15, "weight_init_max": 0.15}
        tables = [
            embq.torch.TableConfig(name, FILMS, dim, format=format, pooling="mean", **start)
            for name in ("history", "film")
        ]
        self.sparse = embq.torch.TrainableEmbeddingBagCollection(
            tables, "rowwise_adagrad", batch=BATCH, ids_per_bag=HISTORY, **options
        )
        self.bias = nn.Parameter(torch.zeros(1))

    def forward(self, history: Tensor, film: Tensor) -> Tensor:
        ids = torch.cat([history.flatten(), film.flatten()])
        lengths = torch.tensor([HISTORY, 1]).repeat_interleave(len(film))
        pooled = self.sparse(["history", "film"], ids, lengths)
        score: Tensor = (pooled["history"] * pooled["film"]).sum(1) + self.bias
        return score


def train(model: Recommender, steps: int, seed: int = 0) -> None:
    """Goes on to that step. Each rank takes its part of every batch."""
    rank, ranks = (dist.get_rank(), dist.get_world_size()) if dist.is_initialized() else (0, 1)
    parallel = nn.parallel.DistributedDataParallel(model) if ranks > 1 else model
    dense = torch.optim.SGD(model.parameters(), lr=0.1)
    for step in range(model.sparse.optimizer.steps, steps):
        batch = generate(1000 * (step + 1) + seed, BATCH)
        history, film, clicks = (part.tensor_split(ranks)[rank] for part in batch)
        model.sparse.fused_optimizer.param_groups[0]["lr"] = 0.5 * 0.999**step
        dense.zero_grad()
        loss = nn.functional.binary_cross_entropy_with_logits(parallel(history, film), clicks)
        loss.backward()  # this also updates the tables
        dense.step()


@torch.no_grad()
def evaluate(model: Callable[[Tensor, Tensor], Tensor], batch: int = BATCH) -> tuple[float, float]:
    """The log loss and the AUC, on samples that it has not seen."""
    history, film, clicks = generate(1, 200_000)
    scores = torch.cat([*map(model, history.split(batch), film.split(batch))])
    loss = nn.functional.binary_cross_entropy_with_logits(scores, clicks)
    ranked = clicks[scores.argsort()].double()
    auc = (ranked * (1 - ranked).cumsum(0)).sum() / ranked.sum() / (1 - ranked).sum()
    return float(loss), float(auc)


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("folder", type=Path)
    parser.add_argument("--steps", type=int, default=STEPS, help="the step to stop at")
    parser.add_argument("--format", default="int8")
    parser.add_argument("--dim", type=int, default=16)
    options = parser.parse_args()
    tables, dense = options.folder / "training.embq", options.folder / "dense.pt"
    options.folder.mkdir(exist_ok=True)
    dist.init_process_group("gloo")

    torch.manual_seed(0)
    model = Recommender(options.dim, options.format, checkpoint=tables if dense.exists() else None)
    if dense.exists():
        model.bias.data = torch.load(dense)
    first_step = model.sparse.optimizer.steps
    train(model, options.steps)

    published = embq.torch.publish(model, options.folder / "serving.embq")
    model.sparse.save(tables)
    loss, auc = evaluate(model)  # a sharded lookup needs every rank
    if dist.get_rank() == 0:
        torch.save(model.bias.data, dense)
        print(f"steps {first_step} to {options.steps}: log loss {loss:.4f}, AUC {auc:.4f}")
    published.result()
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
