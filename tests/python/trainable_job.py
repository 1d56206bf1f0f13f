"""Run under torchrun, on two ranks: embq trains beside DistributedDataParallel."""

import os
import sys
import time
import warnings

import pytest
import recommenders
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
import torchrec
from recommenders import KEYS, jagged
from support import assert_same_bits
from torch import nn
from torch.distributed.checkpoint.state_dict import get_model_state_dict
from torchrec.distributed.comm_ops import set_gradient_division
from torchrec_job import DIM, in_parallel, own_batch, whole_state

import embq
import embq.torch
from embq.torch import TrainableEmbeddingBagCollection

DEVICE, BACKEND = sys.argv[1:]
FORMATS = {"a": "int4", "b": "bf16", "c": "int8"}
THEIR_KINDS = ("table_wise", "row_wise")


def trainable(**options):
    configs = recommenders.bags(device="meta").embedding_bag_configs()
    settings = {"format": FORMATS, "device": DEVICE, "seed": 0, "batch": 12, "ids_per_bag": 6}
    return TrainableEmbeddingBagCollection(configs, **settings | options)


def own_half(batch):
    """Samples are dealt to the ranks in order."""
    first, bags = 6 * dist.get_rank(), batch.values().split(batch.lengths().tolist())
    own = [bags[key * 12 + first + at] for key in range(len(KEYS)) for at in range(6)]
    return torchrec.KeyedJaggedTensor(KEYS, torch.cat(own), None, torch.tensor([*map(len, own)]))


def train(module, seeds):
    for seed in seeds:
        torch.manual_seed(seed)
        batch, gradient = jagged(samples=12), torch.randn(12, 88)
        if module.communicator:
            batch, gradient = own_half(batch), gradient.chunk(2)[dist.get_rank()]
        else:
            gradient /= 2
        module(batch.to(DEVICE)).values().backward(gradient.to(DEVICE))
    return module


def published(module, format=None):
    embq.torch.publish(module, "model", format).result()
    tables = {name: one.packed() for name, one in embq.load("model").items()}
    dist.barrier()
    return tables


def every_kind_has_one_ranks_bytes_and_resumes_in_another():
    alone = train(trainable(group=dist.new_subgroups(1)[0]), range(4))
    values = {name: alone.optimizer.values(one) for name, one in alone.tables().items()}
    kinds = ["table", "row", "column", "replicate"]
    for kind, other in zip(kinds, kinds[1:] + kinds[:1], strict=True):
        first = train(trainable(kind=kind), range(2))
        first.save("halfway")
        dcp.save(get_model_state_dict(first), checkpoint_id=f"state-{kind}")
        resumed, restored = trainable(kind=other, checkpoint="halfway"), trainable(kind=kind)
        dcp.load(state := restored.state_dict(), checkpoint_id=f"state-{kind}")
        restored.load_state_dict(state)
        for module in (restored, resumed):
            for name, rows in published(train(module, range(2, 4))).items():
                assert_same_bits(rows, alone.tables()[name.split(".")[1]].packed())
        for name, rows in published(resumed, "int2").items():
            assert_same_bits(rows, embq.pack(values[name.split(".")[1]], "int2"))
    resumed.save("end")


def the_ranks_new_keys_get_rows_of_their_own(kind):
    module = trainable(kind=kind, keys={"b": [5]}, id_capacity=9, seed=None)
    assert module.add_keys({"b": [100 + dist.get_rank(), 5, 7]}) == 3
    rows = published(module)["embedding_bags.b.weight"]
    table = embq.load("model")["embedding_bags.b.weight"]
    assert table.find([5, 7, 100, 101]).tolist() == [0, 1, 2, 3]
    bag = torchrec.KeyedJaggedTensor(KEYS, torch.tensor([101]), None, torch.tensor([0, 0, 1, 0]))
    with torch.no_grad():
        assert_same_bits(module(bag.to(DEVICE))["y"].bfloat16()[0].view(torch.uint8), rows[3])
    dist.barrier()


class Model(nn.Module):
    def __init__(self, sparse):
        super().__init__()
        torch.manual_seed(0)
        self.dense, self.sparse = nn.Linear(2 * DIM, 1), sparse

    def forward(self, batch):
        return self.dense(self.sparse(batch).values()).sub(1).square().mean()


def fit(model, dense, seeds):
    optimizer = torch.optim.SGD(dense.parameters(), 0.1)
    for seed in seeds:
        optimizer.zero_grad()
        model(own_batch(THEIR_KINDS, seed)).backward()
        optimizer.step()


def it_goes_on_from_torchrecs_checkpoint_as_torchrec_does(divides):
    set_gradient_division(divides)
    configs = [
        torchrec.EmbeddingBagConfig(21, DIM, one, feature_names=[one]) for one in THEIR_KINDS
    ]
    outline = torchrec.EmbeddingBagCollection(configs, device=torch.device("meta"))
    theirs = in_parallel(Model(outline), "sparse", THEIR_KINDS)
    fit(theirs, theirs.module.dense, range(2))
    state = {"model": theirs.state_dict(), "optimizer": theirs.fused_optimizer.state_dict()}
    with pytest.raises(TypeError, match="is sharded; save the state"):
        TrainableEmbeddingBagCollection(configs, checkpoint=state)
    dcp.save(state, checkpoint_id=f"torchrec-{divides}")
    model = Model(
        TrainableEmbeddingBagCollection(
            configs, lr=0.1, checkpoint=f"torchrec-{divides}", batch=4, ids_per_bag=6, kind="column"
        )
    )
    model.dense.load_state_dict(theirs.module.dense.state_dict())
    fit(nn.parallel.DistributedDataParallel(model), model.dense, range(2, 5))
    fit(theirs, theirs.module.dense, range(2, 5))
    expected = whole_state(theirs)
    torch.testing.assert_close(model.dense.weight, expected["dense.weight"])
    for name, rows in published(model).items():
        torch.testing.assert_close(torch.as_tensor(rows).view(torch.float32), expected[name])
    set_gradient_division(True)


def ranks_that_differ_are_all_told():
    rank = dist.get_rank()
    for options, message in [
        ({"lr": 0.1 + rank}, "differ"),
        ({"gradient_division": bool(rank)}, "different gradient_division"),
        ({"format": "int2" if rank else "int8"}, "int2|differ"),
        ({"checkpoint": "absent" if rank else "end"}, "absent"),
    ]:
        with pytest.raises(embq.Error, match=message):
            trainable(**options)


def a_skipped_backward_pass_is_an_error_on_all():
    module = trainable(kind="row", timeout=1, group=dist.new_group())
    loss = module(jagged()).values().sum()
    with pytest.raises(embq.PeerError):
        module(jagged()) if dist.get_rank() else loss.backward()
    assert module.optimizer.steps == 0


def a_dead_rank_is_an_error_within_the_timeout():
    module = trainable(kind="row", timeout=2, group=dist.new_group())
    loss = module(jagged().to(DEVICE)).values().sum()
    module.check()
    dist.barrier()
    print("done", flush=True)
    if dist.get_rank() == 1:
        os._exit(0)
    began = time.monotonic()
    with pytest.raises(embq.PeerError):
        loss.backward()
        module.check()
    assert time.monotonic() - began < 30


def main():
    warnings.filterwarnings("error", module="embq|__main__", category=UserWarning)
    if DEVICE == "cuda":
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
    dist.init_process_group(BACKEND)
    every_kind_has_one_ranks_bytes_and_resumes_in_another()
    for kind in ("replicate", "table", "row"):
        the_ranks_new_keys_get_rows_of_their_own(kind)
    if DEVICE == "cpu":
        a_skipped_backward_pass_is_an_error_on_all()
        it_goes_on_from_torchrecs_checkpoint_as_torchrec_does(divides=True)
        it_goes_on_from_torchrecs_checkpoint_as_torchrec_does(divides=False)
    ranks_that_differ_are_all_told()
    a_dead_rank_is_an_error_within_the_timeout()
    os._exit(0)  # gloo's threads can abort an interpreter that exits just after a collective


if __name__ == "__main__":
    main()
