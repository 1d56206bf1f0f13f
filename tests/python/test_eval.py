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
    assert len(table["results"]) == 11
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
def test_a_budget_gets_the_least_total_error(method, budget):
    offers = {
        name: {
            r["format"]: (r["bytes"], r["mean_error"] * table["rows"])
            for r in table["results"]
            if r["method"] == method or not r["format"].startswith("int")
        }
        for name, table in evaluate("source").items()
    }
    choices = (np.sum(c, axis=0) for c in itertools.product(*(o.values() for o in offers.values())))
    least = min(error for size, error in choices if size <= budget)
    said = embq("quantize", "source", "-o", "model", "--budget", str(budget), "--method", method)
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
