"""Each kind of source, as its own library writes it, gives the tables of a clean file."""

import json
import pickle
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.distributed.checkpoint as dcp
from files import embq, expect_refusal, expect_tables, tables_of, write_raw
from safetensors.numpy import save_file

W = np.arange(35, dtype=np.float32).reshape(5, 7) ** 2
INDEX = "model.safetensors.index.json"

SAVE_ON_RANKS = """
import os, torch, torch.distributed as dist, torch.distributed.checkpoint as dcp
from torch.distributed.tensor import Replicate, Shard, distribute_tensor, init_device_mesh
dist.init_process_group("gloo")
mesh, weight = init_device_mesh("cpu", (3,)), torch.arange(35.0).view(5, 7) ** 2
places = {"rows": Shard(0), "columns": Shard(1), "copies": Replicate()}
state = {name: distribute_tensor(weight, mesh, [place]) for name, place in places.items()}
state["one"] = distribute_tensor(weight[:1], mesh, [Shard(0)])
state["bias"] = distribute_tensor(weight[0], mesh, [Shard(0)])
state["cube"] = distribute_tensor(weight.view(5, 7, 1), mesh, [Shard(1)])
dcp.save(state, storage_writer=dcp.HuggingFaceStorageWriter("ranks", save_distributed=True))
dist.barrier()
os._exit(0)  # gloo's threads can abort an interpreter that exits just after a collective
"""


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("dtype", ["<f2", ">f2", "<f4", ">f4", "<f8", ">f8"])
def test_npy_in_any_order_and_dtype(order, dtype):
    values = np.random.default_rng(0).normal(size=(2100, 35)).astype(dtype, order=order)
    np.save("table.v1.npy", values)
    expect_tables("table.v1.npy", {"table.v1": values})


@pytest.mark.parametrize("version", [(1, 0), (2, 0), (3, 0)])
def test_npy_of_any_version_under_any_ending(version):
    with Path("w.safetensors").open("wb") as file:
        np.lib.format.write_array(file, W, version)
        np.save(file, -W)
    assert "follow the first array" in expect_tables("w.safetensors", {"w.safetensors": W})


def write_npy(header, data=None):
    data = W.tobytes() if data is None else data
    Path("w.npy").write_bytes(b"\x93NUMPY\1\0" + bytes([len(header), 0]) + header.encode() + data)


def test_npy_headers_of_other_writers():
    write_npy("""{u'shape':(5L,7L,),"fortran_order":False,'descr':'=f4'}""")
    expect_tables("w.npy", {"w": W})


@pytest.mark.parametrize(
    ("header", "cause"),
    [
        ("{'descr':'<f4','shape':(5,7)}", "no 'fortran_order'"),
        ("{'descr':'<f4','descr':'<f2'}", "repeated key 'descr'"),
        ("{'descr':'<f4','fortran_order':0}", "True or False"),
        ("{'descr':'<f4','fortran_order':True,'shape':(5 7)}", "damaged"),
        ("{'descr':'<f4','fortran_order':True,'shape':(-5,7)}", "possible size"),
        ("{'descr':'<f4','fortran_order':True,'shape':(6,7)}", "cut short"),
        ("{'descr':'<f4','fortran_order':True,'shape':(4611686018427387904,1)}", "larger than"),
    ],
)
def test_a_damaged_npy_is_explained(header, cause):
    write_npy(header)
    expect_refusal("w.npy", "'w.npy'", cause)


@pytest.mark.parametrize(
    ("array", "cause"),
    [
        (np.float32(1), "0-D"),
        (W[0], "1-D"),
        (W[None], "3-D"),
        (W.astype(np.uint8), "integers"),
        (W.astype(np.complex64), "'<c8'"),
        (W.astype(object), "pickled"),
        (np.zeros(3, dtype=[("a", "f4")]), "structured"),
    ],
)
def test_an_array_that_is_no_table_is_explained(array, cause):
    np.save("w.npy", array)
    expect_refusal("w.npy", cause)


def test_safetensors_as_it_is_found():
    names = ["", "用户/é😀", "../../up", "%s%n", "\x1b[31m\x9b2J\n", "*[a", "n" * 4096]
    header = {
        name: {"data_offsets": [3 + 280 * at, 283 + 280 * at], "shape": [5, 7], "dtype": "F64"}
        for at, name in reversed(list(enumerate(names)))
    }
    header["empty"] = {"dtype": "F32", "shape": [0, 7], "data_offsets": [9, 9]}
    header["narrow"] = {"dtype": "F32", "shape": [7, 0], "data_offsets": [0, 0]}
    header["bytes"] = {"dtype": "F4", "shape": [1, 6], "data_offsets": [0, 3], "x": None}
    header["__metadata__"] = {"note": "a\0b", "count": 3}
    data = b"abc" + W.astype("f8").tobytes() * len(names)
    write_raw("w.npy", b" " + json.dumps(header).encode(), data)
    said = expect_tables("w.npy", dict.fromkeys(names, W) | {"empty": W[:0]})
    for command in ("inspect", "eval"):
        said += embq(command, "w.npy").stdout
    assert "%s%n" in said
    assert not set(said) & set("\x1b\x9b")
    assert {path.name for path in Path().iterdir()} == {"w.npy", "model.embq", "exported"}
    assert len(list(Path("model.embq").iterdir())) == 2


def write_parts(names=("model-00001-of-00002.safetensors", "model-00002-of-00002.safetensors")):
    Path("hub/other").mkdir(parents=True)
    save_file({"a": W}, f"hub/{names[0]}", {"format": "pt"})
    save_file({"b": -W}, "blob")
    Path(f"hub/{names[1]}").symlink_to("../blob")
    save_file({"c": W}, "hub/other/model.safetensors")
    Path("hub/config.json").write_text("{}")
    Path("hub/manifest.json").write_text("{}")
    Path("hub/._model.safetensors").write_text("left by macOS")
    torch.save({"a": torch.zeros(1)}, "hub/training_args.bin")
    return dict(zip("ab", names, strict=True))


def write_index(weight_map):
    text = json.dumps(
        {"weight_map": weight_map, "metadata": {"head": "a", "total_size": 1}}, indent=1
    )
    Path("hub", INDEX).write_text(text, encoding="utf-8-sig", newline="\r\n")


@pytest.mark.parametrize("first", [0, 1])
def test_a_folder_with_no_index_needs_all_its_parts(first):
    files = write_parts([f"model-0000{first + at}-of-00002.safetensors" for at in range(2)])
    expect_tables("hub", {"a": W, "b": -W})
    Path("hub", files["b"]).unlink()
    expect_refusal("hub", files["b"], "missing")


def test_an_index_says_which_file_counts():
    files = write_parts()
    save_file({"a": W, "b": W + 1, "unlisted": W}, f"hub/{files['a']}")
    save_file({"a": W + 2}, "hub/model.safetensors")
    write_index(files)
    said = expect_tables("hub/", {"a": W, "b": -W, "unlisted": W})
    assert "'model.safetensors' is not read" in said
    assert tables_of("model.embq")["a"]["aliases"] == ["head"]
    for name in files.values():
        Path("hub", name).unlink()
    assert "is not used" in expect_tables("hub", {"a": W + 2})


@pytest.mark.parametrize(
    ("entry", "cause"),
    [
        ({"b": "gone.safetensors"}, "gone.safetensors"),
        ({"b": "../blob"}, "within the folder"),
        ({"b": "other/../../blob"}, "within the folder"),
        ({"b": "/blob"}, "within the folder"),
        ({"d": "model-00001-of-00002.safetensors"}, "puts 'd' in"),
    ],
)
def test_a_wrong_index_is_refused(entry, cause):
    write_index(write_parts() | entry)
    expect_refusal("hub", cause)


def test_a_tensor_in_two_files_must_be_the_same():
    write_parts(["x.safetensors", "y.safetensors"])
    save_file({"a": W}, "hub/z.safetensors", {"head": "a"})
    expect_tables("hub", {"a": W, "b": -W})
    assert tables_of("model.embq")["a"]["aliases"] == ["head"]
    for other in (W + 1, W[:4], W.astype("f2")):
        save_file({"a": other}, "hub/z.safetensors")
        expect_refusal("hub", "conflict", "x.safetensors", "z.safetensors")


def test_a_folders_files_are_told_by_content():
    Path("hub").mkdir()
    save_file({"a": W}, "hub/weights.bin")
    np.save("hub/b.npy", -W)
    np.savez("hub/c.npz", W)
    Path("hub/manifest.json").write_text("{}")
    Path("hub/embq-0123456789abcdef.partial").write_text("left by an export that was killed")
    assert "'c.npz' is not read" in expect_tables("hub", {"a": W, "b": -W})
    assert "is the source" in embq("quantize", "hub", "-o", "hub/", status=2).stderr


def test_the_shards_that_pytorch_writes_are_assembled(monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    Path("save.py").write_text(SAVE_ON_RANKS)
    launch = ["-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]
    subprocess.run([sys.executable, *launch, "--nproc-per-node=3", "save.py"], check=True)
    said = expect_tables("ranks", {"rows": W, "columns": W, "copies": W, "one": W[:1]})
    assert "assembled columns: 5 x 7, from 3 shards" in said
    assert "left out: cube, F32 [5, 7, 1]" in said
    next(Path("ranks").rglob("shard-00002-*")).unlink()
    expect_refusal("ranks", "gap")


def write_shards(whole, *places):
    shutil.rmtree("ranks", ignore_errors=True)
    Path("ranks").mkdir()
    for rank, (rows, columns) in enumerate(places):
        info = json.dumps({"w": {"saved_offsets": [rows.start, columns.start]}})
        path = f"ranks/shard-{rank + 1:05}-model-00001-of-00001.safetensors"
        save_file(
            {"w": np.ascontiguousarray(whole[rows, columns])}, path, {"DCP_SHARDING_INFO": info}
        )


@pytest.mark.parametrize("seed", range(12))
def test_shards_may_be_any_rectangles_that_cover_the_table(seed):
    random = np.random.default_rng(seed)
    whole = random.normal(size=(9, 6)).astype(["f2", "f4", "f8"][seed % 3])
    places, covered = [np.s_[8:9, 5:6]], np.zeros(whole.shape, dtype=int)
    covered[places[0]] = 1
    while not covered.all():
        row, column = np.argwhere(covered == 0)[0].tolist()
        top, left = max(0, row - seed % 2), max(0, column - seed % 4 // 2)
        places.append(
            np.s_[top : row + random.integers(1, 6), left : column + random.integers(1, 5)]
        )
        covered[places[-1]] += 1
    write_shards(whole, *places)
    expect_tables("ranks", {"w": whole})
    write_shards(whole, *places[:-1])
    expect_refusal("ranks", "gap", f"no shard holds rows {row} to")


def test_large_column_shards_are_streamed():
    whole = np.random.default_rng(0).normal(size=(9000, 512)).astype("f4")
    write_shards(whole, np.s_[0:9000, 0:300], np.s_[0:5000, 299:512], np.s_[5000:9000, 300:512])
    expect_tables("ranks", {"w": whole})


def test_shards_that_overlap_must_agree():
    write_shards(W, np.s_[0:3, 0:7], np.s_[2:5, 0:7])
    expect_tables("ranks", {"w": W})
    (last,) = Path("ranks").glob("shard-00002-*")
    changed = W[2:].copy()
    changed[0, 4] += 1
    save_file({"w": changed}, last, {"DCP_SHARDING_INFO": '{"w": {"saved_offsets": [2, 0]}}'})
    expect_refusal("ranks", "overlap", "row 2, column 4", "shard-00001", "shard-00002")
    for info, cause in [("{}", "is missing"), ('{"w": {"saved_offsets": [2]}}', "each axis")]:
        save_file({"w": W[2:]}, last, {"DCP_SHARDING_INFO": info})
        expect_refusal("ranks", "saved_offsets", cause)


def test_what_may_be_only_part_of_a_checkpoint_gets_a_warning():
    write_shards(W, np.s_[0:5, 0:7], np.s_[0:5, 0:7])
    first = min(Path("ranks").iterdir())
    assert "only part" in expect_tables(first, {"w": W})
    first.unlink()
    assert "no file shard-00001" in expect_tables("ranks", {"w": W})


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\n", "git lfs pull"),
        (b"", "download it again"),
        (b"\x93NUMPY\1", "cut short"),
        (bytes(4096), "unfinished download"),
        (b"\n<!DOCTYPE html><p>Sign in", "web page"),
        (b"\x1f\x8b\x08" + bytes(20), "unpack"),
        (b"GGUF\3" + bytes(20), "GGUF"),
        (b'{"weight_map": {}}', "give its folder"),
        (pickle.dumps([1, 2, 3]), "pickle"),
        (b"id,value\n1,2\n", "not a file of tables"),
        (b"\2\0\0\0\0\0\0\0{}", "no tensors"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_that_embq_does_not_read_is_named(content, cause):
    Path("hub").mkdir()
    Path("hub/model.safetensors").write_bytes(content)
    expect_refusal("hub/model.safetensors", cause)
    expect_refusal("hub", cause)


@pytest.mark.filterwarnings("ignore:torch.distributed is:UserWarning")
def test_files_of_numpy_and_pytorch_get_advice():
    advice = "`pip install .` in embq's source folder, and `pip install torch`"
    np.savez("arrays", a=W)
    expect_refusal("arrays.npz", ".npz archive", "`pip install .`")
    Path("hub").mkdir()
    expect_refusal("hub", "no safetensors")
    for as_zip in (True, False):
        torch.save({"w": torch.ones(2, 2)}, "hub/model.bin", _use_new_zipfile_serialization=as_zip)
        expect_refusal("hub/model.bin", "torch.save file", advice)
        expect_refusal("hub", "torch.save file", advice)
    Path("hub/model.bin").rename("hub/pytorch_model-00001-of-00002.bin")
    expect_refusal("hub", "holds a torch.save file", advice)
    dcp.save({"w": torch.ones(2, 2)}, checkpoint_id="native")
    expect_refusal("native", "native distributed checkpoint", advice)
    for path in ("native/.metadata", "native/__0_0.distcp"):
        expect_refusal(path, "native distributed checkpoint", "give its folder")
