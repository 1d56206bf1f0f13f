"""python -m embq.torch convert."""

import os
import pickle
import subprocess
import sys
from itertools import pairwise
from pathlib import Path

import pytest
import torch
import torch.distributed.checkpoint as dcp
from huggingface_hub import save_torch_state_dict
from support import assert_same_bits, torchrun
from torch import nn
from torch.ao.nn import quantized
from torch.distributed.checkpoint.metadata import (
    _MEM_FORMAT_ENCODING,
    ChunkStorageMetadata,
    Metadata,
    MetadataIndex,
    TensorProperties,
)
from torch.distributed.checkpoint.planner import SavePlan, TensorWriteData, WriteItem, WriteItemType

import embq
import embq.torch
from embq.torch.__main__ import main

pytestmark = pytest.mark.filterwarnings("ignore:torch.distributed is:UserWarning")

SHARDED_SAVE = """
import os, torch, torch.distributed as dist, torch.distributed.checkpoint as dcp
from torch.distributed.tensor import Shard, distribute_tensor, init_device_mesh
dist.init_process_group("gloo")
mesh, weight = init_device_mesh("cpu", (2,)), torch.arange(35.0).view(5, 7)
tables = {name: distribute_tensor(weight, mesh, [Shard(axis)]) for axis, name in enumerate("rc")}
dcp.save({"model": tables, "step": 3}, checkpoint_id="source")
dist.barrier()
os._exit(0)  # gloo's threads can abort an interpreter that exits just after a collective
"""


@pytest.fixture
def convert(monkeypatch, capsys):
    def run(status, *arguments):
        monkeypatch.setattr(sys, "argv", ["", "convert", "source", "-o", "model", *arguments])
        assert main() == status
        return capsys.readouterr().err

    return run


class Payload:
    def __reduce__(self):
        return os.mkdir, ("ran",)


@pytest.mark.parametrize("as_zip", [True, False])
def test_a_saved_file_keeps_its_ties_and_lists_the_rest(convert, as_zip):
    weight = torch.randn(9, 8)
    state = {
        "a": weight,
        "tied": weight,
        "b": weight.T.bfloat16(),
        "c": weight[0],
        "\x1b[2J": weight[1],
    }
    torch.save({"model": state, "step": 3}, "source", _use_new_zipfile_serialization=as_zip)
    said = convert(0, "--table", "*", "--table", "*.tied=int4")
    assert "left out: model.c, float32 [8]" in said and "\x1b" not in said
    tables = embq.load("model")
    assert list(tables) == ["model.a", "model.tied", "model.b"]
    assert tables["model.a"] is tables["model.tied"]
    assert_same_bits(tables["model.a"].packed(), embq.pack(weight, "int4"))
    assert_same_bits(tables["model.b"].packed(), embq.pack(state["b"]))
    assert "'x' matches no" in convert(1, "--table", "x")
    assert "sets them apart" in convert(1, "--table", "model.a=int2", "--table", "model.tied=int4")


def test_quantized_state_keeps_its_bytes_and_loads_into_the_model(convert):
    theirs = nn.Embedding(9, 8)
    theirs.qconfig = torch.ao.quantization.float_qparams_weight_only_qconfig
    ours = embq.torch.quantize(nn.Embedding(9, 5), "int2")
    model = nn.ModuleDict({"theirs": quantized.Embedding.from_float(theirs), "ours": ours})
    torch.save(model.state_dict(), "source")
    convert(0, "--format", "fp16")
    expected = embq.torch.tables(embq.torch.quantize(model))
    assert list(embq.load("model")) == list(expected) == ["theirs.weight", "ours.weight"]
    for name, table in embq.load("model").items():
        assert_same_bits(table.packed(), expected[name].packed())


@pytest.mark.slow
def test_a_checkpoint_of_two_ranks_is_assembled(convert):
    Path("save.py").write_text(SHARDED_SAVE)
    torchrun(2, "save.py")
    command = [sys.executable, "-m", "embq.torch", "convert", "source", "-o", "model"]
    subprocess.run([*command, "--format", "INT4"], check=True)
    expected = embq.pack(torch.arange(35.0).view(5, 7), "int4")
    for name in ("model.r", "model.c"):
        assert_same_bits(embq.load("model")[name].packed(), expected)

    second = Path("source/__1_0.distcp")
    second.write_bytes(second.read_bytes()[:100])
    assert "'source' is damaged" in convert(1)
    second.unlink()
    assert "lacks its file '__1_0.distcp'" in convert(1)
    assert_same_bits(embq.load("model")["model.r"].packed(), expected)


def test_a_gap_between_shards_is_an_error(convert):
    dcp.save({"w": torch.ones(4, 2)}, checkpoint_id="source")
    path = Path("source/.metadata")
    metadata = pickle.loads(path.read_bytes())
    metadata.state_dict_metadata["w"].size = torch.Size([5, 2])
    path.write_bytes(pickle.dumps(metadata))
    assert "'w': its shards have 8 of its 10 elements" in convert(1)


def test_enums_may_be_pickled_by_name_as_in_python_3_11_2(convert, monkeypatch):
    monkeypatch.setattr(
        _MEM_FORMAT_ENCODING, "__reduce_ex__", lambda self, _: (getattr, (type(self), self.name))
    )
    dcp.save({"w": torch.ones(4, 2)}, checkpoint_id="source")
    assert b"getattr" in Path("source/.metadata").read_bytes()
    convert(0)
    assert (embq.load("model")["w"].dequantize() == 1).all()


@pytest.mark.parametrize("owner", [_MEM_FORMAT_ENCODING, Metadata])
def test_no_other_attribute_is_read(convert, owner):
    class Attribute:
        def __reduce__(self):
            return getattr, (owner, "__init__")

    os.mkdir("source")
    Path("source/.metadata").write_bytes(pickle.dumps(Attribute()))
    assert "the attribute '__init__', which could run code" in convert(1)


def test_no_code_from_the_source_is_run(convert):
    torch.save({"w": torch.ones(2, 2), "payload": Payload()}, "source")
    assert "could run code" in convert(1)
    os.remove("source")
    os.mkdir("source")
    assert "has no .metadata" in convert(1)
    Path("source/.metadata").write_bytes(pickle.dumps(Payload()))
    assert "could run code" in convert(1)
    assert not os.path.exists("ran") and not os.path.exists("model")


def test_each_other_failure_names_its_cause(convert):
    assert "No such file" in convert(1)
    Path("source").write_text("version https://git-lfs")
    assert "not from torch.save" in convert(1)
    torch.save({"w": torch.tensor([[1.0], [torch.inf]])}, "source")
    assert "'w'" in convert(1) and "row 1" in convert(1)
    with pytest.raises(SystemExit, match="2"):
        convert(2, "--format", "int3")


def test_a_prefix_picks_the_model_and_torchrecs_rows_are_not_passed_over(convert):
    torch.save({"model": {"e.weight": torch.ones(2, 2)}, "optimizer": [torch.ones(2, 2)]}, "source")
    assert "left out: optimizer.0" in convert(0, "--prefix", "model.")
    assert list(embq.load("model")) == ["e.weight"]
    torch.save({"t.weight": torch.ones(2, 16, dtype=torch.uint8), "w": torch.ones(2, 2)}, "source")
    assert "'t.weight' looks like TorchRec's" in convert(1)


def test_a_file_cut_anywhere_is_called_damaged(convert):
    torch.save({"w": torch.ones(300, 300)}, "whole")
    for kept in (10, 5000, 200000):
        Path("source").write_bytes(Path("whole").read_bytes()[:kept])
        assert "damaged" in convert(1)


@pytest.mark.parametrize("part_bytes", [300, 10**6])
def test_a_hugging_face_folder_of_bin_files_is_converted_whole(convert, part_bytes):
    state = {name: torch.randn(8, 8) for name in "abc"}
    os.mkdir("source")
    save_torch_state_dict(state, "source", max_shard_size=part_bytes, safe_serialization=False)
    convert(0, "--format", "fp32")
    tables = embq.load("model")
    assert tables.keys() == state.keys()
    assert all((tables[name].dequantize() == state[name].numpy()).all() for name in state)
    if part_bytes == 300:
        os.remove("source/pytorch_model-00002-of-00003.bin")
        assert "lacks its file" in convert(1)


def save_in_shards(name, weight, rectangles):
    """As that many ranks would, each with one of the (rows, columns) slices."""

    class Planner(dcp.DefaultSavePlanner):
        def create_local_plan(self):
            def item(rectangle):
                offsets = torch.Size([part.start for part in rectangle])
                chunk = ChunkStorageMetadata(offsets, weight[rectangle].shape)
                data = TensorWriteData(chunk, TensorProperties(weight.dtype), weight.shape)
                return WriteItem(
                    MetadataIndex(name, offsets), WriteItemType.SHARD, tensor_data=data
                )

            return SavePlan([item(rectangle) for rectangle in rectangles])

        def resolve_data(self, item):
            chunk = item.tensor_data.chunk
            return weight[
                tuple(
                    slice(at, at + size)
                    for at, size in zip(chunk.offsets, chunk.sizes, strict=True)
                )
            ]

    dcp.save({name: weight}, checkpoint_id="source", planner=Planner(flatten_state_dict=False))


def grid(row_ends, column_ends):
    return [
        (slice(*rows), slice(*columns))
        for rows in pairwise(row_ends)
        for columns in pairwise(column_ends)
    ]


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float64])
def test_any_rectangles_are_streamed_in_pieces(convert, dtype):
    weight = torch.randn(2500, 2048).to(dtype)
    save_in_shards("w", weight, grid([0, 7, 2100, 2500], [0, 1000, 2048]))
    convert(0, "--format", "int4")
    assert_same_bits(embq.load("model")["w"].packed(), embq.pack(weight, "int4"))


def test_a_shard_that_is_not_stored_row_by_row_is_read_whole(convert):
    weight = torch.randn(8, 6).T
    dcp.save({"w": weight}, checkpoint_id="source")
    convert(0, "--budget", "1MB")
    assert_same_bits(embq.load("model")["w"].packed(), embq.pack(weight, "fp32"))


def test_shards_that_overlap_cannot_hide_a_gap(convert):
    save_in_shards("w", torch.ones(4, 2), grid([0, 2, 4], [0, 2]))
    path = Path("source/.metadata")
    metadata = pickle.loads(path.read_bytes())
    chunks = metadata.state_dict_metadata["w"].chunks
    chunks[1] = chunks[0]
    path.write_bytes(pickle.dumps(metadata))
    assert "leave a gap" in convert(1)


def test_embq_torchs_own_state_is_read_from_a_distributed_checkpoint(convert):
    module = embq.torch.quantize(nn.Embedding(9, 5), "int2")
    dcp.save(module.state_dict(), checkpoint_id="source")
    convert(0)
    assert_same_bits(
        embq.load("model")["weight"].packed(), embq.torch.tables(module)["weight"].packed()
    )


MEASURED_CONVERT = """
import re, sys
from embq.torch.__main__ import main
peak = lambda: int(re.search(r"VmHWM:\\s+(\\d+)", open("/proc/self/status").read())[1]) << 10
before = peak()
sys.argv = ["", "convert", "source", "-o", "model", "--device", "cpu"]
assert main() == 0
print(peak() - before)
"""


@pytest.mark.slow
def test_a_large_table_takes_less_memory_than_one_of_its_shards():
    rows, dim = 1 << 20, 128
    weight = torch.arange(dim, dtype=torch.float32).expand(rows, dim)
    save_in_shards("w", weight.contiguous(), grid([0, rows], [0, 64, dim]))
    growth = int(subprocess.check_output([sys.executable, "-c", MEASURED_CONVERT]))
    assert growth < rows * dim * 4 / 2
    assert_same_bits(embq.load("model")["w"].packed()[-2:], embq.pack(weight[:2]))


@pytest.mark.parametrize(
    ("rules", "names"),
    [
        (["[^a]"], ["a", "tied"]),
        (["[!a]"], ["b"]),
        (["x\\*"], ["x\\y"]),
        (["a", "tied=int8"], ["a", "tied"]),
    ],
)
def test_globs_are_pythons(convert, rules, names):
    state = {name: torch.ones(2, 2) for name in ("a", "b", "x\\y")}
    torch.save(state | {"tied": state["a"]}, "source")
    convert(0, *(f"--table={rule}" for rule in rules))
    assert list(embq.load("model")) == names


def test_meta_skips_the_floats_and_keeps_what_is_quantized(convert):
    state = embq.torch.quantize(nn.Embedding(9, 5), "int2").state_dict()
    torch.save({**state, "w": torch.ones(2, 2)}, "source")
    convert(0, "--device", "meta")
    assert {name: table.device for name, table in embq.load("model").items()} == {
        "weight": "cpu",
        "w": "meta",
    }


def test_a_sparse_tensor_is_named_and_the_output_may_be_the_source(convert):
    torch.save({"w": torch.eye(2).to_sparse()}, "source")
    assert "'w': it is a sparse tensor" in convert(1)
    os.mkdir("model")
    torch.save({"w": torch.eye(2)}, "model/pytorch_model.bin")
    os.remove("source")
    os.symlink("model", "source")
    convert(0)
    assert list(embq.load("model")) == ["w"]
