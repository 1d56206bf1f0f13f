"""Modules that train against the numbers that will be served.

A step quantizes the distinct rows of its batch into a small table, and runs the deployed lookup on
that. PyTorch's own pooling of the same rows, decoded, serves only to find the gradient.
"""

import weakref
from typing import Any, NamedTuple

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.nn import functional

import embq
from embq.torch import _ops, _state
from embq.torch._fake_quantize import FakeQuantize, straight_through
from embq.torch._ops import tables
from embq.torch._ops.in_python import even_offsets, flatten_bags
from embq.torch._tensor_like import eager
from embq.torch._weight import QuantizedWeight, check_bags, map_nested


class Peers(NamedTuple):
    """The ranks whose observers stay equal."""

    group: dist.ProcessGroup | None = None
    is_synced: bool = True

    def __deepcopy__(self, memo: dict[int, Any]) -> "Peers":
        return self

    def union(self, ids: Tensor, origin: int) -> Tensor:
        """Collective. The distinct ids of all ranks, in order."""
        if not (self.is_synced and dist.is_available() and dist.is_initialized()):
            return ids
        ranks = dist.get_world_size(self.group)
        header = torch.tensor([len(ids), origin], device=ids.device)
        headers = [torch.empty_like(header) for _ in range(ranks)]
        dist.all_gather(headers, header, self.group)
        counts, origins = torch.stack(headers).T.tolist()
        if len(set(origins)) > 1:
            raise embq.ArgumentError(
                "the ranks' observers differ; load the same state on every rank"
            )
        padded = torch.cat([ids, ids.new_zeros(max(counts) + 1 - len(ids))])
        gathered = [torch.empty_like(padded) for _ in range(ranks)]
        dist.all_gather(gathered, padded, self.group)
        union: Tensor = torch.cat(
            [one[:n] for one, n in zip(gathered, counts, strict=True)]
        ).unique()
        return union


# A GPU's lookup is costly to prepare, so a module keeps the table that it was prepared for.
_small_tables: "weakref.WeakKeyDictionary[nn.Module, QuantizedWeight]" = weakref.WeakKeyDictionary()


class _Touched(NamedTuple):
    slots: Tensor  # for each id, its place among the distinct rows
    values: Tensor  # those rows as the gradient sees them
    packed: Tensor | None  # None while fake quantization is off


class TrainingModule(nn.Module):
    weight: Tensor
    weight_fake_quant: FakeQuantize
    padding_idx: int | None
    sparse: bool
    peers: Peers

    def observer(self) -> embq.Observer:
        """It follows the weight's rows, so that those of a table that has grown are unobserved."""
        observer = self.weight_fake_quant.observer
        observer.resize(len(self.weight))
        return observer

    def _touch(self, ids: Tensor) -> _Touched:
        weight, observer = self.weight, self.observer()
        if hasattr(weight, "placements"):
            raise embq.ArgumentError(
                "a DTensor can be published, but a step needs the whole weight"
            )
        if ids.is_floating_point() or ids.is_complex() or ids.dtype == torch.bool:
            raise embq.DtypeError(f"input has dtype {ids.dtype}, and must be an integer type")
        ids = ids if ids.dtype == torch.int32 else ids.long()
        if ids.device != weight.device:
            raise embq.ArgumentError(
                f"input is on {ids.device}, but the table is on {weight.device}"
            )
        own, slots = ids.long().unique(return_inverse=True)
        observes = self.training and self.weight_fake_quant.training and not observer.is_frozen
        seen = self.peers.union(own, self.weight_fake_quant.origin) if observes else own
        for id in seen[[0, -1]].tolist() if len(seen) else ():
            if not 0 <= id < len(weight):
                raise embq.BatchError(f"id {id} is outside the table's {len(weight)} rows")
        rows = functional.embedding(own, weight, self.padding_idx, sparse=self.sparse)
        if observes:
            values = rows if seen is own else weight.detach().index_select(0, seen)
            observer.observe(values, ids=seen)
        if observer.is_off:
            return _Touched(slots, rows, None)
        faked = observer._fake(rows, own, wants_values=torch.is_grad_enabled())
        if faked.output is not None:
            rows = straight_through(rows, faked.output, faked.mask)
        return _Touched(slots, rows, faked.rows)

    def _serve(
        self, packed: Tensor, pooling: str, slots: Tensor, offsets: Tensor, weights: Tensor | None
    ) -> Tensor:
        format, dim = self.weight_fake_quant.format, self.weight.shape[1]
        small = _small_tables.pop(self, None)  # taken, so that no other thread writes to it
        if (
            small is None
            or small.rows < len(packed)
            or (small.device, small.dim) != (packed.device, dim)
        ):
            small = QuantizedWeight(len(packed) * 5 // 4, dim, format, packed.device)
        embq.Table.from_packed(packed, format, dim, memory=small.memory)
        weights = None if weights is None else weights.detach()
        feature = small.feature(pooling, padding_id=-1)
        served = _ops.lookup([small.memory], feature, slots, offsets, weights, self.weight.dtype)
        if packed.is_cuda:
            tables.check({small.memory.data_ptr(): ""})
        _small_tables[self] = small
        return served

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *rest: Any) -> None:
        saved, leave = state_dict.get(prefix + "weight"), _state.current_leave()
        if isinstance(saved, Tensor) and saved.dim() == 2 and saved.shape != self.weight.shape:
            own = self.weight.detach()
            if leave.resize:
                self.weight.data, self.weight.grad = own.new_empty(saved.shape), None
                self.num_embeddings, self.embedding_dim = saved.shape
            elif (
                saved.shape[1] == own.shape[1]
                and (leave.truncate, leave.grow)[len(own) > len(saved)]
            ):
                kept = saved[: len(own)].to(own.device, own.dtype)
                state_dict[prefix + "weight"] = torch.cat([kept, own[len(kept) :]])
        super()._load_from_state_dict(state_dict, prefix, *rest)

    def _save_to_state_dict(self, destination: Any, prefix: str, keep_vars: bool) -> None:
        self.observer()
        super()._save_to_state_dict(destination, prefix, keep_vars)


class QATEmbedding(TrainingModule, nn.Embedding):
    """`prepare_qat` makes it."""

    @eager
    def forward(self, input: Tensor) -> Tensor:
        if input.is_nested:
            return map_nested(self.forward, input)
        touched = self._touch(input.reshape(-1))
        result = functional.embedding(
            touched.slots, touched.values, scale_grad_by_freq=self.scale_grad_by_freq
        )
        if touched.packed is not None:
            offsets = even_offsets(input, 1, input.numel())
            served = self._serve(touched.packed, "none", touched.slots, offsets, None)
            result = straight_through(result, served)
        return result.view(*input.shape, self.weight.shape[1])


class QATEmbeddingBag(TrainingModule, nn.EmbeddingBag):
    """`prepare_qat` makes it."""

    def _pool(
        self, touched: _Touched, is_padding: Tensor, offsets: Tensor, weights: Tensor | None
    ) -> Tensor:
        slots, values = touched.slots, touched.values
        if self.mode == "max":  # with a row for each id, its backward pass needs no atomic adds
            values = functional.embedding(slots, values)
            slots = torch.arange(len(slots), device=slots.device)
        if self.padding_idx is not None or not len(values):
            slots = slots.masked_fill(is_padding, len(values))
            values = torch.cat([values, values.new_zeros(1, values.shape[1])])
        return functional.embedding_bag(
            slots,
            values,
            offsets.long(),
            scale_grad_by_freq=self.scale_grad_by_freq,
            mode=self.mode,
            per_sample_weights=None if weights is None else weights.to(values.dtype),
            include_last_offset=True,
            padding_idx=None if self.padding_idx is None else -1,
        )

    @eager
    def forward(
        self, input: Tensor, offsets: Tensor | None = None, per_sample_weights: Tensor | None = None
    ) -> Tensor:
        ids, ends, weights = flatten_bags(
            *check_bags(input, offsets, per_sample_weights, self.include_last_offset, self.mode)
        )
        first, last = ends[[0, -1]].tolist() if len(ends) else (0, -1)
        if not 0 <= first <= last <= len(ids) or bool((ends.diff() < 0).any()):
            raise embq.BatchError(f"the offsets must not decrease or leave the {len(ids)} ids")
        ids, ends = ids[first:last], ends - first
        weights = None if weights is None else weights[first:last]
        touched = self._touch(ids)
        is_padding = ids == (-1 if self.padding_idx is None else self.padding_idx)
        if touched.packed is None:
            return self._pool(touched, is_padding, ends, weights)
        slots = touched.slots.masked_fill(is_padding, -1)
        served = self._serve(touched.packed, self.mode, slots, ends, weights)
        if not torch.is_grad_enabled():
            return served
        return straight_through(self._pool(touched, is_padding, ends, weights), served)
