"""The trellis formats at the calls that users make. The tests of every format cover the rest."""

import copy
import pickle
import warnings
from pathlib import Path

import pytest
import torch
from files import embq as command
from support import ROOT, assert_same_bits, random_bags
from torch import nn

import embq
import embq.torch

pytestmark = pytest.mark.parametrize("format", ["tq4", "tq2"])


def test_keys_updates_and_deltas_reach_a_follower(format):
    keys, values = torch.arange(500) * 7919, torch.randn(503, 70)
    table = embq.quantize(values[:500], format, keys=keys, capacity=510)
    embq.save("model", {"w": table})
    follower = embq.follow("model")
    table.update(keys[:2], values[500:502])
    table.erase(keys[2:3])
    table.upsert(torch.tensor([-5]), values[502:])
    embq.save("model", {"w": table}, delta=True)
    assert follower.advance()
    found = follower.tables["w"].lookup(torch.tensor([0, 7919, -5, 3 * 7919]), pooling="none")
    expected = embq.pack(values[[500, 501, 502, 3]], format)
    assert_same_bits(found, embq.unpack(expected, format, dim=70))


def test_a_module_survives_its_state_a_pickle_a_checkpoint_and_an_export(format):
    floats = nn.Sequential(nn.EmbeddingBag(50, 72))
    model = embq.torch.quantize(copy.deepcopy(floats), format)
    ids = torch.randint(50, (6, 4))
    table = embq.quantize(floats[0].weight.detach(), format)
    expected = table.lookup(ids.flatten(), torch.arange(7) * 4, pooling="mean")
    restored, loaded = (
        embq.torch.quantize(nn.Sequential(nn.EmbeddingBag(50, 72)), format) for _ in "ab"
    )
    restored.load_state_dict(model.state_dict())
    embq.torch.save(model, "model")
    embq.torch.load(loaded, "model")
    exported = torch.export.export(model, (ids,)).module()
    for one in (model, restored, loaded, pickle.loads(pickle.dumps(model)), exported):
        assert_same_bits(one(ids), expected)


def test_a_state_of_another_format_with_as_many_bytes_is_refused(format):
    rival = "int" + format[-1]
    dim = 96 // int(format[-1])
    assert embq.row_bytes(format, dim) == embq.row_bytes(rival, dim)
    ours, theirs = (
        embq.torch.quantize(nn.Sequential(nn.Embedding(5, dim)), one) for one in (format, rival)
    )
    with pytest.raises(RuntimeError, match=rival):
        ours.load_state_dict(theirs.state_dict())


def test_what_cannot_work_is_refused_with_the_reason(format):
    table = embq.quantize(torch.randn(9, 64), format)
    model = nn.Sequential(nn.EmbeddingBag(9, 64))
    with pytest.raises(ValueError, match=f"{format} takes no observer"):
        embq.torch.prepare_qat(model, format)
    assert type(model[0]) is nn.EmbeddingBag
    with pytest.raises(ValueError, match="has only the packed layout"):
        table.packed(layout="tbe")
    with pytest.raises(ValueError, match="has only the packed layout"):
        embq.prepack(torch.zeros(9, 64, dtype=torch.uint8), torch.ones(9), torch.zeros(9), format)
    with pytest.raises(ValueError, match="dim is needed"):
        embq.unpack(table.packed(), format)
    embq.save("model", {"w": table})
    for words, reason in {
        "export model -o rows --as tbe": "has only the packed layout",
        "reshard model -o other --shard column --shards 2": "cannot be cut by column",
        "load model --devices cpu,cpu --shard column": "cannot be cut by column",
        "plan model --ranks 2 --shard column": "cannot be cut by column",
    }.items():
        assert reason in command(*words.split(), status=1).stderr, words


def test_publish_warns_of_a_format_that_a_trained_module_does_not_take(format):
    model = embq.torch.prepare_qat(nn.Sequential(nn.EmbeddingBag(9, 64)), "int4")
    with pytest.warns(UserWarning, match=f"'0' was trained for int4.*for {format}, publish a dict"):
        embq.torch.publish(model, "model", format).result()
    model.append(nn.EmbeddingBag(9, 64))
    with pytest.warns(UserWarning, match="'0' was trained for int4"):
        embq.torch.publish(model, "model", {"0": format, "1": format}).result()
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        embq.torch.publish(model, "model", format).result()
    assert [table.format for table in embq.load("model").values()] == ["int4", format]
    embq.torch.publish({"w": model[0].weight}, "other", format).result()
    assert_same_bits(embq.load("other")["w"].packed(), embq.pack(model[0].weight, format))


def test_a_budget_says_what_it_chose_from_and_what_it_passed_over(format):
    embq.save("floats", {"w": embq.quantize(torch.randn(100, 128) * 3000, "fp32")})
    words = ["quantize", "floats", "-o", "model", "--budget"]
    assert "of the default --formats, they take 3600" in command(*words, "3300B", status=1).stderr
    refused = command(*words, "6500B", "--formats", f"{format},int8", status=1)
    assert f"w: passed over {format}: " in refused.stderr
    assert "of those listed, they take 13600" in refused.stderr
    assert "error" not in command(*words, "1MB", "--table", "w=int8").stderr


def test_a_mean_that_is_out_of_reach_is_named_as_the_fill(format):
    window = {"tq4": 31, "tq2": 45}[format]  # a large level, at the largest scale
    row = torch.tensor([[window, 1, 1, 1, 1, 1, 1, 1]], dtype=torch.uint8)
    assert embq.unpack(row, format, dim=1).abs().item() >= 2048
    embq.save("model", {"w": embq.Table.from_packed(row, format, 1)})
    words = ["resize", "model", "-o", "more", "--table", "w", "--rows", "2", "--fill", "mean"]
    assert "filling new rows with the mean" in command(*words, status=1).stderr


def test_exported_rows_come_back_with_their_dim_and_in_their_order(format):
    tables = {
        name: embq.quantize(torch.randn(3, dim), format) for name, dim in (("a", 70), ("b", 256))
    }
    embq.save("model", tables)
    assert "which only embq reads" in command("export", "model", "-o", "rows").stderr
    command("prepack", "rows", "-o", "again", "--from", "packed", "--format", format)
    again = embq.load("again")
    assert list(again) == ["a", "b"]
    for name, table in tables.items():
        assert_same_bits(again[name].dequantize(), table.dequantize())


def test_a_float_checkpoints_column_shards_are_joined(format):
    values = torch.randn(10, 70)
    parts = [(0, 0, values[:6, :30]), (0, 30, values[:6, 30:]), (6, 0, values[6:])]
    shards = [embq.Shard(embq.quantize(part, "fp32"), row, column) for row, column, part in parts]
    embq.save("model", {"w": embq.Table.join(shards)})
    said = command("quantize", "model", "-o", "model", "--format", format).stderr
    assert "w: its column shards are joined" in said
    assert_same_bits(embq.load("model")["w"].packed(), embq.pack(values, format))


def test_a_mapped_row_lies_within_one_cache_line(format):
    tables = {
        "odd": embq.quantize(torch.randn(3, 5), "int8"),
        "w": embq.quantize(torch.randn(9, 128), format),
    }
    embq.save("model", tables)
    (data,) = (path.read_bytes() for path in Path("model").glob("*.safetensors"))
    assert data.index(tables["w"].packed().numpy().tobytes()) % 64 == 0
    ids, offsets = random_bags(9, 5)
    assert_same_bits(
        embq.load("model", mmap=True)["w"].lookup(ids, offsets), tables["w"].lookup(ids, offsets)
    )


def test_python_lists_the_formats_for_a_budget_and_a_report(format):
    source = {"w": torch.randn(100, 128)}
    budget = 102 * embq.row_bytes(format, 128)
    chosen = embq.convert(
        source, "model", budget=budget, formats=["tq2", "tq4", "int4"], gpu_bytes=True
    )
    assert chosen == {"w": format}
    report = embq.evaluate(source, formats=format, gpu_bytes=True)["w"]
    assert [(score.format, score.bytes) for score in report.scores] == [(format, budget)]
    with pytest.raises(ValueError, match="formats and gpu_bytes are only for a budget"):
        embq.convert(source, "model", formats=[format])
    with pytest.raises(ValueError, match="formats is empty"):
        embq.evaluate(source, formats=[])


def test_the_manual_lists_the_librarys_levels(format):
    listed = (
        (ROOT / "docs/trellis.md")
        .read_text()
        .split(f"The levels of `{format}`")[1]
        .split("\n\n")[1]
    )
    rows = torch.zeros(64, 16, dtype=torch.uint8)  # a last word of zeros is the least scale
    rows[:, 0] = torch.arange(64)
    levels = embq.unpack(rows, format, dim=128 // int(format[-1]))[:, 0] * 2**27
    assert levels.tolist() == [int(word) for word in listed.split()]
