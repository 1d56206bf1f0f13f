"""FP8 tensors as sources, with PyTorch's own decoding as the oracle."""

import warnings

import numpy as np
import pytest
import torch
import torch.distributed.checkpoint as dcp
from files import embq as run
from files import expect_tables
from safetensors.torch import save_file
from support import W, assert_same_bits

import embq

pytestmark = pytest.mark.filterwarnings("ignore:torch.distributed is:UserWarning")
KINDS = [torch.float8_e4m3fn, torch.float8_e5m2, torch.float8_e4m3fnuz, torch.float8_e5m2fnuz]


def values_of(source):
    embq.convert(source, "made", "fp32")
    return {name: table.dequantize() for name, table in embq.load("made").items()}


def save_as(form, state):
    if form == "arrays":
        return state
    savers = {"safetensors": save_file, "torch": torch.save}
    savers.get(form, lambda state, path: dcp.save(state, checkpoint_id=path))(state, form)
    return form


@pytest.mark.parametrize("kind", KINDS)
def test_every_code_has_pytorchs_value_or_is_refused(kind):
    codes = torch.arange(256, dtype=torch.uint8).view(kind)
    is_finite = codes.float().isfinite()
    finite = codes.view(torch.uint8)[is_finite].view(kind)
    for weight in (finite[None], finite.repeat(3, 1)):
        assert_same_bits(values_of({"w": weight})["w"], weight.float())
        assert_same_bits(embq.quantize(weight, "int4").packed(), embq.pack(weight.float(), "int4"))
    for code in codes.view(torch.uint8)[~is_finite]:
        with pytest.raises(embq.RowError, match="row 0"):
            values_of({"w": code.view(1, 1).view(kind)})


@pytest.mark.parametrize("form", ["safetensors", "torch", "distributed", "arrays"])
def test_every_source_applies_scales_and_does_not_take_them_for_tables(form):
    codes = torch.randn(300, 200).to(KINDS[0])
    blocks = torch.rand(3, 2)
    by_block = blocks.repeat_interleave(128, 0).repeat_interleave(128, 1)[:300, :200]
    rows, powers = torch.rand(300, 1), torch.tensor([[0.5, 4]] * 300)
    cases = {
        "one.weight": ("one.weight_scale", torch.tensor(0.3), 0.3),
        "rows.weight": ("rows.weight_scale", rows.bfloat16(), rows.bfloat16().float()),
        "flat.weight": ("flat.scale", rows[:, 0].double(), rows),
        "columns": ("columns.scale", rows[:200].T.clone(), rows[:200].T),
        "across": ("across_scale", rows[:200, 0].clone(), rows[:200].T),
        "blocks.weight": ("blocks.weight_scale_inv", blocks, by_block),
        "groups": (
            "groups_scales",
            powers.repeat(1, 2).to(torch.float8_e8m0fnu),
            powers.repeat(1, 2).repeat_interleave(50, 1),
        ),
    }
    state = {name: codes.clone() for name in (*cases, "bare")}
    with pytest.warns(UserWarning, match="'bare' is read with no scales, although"):
        found = values_of(save_as(form, state | {name: one for name, one, _ in cases.values()}))
    assert found.keys() == state.keys()
    assert_same_bits(found["bare"], codes.float())
    for name, (_, _, factor) in cases.items():
        assert_same_bits(found[name], codes.float() * factor)


def test_a_vector_of_scales_is_never_spread_over_blocks_of_rows():
    weight, scales = torch.ones(24, 8).to(KINDS[0]), torch.arange(1.0, 9)
    assert_same_bits(values_of({"w": weight, "w_scale": scales})["w"], scales.repeat(24, 1))
    for odd in (scales[:4], scales[:, None]):
        with pytest.raises(embq.FileError, match="its scales 'w_scale' are"):
            values_of({"w": weight, "w_scale": odd})


def test_one_axis_of_whole_blocks_shows_that_the_other_overhangs():
    weight, scales = torch.ones(200, 256).to(KINDS[0]), torch.rand(2, 2)
    expected = scales.repeat_interleave(128, 0).repeat_interleave(128, 1)[:200]
    assert_same_bits(values_of({"w": weight, "w_scale": scales})["w"], expected)


def test_a_scale_may_be_a_plain_number_in_a_torch_file():
    weight = torch.ones(2, 2).to(KINDS[0])
    torch.save({"a": {"weight": weight, "scale": 2.5}}, "file")
    assert values_of("file")["a.weight"].tolist() == [[2.5, 2.5]] * 2
    torch.save({"a": {"weight": weight, "scale": np.float32(2.5)}}, "file")
    with pytest.warns(UserWarning, match=r"'a\.scale' is no tensor or float"):
        values_of("file")


@pytest.mark.parametrize("kind", KINDS[:2])
def test_the_commands_read_it(kind):
    weight, scales = torch.tensor(W).to(kind), torch.tensor([[1.0], [2], [0.5]])
    save_file({"w": weight}, "alone")
    expect_tables("alone", {"w": weight.float().numpy()})
    save_file({"w": weight, "w_scale": scales}, "scaled")
    assert "multiplied by w_scale" in expect_tables(
        "scaled", {"w": (weight.float() * scales).numpy()}
    )


def test_scales_that_are_not_understood_are_never_dropped_in_silence():
    weight = torch.ones(6, 192).to(KINDS[0])
    for scales in (torch.ones(4), torch.ones(6, 2), torch.ones(6, dtype=torch.int32)):
        with pytest.raises(embq.FileError, match="its scales 'w_scale' are"):
            values_of({"w": weight, "w_scale": scales})
    with pytest.raises(embq.FileError, match=r"both 'w_scale' and 'w\.scale'"):
        values_of({"w": weight, "w_scale": torch.ones(6), "w.scale": torch.ones(6)})
    with pytest.warns(UserWarning, match="'w' is read with no scales; if 'row_scale' holds them"):
        values_of({"w": weight, "row_scale": torch.ones(6)})


def test_a_tensor_that_looks_like_a_table_and_is_left_out_is_a_warning():
    state = {
        "w": torch.tensor(W),
        "codes": torch.ones(3, 4, dtype=torch.int8),
        "pos_embed": torch.ones(1, 3, 4),
        "complex": torch.ones(3, 4, dtype=torch.complex64),
        "position_ids": torch.arange(4)[None],
        "conv.weight": torch.ones(2, 3, 4),
        "bias": torch.ones(4),
    }
    save_file(state, "source")
    causes = {"codes": "holds integers", "pos_embed": "three axes", "complex": "that dtype"}
    for command in (["quantize", "-o", "out"], ["eval"], ["inspect"]):
        said = [line for line in run(*command, "source").stderr.splitlines() if "warning" in line]
        assert len(said) == 3
        for name, cause in causes.items():
            assert any(name in line and cause in line for line in said)
    with warnings.catch_warnings(record=True) as raised:
        warnings.simplefilter("always")
        assert np.array_equal(values_of(state)["w"], W)
    assert len(raised) == 3
