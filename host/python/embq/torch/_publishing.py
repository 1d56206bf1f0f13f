"""Writing a running job's tables as one checkpoint."""

import os
import warnings
from collections.abc import Mapping
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch.distributed as dist
from torch import Tensor, nn

import embq
from embq.torch import _group, _swapping
from embq.torch._quantize import FLOAT_MODULES
from embq.torch._swapping import Formats, identity_of
from embq.torch._training import TrainingModule

_TIMEOUT = 1800.0  # it must cover the slowest rank's writing
_LEAST_ELEMENTS_TO_SPLIT = 1 << 20


class Part(NamedTuple):
    values: Tensor
    first_row: int = 0
    first_column: int = 0


def own_part(tensor: Any) -> Part:
    """What this rank has of a tensor, which may be a DTensor."""
    if tensor.dim() != 2:
        raise embq.ArgumentError(f"it has shape {list(tensor.shape)}, and must be 2-D")
    if not hasattr(tensor, "placements"):
        return Part(tensor.detach())
    mesh = tensor.device_mesh
    if (coordinate := mesh.get_coordinate()) is None:
        return Part(tensor.to_local().detach().new_empty(0, 0))
    starts, sizes = [0, 0], list(tensor.shape)
    for axis, placement in enumerate(tensor.placements):
        if type(placement).__name__ == "Shard":
            cut = placement.dim % 2
            step = -(-sizes[cut] // mesh.size(axis))
            skipped = min(coordinate[axis] * step, sizes[cut])
            starts[cut], sizes[cut] = starts[cut] + skipped, min(step, sizes[cut] - skipped)
        elif not placement.is_replicate():
            raise embq.ArgumentError(f"it is placed as {placement!r}, not by Shard or Replicate")
    values = tensor.to_local().detach()
    if values.numel() != sizes[0] * sizes[1]:
        raise embq.ArgumentError(f"its shard is {list(values.shape)}, where torch cuts {sizes}")
    return Part(values.view(sizes) if not values.numel() else values, *starts)


def _share_of_replica(values: Tensor, number: int, communicator: embq.Communicator) -> Part:
    rank, ranks = communicator.rank, communicator.ranks
    if values.numel() < _LEAST_ELEMENTS_TO_SPLIT:
        return Part(values if number % ranks == rank else values[:0])
    first, end = (len(values) * at // ranks for at in (rank, rank + 1))
    return Part(values[first:end], first)


class Source(NamedTuple):
    names: list[str]
    weight: Tensor
    format: str
    observer: embq.Observer | None = None


def quantize_together(
    sources: list[Source], communicator: embq.Communicator
) -> dict[str, embq.Table]:
    """Collective. A tensor that is no DTensor is the same on all ranks, which share the work."""
    communicator._require_same([source.names for source in sources], "tables")
    tables: dict[str, embq.Table] = {}
    for number, (names, weight, format, observer) in enumerate(sources):
        with communicator.together():
            try:
                part = own_part(weight)
            except embq.ArgumentError as error:
                raise embq.ArgumentError(f"table '{names[0]}': {error}") from None
            if not hasattr(weight, "placements"):
                part = _share_of_replica(part.values, number, communicator)
        table = embq.quantize_together(
            part.values,
            (weight.shape[0], weight.shape[1]),
            communicator,
            format,
            first_row=part.first_row,
            first_column=part.first_column,
            name=names[0],
            observer=observer,
        )
        tables |= dict.fromkeys(names, table)
    return tables


def unwrap(model: nn.Module) -> nn.Module:
    """Names are those of the model inside DistributedDataParallel or torch.compile."""
    while isinstance(model, nn.parallel.DistributedDataParallel) or hasattr(model, "_orig_mod"):
        model = model.get_submodule("_orig_mod" if hasattr(model, "_orig_mod") else "module")
    return model


def _sources_of(model: nn.Module | Mapping[str, Tensor], formats: Formats | None) -> list[Source]:
    found: dict[Any, tuple[Tensor, list[str], list[Any]]] = {}
    if isinstance(model, nn.Module):
        names = _swapping.names_of(unwrap(model), lambda module: isinstance(module, FLOAT_MODULES))
        weights: dict[nn.Module, Tensor] = {
            module: module.get_parameter("weight") for module in names
        }
        suffix = ".weight"
    else:
        names = {nn.Identity(): [name] for name in model}
        weights, suffix = dict(zip(names, model.values(), strict=True)), ""
    chosen = {} if formats is None else _swapping.choose_formats(formats, names)
    for module, weight in weights.items():
        if isinstance(module, TrainingModule):
            how = (module.weight_fake_quant.format, module.observer())
        elif module in chosen:
            if getattr(module, "max_norm", None) is not None:
                _swapping.refuse_losses(names[module][0], module, iter(["max_norm"]))
            how = (chosen[module], None)  # type: ignore[assignment]
        else:
            continue
        _, aliases, ways = found.setdefault(identity_of(weight), (weight, [], []))
        aliases += [(name + suffix).lstrip(".") if suffix else name for name in names[module]]
        ways.append(how)
        _swapping.refuse_two_formats(aliases[0], ways[0][0], aliases[-1], how[0])
    if not found:
        raise embq.ArgumentError("there is nothing to publish; give a format, or use prepare_qat")
    return [Source(aliases, weight, *ways[0]) for weight, aliases, ways in found.values()]


@dataclass
class Channel:
    """A gloo group of its own, so that a save never comes between the job's collectives."""

    communicator: embq.Communicator
    latest: Future[None] | None = None


_channels: dict[dist.ProcessGroup | None, Channel] = {}
_writer = ThreadPoolExecutor(thread_name_prefix="embq-publish")


def idle_channel(group: dist.ProcessGroup | None) -> Channel:
    """Collective. It waits for the last save."""
    if group is None and dist.is_available() and dist.is_initialized():
        group = dist.group.WORLD
    if group not in _channels and group is None:
        _channels[group] = Channel(embq.Communicator.threads(1)[0])
    elif group is not None and group not in _channels:
        ranks, is_part = dist.get_process_group_ranks(group), group is not dist.group.WORLD
        own = dist.new_group(ranks, backend="gloo", use_local_synchronization=is_part)
        _channels[group] = Channel(_group.communicator(own, "cpu", _TIMEOUT))
    channel = _channels[group]
    wait([channel.latest] if channel.latest else [])
    return channel


def _warn_of_failure(done: Future[None]) -> None:
    if failure := done.exception():
        warnings.warn(f"publishing failed: {failure}", RuntimeWarning, stacklevel=1)


def publish(
    model: nn.Module | Mapping[str, Tensor],
    path: str | os.PathLike[str],
    format: Formats | None = None,
    *,
    group: dist.ProcessGroup | None = None,
) -> Future[None]:
    """Collective. Each rank quantizes its own rows, and all then write one checkpoint.

    It returns once the rows are quantized; `.result()` waits for the files. The modules of
    `prepare_qat` have their own format and ranges. Other tables, or tensors, need `format`.
    """
    channel = idle_channel(group)
    communicator = channel.communicator
    with communicator.together():
        sources, folder = _sources_of(model, format), os.path.abspath(path)
    tables = quantize_together(sources, communicator)
    channel.latest = _writer.submit(embq.save, folder, tables, communicator=communicator)
    channel.latest.add_done_callback(_warn_of_failure)
    return channel.latest
