"""Trains TorchRec's DLRM on CPU ranks with raw keys, and publishes its tables as deltas in tq4.

docs/end-to-end.md shows how to run it, and what to do with the folder that it writes.
"""

import argparse
import json
from pathlib import Path
from typing import Any

import dlrm
import torch
import torch.distributed as dist
import torchrec
from safetensors.torch import save_file
from torch import nn
from torch.distributed.optim import _apply_optimizer_in_backward  # type: ignore[attr-defined]
from torchrec.distributed import sharding_plan
from torchrec.distributed.mc_embeddingbag import ManagedCollisionEmbeddingBagCollectionSharder
from torchrec.distributed.types import ShardingPlan
from torchrec.modules import mc_embedding_modules, mc_modules

import embq.torch

SPARSE, LR = "sparse_arch.embedding_bag_collection", 0.2


class Pooled(nn.Module):
    """Managed collision also returns the remapped ids, which DLRM does not expect."""

    def __init__(self, managed: nn.Module) -> None:
        super().__init__()
        self.managed = managed

    def forward(self, batch: Any) -> Any:
        return self.managed(batch)[0]


def with_torchrecs_optimizer(model: Any) -> tuple[Any, str]:
    """Gives the trainer, and the name of the module that has its tables."""
    from fbgemm_gpu.split_table_batched_embeddings_ops_training import (
        SplitTableBatchedEmbeddingBagsCodegen as Tables,
    )

    # FBGEMM can reset an evicted row only on a GPU. These tables never fill up.
    Tables.reset_embedding_weight_momentum = lambda *_, **__: None
    tables, meta, ranks = model.get_submodule(SPARSE), torch.device("meta"), dist.get_world_size()
    configs = tables.embedding_bag_configs()
    policy = mc_modules.DistanceLFU_EvictionPolicy()
    maps = {
        one.name: mc_modules.MCHManagedCollisionModule(dlrm.ROWS, meta, policy, eviction_interval=1)
        for one in configs
    }
    managed = mc_embedding_modules.ManagedCollisionEmbeddingBagCollection(
        tables, mc_modules.ManagedCollisionCollection(maps, configs)
    )
    model.sparse_arch.embedding_bag_collection = Pooled(managed)
    _apply_optimizer_in_backward(torchrec.optim.RowWiseAdagrad, managed.parameters(), {"lr": LR})
    sharder = ManagedCollisionEmbeddingBagCollectionSharder()
    by_row = {one.name: sharding_plan.row_wise() for one in configs}
    plan = sharding_plan.construct_module_sharding_plan(
        managed, by_row, sharder, ranks, ranks, "cpu"
    )
    trainer = torchrec.distributed.DistributedModelParallel(
        model,
        device=torch.device("cpu"),
        plan=ShardingPlan({f"{SPARSE}.managed": plan}),
        sharders=[sharder],
    )
    return trainer, f"{SPARSE}.managed._embedding_module"


def with_embqs_optimizer(model: Any) -> tuple[Any, str]:
    model.sparse_arch.embedding_bag_collection = embq.torch.TrainableEmbeddingBagCollection(
        dlrm.configs(),
        "rowwise_adagrad",
        LR,
        format="int8",
        keys={one.name: [] for one in dlrm.configs()},
        unknown="skip",
        kind="row",
        batch=dlrm.BATCH,
        ids_per_bag=max(dlrm.IDS_PER_BAG.values()),
    )
    return nn.parallel.DistributedDataParallel(model), SPARSE


def describe_requests(folder: Path, tables: str) -> None:
    """The order of the features for the server, and a request for embq-perf."""
    batch = dlrm.generate(0, 0)[1]
    request = {"ids": batch.values()[None], "offsets": batch.offsets()[None]}
    save_file(request, folder / "request.safetensors")
    features = [{"table": f"{tables}.embedding_bags.{one.name}.weight"} for one in dlrm.configs()]
    (folder / "features.json").write_text(json.dumps({"features": features}))


def publish(trainer: Any, model: Any, folder: Path, step: int) -> None:
    """The dense layers go beside the tables, under the version that responses will carry."""
    published = embq.torch.publish(trainer, folder / "live.embq", "tq4", delta=True, unknown="skip")
    dense, batch, _ = dlrm.generate(step, 0)
    with torch.no_grad():
        scores = trainer.eval()(dense, batch)
    trainer.train()
    version = published.result()
    if dist.get_rank() == 0:
        layers = {name: getattr(model, name).state_dict() for name in ("dense_arch", "over_arch")}
        torch.save({"step": step, "layers": layers, "scores": scores}, folder / "dense.partial")
        (folder / "dense.partial").replace(folder / f"dense-{version}.pt")


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("folder", type=Path)
    parser.add_argument("--optimizer", choices=["torchrec", "embq"], default="torchrec")
    parser.add_argument("--steps", type=int, default=10_000)
    parser.add_argument("--publish-every", type=int, default=50)
    options = parser.parse_args()
    options.folder.mkdir(exist_ok=True)
    dist.init_process_group("gloo")

    torch.manual_seed(0)
    model, is_embqs = dlrm.build(), options.optimizer == "embq"
    trainer, tables = (with_embqs_optimizer if is_embqs else with_torchrecs_optimizer)(model)
    layers = torch.optim.Adam(
        [*model.dense_arch.parameters(), *model.over_arch.parameters()], 0.003
    )
    if dist.get_rank() == 0:
        describe_requests(options.folder, tables)
    for step in range(1, options.steps + 1):
        dense, batch, clicks = dlrm.generate(step, step * dist.get_world_size() + dist.get_rank())
        if is_embqs:
            model.get_submodule(SPARSE).add_keys(batch)
        layers.zero_grad()
        scores = trainer(dense, batch)[:, 0]
        nn.functional.binary_cross_entropy_with_logits(scores, clicks).backward()
        layers.step()
        if step % options.publish_every == 0:
            publish(trainer, model, options.folder, step)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
