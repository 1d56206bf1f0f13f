"""One trained table: this rank's shards of it, and how they appear in a state_dict."""

from collections.abc import Iterable, Iterator, Mapping
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

import embq
from embq._borrowing import Family
from embq._formats import PACKED, format_number
from embq._library import c
from embq._live import mapping as mappings
from embq.torch import _write_back
from embq.torch._keys import state as key_state
from embq.torch._state import FORMAT, ROWS, read_format

SUMS, REMAINDER, PROGRESS = "sum_of_squares", "remainder", "step_and_seed"
_STATE = (ROWS, FORMAT, SUMS, REMAINDER, PROGRESS, *key_state.NAMES)
ZERO_REMAINDER = 128
_PIECE_ELEMENTS = 1 << 22


class TrainedTable(nn.Module):
    """It has no parameter or buffer, so DistributedDataParallel leaves it alone."""

    optimizer: embq.Optimizer

    def __init__(self, table: embq.Table, communicator: embq.Communicator | None) -> None:
        super().__init__()
        self._table, self.communicator = table, communicator

    def __getattr__(self, name: str) -> Any:
        """PyTorch's `get_state_dict` takes each step of a state's keys for an attribute."""
        if name in _STATE:
            return None
        if name == "weight" and self._table.mapping and not self.communicator:
            return SimpleNamespace(**dict.fromkeys(key_state.NAMES))
        if name == "shards" and self.communicator:
            places = (prefix.split(".")[1] for prefix in self._shards_by_prefix())
            return SimpleNamespace(**dict.fromkeys(places, self))
        return super().__getattr__(name)

    def table(self) -> embq.Table:
        """The whole table, with the shards of other ranks on meta."""
        _write_back.apply_changes()
        return self._table

    def extra_repr(self) -> str:
        return f"{self._table.rows}, {self._table.dim}, format={self._table.format}"

    def own_shards(self) -> list[embq.Shard]:
        return [one for one in self._table.shards if one.table.device != "meta" and one.table.rows]

    def pieces(self, first_row: int, rows: int) -> Iterator[tuple[int, int]]:
        """Runs of those rows, as their first and their number, which never cross a fixed border."""
        step, end = max(_PIECE_ELEMENTS // self._table.dim, 1), first_row + rows
        for border in range(first_row // step * step, end, step):
            first = max(border, first_row)
            yield first, min(border + step, end) - first

    def own_pieces(self) -> Iterator[tuple[int, int]]:
        for band in dict.fromkeys((one.first_row, one.table.rows) for one in self.own_shards()):
            yield from self.pieces(*band)

    @property
    def keeps_sums(self) -> bool:
        return self.optimizer.kind != "sgd"

    def read(self, start: tuple[int, int], **arrays: Any) -> None:
        self.optimizer._copy_rows(c.optimizer_read, self._table, start, **arrays)

    def write(self, start: tuple[int, int], **arrays: Any) -> None:
        self.optimizer._copy_rows(c.optimizer_write, self._table, start, **arrays)

    def _remainder_rows(self, first_row: int, rows: int) -> int:
        kept: int = self.optimizer._table_info(self._table).remainder_rows
        return max(min(kept - first_row, rows), 0)

    def clear_state(self, pieces: Iterable[tuple[int, int]] | None = None) -> None:
        """By default, that of all its rows."""
        for first, rows in self.own_pieces() if pieces is None else pieces:
            shape = (self._remainder_rows(first, rows), self._table.dim)
            sums = np.zeros(rows, np.float32) if self.keeps_sums else None
            self.write((first, 0), sums=sums, remainder=np.full(shape, ZERO_REMAINDER, np.uint8))

    def add_keys(self, new: Any, low: float, high: float) -> None:
        """Every rank gives the same keys, in order, and so draws the same rows."""
        if not len(new):
            return
        table = self.table()
        seeds = [self.optimizer._table_info(table).seed, self.optimizer.steps, int(new[0]) % 2**64]
        values = np.random.default_rng(seeds).uniform(low, high, (len(new), table.dim))
        table.upsert(new, values.astype(np.float32))
        rows = np.sort(np.asarray(table.find(new)))
        runs = np.split(rows, np.flatnonzero(np.diff(rows) > 1) + 1)
        self.clear_state(piece for run in runs for piece in self.pieces(int(run[0]), len(run)))

    def _shards_by_prefix(self) -> dict[str, embq.Shard]:
        """As a quantized collection names them, so that one can load the rows."""
        if not self.communicator:
            return {"": self._table.shards[0]}
        return {
            f"shards.row_{one.first_row}_column_{one.first_column}.": one
            for one in self.own_shards()
        }

    def _outline(self) -> dict[str, tuple[tuple[int, ...], torch.dtype]]:
        """The shape and dtype of all of its state but a mapping."""
        outline: dict[str, tuple[tuple[int, ...], torch.dtype]] = {}
        for prefix, (shard, first_row, _) in self._shards_by_prefix().items():
            rows, dim = shard.shape
            outline[prefix + ROWS] = ((rows, embq.row_bytes(shard.format, dim)), torch.uint8)
            outline[prefix + FORMAT] = ((format_number(shard.format) + 1, dim), torch.uint8)
            if self.keeps_sums:
                outline[prefix + SUMS] = ((rows,), torch.float32)
            if kept := self._remainder_rows(first_row, rows):
                outline[prefix + REMAINDER] = ((kept, dim), torch.uint8)
        return outline | {PROGRESS: ((2,), torch.int64)}

    def _save_to_state_dict(
        self, destination: dict[str, Any], prefix: str, keep_vars: bool
    ) -> None:
        table, steps = self.table(), self.optimizer.steps
        with torch.inference_mode(False):
            state = {
                key: torch.zeros(shape, dtype=dtype, device="cpu")
                for key, (shape, dtype) in self._outline().items()
            }
            seed = self.optimizer._table_info(table).seed
            state[PROGRESS].numpy().view(np.uint64)[:] = np.array([steps, seed], np.uint64)
        for name, (shard, *start) in self._shards_by_prefix().items():
            shard._export(PACKED, 1, state[name + ROWS].numpy(), Family.NUMPY)
            own = {"sums": state.get(name + SUMS), "remainder": state.get(name + REMAINDER)}
            if any(one is not None for one in own.values()):
                self.read((start[0], start[1]), **own)
        state = _write_back.hand_out(state, self._take_state)
        if mapping := mappings.read_from(table._handle):
            keyed = key_state.to_state(mapping, self._take_mapping)
            state |= {self._mapping_prefix + name: one for name, one in keyed.items()}
        destination.update({prefix + key: one for key, one in state.items()})

    @property
    def _mapping_prefix(self) -> str:
        return "" if self.communicator else "weight."

    def _take_mapping(self, state: Mapping[str, Tensor]) -> None:
        mappings.give(self._table._handle, key_state.from_state(state))

    def _take_state(self, state: Mapping[str, Tensor]) -> None:
        """Where `state` has rows and lacks their optimizer's state, that starts afresh."""
        shards = self._shards_by_prefix()
        rows = {
            name: embq.Table.from_packed(state[name + ROWS], one.table.format, one.table.dim, "cpu")
            for name, one in shards.items()
        }
        if self._outline().keys() - state.keys():
            self.clear_state()
        for name, (shard, *start) in shards.items():
            own = {"sums": state.get(name + SUMS), "remainder": state.get(name + REMAINDER)}
            if given := {key: one.cpu() for key, one in own.items() if one is not None}:
                self.write((start[0], start[1]), **given)
            shard.copy_from(rows[name]._given(mappings.read_from(shard._handle)))
        if PROGRESS in state:
            self.optimizer.steps, seed = state[PROGRESS].tolist()
            c.optimizer_set_seed(self.optimizer._handle, self._table._handle, seed % 2**64)

    def _take_floats(self, weight: Any) -> None:
        if type(weight) not in (Tensor, nn.Parameter) or weight.is_meta:
            raise embq.DtypeError(
                "it is sharded or on meta; save it with torch.distributed.checkpoint, and load that"
            )
        if not weight.is_floating_point() or weight.shape != self._table.shape:
            raise embq.ArgumentError(
                f"it is {weight.dtype} {list(weight.shape)}, and must be floats of shape "
                f"{list(self._table.shape)}"
            )
        self.clear_state()
        for first, rows in self.own_pieces():
            self.write((first, 0), values=weight.detach()[first : first + rows].cpu().float())

    def _check_state(self, state: Mapping[str, Any]) -> None:
        given = {key: kind for key, kind in self._outline().items() if key in state}
        for key in filter(lambda key: key.endswith(FORMAT), given):
            if (stored := read_format(state[key])[0]) != self._table.format:
                raise embq.ArgumentError(
                    f"the state is {stored}, but the table is {self._table.format}"
                )
        for key, (shape, dtype) in given.items():
            if state[key].shape != shape or (
                state[key].dtype != dtype and not key.endswith(FORMAT)
            ):
                raise embq.ArgumentError(
                    f"{key} is {state[key].dtype} {list(state[key].shape)}, and must be {dtype} "
                    f"{list(shape)}"
                )

    def _load_from_state_dict(
        self,
        state_dict: dict[str, Any],
        prefix: str,
        local_metadata: dict[str, Any],
        strict: bool,
        missing_keys: list[str],
        unexpected_keys: list[str],
        error_msgs: list[str],
    ) -> None:
        """TorchRec's float `weight` may take the place of all the rest."""
        state = {
            key.removeprefix(prefix): one
            for key, one in state_dict.items()
            if key.startswith(prefix)
        }
        kind = self.table().mapping
        keyed = [self._mapping_prefix + name for name in (key_state.names_of(kind) if kind else ())]
        wanted = ["weight"] if "weight" in state else [*self._outline(), *keyed]
        missing = [key for key in wanted if key not in state]
        missing_keys += [prefix + key for key in missing]
        unexpected_keys += [prefix + key for key in state if key not in wanted]
        try:
            if "weight" in state:
                self._take_floats(state["weight"])
            elif not any(key.endswith((ROWS, FORMAT)) for key in missing):
                self._check_state(state)
                mapping = key_state.from_state(state, self._mapping_prefix) if kind else None
                self._take_state({key: state[key] for key in wanted if key in state})
                if mapping:
                    mappings.give(self._table._handle, mapping)
        except embq.Error as error:
            error_msgs.append(f"table '{prefix}weight': {error}")
