#!/usr/bin/env python3
"""Times each command and Python call with many tables, features or shards, and ten times as many.

It fails if any then takes over 25 times as long, as a quadratic one does.
"""

import argparse
import json
import os
import pickle
import resource
import statistics
import subprocess
import sys
import tempfile
import timeit
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors.numpy import save_file
from torch import nn

import embq
import embq.torch
from embq._library import library_path

ROWS, DIM, RANKS, RUNS = 64, 16, 8, 3
MOST_GROWTH, LEAST_SECONDS = 25, 0.1  # a shorter time says more of caches than of growth
Cases = Iterator[tuple[str, Callable[[], object]]]

TABLE_COMMANDS = """\
inspect file
inspect ranks
inspect arrays.npz
eval file
quantize ranks -o model
quantize arrays.npz -o model
quantize file -o model --budget {budget}
quantize file -o model {names}
quantize file -o model
inspect model
verify model
load model
load model --map
load model --like layout.json
load model --devices cpu,cpu
reshard model -o cut --shards 4
reshard model -o cut --plan plan.json
resize model -o cut --table t0 --rows 99
export model -o rows
prepack rows -o cut --from packed --format int8
plan model --ranks 8
lookup model --batch batch -o pooled
lookup model --batch batch -o pooled --devices cpu --shard row
lookup model --batch batch -o pooled --devices cpu,cpu --plan plan.json"""
SHARD_COMMANDS = """\
inspect ranks
eval ranks
quantize ranks -o model
reshard model -o cut --shards {count}
inspect cut
verify cut
load cut
load cut --devices {devices}
reshard cut -o model --shards {other}
resize model -o model --table t0 --rows 999999 --fill mean
export cut -o rows
lookup cut --batch batch -o pooled --map"""
FEATURE_COMMANDS = """\
inspect model
load model --json
export model -o rows
inspect rows
reshard model -o cut --shards 2
plan model --ranks 8
lookup model --batch batch -o pooled
lookup model --batch batch -o pooled --devices cpu,cpu"""


def command(*words: str) -> bytes:
    settings = os.environ | {"EMBQ_PYTHON": sys.executable, "CUDA_VISIBLE_DEVICES": ""}
    program = library_path().parents[1] / "bin" / "embq"
    return subprocess.run([program, *words], check=True, capture_output=True, env=settings).stdout


def write_sources(tables: dict[str, Any], ranks: int) -> None:
    """The tables as each rank's row shards, and a batch for them."""
    Path("ranks").mkdir()
    step = len(tables["t0"]) // ranks
    for first in range(0, step * ranks, step):
        shards = {name: rows[first : first + step] for name, rows in tables.items()}
        info = json.dumps({name: {"saved_offsets": [first, 0]} for name in tables})
        save_file(shards, f"ranks/{first}.safetensors", {"DCP_SHARDING_INFO": info})
    parts = {"indices": np.arange(2), "offsets": np.arange(3)}
    save_file({f"{name}.{key}": parts[key] for name in tables for key in parts}, "batch")


def commands(lines: str, **values: object) -> Cases:
    for line in lines.splitlines():
        yield f"embq {line}", partial(command, *line.format(**values).split())


def with_tables(count: int) -> Cases:
    random = np.random.default_rng(0)
    floats = {f"t{at}": random.standard_normal((ROWS, DIM), np.float32) for at in range(count)}
    write_sources(floats, RANKS)
    save_file(floats, "file")
    np.savez("arrays.npz", **floats)  # type: ignore[arg-type]
    tables = {name: embq.quantize(rows, name=name) for name, rows in floats.items()}
    embq.save("model", tables)
    Path("layout.json").write_bytes(command("load", "model", "--json"))
    Path("plan.json").write_bytes(command("plan", "model", "--ranks", "2", "--json"))
    names = " ".join(f"--table={name}" for name in floats)
    yield from commands(TABLE_COMMANDS, budget=count * ROWS * DIM, names=names)

    formats, specs = dict.fromkeys(floats, "int4"), embq.Plan("plan.json").to_dict()["tables"]
    specs = [{key: spec[key] for key in ("name", "rows", "dim", "format")} for spec in specs]
    plan, (alone,) = embq.Plan(specs, 1, device="cpu"), embq.Communicator.threads(1)
    placed, lookup = embq.place(tables, plan, 0), embq.Lookup(tables.values())
    ids, offsets = np.zeros(count, np.int64), np.arange(count + 1)
    yield "convert, by name", partial(embq.convert, floats, "cut", tables=formats)
    yield "evaluate", partial(embq.evaluate, floats)
    yield "save", partial(embq.save, "cut", tables)
    yield "save, collective", partial(embq.save, "cut", placed, communicator=alone)
    yield "load", partial(embq.load, "model")
    yield "load, by plan", partial(embq.load, "model", plan=plan, rank=0)
    yield "load_into", partial(embq.load_into, "model", tables)
    yield "verify", partial(embq.verify, "model")
    yield "Plan", partial(embq.Plan, specs, RANKS)
    yield "place", partial(embq.place, tables, plan, 0)
    yield "Lookup", partial(embq.Lookup, tables.values())
    yield "Lookup, sharded", partial(embq.Lookup, placed.values(), communicator=alone, plan=plan)
    yield "a lookup", partial(lookup, ids, offsets)
    yield "an uneven lookup", partial(lookup, ids, offsets, batch_sizes=[1] * count)
    yield from with_modules(formats)


def with_modules(formats: dict[str, str]) -> Cases:
    def floats() -> nn.ModuleDict:
        return nn.ModuleDict({name: nn.EmbeddingBag(ROWS, DIM) for name in formats})

    def collection() -> Any:
        configs = [embq.torch.TableConfig(name, ROWS, DIM) for name in formats]
        return embq.torch.QuantizedEmbeddingBagCollection(configs)

    def call_each() -> None:
        """Also the first calls, and dropping what they prepared."""
        for module in embq.torch.quantize(floats()).values():  # type: ignore[operator]
            module(ids[None, :1])

    model, plain, whole = embq.torch.quantize(floats()), floats(), collection()
    keys, ids = list(formats)[::-1], torch.ones(len(formats), dtype=torch.int64)
    yield "torch.quantize, by name", lambda: embq.torch.quantize(floats(), formats)
    yield "torch.prepare_qat, convert", lambda: embq.torch.convert(embq.torch.prepare_qat(floats()))
    yield "torch: each module's call", call_each
    yield "torch.save", partial(embq.torch.save, model, "cut")
    yield "torch.load", partial(embq.torch.load, model, "cut")
    yield "torch.load, mapped", partial(embq.torch.load, model, "cut", mmap=True)
    yield "torch.publish", lambda: embq.torch.publish(plain, "cut", "int8").result()
    yield "torch.check", partial(embq.torch.check, model)
    yield "torch: state_dict", model.state_dict
    yield "torch: a collection", collection
    yield "torch: its first call", lambda: collection()(keys, ids, ids)
    yield "torch: its later calls", partial(whole, keys, ids, ids)


def with_shards(count: int) -> Cases:
    floats = np.random.default_rng(0).standard_normal((count * ROWS, DIM), np.float32)
    write_sources({"t0": floats}, count)
    devices = ",".join(["cpu"] * count)
    yield from commands(SHARD_COMMANDS, count=count, other=count // 3, devices=devices)

    starts = range(0, len(floats), ROWS)
    shards = [embq.Shard(embq.quantize(floats[at : at + ROWS]), at) for at in starts]
    joined, other = embq.Table.join(shards), embq.load("cut", mmap=True)["t0"]
    ids = np.arange(len(floats))
    yield "Table.join", partial(embq.Table.join, shards)
    yield "Table.shards", lambda: joined.shards
    yield "Table.update", partial(joined.update, ids, floats)
    yield "Table.copy_from", partial(joined.copy_from, other)
    yield "Table.to", partial(joined.to, "cpu")
    yield "Table.dequantize", joined.dequantize
    yield "Table.lookup", partial(joined.lookup, ids, np.arange(len(ids) + 1))
    yield "pickle", partial(pickle.dumps, joined)
    yield "save", partial(embq.save, "model", {"t0": joined})
    yield "load, mapped", partial(embq.load, "cut", mmap=True)
    yield "load_into", partial(embq.load_into, "cut", {"t0": joined})


def with_features(count: int) -> Cases:
    """They all read one table, which has a name for each."""
    table, names = embq.quantize(np.ones((ROWS, DIM)), name="t0"), [f"t{at}" for at in range(count)]
    tied, (alone,) = dict.fromkeys(names, table), embq.Communicator.threads(1)
    write_sources(dict.fromkeys(names, np.ones((1, 1))), 1)
    embq.save("model", tied)
    yield from commands(FEATURE_COMMANDS)

    spec = {"name": "t0", "rows": ROWS, "dim": DIM, "format": "int8", "kind": "row"}
    plan = embq.Plan([spec | {"features": count}], 1, batch=1, device="cpu")
    features = [embq.place({"t0": table}, plan, 0)["t0"]] * count
    lookups = embq.Lookup([table] * count), embq.Lookup(features, communicator=alone, plan=plan)
    ids, offsets = torch.zeros(count, dtype=torch.int64), torch.arange(count + 1)
    configs = [embq.torch.TableConfig("t0", ROWS, DIM, names)]
    yield "save", partial(embq.save, "cut", tied)
    yield "load", partial(embq.load, "model")
    yield "load_into", partial(embq.load_into, "model", tied)
    yield "convert", partial(embq.convert, dict.fromkeys(names, np.ones((ROWS, DIM))), "cut")
    yield "Lookup", partial(embq.Lookup, [table] * count)
    yield "Lookup, sharded", partial(embq.Lookup, features, communicator=alone, plan=plan)
    yield "a lookup", partial(lookups[0], ids, offsets)
    yield "a sharded lookup", partial(lookups[1], ids, offsets)
    for kind in (
        embq.torch.QuantizedEmbeddingBagCollection,
        embq.torch.QuantizedEmbeddingCollection,
    ):
        yield f"torch.{kind.__name__}", partial(kind, configs)
    bags = embq.torch.QuantizedEmbeddingBagCollection
    yield "torch: its first call", lambda: bags(configs)(names[::-1], ids, ids + 1)


KINDS = {"tables": with_tables, "features": with_features, "shards": with_shards}


def measure(cases: Callable[[int], Cases], count: int, runs: int) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        return {
            name: statistics.median(timeit.repeat(work, number=1, repeat=runs))
            for name, work in cases(count)
        }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("count", type=int, nargs="?", default=1000, help="the smaller number")
    parser.add_argument("--runs", type=int, default=RUNS, help="to take the median of")
    parser.add_argument("--only", action="append", choices=KINDS, help="may repeat")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    counts, too_steep = (arguments.count, 10 * arguments.count), []
    for what in arguments.only or KINDS:
        cases = KINDS[what]
        few, many = (measure(cases, count, arguments.runs) for count in counts)
        print(f"{what:76}", *(f"{count:9}" for count in counts), "  growth")
        for name in few:
            growth = many[name] / few[name]
            print(f"{name:76} {few[name]:7.3f} s {many[name]:7.3f} s {growth:8.1f}", flush=True)
            too_steep += [name] * (growth > MOST_GROWTH and many[name] > LEAST_SECONDS)
    sys.exit(f"these grow too fast: {'; '.join(too_steep)}" if too_steep else 0)


if __name__ == "__main__":
    main()
