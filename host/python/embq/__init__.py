"""Rowwise quantized embedding tables and pooled lookups, on CUDA GPUs and on CPUs.

Arrays are numpy arrays, torch tensors or DLPack producers. This package does not import torch;
`embq.torch` does.

A call borrows its arrays, and has finished when it returns, except that a GPU only queues lookups,
steps, `unpack`, `Interaction` and `fake_quantize_backward`. Threads may share any object but an
`Optimizer`, a `Communicator` and the lookups over it.
"""

from embq._checkpoint import load, load_into, load_observer, place, save
from embq._communicator import Communicator, Message
from embq._devices import cuda_device_count, get_num_threads, set_num_threads, use_stream
from embq._errors import (
    ArgumentError,
    BatchError,
    CancelledError,
    DeviceError,
    DtypeError,
    Error,
    FileError,
    MissingPackageError,
    OutOfMemoryError,
    PeerError,
    RankError,
    RowError,
    StorageError,
)
from embq._formats import Format, formats, row_bytes
from embq._interaction import Interaction
from embq._library import c as _c
from embq._live.follower import Follower, follow
from embq._live.hot import HotRows, TraceResult, replay_trace
from embq._lookup import Lookup
from embq._lookup.faults import Faults
from embq._lookup.optimizer import Optimizer
from embq._making import prepack, quantize, quantize_together
from embq._observer import Faked, Observer, fake_quantize_backward
from embq._plan import Plan
from embq._result import Array
from embq._rows import pack, unpack
from embq._sources.source import Source, SourceTensor
from embq._streaming.converting import convert
from embq._streaming.evaluating import Score, TableReport, evaluate
from embq._streaming.rewriting import reshard, resize, verify
from embq._table import Shard, Table

__version__: str = _c.version().decode()

__all__ = [
    "ArgumentError",
    "Array",
    "BatchError",
    "CancelledError",
    "Communicator",
    "DeviceError",
    "DtypeError",
    "Error",
    "Faked",
    "Faults",
    "FileError",
    "Follower",
    "Format",
    "HotRows",
    "Interaction",
    "Lookup",
    "Message",
    "MissingPackageError",
    "Observer",
    "Optimizer",
    "OutOfMemoryError",
    "PeerError",
    "Plan",
    "RankError",
    "RowError",
    "Score",
    "Shard",
    "Source",
    "SourceTensor",
    "StorageError",
    "Table",
    "TableReport",
    "TraceResult",
    "convert",
    "cuda_device_count",
    "evaluate",
    "fake_quantize_backward",
    "follow",
    "formats",
    "get_num_threads",
    "load",
    "load_into",
    "load_observer",
    "pack",
    "place",
    "prepack",
    "quantize",
    "quantize_together",
    "replay_trace",
    "reshard",
    "resize",
    "row_bytes",
    "save",
    "set_num_threads",
    "unpack",
    "use_stream",
    "verify",
]

# Tracebacks and pickles give the public names.
for _name in __all__:
    globals()[_name].__module__ = __name__
