"""embq's tables as PyTorch modules.

Threads may call a quantized module at once. Converting, loading, training and sharded modules take
one thread at a time. `quantize`, `shard`, `prepare_qat` and `convert` change the model that they
are given.
"""

from embq.torch import _patches
from embq.torch._collection.bags import QuantizedEmbeddingBagCollection
from embq.torch._collection.configs import TableConfig
from embq.torch._collection.outputs import KeyedOutput
from embq.torch._collection.overlap import StartedLookup
from embq.torch._collection.sequences import QuantizedEmbeddingCollection
from embq.torch._collection.sharded import ShardedEmbeddingBagCollection, ShardedEmbeddingCollection
from embq.torch._fake_quantize import FakeQuantize
from embq.torch._group import communicator
from embq.torch._hot import offload, refresh
from embq.torch._keys.fbgemm import from_fbgemm
from embq.torch._loading import follow, load
from embq.torch._model import check, save, tables
from embq.torch._modules import QuantizedEmbedding, QuantizedEmbeddingBag
from embq.torch._ops.native import library_path
from embq.torch._prepare import convert, prepare_qat
from embq.torch._publishing import publish
from embq.torch._quantize import quantize
from embq.torch._sharding import shard
from embq.torch._state import load_state_dict
from embq.torch._trainable.collection import TrainableEmbeddingBagCollection
from embq.torch._training import QATEmbedding, QATEmbeddingBag
from embq.torch._weight import QuantizedWeight

__all__ = [
    "FakeQuantize",
    "KeyedOutput",
    "QATEmbedding",
    "QATEmbeddingBag",
    "QuantizedEmbedding",
    "QuantizedEmbeddingBag",
    "QuantizedEmbeddingBagCollection",
    "QuantizedEmbeddingCollection",
    "QuantizedWeight",
    "ShardedEmbeddingBagCollection",
    "ShardedEmbeddingCollection",
    "StartedLookup",
    "TableConfig",
    "TrainableEmbeddingBagCollection",
    "check",
    "communicator",
    "convert",
    "follow",
    "from_fbgemm",
    "library_path",
    "load",
    "load_state_dict",
    "offload",
    "prepare_qat",
    "publish",
    "quantize",
    "refresh",
    "save",
    "shard",
    "tables",
]

# Pickles give the public names, which later releases keep.
for _name in __all__:
    if isinstance(globals()[_name], type):
        globals()[_name].__module__ = __name__

_patches.install()
