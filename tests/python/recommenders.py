"""TorchRec's modules and batches, and its own quantizing as the oracle."""

import copy

import torch
import torchrec
from support import random_bags
from torchrec.modules.feature_processor_ import PositionWeightedModuleCollection
from torchrec.modules.fp_embedding_modules import FeatureProcessedEmbeddingBagCollection
from torchrec.quant import embedding_modules as quantized

DTYPES = {"int8h": torch.qint8, "int4": torch.quint4x2, "int2": torch.quint2x4, "fp16": torch.half}
KEYS = ["x", "shared", "y", "z"]
ROWS = 20


def bags(is_weighted=False, device=None):
    tables = [
        torchrec.EmbeddingBagConfig(30, 16, "a", feature_names=["x", "shared"]),
        torchrec.EmbeddingBagConfig(ROWS, 8, "b", feature_names=["y"]),
        torchrec.EmbeddingBagConfig(25, 24, "c", feature_names=["shared", "z"]),
    ]
    return torchrec.EmbeddingBagCollection(tables, is_weighted, device and torch.device(device))


def sequences(need_indices=False, device=None):
    tables = [
        torchrec.EmbeddingConfig(30, 8, "a", feature_names=["x", "shared"]),
        torchrec.EmbeddingConfig(ROWS, 8, "b", feature_names=["y", "shared", "z"]),
    ]
    return torchrec.EmbeddingCollection(tables, device and torch.device(device), need_indices)


def processed(device=None):
    processor = PositionWeightedModuleCollection(dict.fromkeys(KEYS, 6))
    for number, weight in enumerate(processor.parameters()):
        weight.data = torch.arange(6.0) + number
    return FeatureProcessedEmbeddingBagCollection(bags(True, device), processor)


def by_torchrec(model, format):
    """A copy in which TorchRec has quantized each collection."""
    counterparts = {
        torchrec.EmbeddingBagCollection: quantized.EmbeddingBagCollection,
        torchrec.EmbeddingCollection: quantized.EmbeddingCollection,
        FeatureProcessedEmbeddingBagCollection: quantized.FeatureProcessedEmbeddingBagCollection,
    }
    observer = torch.ao.quantization.PlaceholderObserver.with_args

    def swap(module):
        if type(module) in counterparts:
            module.qconfig = torch.ao.quantization.QConfig(
                observer(dtype=torch.float), observer(dtype=DTYPES[format])
            )
            return counterparts[type(module)].from_float(module)
        for name, child in module.named_children():
            setattr(module, name, swap(child))
        return module

    return swap(copy.deepcopy(model))


def jagged(keys=KEYS, is_weighted=False, samples=6):
    ids, offsets = random_bags(ROWS, samples * len(keys))
    weights = torch.randint(4, ids.shape).float() if is_weighted else None
    return torchrec.KeyedJaggedTensor(keys, ids, weights, offsets.diff())


def uneven(keys=KEYS, is_weighted=False, samples=5):
    """A batch with a size for each key, and the even one that it stands for."""
    sizes = [1 + at % 3 for at in range(len(keys))]
    ids, offsets = random_bags(ROWS, sum(sizes))
    weights = torch.randint(4, ids.shape).float()
    inverse = torch.stack([torch.randint(size, (samples,)) for size in sizes])
    chosen = (inverse + torch.tensor([0, *sizes[:-1]]).cumsum(0)[:, None]).flatten()
    places = torch.cat([torch.arange(offsets[bag], offsets[bag + 1]) for bag in chosen])
    short = torchrec.KeyedJaggedTensor(
        keys,
        ids,
        weights if is_weighted else None,
        offsets.diff(),
        stride_per_key_per_rank=[[size] for size in sizes],
        inverse_indices=(keys[::-1], inverse.flip(0)),
    )
    own_weights = weights[places] if is_weighted else None
    return short, torchrec.KeyedJaggedTensor(keys, ids[places], own_weights, offsets.diff()[chosen])


def assert_same_result(ours, theirs):
    assert type(ours) is type(theirs)
    if isinstance(theirs, dict):
        assert ours.keys() == theirs.keys()
        for key, expected in theirs.items():
            assert type(ours[key]) is torchrec.JaggedTensor
            assert torch.equal(ours[key].values().cpu(), expected.values())
            assert ours[key].lengths().tolist() == expected.lengths().tolist()
            ids, expected_ids = ours[key].weights_or_none(), expected.weights_or_none()
            assert ids is expected_ids or ids.tolist() == expected_ids.tolist()
    else:
        assert (ours.keys(), ours.length_per_key()) == (theirs.keys(), theirs.length_per_key())
        assert torch.equal(ours.values().cpu(), theirs.values())
