"""One of each thing that a release stores, and what is read back from them.

`stored_data.py FOLDER` writes a release's fixtures, with the results that later releases must give.
"""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import torch
from files import PROGRAM
from files import embq as run
from torch import nn

import embq
import embq.torch
from embq.torch import QuantizedEmbedding, QuantizedEmbeddingBag, TableConfig

PERF = PROGRAM.with_name("embq-perf")
KEYS = torch.tensor([7, -8, 2**50])
BATCH = (["users", "shops"], torch.tensor([2**50, 7, 1, 3]), torch.tensor([1, 1, 2, 0]))


def trainable(**options):
    configs = [TableConfig("users", 6, 8, format="int8"), TableConfig("shops", 5, 8, format="int4")]
    return embq.torch.TrainableEmbeddingBagCollection(
        configs, lr=0.1, seed=1, remainder_rows={"users": 4}, keys={"users": KEYS}, **options
    )


def step(model):
    model(*BATCH).values().square().sum().backward()
    return model(*BATCH).values().detach()


class Served(nn.Sequential):
    def forward(self, keys):
        return torch.cat([one(keys).flatten() for one in self])


def write_tables():
    weight = torch.randn(40, 24)
    tables = {name: embq.quantize(weight, name) for name in embq.formats()}
    tables["keyed"] = embq.quantize(weight[:3], "tq2", keys=KEYS, capacity=5, unknown="skip")
    embq.save("formats.embq", tables)
    tables["keyed"].upsert(KEYS[:1] + 1, weight[9:10])
    tables["tq4"].update(KEYS[:1], weight[9:10])
    embq.save("formats.embq", tables, delta=True)
    run("export", "formats.embq", "-o", "exported.safetensors")
    Path("descriptors.json").write_text(run("load", "formats.embq", "--json").stdout)


def write_plans():
    table = {"name": "big", "rows": 10**6, "dim": 64, "format": "int8", "ids_per_bag": 2}
    sizes = {"batch": 8, "memory_bytes": "20MB", "host_memory_bytes": "1GB"}
    Path("hot-plan.json").write_text(embq.Plan([table], 4, group_ranks=2, **sizes).to_json())
    Path("training-plan.json").write_text(embq.Plan([table], 2, batch=8, training=True).to_json())
    features = [{"table": "keyed", "pooling": "mean"}, {"table": "tq4", "pooling": "none"}]
    features = {"format": "embq-features", "version": 1, "features": features}
    Path("features.json").write_text(json.dumps(features))


def write_results():
    subprocess.run([PERF, "run", "--samples", "6", "-o", "benchmark.json"], check=True)
    results = json.loads(Path("benchmark.json").read_text()) | {"host": "a-host", "system": "Linux"}
    Path("benchmark.json").write_text(json.dumps(results))


def write_modules():
    step(trained := trainable())
    trained.save("trained.embq")
    torch.save(trained.state_dict(), "trained.pt")
    bag = QuantizedEmbeddingBag.from_pretrained(torch.randn(3, 16), "tq4", keys=KEYS, mode="sum")
    rows = QuantizedEmbedding.from_pretrained(torch.randn(5, 8), "int2", mapping="modulo")
    torch.save(nn.ModuleList([bag, rows]), "model.pt")
    torch.save(nn.ModuleList([bag, rows]).state_dict(), "state.pt")
    program = torch.export.export(Served(bag, rows), (KEYS[None],))
    for node in program.graph.nodes:
        node.meta.pop("stack_trace", None)  # it has the writer's paths
    torch.export.save(program, "program.pt2")


def write_hugging_face():
    from transformers import BertConfig, BertModel

    sizes = {"num_hidden_layers": 0, "num_attention_heads": 1, "max_position_embeddings": 4}
    model = BertModel(BertConfig(vocab_size=9, hidden_size=8, **sizes))
    embq.torch.quantize(model, {"*.word_embeddings": "int4"}).save_pretrained("bert")


def read_tables():
    tables = embq.load("formats.embq")
    layout = ("--from=packed", "--format=int4", "--table=int4", "--table=keyed=tq2")
    run("prepack", "exported.safetensors", "-o", "again.embq", *layout)
    found = {name: table.dequantize() for name, table in tables.items()}
    found |= {f"again/{name}": one.dequantize() for name, one in embq.load("again.embq").items()}
    described = run("load", "formats.embq", "--like", "descriptors.json").stdout
    assert all(name in described for name in tables)
    return found | {"rows of keys": tables["keyed"].find(np.array([*KEYS, 8, 9]))}


def read_plans():
    for name in ("hot-plan.json", "training-plan.json"):
        stored, read = json.loads(Path(name).read_text()), embq.Plan(name).to_dict()
        for key in ("ranks", "group_ranks", "training"):
            assert read.get(key) == stored.get(key)
        assert stored["tables"][0].items() <= read["tables"][0].items()
    run("export", "formats.embq", "-o", "models", "--as", "triton", "--features", "features.json")
    return {}


def read_results():
    subprocess.run([PERF, "compare", "benchmark.json", "benchmark.json"], check=True)
    return {}


def read_modules():
    restored, model = trainable(), torch.load("model.pt", weights_only=False)
    restored.load_state_dict(torch.load("trained.pt"))
    fresh = nn.ModuleList(
        [QuantizedEmbeddingBag(3, 16, "tq4", mode="sum"), QuantizedEmbedding(5, 8, "int2")]
    )
    fresh.load_state_dict(torch.load("state.pt"))
    return {
        "resumed": step(trainable(checkpoint="trained.embq")),
        "restored": step(restored),
        "pickle": Served(*model)(KEYS[None]),
        "state": Served(*fresh)(KEYS[None]),
    }


def read_program():
    return {"program": torch.export.load("program.pt2").module()(KEYS[None])}


def read_hugging_face():
    from transformers import AutoModel

    return {"bert": AutoModel.from_pretrained("bert").get_input_embeddings()(torch.arange(9))}


READERS = (read_tables, read_plans, read_results, read_modules, read_program, read_hugging_face)

if __name__ == "__main__":
    os.mkdir(sys.argv[1])
    os.chdir(sys.argv[1])
    torch.manual_seed(0)
    for write in (write_tables, write_plans, write_results, write_modules, write_hugging_face):
        write()
    np.savez("expected.npz", **{name: one for read in READERS for name, one in read().items()})
    shutil.rmtree("again.embq")
    shutil.rmtree("models")
