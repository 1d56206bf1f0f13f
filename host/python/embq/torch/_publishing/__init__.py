"""Writing a running job's tables as one checkpoint."""

import os
import warnings
from collections.abc import Mapping
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import dataclass
from typing import Any

import torch.distributed as dist
from torch import Tensor, nn

import embq
from embq._communicator import collective
from embq._interrupts import QUIET_SECONDS, logger
from embq._live.mapping import Unknown
from embq._making import quantize_shards
from embq.torch import _group
from embq.torch._keys import managed_state
from embq.torch._publishing.parts import Part, describe, is_sharded, own_parts
from embq.torch._publishing.sources import (
    Source,
    given_mappings,
    is_trained,
    sources_of,
)
from embq.torch._swapping import Formats
from embq.torch._trainable.snapshots import snapshot

_TIMEOUT = 1800.0  # it must cover the slowest rank's writing
_LEAST_ELEMENTS_TO_SPLIT = 1 << 20
_ADVICE = (
    "publish a sharded model itself or its state_dict, not its parameters, and let replicas "
    "agree first"
)


def _share_of_replica(values: Tensor, number: int, communicator: embq.Communicator) -> Part:
    rank, ranks = communicator.rank, communicator.ranks
    if values.numel() < _LEAST_ELEMENTS_TO_SPLIT:
        return Part(values if number % ranks == rank else values[:0])
    first, end = (len(values) * at // ranks for at in (rank, rank + 1))
    return Part(values[first:end], first)


def _compare_ranks(sources: list[Source], communicator: embq.Communicator) -> list[list[Part]]:
    """Collective. Gives each source's parts, unless what should be the same on all ranks is not."""
    communicator._require_same([source.names for source in sources], "tables")
    shapes = communicator._gather_everywhere([list(source.weight.shape) for source in sources])
    for rank, theirs in enumerate(shapes):
        for source, shape, first in zip(sources, theirs, shapes[0], strict=True):
            if shape != first:
                raise embq.ArgumentError(
                    f"table '{source.names[0]}': the ranks' tensors differ, with shape {first} on "
                    f"rank 0 and {shape} on rank {rank}; {_ADVICE}"
                )
    parts = []
    with communicator.together():
        for source in sources:
            try:
                parts.append(own_parts(source.weight))
            except embq.ArgumentError as error:
                raise type(error)(f"table '{source.names[0]}': {error}") from None
        described = [[describe(part) for part in own] for own in parts]
    seen: dict[tuple[int, ...], tuple[int, str]] = {}
    for rank, theirs in enumerate(communicator._gather_everywhere(described)):
        for number, own in enumerate(theirs):
            for region, digest in own:
                first_rank, expected = seen.setdefault((number, *region), (rank, digest))
                if digest != expected:
                    raise embq.ArgumentError(
                        f"table '{sources[number].names[0]}': the ranks' tensors differ, with "
                        f"other values on rank {first_rank} than on rank {rank}; {_ADVICE}"
                    )
    return parts


@collective
def quantize_together(
    sources: list[Source], communicator: embq.Communicator
) -> dict[str, embq.Table]:
    """Collective. A tensor that is not sharded is the same on all ranks, which share the work."""
    tables: dict[str, embq.Table] = {}
    for number, parts in enumerate(_compare_ranks(sources, communicator)):
        names, weight, format, observer, id_map = sources[number]
        if not is_sharded(weight):
            parts = [_share_of_replica(parts[0].values, number, communicator)]
        shape = (weight.shape[0], weight.shape[1])
        table = quantize_shards(parts, shape, communicator, format, "minmax", names[0], observer)
        if id_map:
            mapping = managed_state.mapping_of(id_map, shape[0], communicator)
            with communicator.together():
                table._given(None if mapping.keys is None else mapping)
        tables |= dict.fromkeys(names, table)
    return tables


@dataclass
class Channel:
    """A gloo group of its own, so that a save never comes between the job's collectives."""

    communicator: embq.Communicator
    latest: Future[int] | None = None


_channels: dict[dist.ProcessGroup | None, Channel] = {}
_writer = ThreadPoolExecutor(thread_name_prefix="embq-publish")


def _start_afresh() -> None:
    """A forked child has neither the writer's threads nor its saves."""
    global _writer
    _writer = ThreadPoolExecutor(thread_name_prefix="embq-publish")
    _channels.pop(None, None)


os.register_at_fork(after_in_child=_start_afresh)


def idle_channel(group: dist.ProcessGroup | None) -> Channel:
    """Collective. It waits for the last save."""
    if group is None and dist.is_available() and dist.is_initialized():
        group = dist.group.WORLD
    if group not in _channels and group is None:
        _channels[group] = Channel(embq.Communicator.threads(1)[0])
    elif group is not None and group not in _channels:
        _channels[group] = Channel(_group.beside(group, "embq-publish", _TIMEOUT))
    channel = _channels[group]
    if channel.latest and wait([channel.latest], QUIET_SECONDS).not_done:
        logger.warning("waiting for the last publish to finish writing")
        wait([channel.latest])
    return channel


def _warn_of_failure(done: Future[int]) -> None:
    if failure := done.exception():
        warnings.warn(f"publishing failed: {failure}", RuntimeWarning, stacklevel=1)


def publish(
    model: nn.Module | Mapping[str, Tensor],
    path: str | os.PathLike[str],
    format: Formats | None = None,
    *,
    group: dist.ProcessGroup | None = None,
    delta: bool = False,
    keys: Mapping[str, Any] | None = None,
    remap: Mapping[str, Any] | None = None,
    unknown: Unknown = None,
    discard_stored_rows: bool = False,
) -> Future[int]:
    """Collective. Each rank quantizes its own rows, and all then write one checkpoint.

    It returns once the rows are quantized. `.result()` waits for the files, and gives the
    checkpoint's version. The modules of `prepare_qat` have their own format and ranges. The tables
    of a TrainableEmbeddingBagCollection are copied to the host as they are, without their
    optimizer's state, unless `format` names another. Other tables, or tensors, need `format`.
    `model` may be TorchRec's DistributedModelParallel, or its state_dict. A table behind managed
    collision gets that map as its keys. `delta` and `discard_stored_rows` are as in `embq.save`.

    `keys` and `remap` have a vector for some of the tables, by name, the same on all ranks.
    They and `unknown` are as in `embq.quantize`, but rows past the last key are free. `unknown`
    also takes the place of the rule of tables that bring their own keys.
    """
    channel = idle_channel(group)
    communicator = channel.communicator
    with communicator.together():
        sources, folder = sources_of(model, format, unknown), os.path.abspath(path)
        given = given_mappings(sources, keys, remap, unknown)
    tables = quantize_together([one for one in sources if not is_trained(one.weight)], communicator)
    trained = [one for one in sources if is_trained(one.weight)]
    communicator._require_same([(one.names, one.format) for one in trained], "trained tables")
    for names, holder, own, *_ in trained:
        tables |= dict.fromkeys(names, snapshot(holder, own, names[0], communicator, unknown))
    with communicator.together():
        for name, mapping in given.items():
            tables[name]._given(mapping)
        for source in sources:
            if unknown is not None and source.id_map and tables[source.names[0]].mapping:
                tables[source.names[0]].set_mapping(unknown=unknown)
    channel.latest = _writer.submit(
        embq.save,
        folder,
        tables,
        communicator=communicator,
        delta=delta,
        discard_stored_rows=discard_stored_rows,
    )
    channel.latest.add_done_callback(_warn_of_failure)
    return channel.latest
