"""prepare_qat and convert, against plain PyTorch."""

import copy
import pickle

import pytest
import torch
import torch.distributed.checkpoint as dcp
from support import W, assert_same_bits, random_bags
from torch import nn
from torch.ao import quantization
from torch.distributed.checkpoint.state_dict import get_model_state_dict

import embq
import embq.torch
from embq.torch import FakeQuantize, convert, prepare_qat

pytestmark = pytest.mark.filterwarnings("ignore:torch.distributed is:UserWarning")

TOPS = {"int8": 255, "int8h": 255, "int4": 15, "int2": 3}
UNOBSERVED = [torch.inf, -torch.inf]


def reference_fake(weight, ranges, format):
    """docs/formats.md in PyTorch, with a straight-through gradient."""
    values, top = weight.detach(), TOPS[format]
    is_observed = (ranges[:, 0] <= ranges[:, 1])[:, None]
    least = ranges[:, :1].where(is_observed, values.amin(1, keepdim=True))
    greatest = ranges[:, 1:].where(is_observed, values.amax(1, keepdim=True))
    if format == "int8":
        bias, scale = least, (greatest - least) / top
        inverse = torch.tensor(255.0) / (greatest - least + 1e-8)
    else:
        bias = least.half().float()
        scale = ((greatest - bias) / top).half().float()
        scale = scale.where(scale != 0, 1)
        inverse = 1 / scale
    codes = ((values - bias) * inverse).round()
    decoded = (scale.double() * codes.clamp(0, top) + bias).float()
    return decoded + (weight - values) * ((codes >= 0) & (codes <= top))


def drifted(module, format, device="cpu"):
    """Prepared, with half its rows observed and then stretched, so that some values are clipped."""
    module = prepare_qat(module.to(device), format, scheme="moving_average", averaging=0.25)
    module(torch.arange(10)[None].to(device))
    module.weight.data.mul_(1.4)
    return module


@pytest.mark.parametrize("format", [*TOPS, "fp16"])
@pytest.mark.parametrize("mode", ["sum", "weighted", "mean", "max", "none"])
def test_the_served_output_has_the_trained_outputs_bits(device, format, mode):
    ids, offsets = random_bags(20, 40)
    call = (ids, offsets[:-1], torch.randn(len(ids)))[: {"none": 1, "weighted": 3}.get(mode, 2)]
    call = [one.to(device) for one in call]
    if mode == "none":
        module = nn.Embedding(20, 13, padding_idx=3)
    else:
        module = nn.EmbeddingBag(20, 13, mode=mode.replace("weighted", "sum"), padding_idx=3)
    trained = drifted(module, format, device).eval()
    expected, before = trained(*call), trained.weight_fake_quant.ranges()
    with torch.no_grad():
        assert_same_bits(trained(*call), expected)
    assert_same_bits(trained.weight_fake_quant.ranges(), before)
    plain = embq.pack(trained.weight, format).cpu()
    embq.torch.publish(trained, "model").result()
    served = convert(trained)
    assert_same_bits(served(*call), expected)
    assert_same_bits(served.weight.packed(), embq.load("model")["weight"].packed())
    assert_same_bits(served.weight.packed()[10:], plain[10:])
    assert torch.equal(served.weight.packed()[:10], plain[:10]) == (format == "fp16")


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float64])
def test_so_it_does_for_other_dtypes(dtype):
    trained, ids = (
        drifted(nn.EmbeddingBag(20, 8, dtype=dtype), "int4").eval(),
        torch.randint(20, (9, 4)),
    )
    expected = trained(ids)
    expected.sum().backward()
    assert trained.weight.grad.dtype == dtype
    assert_same_bits(convert(trained)(ids), expected)


@pytest.mark.parametrize("format", ["int8", "int2"])
@pytest.mark.parametrize("sparse", [False, True])
@pytest.mark.parametrize("mode", ["sum", "mean", "max", "none"])
def test_gradients_match_plain_pytorch_and_repeat(device, format, sparse, mode):
    ids, offsets = random_bags(20, 60)
    weights = torch.randn(len(ids), requires_grad=True) if mode == "sum" else None
    if mode == "none":
        start, call = nn.Embedding(20, 13, 3, sparse=sparse), (ids,)
    else:
        start = nn.EmbeddingBag(20, 13, mode=mode, padding_idx=3, sparse=sparse)
        call = (ids, offsets[:-1], weights)
    gradients = []
    for _ in range(2):
        module = drifted(copy.deepcopy(start), format, device)
        output = module(*(None if one is None else one.to(device) for one in call))
        upstream = torch.randn(output.shape, generator=torch.Generator().manual_seed(1))
        leaves = [module.weight, *[weights] * (mode == "sum")]
        gradients.append(torch.autograd.grad(output, leaves, upstream.to(device)))
        assert gradients[-1][0].is_sparse == sparse

    weight = module.weight.detach().cpu().requires_grad_()
    start.sparse = False
    faked = reference_fake(weight, module.weight_fake_quant.ranges(), format)
    expected = torch.func.functional_call(start, {"weight": faked}, call)
    torch.testing.assert_close(output.cpu(), expected, rtol=1e-5, atol=1e-5)
    wanted = torch.autograd.grad(expected, [weight, *leaves[1:]], upstream)
    assert (wanted[0][:10] == 0).sum() > 13
    for first, second, theirs in zip(*gradients, wanted, strict=True):
        assert_same_bits(first.to_dense(), second.to_dense())
        torch.testing.assert_close(first.to_dense().cpu(), theirs, rtol=1e-5, atol=1e-5)


def test_a_step_observes_only_its_rows_and_the_switches_stop_it(device):
    weight = nn.Parameter(torch.tensor(W).to(device))
    floats = nn.EmbeddingBag(3, 4, mode="sum")
    floats.weight = weight
    module = prepare_qat(floats, "int2", scheme="moving_average", averaging=0.5)
    fake, ids = module.weight_fake_quant, torch.tensor([[1, 1]]).to(device)
    assert module.weight is weight and list(module.buffers()) == []
    module(ids)
    weight.data.mul_(3)
    assert module(ids).tolist() == [[52] * 4]
    assert fake.ranges().tolist() == [UNOBSERVED, [20, 26], UNOBSERVED]
    module.apply(quantization.disable_observer)
    module.apply(quantization.disable_fake_quant)
    assert module(ids).tolist() == [[60, 66, 72, 78]]
    assert fake.ranges()[1].tolist() == [20, 26]
    fake.enable_observer()
    module(ids)
    assert fake.ranges()[1].tolist() == [25, 32.5]


def test_a_nan_is_reported_and_the_observer_recovers(device):
    module = prepare_qat(
        nn.Embedding.from_pretrained(torch.tensor(W).to(device)), scheme="moving_average"
    )
    ids = torch.tensor([0, 2]).to(device)
    module(ids)
    module.weight.data[2, 1] = torch.nan
    with pytest.raises(ValueError, match="row 2 has a NaN in column 1"):
        module(ids)
    module.weight.data[2, 1] = 21
    assert module(ids).round().tolist() == [W[0], W[2]]
    assert module.weight_fake_quant.ranges()[2].tolist() == [20, 23]


@pytest.mark.parametrize("is_on", [True, False])
def test_bad_and_empty_batches(device, is_on):
    module = prepare_qat(nn.EmbeddingBag(3, 4, include_last_offset=True).to(device))
    module.weight_fake_quant.enable_fake_quant(is_on)

    def run(ids, offsets):
        return module(*(torch.tensor(one, dtype=torch.int64).to(device) for one in (ids, offsets)))

    for ids, offsets, message in [
        ([3], [0, 1], "id 3 "),
        ([-1], [0, 1], "id -1 "),
        ([0], [0, 2], "offsets"),
    ]:
        with pytest.raises(IndexError, match=message):
            run(ids, offsets)
    assert run([], [0]).shape == (0, 4)
    assert run([99], [0, 0]).tolist() == [[0] * 4]
    assert module.weight_fake_quant.ranges().tolist() == [UNOBSERVED] * 3


def test_the_bare_operator_is_the_quantizer_and_then_the_decoder(device):
    fake, weight = (
        FakeQuantize("int4", device=device),
        torch.randn(9, 7).to(device).requires_grad_(),
    )
    assert_same_bits(fake(weight), embq.unpack(embq.pack(weight, "int4"), "int4", 7))
    stretched = (weight.detach().cpu() * 2).requires_grad_()
    expected = reference_fake(stretched, fake.ranges(), "int4")
    output = fake.eval()(weight * 2)
    assert_same_bits(output, expected)
    (gradient,) = torch.autograd.grad(output, weight, torch.ones(9, 7).to(device))
    assert_same_bits(gradient, 2 * torch.autograd.grad(expected.sum(), stretched)[0])


def test_sharing_meta_a_second_call_and_compile():
    model = nn.ModuleDict({"a": nn.EmbeddingBag(5, 4), "b": nn.Embedding(5, 4)})
    model["b"].weight, model["later"] = model["a"].weight, nn.Embedding(10**9, 4, device="meta")
    modules = list(prepare_qat(model, "int4").modules())
    with pytest.warns(UserWarning, match="stays as it is, since it is quantized or prepared"):
        assert list(prepare_qat(model, "int2").modules()) == modules
    assert model["a"].weight_fake_quant is model["b"].weight_fake_quant
    ids = torch.tensor([[1, 2]])
    assert_same_bits(torch.compile(model["a"], backend="eager")(ids), model["a"](ids))
    with pytest.raises(ValueError, match="'a' is from prepare_qat; use convert"):
        embq.torch.quantize(model)
    embq.torch.publish(model, "model").result()
    tables = embq.load("model")
    assert tables["a.weight"] is tables["b.weight"] and tables["later.weight"].device == "meta"
    convert(model)
    assert model["a"].weight is model["b"].weight and model["later"].weight.is_meta


def trained_fake(format="int4"):
    fake = FakeQuantize(format, scheme="moving_average", averaging=0.5)
    fake(torch.tensor(W))
    fake.disable_observer()
    return fake


def assert_trained(fake, device):
    assert (str(fake.device), fake.scheme, fake.averaging) == (device, "moving_average", 0.5)
    assert (fake.observer_enabled, fake.fake_quant_enabled) == (False, True)
    assert fake.ranges().tolist() == [[0, 3], [10, 13], [20, 23]]
    assert (fake.min_val.tolist(), fake.max_val.tolist()) == ([0, 10, 20], [3, 13, 23])


def test_the_state_loads_into_a_fresh_object_on_its_own_device(device):
    fresh = FakeQuantize("int4", device=device)
    fresh.load_state_dict(trained_fake().state_dict())
    assert_trained(fresh, device)
    assert_trained(copy.deepcopy(fresh), device)
    assert_trained(pickle.loads(pickle.dumps(fresh.cpu())), "cpu")
    with pytest.raises(RuntimeError, match="the state is for int8, but the module is for int4"):
        fresh.load_state_dict(trained_fake("int8").state_dict())
    assert_trained(fresh, "cpu")

    on_meta = FakeQuantize("int4", device="meta")
    on_meta.load_state_dict(fresh.state_dict())
    assert on_meta.ranges().is_meta and on_meta.ranges().shape == (3, 2)
    with pytest.raises(RuntimeError, match="on meta"):
        fresh.load_state_dict(on_meta.state_dict())
    assert on_meta.to_empty(device=device).ranges().tolist() == [UNOBSERVED] * 3


def test_a_distributed_checkpoint_loads_it_in_place():
    dcp.save(get_model_state_dict(trained_fake()), checkpoint_id="state")
    fresh = FakeQuantize("int4", rows=3)
    dcp.load(fresh.state_dict(), checkpoint_id="state")
    assert_trained(fresh, "cpu")


@pytest.mark.parametrize("is_older", [False, True])
def test_pytorchs_own_state_loads(device, is_older):
    floats = nn.EmbeddingBag.from_pretrained(torch.tensor(W), freeze=False)
    floats.qconfig = quantization.default_embedding_qat_qconfig
    theirs = torch.ao.nn.qat.EmbeddingBag.from_float(floats)
    ours = prepare_qat(nn.EmbeddingBag(3, 4).to(device))
    ours.load_state_dict(theirs.state_dict())  # its buffers are still empty
    theirs(torch.tensor([[0]]))
    theirs.apply(quantization.disable_observer)
    state = {
        key + "s" * (is_older and key.endswith("_val")): one
        for key, one in theirs.state_dict().items()
    }
    ours.load_state_dict(state)
    fake = ours.weight_fake_quant
    assert fake.ranges().tolist() == [[0, 3], [10, 13], [20, 23]]
    assert (str(fake.device), fake.observer_enabled) == (device, False)
    with pytest.warns(UserWarning, match="trained with 256 codes, not those of int4"):
        prepare_qat(nn.EmbeddingBag(3, 4), "int4").load_state_dict(state)


def test_a_table_that_has_grown_loads_and_its_new_rows_are_unobserved(device, command):
    saved = prepare_qat(nn.Embedding.from_pretrained(torch.tensor(W)), "int4")
    saved(torch.arange(3))
    embq.torch.save(saved, "model")
    larger = [prepare_qat(nn.Embedding(5, 4).to(device), "int4") for _ in range(3)]
    with pytest.raises(RuntimeError, match="size mismatch"):
        larger[0].load_state_dict(saved.state_dict())
    with pytest.raises(ValueError, match=r"\[3, 4\], but the module has \[5, 4\]"):
        embq.torch.load(larger[1], "model")
    embq.torch.load_state_dict(larger[0], saved.state_dict(), grow=True)
    embq.torch.load(larger[1], "model", grow=True)
    command("resize", "model", "-o", "model", "--table", "weight", "--rows", "5")
    command("reshard", "model", "-o", "model", "--shards", "2", "--shard", "column")
    embq.torch.load(larger[2], "model")
    for module in larger:
        assert module.weight[:3].tolist() == W and module.observer().device == device
        assert module.observer().ranges().tolist() == [
            [0, 3],
            [10, 13],
            [20, 23],
            *[UNOBSERVED] * 2,
        ]
    with pytest.raises(ValueError, match="for int4, but this one is for int8"):
        embq.torch.load(prepare_qat(nn.Embedding(5, 4)), "model")


def test_the_command_quantizes_a_training_checkpoint_within_its_ranges(device, command):
    module = drifted(nn.EmbeddingBag(20, 8), "int4")
    embq.torch.save(module, "floats")
    for format in ("int4", "int2"):
        command("quantize", "floats", "-o", format, "--format", format, "--device", device)
    assert_same_bits(embq.load("int2")["weight"].packed(), embq.pack(module.weight, "int2"))
    assert_same_bits(embq.load("int4")["weight"].packed(), convert(module).weight.packed())


def test_a_served_module_is_updated_to_the_trained_bits(device):
    trained = drifted(nn.EmbeddingBag(20, 8), "int4", device)
    served, ids = convert(copy.deepcopy(trained)), torch.tensor([4, 15]).to(device)
    served(ids[None])
    trained.weight.data[ids] += 0.3
    served.weight.table().update(ids, trained.weight[ids], observer=trained.observer())
    assert_same_bits(served(ids[None]), trained.eval()(ids[None]))
    with pytest.raises(IndexError, match="id 20 "):
        served.weight.table().update(ids + 5, trained.weight[ids])
