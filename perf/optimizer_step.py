#!/usr/bin/env python3
"""Times a forward and backward pass that updates a table, in embq and in FBGEMM, on one thread.

It fails if their fp32 tables differ, or if a target is missed.
"""

import argparse
import importlib
import sys
from collections.abc import Iterator
from typing import Any

import torch
from racing.timing import Pair, Runner, race

import embq
import embq.torch

DIM, BAGS, IDS_PER_BAG, BATCHES, RATE = 64, 2048, 20, 64, 0.05
FORMATS = ("fp32", "bf16", "fp16", "int8", "int8h", "int4")
LEAST_OVER_FBGEMM = {"fp32": 1.5, "int8": 1.0}
MORE_ROWS, MOST_SLOWDOWN = 10, 1.5
WARM_UPS = 3  # until a table's page tables are back in the cache after its rivals' turns
KINDS = {"sgd": "EXACT_SGD", "rowwise_adagrad": "EXACT_ROWWISE_ADAGRAD"}
CPU = torch.device("cpu")


class Batches:
    """Enough that their rows leave the cache between two uses."""

    def __init__(self, rows: int) -> None:
        self.ids = torch.randint(rows, (BATCHES, BAGS * IDS_PER_BAG)).unbind()
        self.offsets = torch.arange(BAGS + 1) * IDS_PER_BAG
        self.gradient = torch.randn(BAGS, DIM) / BAGS


def embq_module(rows: int, format: str, kind: str) -> Any:
    config = embq.torch.TableConfig("t", rows, DIM, feature_names=["f"])
    return embq.torch.TrainableEmbeddingBagCollection([config], kind, RATE, format=format)


def embq_runner(module: Any, batches: Batches) -> Runner:
    jagged = importlib.import_module("torchrec").KeyedJaggedTensor
    features = [jagged(["f"], ids, offsets=batches.offsets) for ids in batches.ids]
    return Runner(lambda at: module(features[at % BATCHES]).values().backward(batches.gradient))


def fbgemm_module(values: torch.Tensor, kind: str) -> Any:
    ops = importlib.import_module("fbgemm_gpu.split_table_batched_embeddings_ops_training")
    module = ops.SplitTableBatchedEmbeddingBagsCodegen(
        [(*values.shape, ops.EmbeddingLocation.HOST, ops.ComputeDevice.CPU)],
        optimizer=ops.OptimType[KINDS[kind]],
        learning_rate=RATE,
    )
    module.split_embedding_weights()[0].copy_(values)
    return module


def fbgemm_runner(module: Any, batches: Batches) -> Runner:
    return Runner(
        lambda at: module(batches.ids[at % BATCHES], batches.offsets).backward(batches.gradient)
    )


def against_fbgemm(rows: int, kind: str) -> Iterator[str]:
    """Prints the times, and gives what is missed."""
    batches = Batches(rows)
    modules = {format: embq_module(rows, format, kind) for format in FORMATS}
    ours = {format: embq_runner(module, batches) for format, module in modules.items()}
    exact = modules["fp32"].tables()["t"]
    peer = fbgemm_module(exact.dequantize(), kind)
    theirs = fbgemm_runner(peer, batches)
    for at in range(3):
        ours["fp32"].run(at)
        theirs.run(at)
    if not torch.equal(exact.dequantize(), peer.split_embedding_weights()[0]):
        yield f"{kind}: the fp32 tables differ"
    pairs = [Pair(format, runner, theirs) for format, runner in ours.items()]
    for format, times in race(pairs, CPU, WARM_UPS, 0.02).items():
        print(
            f"{kind:16} {format:6} {times.ours * 1e3:6.2f} ms, FBGEMM's fp32 "
            f"{times.theirs * 1e3:6.2f} ms: {times.ratio:.2f}x"
        )
        if times.ratio < LEAST_OVER_FBGEMM.get(format, 0):
            yield f"{kind}: {format} is under {LEAST_OVER_FBGEMM[format]} times FBGEMM's rate"


def against_more_rows(rows: int) -> Iterator[str]:
    small, large = (
        embq_runner(embq_module(count, "int8", "rowwise_adagrad"), Batches(count))
        for count in (rows, rows * MORE_ROWS)
    )
    (times,) = race([Pair("more rows", small, large)], CPU, WARM_UPS, 0.02).values()
    print(
        f"int8 with {rows} rows: {times.ours * 1e3:.2f} ms; with {rows * MORE_ROWS}: "
        f"{times.theirs * 1e3:.2f} ms"
    )
    if times.ratio > MOST_SLOWDOWN:
        yield f"{MORE_ROWS} times the rows take over {MOST_SLOWDOWN} times as long"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000, help="by default a million")
    rows = parser.parse_args().rows
    torch.set_num_threads(1)
    embq.set_num_threads(1)
    torch.manual_seed(0)
    misses = [miss for kind in KINDS for miss in against_fbgemm(rows, kind)]
    misses += against_more_rows(rows)
    for miss in misses:
        print("missed:", miss)
    return int(bool(misses))


if __name__ == "__main__":
    sys.exit(main())
