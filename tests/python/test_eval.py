"""`embq eval` and `embq quantize --budget`, against numpy and a search of every choice."""

import itertools
import json
from pathlib import Path

import numpy as np
import pytest
from files import embq, tables_of
from safetensors.numpy import save_file

from embq import pack, row_bytes, unpack


def gaussian(rows, dim, seed=0):
    return np.random.default_rng(seed).normal(size=(rows, dim)).astype(np.float32)


def evaluate(*arguments):
    tables = json.loads(embq("eval", *arguments, "--json").stdout)["tables"]
    return {
        table["name"]: table | {(r["format"], r["method"]): r for r in table["results"]}
        for table in tables
    }


def test_each_figure_is_that_of_the_rows_that_quantize_gives():
    values = gaussian(1500, 100).astype(np.float16)
    save_file({"w": values, "other": values, "ids": np.arange(3)}, "source")
    (table,) = evaluate("source", "--table", "w*").values()
    assert len(table["results"]) == 13
    for result in table["results"]:
        format = result["format"]
        ours = unpack(pack(values, format, result["method"]), format, dim=100).astype(float)
        norms = np.linalg.norm(values.astype(float), axis=1)
        errors = np.linalg.norm(ours - values, axis=1) / norms
        cosines = np.vecdot(ours, values.astype(float)) / norms / np.linalg.norm(ours, axis=1)
        assert result["bytes"] == 1500 * row_bytes(format, 100)
        assert result["mean_error"] == pytest.approx(errors.mean())
        assert result["worst_error"] == pytest.approx(errors.max())
        assert result.get("worst_row", 0) == errors.argmax()
        assert result["cosine"] == pytest.approx(cosines.mean())
        assert "larger_than_fp16" not in result


def test_a_sample_is_seeded_and_spans_the_table():
    values = gaussian(30000, 16)
    values[15000:] = 0
    np.save("w.npy", values)
    whole, first, again, other = (
        evaluate("w.npy", *options)["w"]
        for options in (["--sample", "all"], [], [], ["--seed", "2"])
    )
    assert (whole["sampled_rows"], first["sampled_rows"]) == (30000, 8192)
    assert first == again != other
    errors = [table["int4", "minmax"]["mean_error"] for table in (whole, first, other)]
    assert errors == pytest.approx([errors[0]] * 3, rel=0.02)


def test_only_the_sample_of_a_huge_table_is_read():
    np.lib.format.open_memmap("w.npy", "w+", np.float32, (200_000_000, 128))
    table = evaluate("w.npy")["w"]
    assert (table["checked_rows"], table["int2", "mse"]["cosine"]) == (8192, 1)
    assert "not every row was read" in embq("eval", "w.npy").stdout
    Path("w.npy").unlink()


def test_formats_that_are_wasteful_or_cannot_hold_a_row_are_pointed_out():
    large, broken = gaussian(20000, 16), gaussian(3, 16)
    large[12345, 3], broken[2, 1] = -1e6, np.nan
    tables = {"narrow": gaussian(4, 6), "large": large, "broken": broken}
    tables["tiny"] = gaussian(9, 16) * np.float32(1e-9)
    save_file(tables | {"a row of é" * 50: np.array([[1, 1e300]])}, "source")
    tables = evaluate("source", "--sample", "5")

    def formats(name, test):
        return {result["format"] for result in tables[name]["results"] if test(result)}

    assert formats("narrow", lambda result: "larger_than_fp16" in result) == {"int8"}
    assert formats("large", lambda result: result["holds"]) == {"int8", "bf16", "fp32"}
    assert formats("broken", lambda result: result["holds"]) == set()
    assert formats("tiny", lambda result: "loses_values" in result) >= {"fp16", "int8h", "int4"}
    assert formats("narrow", lambda result: "loses_values" in result) == set()
    text = embq("eval", "source").stdout
    for part in ("larger than fp16", "cannot hold the values: row 12345", "row 2 has a NaN"):
        assert part in text
    assert "values: row 0 has a value too large for fp32" in text


def test_a_checkpoints_float_tables_are_measured():
    save_file({"a": gaussian(4, 8), "b": gaussian(4, 8), "c": gaussian(4, 8)}, "source")
    embq("quantize", "source", "-o", "model", "--table", "a=bf16", "--table", "b", "--meta", "c")
    assert evaluate("model").keys() == {"a"}
    assert "no float table" in embq("eval", "model", "--table", "b", status=1).stderr
    assert "matches no" in embq("eval", "source", "--table", "d", status=1).stderr


@pytest.fixture
def mixed():
    spiky = gaussian(300, 64, 1) ** 3
    tables = {"a": gaussian(500, 32), "b": spiky, "c": gaussian(900, 4), "d": gaussian(40, 200)}
    save_file(tables, "source")


@pytest.mark.usefixtures("mixed")
@pytest.mark.parametrize("method", ["minmax", "mse"])
@pytest.mark.parametrize("budget", [18660, 25000, 40000, 70000, 120000, 10**6])
@pytest.mark.parametrize(
    "listed", [[], ["--formats", "tq2,INT2,tq4,int8h,fp16"]], ids=["usual", "listed"]
)
def test_a_budget_gets_the_least_total_error(method, budget, listed):
    offers = {
        name: {
            r["format"]: (r["bytes"], r["mean_error"] * table["rows"])
            for r in table["results"]
            if (r["method"] == method or not r["format"].startswith("int"))
            and ("--formats" in listed or not r["format"].startswith("tq"))
        }
        for name, table in evaluate("source", *listed).items()
    }
    choices = (np.sum(c, axis=0) for c in itertools.product(*(o.values() for o in offers.values())))
    least = min(error for size, error in choices if size <= budget)
    said = embq(
        "quantize", "source", "-o", "model", "--budget", str(budget), "--method", method, *listed
    )
    chosen = tables_of("model")
    assert sum(table["bytes"] for table in chosen.values()) <= budget
    assert sum(offers[n][t["format"]][1] for n, t in chosen.items()) == pytest.approx(least)
    for name, table in chosen.items():
        assert f"{name}: chose {table['format']}" in said.stderr


@pytest.mark.usefixtures("mixed")
def test_a_budget_counts_the_tables_that_it_may_not_change():
    pinned = ["--table", "*", "--table", "a=fp32"]
    embq("quantize", "source", "-o", "model", "--budget", "76.7kB", *pinned)
    assert [table["format"] for _, table in sorted(tables_of("model").items())] == ["fp32"] + [
        "int2"
    ] * 3
    embq("quantize", "model", "-o", "model", "--budget", "25K")
    assert tables_of("model")["a"]["format"] == "int4"


@pytest.mark.usefixtures("mixed")
def test_a_budget_that_cannot_be_met_says_what_would_do():
    quantize = ["quantize", "source", "-o", "model", "--budget"]
    assert "18660 bytes" in embq(*quantize, "18659", status=1).stderr
    assert "such as 80G" in embq(*quantize, "lots", status=2).stderr
    assert "--format" in embq(*quantize, "1G", "--format", "int4", status=2).stderr
    assert not Path("model").exists()


def test_a_budget_on_meta_samples_a_checkpoint_as_it_does_a_file():
    np.save("w.npy", gaussian(50000, 16))
    embq("quantize", "w.npy", "-o", "floats", "--format", "fp32")
    choices = [
        embq("quantize", source, "-o", "shapes", "--budget", "1MB", "--device", "meta").stderr
        for source in ("w.npy", "floats")
    ]
    assert choices[0] == choices[1]
    assert "w: chose int8h" in choices[0]


def test_a_budget_sees_a_row_that_is_not_in_the_sample():
    values = gaussian(200000, 16)
    values[77777, 0] = -1e6
    np.save("w.npy", values)
    embq("quantize", "w.npy", "-o", "model", "--budget", "5MB")
    assert tables_of("model")["w"]["format"] == "int8"
    assert "4800000" in embq("quantize", "w.npy", "-o", "model", "--budget", "4MB", status=1).stderr
    values[5, 5] = np.inf
    np.save("w.npy", values)
    assert "row 5" in embq("quantize", "w.npy", "-o", "model", "--budget", "1G", status=1).stderr


def test_a_trellis_is_refused_for_a_row_outside_the_sample_and_a_budget_passes_it_over():
    values = gaussian(30000, 64)
    values[12345, 3], values[20000, 0] = 2047.9, -2048
    for dtype in (np.float32, np.float16):
        np.save("w.npy", values.astype(dtype))
        table = evaluate("w.npy", "--sample", "9", "--formats", "tq4,int4")["w"]
        assert [result["format"] for result in table["results"]] == ["int4", "int4", "tq4"]
        first = 20000 if dtype == np.float32 else 12345  # which rounds up in fp16
        assert f"row {first} runs" in table["tq4", "minmax"]["reason"]
        assert table["int4", "mse"]["holds"]
    quantize = ["quantize", "w.npy", "-o", "model", "--budget", "1.1MB", "--formats"]
    assert "int4 would hold it" in embq(*quantize, "tq4", status=1).stderr
    embq(*quantize, "tq4,int4")
    assert tables_of("model")["w"]["format"] == "int4"


def test_gpu_bytes_are_those_of_a_table_on_a_gpu():
    np.save("w.npy", gaussian(1000, 128))
    table = evaluate("w.npy", "--gpu-bytes", "--sample", "50")["w"]
    sizes = {result["format"]: result["bytes"] for result in table["results"]}
    strides = {"int4": 80, "tq4": 64, "int2": 64, "tq2": 32, "fp16": 256}
    assert {name: sizes[name] for name in strides} == {
        name: 1002 * stride for name, stride in strides.items()
    }
    assert "GPU size" in embq("eval", "w.npy", "--gpu-bytes", "--formats", "int4").stdout

    quantize = ["quantize", "w.npy", "-o", "model", "--budget", "70000"]
    for options, chosen in {
        "": "int4",
        "--gpu-bytes": "int2",
        "--gpu-bytes --formats=int4,tq4,int2": "tq4",
    }.items():
        said = embq(*quantize, *options.split()).stderr
        assert tables_of("model")["w"]["format"] == chosen
        assert ("on a GPU" in said) == bool(options)
    assert "80160 bytes" in embq(*quantize, "--gpu-bytes", "--formats=int4", status=1).stderr


@pytest.mark.usefixtures("mixed")
def test_a_list_of_formats_is_checked():
    quantize = ["quantize", "source", "-o", "model"]
    assert (
        "unknown format 'tq3'"
        in embq(*quantize, "--budget=1G", "--formats=tq4,tq3", status=2).stderr
    )
    assert "unknown format ''" in embq("eval", "source", "--formats=int4,", status=2).stderr
    assert "given with --format" in embq(*quantize, "--formats=tq4", status=2).stderr
    assert "only for --budget" in embq(*quantize, "--gpu-bytes", status=2).stderr
