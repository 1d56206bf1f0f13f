"""The sources that Python reads, through the command that pip installs and through embq.convert."""

import argparse
import collections
import json
import os
import pickle
import signal
import subprocess
import sys
import time
import warnings
import zipfile
from pathlib import Path

import files
import numpy as np
import pytest
import torch
import torch.distributed.checkpoint as dcp
from safetensors.numpy import save_file
from support import W as ROWS

import embq

pa, parquet = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")
pytestmark = pytest.mark.filterwarnings("ignore:torch.distributed is:UserWarning")
W = np.array(ROWS, np.float32)
GLOVE = "the 0 1 2 3\nof 10 11 12 13\nand 20 21 22 23\n"


@pytest.fixture(autouse=True)
def _as_installed(monkeypatch):
    monkeypatch.setenv("EMBQ_PYTHON", sys.executable)


def converted(source, **options):
    """Each table's values, and the warnings."""
    with warnings.catch_warnings(record=True) as said:
        warnings.simplefilter("always")
        embq.convert(source, "made", "fp32", **options)
    tables = {name: table.dequantize() for name, table in embq.load("made").items()}
    return tables, "\n".join(str(one.message) for one in said)


def expect(source, expected):
    tables, said = converted(source)
    assert tables.keys() == expected.keys()
    for name, values in expected.items():
        assert np.array_equal(tables[name], np.asarray(values, np.float32)), name
    return said


def refuse(source, cause):
    with pytest.raises(embq.FileError, match=cause):
        converted(source)
    assert not Path("made").exists()


def write_parquet(path="w.parquet", values=W, kind=None, **options):
    vectors = pa.array([list(row) for row in values], kind or pa.list_(pa.float32()))
    parquet.write_table(pa.table({"id": range(len(values)), "w": vectors}), path, **options)


def word2vec_binary(values, ending=b"\n"):
    rows = [b"w%d " % at + row.astype("<f4").tobytes() + ending for at, row in enumerate(values)]
    return b"%d %d\n" % values.shape + b"".join(rows)


WRITERS = {
    "npz": lambda: np.savez(open("w", "wb"), w=W, steps=np.arange(3)),  # noqa: SIM115
    "parquet": lambda: write_parquet("w"),
    "glove": lambda: Path("w").write_text(GLOVE),
    "word2vec": lambda: Path("w").write_text("3 4\n" + GLOVE),
    "binary": lambda: Path("w").write_bytes(word2vec_binary(W)),
    "torch": lambda: torch.save({"w": torch.tensor(W), "args": argparse.Namespace(lr=1)}, "w"),
    "distributed": lambda: dcp.save({"w": torch.tensor(W)}, checkpoint_id="w"),
}
NEEDS = {"parquet": "pyarrow", "torch": "torch", "distributed": "torch"}


@pytest.mark.parametrize(
    "kind",
    [pytest.param(one, marks=[pytest.mark.slow] * (NEEDS.get(one) == "torch")) for one in WRITERS],
)
def test_every_command_reads_each_kind_and_the_c_only_one_names_it(kind, monkeypatch):
    WRITERS[kind]()
    Path("numpy.py").write_text("open('ran', 'w')")
    said = files.expect_tables("w", {"w": W})
    assert ("left out" in said) == (kind not in ("torch", "distributed"))
    assert not Path("ran").exists()
    monkeypatch.delenv("EMBQ_PYTHON")
    words = {
        "npz": ".npz",
        "parquet": "Parquet",
        "torch": "torch.save",
        "distributed": "distributed",
    }
    needs = [f"`pip install {NEEDS[kind]}`"] if kind in NEEDS else []
    files.expect_refusal(
        "w", words.get(kind, "GloVe, fastText or word2vec"), "`pip install .`", *needs
    )


@pytest.mark.parametrize("kind", WRITERS)
def test_python_reads_each_kind_or_says_what_to_install(kind, monkeypatch):
    WRITERS[kind]()
    expect("w", {"w": W})
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        assert embq.evaluate("w")["w"].rows == 3
    if kind in NEEDS:
        monkeypatch.setitem(sys.modules, NEEDS[kind], None)
        with pytest.raises(embq.MissingPackageError, match=f"run `pip install {NEEDS[kind]}`$"):
            embq.convert("w", "other")


def test_the_installed_command_finds_its_python(monkeypatch):
    monkeypatch.delenv("EMBQ_PYTHON")
    WRITERS["npz"]()
    listed = subprocess.check_output([sys.executable, "-m", "embq", "inspect", "w", "--json"])
    assert json.loads(listed)["other_tensors"] == [{"name": "steps", "dtype": "I64", "shape": [3]}]


def test_the_command_passes_on_a_readers_error_or_death(monkeypatch):
    Path("w").write_text(GLOVE * 50 + "short 1 2\n")
    assert "line 151 has 2 values" in files.embq("quantize", "w", "-o", "out", status=1).stderr
    Path("w").write_text(GLOVE + "short 1 2\n")
    files.expect_refusal("w", "line 4 has 2 values")
    Path("bare").write_text(f'#!/bin/sh\nexec {sys.executable} -I -S "$@"\n')
    Path("bare").chmod(0o755)
    monkeypatch.setenv("EMBQ_PYTHON", "./bare")
    said = files.embq("inspect", "w", status=1).stderr
    assert "cannot import embq" in said and "pip install ." in said and "Traceback" not in said
    monkeypatch.setenv("EMBQ_PYTHON", "false")
    files.expect_refusal("w", "Python process", "has ended")
    monkeypatch.setenv("EMBQ_PYTHON", "./absent")
    files.expect_refusal("w", "cannot run './absent'")
    assert not Path("out").exists()


def test_ctrl_c_stops_the_command_and_its_reader(monkeypatch):
    Path("w").write_text(GLOVE)
    Path("stuck").write_text("#!/bin/sh\necho $$ > pid.new; mv pid.new pid; exec sleep 600\n")
    Path("stuck").chmod(0o755)
    monkeypatch.setenv("EMBQ_PYTHON", "./stuck")
    with subprocess.Popen([files.PROGRAM, "quantize", "w", "-o", "out"]) as command:
        while not Path("pid").exists():
            time.sleep(0.01)
        command.send_signal(signal.SIGINT)
    assert command.returncode == -signal.SIGINT
    assert not Path("/proc", Path("pid").read_text().strip()).exists() and not Path("out").exists()


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_an_npz_may_hold_any_arrays(save):
    large = np.random.rand(70000, 40).astype("f4")
    arrays = {
        "f": np.asfortranarray(W),
        "big": W.astype(">f8"),
        "half": W.astype("f2"),
        "large": large,
    }
    trap = np.array([argparse.Namespace()], object)
    save("w.npz", **arrays, codes=W.astype("u1"), trap=trap, words=np.array(["a"]), none=W[:0])
    said = expect("w.npz", arrays | {"none": W[:0]})
    assert "codes, U8 [3, 4]: it holds integers" in said and "'trap' holds pickled" in said


def test_a_damaged_npz_is_refused():
    np.savez("w.npz", w=W)
    whole = Path("w.npz").read_bytes()
    Path("w.npz").write_bytes(whole[:-30])
    refuse("w.npz", "damaged")
    Path("w.npz").write_bytes(whole.replace(W.tobytes(), (W + 1).tobytes()))
    refuse("w.npz", "CRC")


@pytest.mark.parametrize(
    "kind", [pa.list_(pa.float64()), pa.large_list(pa.float32()), pa.list_(pa.float32(), 4)]
)
def test_parquet_lists_of_any_kind_keep_their_order(kind):
    values = np.random.rand(50, 4).astype("f4")
    write_parquet(values=values.tolist(), kind=kind, row_group_size=7)
    assert "'id' is left out" in expect("w.parquet", {"w": values})


def test_parquet_in_parts_in_columns_or_as_tensors():
    os.mkdir("parts")
    for number, rows in [(10, W[2:]), (9, W[:2]), (11, W[:0])]:
        write_parquet(f"parts/part-{number}.parquet", rows)
    Path("parts/_SUCCESS").touch()
    expect("parts", {"w": W})
    columns = {f"dim_{at}": W[:, at] for at in (1, 0, 2, 3)}
    parquet.write_table(pa.table({"score": W[:, 1], **columns}), "wide.parquet")
    assert "'score' is left out" in expect("wide.parquet", {"wide": W})
    tensors = pa.FixedShapeTensorArray.from_numpy_ndarray(W)
    parquet.write_table(pa.table({"w": tensors}), "tensors.parquet")
    expect("tensors.parquet", {"w": W})


@pytest.mark.parametrize(
    ("row", "cause"),
    [(None, "is null"), ([1.0], "does not have 2 values"), ([1.0, None], "has a null")],
)
def test_a_bad_parquet_row_is_named(row, cause):
    parquet.write_table(pa.table({"w": [[0.0, 1.0], [2.0, 3.0], row]}), "w.parquet")
    refuse("w.parquet", f"row 2 of column 'w' {cause}")


def test_an_empty_first_list_does_not_hide_a_column():
    parquet.write_table(pa.table({"e": [[1.0]] * 40, "w": [[]] * 39 + [[1.0, 2.0]]}), "w.parquet")
    refuse("w.parquet", "row 0 of column 'w' does not have 2 values")
    assert files.embq("quantize", "w.parquet", "-o", "out", status=1).stderr.count("parquet") == 1


def test_numbered_columns_are_taken_whole_or_refused():
    def write(*names):
        columns = {name: W[:, at % 4] for at, name in enumerate(names)}
        parquet.write_table(pa.table(columns | {names[3]: W[:, 3].astype("i8")}), "w.parquet")

    write("u_0", "u_1", "u_2", "u_3", "v1", "v2")
    expect("w.parquet", {"w.u": W, "w.v": W[:, :2]})
    write("d0", "d1", "d3", "d4")
    with pytest.raises(embq.FileError, match="column 'd4', but no numbers in 'd2'"):
        converted("w.parquet")


def test_a_gap_among_the_parts_is_a_warning_and_partitions_are_refused():
    os.mkdir("parts")
    for number in (0, 1, 3):
        write_parquet(f"parts/part-{number}.parquet")
    assert "has no part 2" in converted("parts")[1]
    parquet.write_to_dataset(pa.table({"day": [1, 2], "w": [[1.0], [2.0]]}), "hive", ["day"])
    with pytest.raises(embq.FileError, match="partitioned by a column"):
        converted("hive")


def test_a_damaged_part_is_not_passed_over():
    os.mkdir("parts")
    write_parquet("parts/0.parquet")
    for content in (b"", Path("parts/0.parquet").read_bytes()[:-9]):
        Path("parts/1.parquet").write_bytes(content)
        refuse("parts", r"1\.parquet' is damaged")


@pytest.mark.parametrize("header", ["", "3 4\n"])
@pytest.mark.parametrize(
    "change",
    [
        lambda text: text.replace("\n", "\r\n"),
        lambda text: text.replace("\n", "\r"),
        lambda text: "\ufeff" + text,
        lambda text: text.replace("\n", " \t\n"),
        lambda text: text.replace(" ", "\t"),
        lambda text: text.replace(" ", "  "),
        lambda text: text.rstrip(),
        lambda text: "\n" + text.replace("\n", "\n\n"),
        lambda text: text.replace("the", "#").replace("of", '"').replace("and", "1990"),
        lambda text: (
            text.replace("the", "{").replace("of", ". . .").replace("and", "\x85\xa0\u2028")
        ),
        lambda text: text.replace("the", "new york"),
        lambda text: text.replace("the", "caf\udce9"),
        lambda text: text.replace("11", "+1.1E1").replace(" 2 ", " 2. "),
    ],
)
def test_text_as_people_save_it_gives_the_clean_files_bytes(header, change):
    Path("w.vec").write_bytes(change(header + GLOVE).encode(errors="surrogateescape"))
    assert "3 words are left out" in expect("w.vec", {"w": W})


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (GLOVE.replace(" 13", ""), "line 2 has 3 values, and must have 4"),
        (GLOVE.replace("13", "13 14"), "line 2 has 5 values"),
        ("\n" + GLOVE.replace("21", "21,5"), "line 4 has '21,5'"),
        ("3 4\n" + GLOVE.replace(" 1 ", " 1,5 "), "line 2 has '1,5'"),
        (GLOVE.replace("21", "nan"), "line 3 has 'nan'"),
        (GLOVE.replace("21", "1e39"), "line 3 has '1e39', which is too large"),
        ("4 4\n" + GLOVE, "line 1 gives 4 words, but 3 lines follow"),
        ("3 5\n" + GLOVE, "line 2 has 4 values, and must have 5"),
        ("My vectors\n" + GLOVE, "line 1 has 'vectors'"),
        ("0.5 1.5 2.5\n3.5 4.5 5.5\n", "line 1 has no word"),
        (GLOVE + "word\n", "line 4 has 0 values"),
        (GLOVE + "w " + "1 " * 3_000_000, "line 4 is past the limit"),
        (GLOVE.encode("utf-16"), "UTF-16 text, from line 1"),
        (word2vec_binary(W)[:-5], "cut short at word 3 of 3"),
        (word2vec_binary(W) + b"more 1234", "more than the 3 words"),
        (b"\xba\x16\x4f\x2f\x0c" + bytes(40), r"fastText model.*\.vec"),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) else "",
)
def test_a_fault_in_word_vectors_names_its_line(text, cause):
    Path("w").write_bytes(text if isinstance(text, bytes) else text.encode())
    refuse("w", cause)


def test_many_word_vectors_are_read_in_pieces_and_again_for_a_budget():
    values = np.random.randn(20000, 300).astype("f4")
    for ending in (b"", b"\n"):
        Path("w.bin").write_bytes(word2vec_binary(values, ending))
        expect("w.bin", {"w": values})
    Path("w.txt").write_text("".join(f"w {' '.join(map(str, row))}\n" for row in values[:2000]))
    with pytest.warns(UserWarning, match="2000 words"):
        format = embq.convert("w.txt", "made", budget="700KB")["w"]
    assert np.array_equal(embq.load("made")["w"].packed(), embq.pack(values[:2000], format))


class Settings(dict):
    def __setstate__(self, state):
        Path("ran").touch()


class Trap:
    def __reduce__(self):
        return eval, ("open('ran', 'w')",)


class Packed(torch.Tensor):
    pass


@pytest.mark.parametrize("as_zip", [True, False])
@pytest.mark.parametrize("protocol", [2, 4])
def test_objects_beside_the_tensors_are_passed_over_and_never_run(as_zip, protocol):
    weight = torch.tensor(W)
    settings = Settings(w=torch.nn.Parameter(weight + 1))
    settings.note = "so that it has a state"
    saved = {
        "w": weight,
        "args": argparse.Namespace(lr=np.float64(1), path=Path("x"), kinds={1}),
        "hidden": argparse.Namespace(w=weight + 2),
        "array": W,
        "packed": weight.as_subclass(Packed),
        "counts": collections.defaultdict(int, a=1),
        "settings": settings,
        "trap": Trap(),
        "module": torch.nn.Sequential(torch.nn.Embedding.from_pretrained(weight.bfloat16())),
    }
    saved["module"].register_buffer("cache", weight + 3, persistent=False)
    torch.save(saved, "w", pickle_protocol=protocol, _use_new_zipfile_serialization=as_zip)
    said = expect("w", {"w": W, "settings.w": W + 1, "module.0.weight": W})
    assert [name for name in saved if f"'{name}'" in said] == ["hidden", "array", "packed"]
    assert "Packed with a matrix" in said and not Path("ran").exists()


def test_a_torchscript_program_or_a_pickle_that_explodes_is_refused():
    torch.save({"w": torch.tensor(W)}, "w")
    with zipfile.ZipFile("w", "a") as archive:
        archive.writestr(archive.namelist()[0].replace("data", "constants"), pickle.dumps(Trap()))
    refuse("w", "TorchScript")
    nested = []
    for _ in range(60):
        nested = [nested, nested]
    torch.save(nested, "w")
    refuse("w", "past the limit")


def test_a_folder_of_torch_files_is_one_source():
    os.mkdir("hub")
    torch.save(torch.tensor(W), "hub/users.pt")
    torch.save({"items": torch.tensor(-W)}, "hub/other.pt")
    expect("hub", {"users": W, "items": -W})
    torch.save({"users": torch.tensor(W)}, "hub/again.pt")
    with pytest.raises(embq.FileError, match="'users' is in"):
        converted("hub")
    torch.save({"w": torch.tensor(W)}, "hub/pytorch_model-00001-of-00002.bin")
    with pytest.raises(embq.FileError, match="only 1 of the 2 files"):
        converted("hub")


def test_files_beside_a_hugging_face_model_are_not_taken_for_it():
    torch.save({"w": torch.tensor(W).repeat(99, 1)}, "pytorch_model.bin")
    for name in ("a.pt", "training_args.bin"):
        torch.save({"lr": 1}, name)
    assert "'a.pt' is not read" in converted(".")[1]
    files.embq("quantize", "pytorch_model.bin", "-o", ".")
    with pytest.raises(embq.FileError, match=r"a model, 'pytorch_model\.bin'"):
        converted(".")


@pytest.mark.parametrize("save", [lambda: save_file({"w": W}, "model.safetensors"), WRITERS["npz"]])
def test_a_folder_with_a_model_and_its_checkpoint_is_no_source(save):
    save()
    (model,) = os.listdir()
    files.embq("quantize", model, "-o", ".", "--format", "fp16")
    for command in (["quantize", "-o", "out"], ["eval"]):
        said = files.embq(*command, ".", status=1).stderr
        assert f"'{model}'" in said and "'manifest.json'" in said
    assert f"'{model}'" in files.embq("inspect", ".").stderr
    refuse(".", "holds both")
    assert np.array_equal(embq.load(".")["w"].dequantize(), W)
    expect("manifest.json", {"w": W})
    os.remove(model)
    save_file({"w.indices": np.arange(3)}, "batch.safetensors")
    expect(".", {"w": W})


def test_a_lost_last_shard_is_an_error_if_anything_is_expected_and_else_a_warning():
    os.mkdir("ranks")
    values = np.arange(20.0, dtype="f4").reshape(5, 4)
    for rank, first, end in [(1, 0, 3), (2, 3, 5)]:
        last = f"ranks/shard-{rank:05}-model-00001-of-00001.safetensors"
        info = json.dumps({"w": {"saved_offsets": [first, 0]}})
        save_file({"w": values[first:end]}, last, {"DCP_SHARDING_INFO": info})
    commands = (["quantize", "-o", "out"], ["eval"], ["inspect"])
    flags, keywords = (
        (["--expect", "w=5x4"], ["--ranks", "2"]),
        ({"expect": {"w": (5, 4)}}, {"ranks": 2}),
    )
    for given, named in zip(flags, keywords, strict=True):
        assert "warning" not in files.embq("quantize", "ranks", "-o", "whole", *given).stderr
        assert not converted("ranks", **named)[1]
    os.remove(last)
    for command in commands:
        assert "warning:" in (said := files.embq(*command, "ranks").stderr) and "--ranks N" in said
        assert "3 x 4, but 5 x 4" in files.embq(*command, "ranks", *flags[0], status=1).stderr
        assert "1 rank, up to" in files.embq(*command, "ranks", *flags[1], status=1).stderr
    assert "ranks=N" in converted("ranks")[1]
    for named in keywords:
        with pytest.raises(embq.FileError, match="expected"):
            embq.evaluate("ranks", **named)
    assert "no table 'x'" in files.embq("inspect", "ranks", "--expect", "x=1x1", status=1).stderr
    files.embq("inspect", "ranks", "--expect", "w=5", status=2)
