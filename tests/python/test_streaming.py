"""embq.convert, evaluate, reshard, resize and verify."""

import json
import logging
import os
import pty
import signal
import subprocess
import sys
import termios
import threading
import time
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.numpy import save_file
from support import assert_same_bits

import embq

PIECE_ROWS = 2048  # of dim 2048


@pytest.fixture
def weights():
    random = np.random.default_rng(0)
    arrays = {
        "users": random.standard_normal((300, 32), np.float32),
        "items": random.standard_normal((50, 16), np.float32).astype(np.float16),
        "bias": np.zeros(3, np.float32),
    }
    save_file(arrays, "model.safetensors")
    return arrays


def rows_in(path):
    return {
        name: (table.format, table.packed().tobytes()) for name, table in embq.load(path).items()
    }


def ones(pieces=3, read=None):
    tensor = embq.SourceTensor("w", (pieces * PIECE_ROWS, 2048))
    return embq.Source([tensor], read or (lambda _, __, rows: np.ones((rows, 2048), np.float32)))


@pytest.mark.parametrize(
    ("options", "flags"),
    [
        ({}, []),
        ({"format": "int4", "method": "mse"}, ["--format", "int4", "--method", "mse"]),
        ({"tables": ["*s", "items=int2"]}, ["--table", "*s", "--table", "items=int2"]),
        ({"tables": {"u*": "fp16"}}, ["--table", "u*=fp16"]),
        ({"budget": "8KB"}, ["--budget", "8KB"]),
        ({"budget": 8000, "tables": "users"}, ["--budget", "8KB", "--table", "users"]),
    ],
)
def test_a_file_and_its_arrays_convert_as_the_command_does(weights, command, options, flags):
    command("quantize", "model.safetensors", "-o", "expected", "--device", "cpu", *flags)
    expected = rows_in("expected")
    tensors = {name: torch.from_numpy(array) for name, array in weights.items()}
    for source in ("model.safetensors", Path("model.safetensors"), weights, tensors):
        formats = embq.convert(source, "made", **options)
        assert rows_in("made") == expected
        assert formats == {name: format for name, (format, _) in expected.items()}


def test_a_state_dict_keeps_its_ties_meta_tables_and_dtypes(device, caplog):
    weight = torch.randn(9, 8)
    state = {
        "a": torch.nn.Parameter(weight),
        "b": weight.detach(),
        "turned": weight.T,
        "wide": weight.double(),
        "half": weight.bfloat16().to(device),
        "meta": torch.empty(5, 4, device="meta"),
        "shape": weight + 1,
        "steps": torch.tensor(3),
    }
    with caplog.at_level(logging.INFO, "embq"):
        embq.convert(state, "made", "int4", meta="shape", device=device)
    assert "left out: steps, I64 []" in caplog.messages
    tables = embq.load("made")
    assert tables["a"] is tables["b"]
    assert tables["meta"].device == tables["shape"].device == "meta"
    for name in ("a", "turned", "wide", "half"):
        assert_same_bits(tables[name].packed(), embq.pack(state[name].detach().cpu(), "int4"))


@pytest.mark.parametrize("dtype", ["<f4", ">f4"])
def test_arrays_that_are_made_at_each_access_are_not_taken_for_one(dtype):
    arrays = {name: np.full((100, 64), index, dtype) for index, name in enumerate("abcdef")}
    np.savez("lazy.npz", **arrays)
    for source in (np.load("lazy.npz"), arrays):
        embq.convert(source, "made", "fp32")
        assert [table.dequantize()[0, 0] for table in embq.load("made").values()] == list(range(6))
        assert list(embq.evaluate(source, sample=1)) == list(arrays)


def test_a_source_is_read_in_order_and_in_pieces_and_its_quantized_rows_are_kept():
    asked, packed = [], embq.pack(np.eye(5, dtype=np.float32), "int2")

    def read(name, first, rows):
        asked.append((name, first, rows))
        return packed[first : first + rows] if name == "q" else np.ones((rows, 2048), np.float32)

    source = ones(read=read)
    source.tensors.append(embq.SourceTensor("q", (5, 5), format="int2", aliases="rs"))
    assert embq.convert(source, "made", "int4") == {"w": "int4", "q": "int2", "rs": "int2"}
    pieces = [(first, rows) for name, first, rows in asked if name == "w"]
    assert max(rows for _, rows in pieces) <= PIECE_ROWS
    assert [first for first, _ in pieces] == [0, *np.cumsum([rows for _, rows in pieces])[:-1]]
    assert_same_bits(embq.load("made")["rs"].packed(), packed)
    packed[3, -4:] = 0xFF
    with pytest.raises(embq.RowError, match=r"'q'.*row 3"):
        embq.convert(source, "made")


def test_a_warning_of_the_library_is_a_python_warning(weights):
    observer = embq.Observer(300, "int2")
    embq.save("trained", {"w": embq.quantize(weights["users"], "fp32")}, observers={"w": observer})
    with pytest.warns(UserWarning, match="trained for int2") as caught:
        embq.convert("trained", "made", "int4")
    assert caught[0].filename == __file__


@pytest.mark.parametrize(
    ("source", "options", "error", "message"),
    [
        (np.ones((2, 2)), {}, embq.DtypeError, "'name': array"),
        ({"w": [[1.0]]}, {}, embq.DtypeError, "'w' is a list"),
        ({}, {}, embq.ArgumentError, "holds no tensors"),
        ({"w": np.ones(3)}, {}, embq.FileError, "no 2-D float tensor"),
        ({"w": np.array([[1], [np.nan]])}, {}, embq.RowError, "'w'.*row 1"),
        ("absent", {}, embq.StorageError, "absent"),
        (ones(), {"tables": []}, embq.ArgumentError, "tables is empty"),
        (ones(), {"tables": "x"}, embq.ArgumentError, "'x' matches no"),
        (ones(), {"tables": {"w": "int3"}}, embq.ArgumentError, "unknown format"),
        (ones(), {"tables": {"w": None}}, embq.ArgumentError, "None as a format"),
        (ones(), {"format": "int4", "budget": 1}, embq.ArgumentError, "budget chooses"),
        (ones(), {"budget": 0}, embq.ArgumentError, "0 bytes"),
        (ones(), {"budget": "lots"}, embq.ArgumentError, "not a size"),
        (ones(), {"budget": 1}, embq.ArgumentError, "do not fit"),
        (ones(), {"progress": "yes"}, embq.DtypeError, "progress is a str"),
        (ones(read=lambda *_: np.ones((1, 2048), np.float32)), {}, embq.ArgumentError, "shape"),
        (ones(read=lambda *_: np.ones((1, 2048), np.int32)), {}, embq.DtypeError, "int32"),
        (ones(read=lambda *_: 1 / 0), {}, ZeroDivisionError, "zero"),
        (ones(), {"progress": lambda *_: 1 / 0}, ZeroDivisionError, "zero"),
        (ones(), {"progress": lambda _, done, total: done < total}, embq.CancelledError, "inter"),
    ],
)
def test_a_failure_names_its_cause_and_leaves_the_output(weights, source, options, error, message):
    embq.convert(weights, "made")
    before, files = rows_in("made"), sorted(os.listdir("made"))
    with pytest.raises(error, match=message):
        embq.convert(source, "made", **options)
    assert rows_in("made") == before and sorted(os.listdir("made")) == files


@pytest.mark.parametrize("start_up_seconds", [0, 0.3])
def test_ctrl_c_stops_a_conversion_and_leaves_nothing(start_up_seconds, monkeypatch):
    start = threading.Thread.start  # on a busy machine, the new thread may be far ahead of it
    monkeypatch.setattr(
        threading.Thread, "start", lambda own: (start(own), time.sleep(start_up_seconds))
    )

    def interrupt(_name, first, rows):
        if first == 0:
            os.kill(os.getpid(), signal.SIGINT)
            time.sleep(0.5)
        assert first < 50 * PIECE_ROWS
        return np.ones((rows, 2048), np.float32)

    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            embq.convert(ones(100, interrupt), "made")
    finally:
        signal.signal(signal.SIGINT, before)
    assert not os.path.exists("made")


CALLS = {
    "quantizing": lambda **progress: embq.convert("floats", "out", **progress),
    "measuring": lambda **progress: embq.evaluate("floats", **progress),
    "resharding": lambda **progress: embq.reshard("floats", "out", 2, **progress),
    "resizing": lambda **progress: embq.resize("floats", "out", "users", 400, **progress),
    "verifying": lambda **progress: embq.verify("floats", **progress),
}


@pytest.mark.parametrize("activity", CALLS)
def test_each_call_counts_up_to_its_total_and_can_be_cancelled(weights, activity, capfd):
    embq.convert(weights, "floats", "fp32")
    with pytest.raises(embq.CancelledError):
        CALLS[activity](progress=lambda *_: np.False_)
    assert not os.path.exists("out")
    steps = []
    CALLS[activity](progress=lambda *step: steps.append(step))
    activities, done, totals = zip(*steps, strict=True)
    assert set(activities) == {activity} and list(done) == sorted(done)
    assert set(totals) == {done[-1]} and done[-1] >= (300 * 32 + 50 * 16) * 4
    CALLS[activity]()
    assert capfd.readouterr().err == ""


def test_a_terminal_gets_a_bar(weights):
    ours, theirs = pty.openpty()
    program = "import embq; embq.convert('model.safetensors', 'made')"
    termios.tcsetwinsize(theirs, (24, 80))
    subprocess.run([sys.executable, "-c", program], stderr=theirs, check=True)
    os.close(theirs)
    with open(ours, "rb", buffering=0) as screen:
        assert b"quantizing:" in screen.read(4096)


def test_evaluate_gives_the_commands_figures(weights, command):
    weights["users"][7] *= 1e6
    save_file(weights, "model.safetensors")
    printed = json.loads(
        command("eval", "model.safetensors", "--json", "--sample", "99", "--seed", "0")
    )
    for source in ("model.safetensors", weights):
        report = embq.evaluate(source, sample=99, seed=0)
        assert sorted(report) == ["items", "users"]
        for table in printed["tables"]:
            ours = report[table["name"]]
            assert (ours.rows, ours.dim, ours.sampled_rows) == (
                table["rows"],
                table["dim"],
                table["sampled_rows"],
            )
            assert [
                (s.format, s.method, s.bytes, s.mean_error, s.cosine, s.refusal)
                for s in ours.scores
            ] == [
                tuple(
                    map(result.get, ["format", "method", "bytes", "mean_error", "cosine", "reason"])
                )
                for result in table["results"]
            ]
    assert "row 7" in report["users"].score("fp16").refusal
    assert "int4    mse" in str(report["items"]) and "cannot hold" in str(report["users"])
    assert embq.evaluate(weights, "u*", sample=None)["users"].sampled_rows == 300
    with pytest.raises(embq.ArgumentError, match="sample is 0"):
        embq.evaluate(weights, sample=0)
    with pytest.raises(embq.ArgumentError, match="no score"):
        report["items"].score("fp16", "mse")


def test_reshard_resize_and_verify(weights):
    embq.convert(weights, "made", "int4")
    before = rows_in("made")
    for by in ("row", "column", "table"):
        embq.reshard("made", "made", 2, by)
        assert len(list(Path("made").glob("*.safetensors"))) == 2 and rows_in("made") == before
    with pytest.raises(embq.ArgumentError, match="either"):
        embq.reshard("made", "out")

    embq.resize("made", "grown", "users", 310)
    grown = embq.load("grown")["users"]
    assert (
        grown.packed()[:300].tobytes() == before["users"][1] and not grown.dequantize()[300:].any()
    )
    with pytest.raises(embq.ArgumentError, match="truncate"):
        embq.resize("made", "out", "users", 3)
    embq.resize("made", "out", "users", 3, truncate=True)
    assert embq.load("out")["users"].rows == 3

    assert embq.verify("made") == {"items": "ok", "users": "ok"}
    first, second = sorted(Path("made").glob("*.safetensors"))
    first.write_bytes(first.read_bytes()[:-1] + b"\x55")
    second.unlink()
    with pytest.raises(embq.FileError, match="2 damaged tables") as caught:
        embq.verify("made")
    assert "'users'" in str(caught.value) and "'items'" in str(caught.value)


def test_the_formats_are_listed_with_their_traits():
    formats = embq.formats()
    assert formats["int4"] == ("int4", "affine", 4, True, True, True, True)
    assert formats["tq2"] == ("tq2", "trellis", 2, False, False, False, False)
    assert formats["bf16"] == ("bf16", "float", 16, False, False, True, True)
