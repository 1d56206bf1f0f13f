"""Saving and loading quantized modules."""

import copy
import gc
import json
from pathlib import Path

import pytest
import torch
import torch.distributed.checkpoint as dcp
from support import assert_same_bits, operator
from torch import nn
from torch.distributed.checkpoint.state_dict import get_model_state_dict, set_model_state_dict

import embq
import embq.torch
from embq.torch import QuantizedEmbedding, _write_back

pytestmark = pytest.mark.filterwarnings("ignore:torch.distributed is:UserWarning")


def new_model(device="cpu"):
    model = nn.ModuleDict(
        {"a": nn.EmbeddingBag(9, 8), "b": nn.Embedding(9, 8), "c": nn.Linear(8, 1)}
    )
    model["b"].weight = model["a"].weight
    return embq.torch.quantize(model, "int4").to(device)


def table(rows=3, dim=8, format="int8", device="cpu"):
    return QuantizedEmbedding.from_pretrained(torch.randn(rows, dim), format).to(device)


def by_torch_save(source, target):
    torch.save(source.state_dict(), "state")
    target.load_state_dict(torch.load("state", weights_only=True))


def by_safetensors(source, target):
    from safetensors.torch import load_file, save_file  # a GPU host need not have it

    save_file(source.state_dict(), "state")
    target.load_state_dict(load_file("state"))


def by_safetensors_model(source, target):
    from safetensors.torch import load_model, save_model

    save_model(source, "state")
    load_model(target, "state")


def by_distributed_checkpoint(source, target):
    dcp.save(get_model_state_dict(source), checkpoint_id="state")
    state = get_model_state_dict(target)
    dcp.load(state, checkpoint_id="state")
    set_model_state_dict(target, state)


def in_place(source, target):
    dcp.save(source.state_dict(), checkpoint_id="state")
    dcp.load(target.state_dict(), checkpoint_id="state")


def by_embq(source, target):
    embq.torch.save(source, "state")
    assert list(embq.load("state")) == ["a.weight", "b.weight"]
    embq.torch.load(target, "state")


@pytest.mark.parametrize(
    "carry",
    [
        by_torch_save,
        by_safetensors,
        by_safetensors_model,
        by_distributed_checkpoint,
        in_place,
        by_embq,
    ],
)
def test_a_tied_model_goes_through(carry):
    source, target = new_model(), new_model()
    carry(source, target)
    assert target["a"].weight is target["b"].weight
    assert_same_bits(target["b"](torch.arange(9)), source["b"](torch.arange(9)))


def test_the_state_is_pytorchs_prepacked_rows_and_writing_to_it_reaches_the_module(device):
    weight = torch.randn(3, 8)
    module = QuantizedEmbedding.from_pretrained(weight.to(device), "int4")
    state = module.state_dict()
    assert {type(value) for value in state.values()} == {torch.Tensor}
    assert_same_bits(state["packed_weight"], operator("int4", "prepack")(weight))
    state["packed_weight"][1] = 0
    del state
    assert module(torch.arange(3).to(device)).any(1).tolist() == [True, False, True]
    module.state_dict()
    assert not _write_back.outstanding


def test_a_load_in_place_refuses_another_format_of_the_same_size():
    dcp.save(table(dim=24, format="int4").state_dict(), checkpoint_id="state")
    with pytest.raises(dcp.CheckpointException, match="packed_format"):
        dcp.load(table().state_dict(), checkpoint_id="state")


@pytest.mark.parametrize("assign", [False, True])
def test_loading_keeps_the_device_and_the_address(device, assign):
    source, target, ids = table(), table(device=device), torch.arange(3)
    address, _ = target.weight.memory.data_ptr(), target(ids.to(device))
    target.load_state_dict(source.state_dict(), assign=assign)
    assert (str(target.weight.device), target.weight.memory.data_ptr()) == (device, address)
    assert_same_bits(target(ids.to(device)), source(ids))
    back = table()
    back.load_state_dict({key: one.to(device) for key, one in target.state_dict().items()})
    assert_same_bits(back(ids), source(ids))


def damaged():
    state = table().state_dict()
    state["packed_weight"][2, -4:] = 255
    return state


@pytest.mark.parametrize(
    ("state", "message"),
    [
        (
            lambda: table(5).state_dict(),
            r"int8 \[5, 8\], but the module is int8 \[3, 8\].*truncate",
        ),
        (lambda: table(dim=24, format="int4").state_dict(), r"int4 \[3, 24\]"),  # as wide in bytes
        (lambda: table(device="meta").state_dict(), "meta"),
        (lambda: nn.Embedding(3, 8).state_dict(), "torch.float32 weight"),
        (lambda: {"packed_weight": table().weight.packed()}, "packed_format must be"),
        (lambda: table().state_dict() | {"packed_format": torch.zeros(78, 8)}, "number 77"),
        (lambda: {"weight": table().weight.packed()}, "need int8h"),
        (damaged, "row 2"),
        (dict, "Missing key.*packed_weight"),
    ],
)
def test_another_shape_or_format_is_an_error_and_changes_nothing(device, state, message):
    module = table(device=device)
    before = module.weight.packed()
    with pytest.raises(RuntimeError, match=message):
        module.load_state_dict(state())
    assert_same_bits(module.weight.packed(), before)


def test_a_stray_key_is_reported():
    result = table().load_state_dict(table().state_dict() | {"bias": torch.ones(1)}, strict=False)
    assert (result.missing_keys, result.unexpected_keys) == ([], ["bias"])


def test_a_resize_can_be_asked_for(device):
    saved = table()
    state, rows = saved.state_dict(), saved.weight.packed()
    larger, smaller, other = (
        table(5, device=device),
        table(2, device=device),
        table(7, 2, "fp16", device),
    )
    with pytest.raises(RuntimeError, match="grow=True"):
        embq.torch.load_state_dict(larger, state, truncate=True)
    embq.torch.load_state_dict(larger, state, grow=True)
    embq.torch.load_state_dict(smaller, state, truncate=True)
    embq.torch.load_state_dict(other, state, resize=True)
    assert_same_bits(larger.weight.packed()[:3], rows)
    assert not larger(torch.tensor([3, 4]).to(device)).any()
    assert_same_bits(smaller.weight.packed(), rows[:2])
    assert (other.format, other.num_embeddings, str(other.weight.device)) == ("int8", 3, device)
    assert_same_bits(other(torch.arange(3).to(device)), saved(torch.arange(3)))


def test_tied_names_load_from_either_and_must_agree():
    def under(prefix, module):
        return {prefix + key: value for key, value in module.state_dict().items()}

    model, saved = new_model(), table(9, format="int4")
    rest = under("c.", model["c"])
    for state in (under("b.", saved), under("a.", saved) | under("b.", saved)):
        model.load_state_dict(state | rest)
        assert_same_bits(model["a"].weight.packed(), saved.weight.packed())
    with pytest.raises(RuntimeError, match=r"'b\.weight': it is tied to 'a\.weight'"):
        model.load_state_dict(under("a.", saved) | under("b.", table(9, format="int4")) | rest)


def test_a_model_on_meta_is_skipped_or_materialized(device):
    source = new_model()
    with torch.device("meta"):
        skipped, assigned, emptied, loaded = (new_model("meta") for _ in range(4))
    with pytest.warns(UserWarning, match="on meta takes no values"):
        skipped["a"].load_state_dict(source["a"].state_dict())
    assert skipped["a"].weight.is_meta and skipped.state_dict()["a.packed_weight"].is_meta
    assigned.load_state_dict(source.state_dict(), assign=True)
    emptied.to_empty(device=device).load_state_dict(source.state_dict())
    embq.torch.save(source, "model")
    embq.torch.load(loaded, "model", device)
    for model, place in ((assigned, "cpu"), (emptied, device), (loaded, device)):
        assert_same_bits(model["b"](torch.arange(9).to(place)), source["b"](torch.arange(9)))


def mapped_files():
    return Path("/proc/self/maps").read_text().count(str(Path("model").absolute()))


def test_a_mapped_model_reads_its_files_and_keeps_its_changes_to_itself():
    source, ids = new_model(), torch.arange(9)
    embq.torch.save(source, "model")
    with torch.device("meta"):
        mapped = new_model("meta")
    embq.torch.load(mapped, "model", mmap=True)
    assert mapped["a"].weight is mapped["b"].weight and mapped_files() == 1
    assert_same_bits(mapped["b"](ids), source["b"](ids))
    assert_same_bits(copy.deepcopy(mapped)["b"](ids), source["b"](ids))
    mapped["b"].weight[1] = 7.0
    mapped.state_dict()["a.packed_weight"][2] = 0
    assert mapped["b"](ids[1:3]).tolist() == [[7] * 8, [0] * 8]
    assert_same_bits(embq.load("model")["a.weight"].packed(), source["a"].weight.packed())
    del mapped
    gc.collect()
    assert mapped_files() == 0


@pytest.mark.parametrize(
    ("make", "options", "message"),
    [
        (
            lambda: table(4),
            {},
            r"the checkpoint has int8 \[3, 8\], but the module is int8 \[4, 8\]",
        ),
        (lambda: table(format="int4"), {}, "but the module is int4"),
        (table, {"grow": True}, "mmap does not go with grow"),
        (lambda: table(device="meta"), {"device": "cuda:0"}, "only a whole table on cpu"),
        (lambda: nn.Sequential(table()), {}, "'0.weight'"),
    ],
)
def test_what_cannot_be_mapped_is_refused(make, options, message):
    embq.torch.save(table(), "model")
    with pytest.raises(embq.Error, match=message):
        embq.torch.load(make(), "model", mmap=True, **options)


def test_the_converter_keeps_the_tables_of_a_saved_state(command):
    from safetensors.torch import save_file

    model = new_model()
    save_file(model.state_dict(), "state")
    command("quantize", "state", "-o", "by-command", "--format", "int2")
    embq.convert(model.state_dict(), "by-python", "int2")
    for folder in ("by-command", "by-python"):
        tables = embq.load(folder)
        assert {name: one.format for name, one in tables.items()} == {
            "a.weight": "int4",
            "c.weight": "int2",
        }
        assert_same_bits(tables["a.weight"].packed(), model["a"].weight.packed())
    report = json.loads(command("inspect", "state", "--json"))
    assert [one["name"] for one in report["other_tensors"]] == ["c.bias"]
    assert ("a.weight", 9, 8, "int4") in [tuple(one.values())[:4] for one in report["tables"]]
    save_file(model.state_dict() | {"a.packed_format": torch.zeros(78, 8)}, "state")
    with pytest.raises(embq.FileError, match=r"does not go with 'a\.packed_format'"):
        embq.convert("state", "refused")


@pytest.mark.parametrize("mmap", [False, True])
def test_a_checkpoints_names_may_have_a_prefix_more_or_less(mmap):
    def wrapped(**parts):
        return embq.torch.quantize(nn.ModuleDict(parts))

    def words():
        return nn.ModuleDict({"words": nn.Embedding(5, 4)})

    for saved, model in [
        (wrapped(model=words()), wrapped(**words())),
        (wrapped(**words()), wrapped(model=words())),
    ]:
        embq.torch.save(saved, "saved")
        embq.torch.load(model, "saved", mmap=mmap)
        assert_same_bits(
            *(one.packed() for own in (model, saved) for one in embq.torch.tables(own).values())
        )
    with pytest.raises(ValueError, match=r"only 'words\.weight' for both 'a\.words"):
        embq.torch.load(wrapped(a=words(), b=words()), "saved", mmap=mmap)
    embq.torch.save(wrapped(a=words(), b=words()), "saved")
    with pytest.raises(ValueError, match="end as that does"):
        embq.torch.load(wrapped(**words()), "saved", mmap=mmap)
    with pytest.raises(embq.Error, match=r"no table 'c\.words\.weight'"):
        embq.torch.load(wrapped(c=words()), "saved", mmap=mmap)
