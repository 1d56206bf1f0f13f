"""TrainableEmbeddingBagCollection. trainable_job.py has its ranks."""

import copy
import json
from functools import partial
from pathlib import Path

import pytest
import recommenders
import torch
import torch.distributed.checkpoint as dcp
import torchrec
from recommenders import KEYS, jagged, uneven
from support import assert_same_bits, torchrun
from torch import nn
from torchrec.optim.keyed import CombinedOptimizer, KeyedOptimizerWrapper

import embq
import embq.torch
from embq.torch import TableConfig, TrainableEmbeddingBagCollection
from embq.torch._trainable import schedule

JOB = Path(__file__).with_name("trainable_job.py")


def trainable(*arguments, **options):
    configs = recommenders.bags(device="meta").embedding_bag_configs()
    return TrainableEmbeddingBagCollection(configs, *arguments, **{"seed": 0} | options)


def train(module, seeds, device="cpu"):
    for seed in seeds:
        torch.manual_seed(seed)
        pooled = module(jagged().to(device)).values()
        pooled.backward(torch.randn(pooled.shape).to(device))
    return module


def assert_same_state(ours, theirs):
    ours, theirs = ours.state_dict(), theirs.state_dict()
    assert ours.keys() == theirs.keys()
    for key, expected in theirs.items():
        assert_same_bits(ours[key], expected)


def floats_of(module):
    return {name: module.optimizer.values(table) for name, table in module.tables().items()}


@pytest.mark.parametrize("is_weighted", [False, True])
@pytest.mark.parametrize("kind", ["sgd", "rowwise_adagrad"])
def test_it_trains_as_torchrecs_collection_does_under_a_schedule(kind, is_weighted):
    theirs = recommenders.bags(is_weighted)
    ours = trainable(kind, 0.1, is_weighted=is_weighted, checkpoint=theirs.state_dict())
    make = torch.optim.SGD if kind == "sgd" else partial(torchrec.optim.RowWiseAdagrad, eps=1e-8)
    optimizers = (ours.fused_optimizer, make(theirs.parameters(), lr=0.1))
    schedules = [torch.optim.lr_scheduler.ExponentialLR(one, 0.5) for one in optimizers]
    for keys in (KEYS, ["unused", *KEYS[::-1]], KEYS, KEYS):
        short, even = uneven(keys, is_weighted)
        given = short if schedules[0].last_epoch == 2 else even
        for module, batch, optimizer in zip((ours, theirs), (given, even), optimizers, strict=True):
            optimizer.zero_grad()
            pooled = module(batch)
            assert type(pooled) is torchrec.KeyedTensor
            (pooled.values().sin().sum() + pooled["y"].sum()).backward()
            optimizer.step()
        for one in schedules:
            one.step()
    for name, values in floats_of(ours).items():
        torch.testing.assert_close(values, theirs.embedding_bags[name].weight.detach())
    assert not list(ours.parameters()) and ours.optimizer.steps == 4


@pytest.mark.cuda
def test_a_gpu_trains_to_the_cpus_bytes(real_gpu):
    ours = train(trainable(format="int8", device=real_gpu), range(3), real_gpu)
    assert_same_state(ours, train(trainable(format="int8"), range(3)))


def on_gpu(batch, device):
    return batch.keys(), batch.values().to(device), batch.lengths().to(device)


@pytest.mark.cuda
def test_steps_in_several_streams_take_turns(simulated_gpu, torch_gpu, monkeypatch):
    """The stand-ins for torch's CUDA tensors have no autograd engine, so it calls the nodes."""
    ours, theirs = trainable(format="int4", device=torch_gpu), trainable(format="int4")
    batches, gradients = [jagged()] * 3, torch.randn(3, 6, 88)
    streams = [torch.cuda.Stream(ours.device.index) for _ in batches]
    nodes = [ours(*on_gpu(batch, torch_gpu)).values().grad_fn for batch in batches]
    given = [one.clone().to(torch_gpu) for one in gradients]
    ours.check()
    waits, wait_stream = [], torch.cuda.Stream.wait_stream
    monkeypatch.setattr(
        torch.cuda.Stream, "wait_stream", lambda *pair: waits.append(pair) or wait_stream(*pair)
    )
    for node, gradient, stream in zip(nodes, given, streams, strict=True):
        with torch.cuda.stream(stream):
            node.apply(gradient)
    assert waits == list(zip(streams[1:], streams, strict=False))
    for batch, gradient in zip(batches, gradients, strict=True):
        theirs(batch).values().backward(gradient)
    with torch.cuda.stream(streams[-1]):
        ours.check()
    assert_same_state(ours, theirs)


def test_a_captured_step_leaves_the_learning_rate_to_the_next_call(monkeypatch):
    ours = trainable("sgd", 0.5)
    ours.fused_optimizer.param_groups[0]["lr"] = 0.25
    with monkeypatch.context() as capturing:
        capturing.setattr(schedule, "is_capturing", lambda _: True)
        assert train(ours, [0]).optimizer.lr == 0.5
    ours.fused_optimizer.zero_grad()
    assert ours.optimizer.lr == 0.25


def test_a_lookup_gives_what_will_be_served():
    ours = train(trainable(format="int8h"), range(3))
    embq.torch.publish(ours, "model").result()
    served = embq.torch.quantize(nn.ModuleDict({"m": recommenders.bags()}), "int8h")["m"]
    embq.torch.load(served, "model")
    assert_same_bits(served(batch := jagged()).values(), ours(batch).values())
    assert "optimizer" not in Path("model/manifest.json").read_text()


def test_a_publish_is_a_snapshot_and_a_delta_has_only_the_trained_rows():
    ours = TrainableEmbeddingBagCollection([TableConfig("t", 50_000, 16)])
    table, name = ours.tables()["t"], "embedding_bags.t.weight"
    before, publishing = table.packed(), embq.torch.publish(ours, "model")
    ours(["t"], torch.tensor([3, 40_000]), torch.tensor([2])).values().sum().backward()
    publishing.result()
    assert_same_bits(embq.load("model")[name].packed(), before)
    files = set(Path("model").iterdir())
    embq.torch.publish(ours, "model", delta=True).result()
    assert sum(one.stat().st_size for one in set(Path("model").iterdir()) - files) < 5000
    assert_same_bits(embq.load("model")[name].packed(), table.packed())
    assert not torch.equal(table.packed(), before)
    embq.torch.publish(nn.ModuleDict({"m": ours}), "small", "tq4").result()
    assert_same_bits(
        embq.load("small")[f"m.{name}"].packed(), embq.pack(floats_of(ours)["t"], "tq4")
    )


def test_only_a_backward_pass_steps_and_only_once():
    ours, idle = trainable(), trainable()
    ours(jagged())
    with torch.inference_mode():
        assert not ours(jagged()).values().requires_grad
    assert not ours.requires_grad_(False)(jagged()).values().requires_grad
    assert_same_state(ours, idle)
    loss = ours.requires_grad_()(batch := jagged()).values().sum()
    ours(jagged())
    loss.backward(retain_graph=True)
    with pytest.raises(ValueError, match="second backward pass over one forward"):
        loss.backward()
    idle(batch).values().sum().backward()
    assert_same_state(ours, idle)


def test_a_batch_that_changes_before_its_backward_pass_is_an_error():
    ours, batch = trainable(), jagged()
    loss = ours(batch).values().sum()
    batch.values().zero_()
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


@pytest.mark.slow
def test_recomputing_and_compiling_take_the_same_one_step():
    plain, recomputed, compiled = (trainable(format="int8") for _ in range(3))
    batch = jagged()

    def loss_of(module):
        return module(batch).values().square().sum()

    loss_of(plain).backward()
    torch.utils.checkpoint.checkpoint(loss_of, recomputed, use_reentrant=False).backward()
    torch.compile(loss_of, backend="aot_eager")(compiled).backward()
    assert_same_state(recomputed, plain)
    assert_same_state(compiled, plain)


def test_torchrecs_combined_optimizer_and_warmup_set_its_rate():
    ours, dense = trainable("sgd", 0.5), nn.Linear(1, 1)
    wrapped = KeyedOptimizerWrapper(dict(dense.named_parameters()), partial(torch.optim.SGD, lr=1))
    combined = CombinedOptimizer([ours.fused_optimizer, wrapped])
    stages = [torchrec.optim.WarmupStage(torchrec.optim.WarmupPolicy.CONSTANT, 5, 0.25)]
    warming = torchrec.optim.WarmupOptimizer(combined, stages, lr=0.5)
    warming.zero_grad()
    train(ours, [0])
    warming.step()
    assert ours.optimizer.lr == 0.125
    combined.load_state_dict(combined.state_dict())
    resumed = trainable("sgd", 0.5)
    resumed.fused_optimizer.load_state_dict(ours.fused_optimizer.state_dict())
    assert train(resumed, [0]).optimizer.lr == 0.125
    alone = torchrec.optim.WarmupOptimizer(resumed.fused_optimizer, stages, lr=0.5)
    alone.load_state_dict(alone.state_dict())


def test_a_rate_that_is_set_on_its_optimizer_holds():
    ours = trainable("sgd", 0.5)
    ours.optimizer.lr = 0
    assert_same_bits(floats_of(train(ours, [0]))["a"], floats_of(trainable())["a"])
    assert ours.fused_optimizer.param_groups[0]["lr"] == 0


def test_torchs_seed_chooses_the_first_values():
    drawn = []
    for _ in range(2):
        torch.manual_seed(5)
        drawn += [floats_of(trainable(seed=None))["a"] for _ in range(2)]
    assert torch.equal(drawn[0], drawn[2]) and not torch.equal(drawn[0], drawn[1])


@pytest.mark.parametrize("format", ["fp32", "bf16", "int4"])
@pytest.mark.parametrize("way", ["checkpoint", "model", "state", "distributed"])
def test_a_run_resumes_with_the_same_bytes(format, way):
    first, ours = train(trainable(format=format, seed=7), range(2)), trainable(format=format)
    if way == "checkpoint":
        first.save("run")
        ours = trainable(format=format, checkpoint="run")
    elif way == "model":
        embq.torch.save(nn.Sequential(first), "run")
        embq.torch.load(nn.Sequential(ours), "run")
    elif way == "state":
        torch.save(first.state_dict(), "run")
        ours.load_state_dict(torch.load("run"))
    else:
        dcp.save(first.state_dict(), checkpoint_id="run", no_dist=True)
        dcp.load(ours.state_dict(), checkpoint_id="run", no_dist=True)
    assert_same_state(train(ours, range(2, 4)), train(first, range(2, 4)))


def test_it_starts_from_published_tables_only_with_a_warning():
    first = train(trainable(format="int8"), range(2))
    embq.torch.publish(first, "model").result()
    with pytest.warns(UserWarning, match="no optimizer's state"):
        ours = trainable(format="int8", checkpoint="model")
    with pytest.raises(ValueError, match="optimizer"):
        ours.load("model", resume=True)
    wider = trainable(format="fp32", checkpoint="model", resume=False)
    for module in (ours, wider):
        assert_same_bits(floats_of(module)["a"], first.tables()["a"].dequantize())
        assert not module.optimizer.sums(module.tables()["a"]).any()


@pytest.mark.parametrize("way", ["load_state_dict", "dict", "torch.save", "distributed"])
def test_it_starts_from_torchrecs_floats_with_their_remainders(way):
    theirs = nn.ModuleDict({"sparse": recommenders.bags()})
    ours = train(trainable(format="int8"), [0])
    if way == "load_state_dict":
        ours.load_state_dict(theirs["sparse"].state_dict())
    elif way == "dict":
        ours.load({"model": theirs.state_dict(), "step": 7})
    elif way == "torch.save":
        torch.save(theirs.state_dict(), "floats.pt")
        ours.load("floats.pt")
    else:
        dcp.save({"model": theirs.state_dict()}, checkpoint_id="floats", no_dist=True)
        ours.load("floats")
    for name, values in floats_of(ours).items():
        weight = theirs["sparse"].embedding_bags[name].weight.detach()
        assert_same_bits(ours.tables()[name].packed(), embq.pack(weight, "int8"))
        assert (values - weight).abs().max() < 1e-5
        assert not ours.optimizer.sums(ours.tables()[name]).any()


def test_a_quantized_collection_loads_its_state():
    ours = train(trainable(format="int4"), [0])
    served = embq.torch.quantize(nn.ModuleDict({"m": recommenders.bags()}), "int4")["m"]
    assert not served.load_state_dict(ours.state_dict(), strict=False).missing_keys
    assert_same_bits(served(batch := jagged()).values(), ours(batch).values())


def test_tables_start_as_their_configs_say():
    config = partial(torchrec.EmbeddingBagConfig, 400, 8)
    ours = TrainableEmbeddingBagCollection(
        [
            config("usual"),
            config("ranged", weight_init_min=1, weight_init_max=3),
            config("own", init_fn=partial(nn.init.normal_, mean=9)),
            config("narrow", torchrec.DataType.FP16),
        ]
    )
    values = floats_of(ours)
    assert 0.049 < values["usual"].max() <= 0.05 and -0.05 <= values["usual"].min() < -0.049
    assert 1 <= values["ranged"].min() < 1.01 and 2.99 < values["ranged"].max() <= 3
    assert abs(values["own"].mean() - 9) < 0.1 and abs(values["own"].std() - 1) < 0.1
    assert [one.format for one in ours.tables().values()] == ["fp32"] * 3 + ["fp16"]
    assert not torch.allclose(values["usual"], values["narrow"], atol=0.01)


def test_keys_stay_with_their_tables_through_each_kind_of_saving():
    def make(**options):
        return TrainableEmbeddingBagCollection([TableConfig("t", 5, 4)], seed=0, **options)

    ours, plain = make(keys={"t": [90, -4, 2**50]}, unknown="skip"), make()
    ours(["t"], torch.tensor([2**50, 1, 90]), torch.tensor([3])).values().sum().backward()
    plain(["t"], torch.tensor([2, 0]), torch.tensor([2])).values().sum().backward()
    assert embq.torch.check(ours).unknown_keys == 2
    ours.save("run")
    embq.torch.publish(ours, "model").result()
    copied = make(keys={"t": [1]}, unknown="skip")
    copied.load_state_dict(ours.state_dict())
    tables = (make(checkpoint="run").tables(), copied.tables(), embq.load("model"))
    for (table,) in (one.values() for one in tables):
        assert_same_bits(table.packed(), plain.tables()["t"].packed())
        assert_same_bits(embq.Lookup([table])([-4], [0, 1])[0], table.dequantize()[1])


def test_a_new_key_starts_afresh_in_the_row_of_an_erased_one():
    config = TableConfig("t", 4, 8, format="int4", weight_init_min=2, weight_init_max=3)
    ours = TrainableEmbeddingBagCollection([config], keys={"t": [10, 11, 12]})
    table = ours.tables()["t"]
    ours(["t"], torch.tensor([10, 11, 12]), torch.tensor([3])).values().sum().backward()
    table.erase([10])
    assert ours.add_keys({"t": torch.tensor([77, 11, 77, -5])}) == 2
    assert ours.optimizer.sums(table).tolist() == [0, 1, 1, 0]
    new = floats_of(ours)["t"][[0, 3]]
    assert torch.equal(new, table.dequantize()[[0, 3]]) and 1.99 < new.min() < new.max() < 3.01
    with pytest.raises(embq.OutOfMemoryError):
        ours.add_keys({"t": [1]})
    with pytest.raises(ValueError, match="no table 'a' that has keys"):
        trainable().add_keys({"a": [1]})


def test_a_batchs_new_keys_go_to_their_own_tables_but_for_padding():
    configs = [
        TableConfig("t", 9, 4, ["x", "z"], padding_idx=3),
        TableConfig("u", 9, 4, ["y"]),
        TableConfig("plain", 9, 4, ["w"]),
    ]
    ours = TrainableEmbeddingBagCollection(configs, keys={"t": [], "u": [5]})
    ids, lengths = torch.tensor([70, 3, 1, 5, 60, 50, 70]), torch.tensor([2, 1, 2, 2])
    batch = torchrec.KeyedJaggedTensor(["z", "w", "y", "x"], ids, lengths=lengths)
    assert (ours.add_keys(batch), ours.add_keys(batch)) == (3, 0)
    assert [ours.tables()[name].keys().tolist() for name in "tu"] == [[50, 70], [5, 60]]
    with pytest.raises(ValueError, match="no feature 'x'"):
        ours.add_keys(torchrec.KeyedJaggedTensor(["y"], ids[:1], lengths=lengths[1:2]))
    with pytest.raises(ValueError, match="no table has keys"):
        trainable().add_keys(batch)


def test_the_rule_for_unknown_keys_can_change_on_resuming_and_on_publishing():
    configs, name = [TableConfig("t", 9, 64, format="int8")], "embedding_bags.t.weight"
    TrainableEmbeddingBagCollection(configs, keys={"t": [7]}).save("run")
    resumed = TrainableEmbeddingBagCollection(configs, checkpoint="run", unknown="skip")
    assert not resumed(["t"], torch.tensor([8]), torch.tensor([1])).values().any()
    assert embq.torch.publish(resumed, "served", "tq4", unknown=0).result() == 0
    served = embq.load("served")[name]
    assert (served.unknown, resumed.tables()["t"].unknown) == (0, "skip")
    assert served.packed().any(1).tolist() == [True] + [False] * 8  # free rows are not encoded
    with pytest.raises(ValueError, match="holds the optimizer's state"):
        embq.torch.publish(resumed, "run").result()


def test_a_row_for_unknown_keys_is_published_though_no_key_has_it():
    configs = [TableConfig("t", 4, 8, format="int8")]
    for own, given in ((3, None), ("skip", 3)):
        ours = TrainableEmbeddingBagCollection(configs, keys={"t": [7]}, unknown=own)
        embq.torch.publish(ours, "served", "fp32", unknown=given).result()
        rows = embq.load("served")["embedding_bags.t.weight"].dequantize()
        assert rows.any(1).tolist() == [True, False, False, True]


def test_quantize_says_why_it_leaves_trained_tables_alone():
    with pytest.warns(UserWarning, match="is trained in place.*publish"):
        embq.torch.quantize(trainable())


def test_floats_with_a_map_of_ids_must_bring_it_along():
    theirs = embq.torch.QuantizedEmbeddingBag.from_pretrained(
        torch.randn(3, 8), "fp32", keys=torch.tensor([9, 4, 70])
    )
    state = {
        f"embedding_bags.t.{key}": one
        for key, one in theirs.state_dict().items()
        if "weight." in key
    }
    state["embedding_bags.t.weight"] = theirs.weight.table().dequantize()
    make = partial(TrainableEmbeddingBagCollection, [TableConfig("t", 3, 8)])
    with pytest.raises(ValueError, match="has a map of its ids"):
        make(checkpoint=state)
    embq.convert(state, "floats", "fp32")
    table = make(checkpoint="floats", resume=False).tables()["t"]
    assert table.find([70, 9]).tolist() == [2, 0]
    assert_same_bits(table.packed(), embq.pack(state["embedding_bags.t.weight"], "int8"))


@pytest.mark.filterwarnings("ignore:publishing failed")
def test_a_training_checkpoint_is_served_grown_and_kept_from_a_publish(command):
    ours = train(trainable(format="int8"), [0])
    ours.save("run")
    assert b"a.weight: trained by rowwise_adagrad for 1 step" in command("inspect", "run")
    train(trainable(format="int8", remainder_rows=5), [0]).save("finer")
    assert b"their remainders take" in command("inspect", "finer")
    listed = json.loads(command("inspect", "finer", "--json"))["tables"]
    assert [table["name"] for table in listed] == list(embq.load("finer"))
    served = embq.torch.quantize(nn.ModuleDict({"m": recommenders.bags()}), "int8")
    embq.torch.load(served, "run")
    assert_same_bits(served["m"](batch := jagged()).values(), ours(batch).values())
    with pytest.raises(ValueError, match="discard_stored_rows"):
        embq.torch.publish(ours, "run").result()
    larger = TrainableEmbeddingBagCollection(
        [TableConfig("a", 40, 16)], checkpoint="run", grow=True
    )
    assert_same_bits(floats_of(larger)["a"][:30], floats_of(ours)["a"])


def test_what_it_cannot_do_is_refused_by_name():
    for options, message in [
        ({"format": "tq4"}, "tq4"),
        ({"format": {"d": "int8"}}, "format has 'd'"),
        ({"optimizer": "adam"}, "adam"),
        ({"weight_decay": 1}, "has no option 'weight_decay'"),
        ({"resume": True}, "need a checkpoint"),
        ({"device": "meta"}, "cannot be on meta"),
        ({"kind": "diagonal"}, "diagonal"),
        ({"checkpoint": {"embedding_bags.a.weight": torch.ones(30, 16)}}, "'b'"),
    ]:
        with pytest.raises(embq.Error, match=message):
            trainable(**options)
    with pytest.raises(TypeError, match="takes no EmbeddingConfig"):
        TrainableEmbeddingBagCollection(recommenders.sequences().embedding_configs())
    with pytest.raises(ValueError, match="max pooling"):
        TrainableEmbeddingBagCollection([TableConfig("t", 5, 4, pooling="max")])
    ours, batch = trainable(is_weighted=True, format="int8"), jagged(is_weighted=True)
    assert ours.is_weighted()
    batch.weights().requires_grad_()
    with pytest.raises(ValueError, match="the weights require a gradient"):
        ours(batch)
    with pytest.raises(ValueError, match="cannot move"):
        ours.to("meta")
    with pytest.raises(TypeError, match="use their state_dict"):
        copy.deepcopy(ours)
    with pytest.raises(RuntimeError, match="the state is int4, but the table is int8"):
        ours.load_state_dict(trainable(format="int4").state_dict())
    assert_same_state(ours.half(), trainable(format="int8"))


@pytest.mark.slow
def test_ranks_over_gloo_match_torchrec_and_resume_on_one():
    assert torchrun(2, JOB, "cpu", "gloo").count("done") == 2
    formats = {"a": "int4", "b": "bf16", "c": "int8"}
    ours = trainable(format=formats, checkpoint="halfway")
    for seed in range(2, 4):
        torch.manual_seed(seed)
        ours(jagged(samples=12)).values().backward(torch.randn(12, 88) / 2)
    assert_same_state(ours, trainable(format=formats, checkpoint="end"))


@pytest.mark.cuda
def test_a_process_for_each_gpu_over_nccl(real_gpu):
    if torch.cuda.device_count() < 2:
        pytest.skip("it needs two GPUs")
    assert torchrun(2, JOB, "cuda", "nccl").count("done") == 2


def test_pytorchs_own_way_to_take_a_state_finds_every_key():
    from torch.distributed.checkpoint.state_dict import get_model_state_dict

    config = TableConfig("t", 9, 4, format="int8")
    model = nn.ModuleDict({"sparse": TrainableEmbeddingBagCollection([config], keys={"t": [7]})})
    assert get_model_state_dict(model).keys() == model.state_dict().keys()
