"""TorchRec's EmbeddingBagCollection with a fused optimizer, over embq's own tables."""

import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn

import embq
from embq._borrowing import Family
from embq._communicator import together
from embq._devices import DeviceLike, parse_device
from embq._library import seed_of
from embq._live import mapping as mappings
from embq._live.mapping import Unknown
from embq._lookup.faults import sum_faults
from embq._lookup.optimizer import refuse_gradient_of
from embq.torch import _group, _write_back
from embq.torch._collection.batches import read_bags
from embq.torch._collection.configs import Flag, TableConfig, by_table, list_routes, read_configs
from embq.torch._collection.outputs import KeyedOutput, keyed_output
from embq.torch._collection.overlap import follow_started
from embq.torch._collection.stored import match_collections
from embq.torch._ops.in_python import serve_other_ranks
from embq.torch._tensor_like import eager
from embq.torch._trainable import files, new_keys, starting
from embq.torch._trainable.backward import Stepping, TrainedLookup
from embq.torch._trainable.schedule import fuse
from embq.torch._trainable.table import TrainedTable
from embq.torch._weight import probe

_PLANNING = ("batch", "memory_bytes", "wire", "gpus_per_host")


def _refuse_misuse(configs: list[Any], planning: Iterable[str], lacks_checkpoint: object) -> None:
    if unknown := [name for name in planning if name not in _PLANNING]:
        raise embq.DtypeError(f"TrainableEmbeddingBagCollection has no option '{unknown[0]}'")
    if odd := [type(one).__name__ for one in configs if not hasattr(one, "pooling")]:
        raise embq.DtypeError(f"it pools its tables, so it takes no {odd[0]}")
    if lacks_checkpoint:
        raise embq.ArgumentError("resume, grow and truncate need a checkpoint")


class TrainableEmbeddingBagCollection(nn.Module):
    """Pooled tables that are trained in the bytes that are served, in the backward pass.

    `tables` are TorchRec's configs or embq's. `format` takes the place of theirs. `optimizer`, `lr`
    and the other settings of `embq.Optimizer` are as there. `fused_optimizer` is for schedulers.
    The tables start at random by `seed`, which by default torch draws on rank 0. Or they start from
    `checkpoint`, with `resume`, `grow` and `truncate` as in `load`.

    In a job of several ranks it is sharded over `group`, and then creating it, calling it and its
    backward pass are collective. `plan`, `kind`, `ids_per_bag` and `planning` are as for
    ShardedEmbeddingBagCollection, and `id_capacity` is as in a plan. Each rank's gradient is
    divided by the number of ranks, as in TorchRec, unless its set_gradient_division or
    `gradient_division` says not.

    `keys`, `mapping` and `unknown` are as in `embq.quantize`, but rows past the last key are free.
    `keys` is a dict by table. So may `format`, `remainder_rows`, `mapping` and `unknown` be.
    """

    embedding_bags: nn.ModuleDict

    def __init__(
        self,
        tables: Iterable[Any],
        optimizer: str = "rowwise_adagrad",
        lr: float = 0.01,
        *,
        format: str | Mapping[str, str] | None = None,
        eps: float = 1e-8,
        seed: int | None = None,
        remainder_rows: int | Mapping[str, int] | None = None,
        is_weighted: bool = False,
        device: DeviceLike | None = None,
        checkpoint: Any = None,
        resume: bool | None = None,
        grow: bool = False,
        truncate: bool = False,
        keys: Mapping[str, Any] | None = None,
        mapping: str | Mapping[str, str] | None = None,
        unknown: Unknown | Mapping[str, Unknown] = None,
        group: dist.ProcessGroup | None = None,
        plan: embq.Plan | None = None,
        kind: str | Mapping[str, str] = "auto",
        ids_per_bag: float | Mapping[str, float] = 1,
        id_capacity: int | Mapping[str, int] | None = None,
        gradient_division: bool | None = None,
        gradient_wire: str = "fp32",
        timeout: float | None = None,
        tolerate_bad_ids: bool = False,
        tolerate_bad_gradients: bool = False,
        blocking: bool = False,
        **planning: Any,
    ) -> None:
        super().__init__()
        given, self.is_weighted = list(tables), Flag(is_weighted)
        self._device = torch.device(str(parse_device(device or "cpu")))
        if self._device.type == "meta":
            raise embq.ArgumentError("it cannot be on meta; each rank makes only its own shards")
        is_spread = dist.is_available() and dist.is_initialized() and dist.get_world_size(group) > 1
        self.communicator = (
            _group.communicator(group, self._device, timeout, blocking=blocking)
            if is_spread
            else None
        )
        if seed is None:
            seed = int(torch.randint(2**63 - 1, (), device="cpu"))
            seed = self.communicator._gather_everywhere(seed)[0] if self.communicator else seed
        if self.communicator:
            self.communicator._require_same(gradient_division, "gradient_division")
        with together(self.communicator):
            _refuse_misuse(given, planning, checkpoint is None and (resume or grow or truncate))
            configs = {config.name: config for config in read_configs(given)}
            for name, own in by_table(format, configs, "format").items():
                configs[name] = replace(configs[name], format=own)
            self._configs, seed = configs, seed_of(seed)
            self.routes = list_routes({name: one.feature_names for name, one in configs.items()})
            self.plan = self._make_plan(
                plan, planning, kind=kind, ids_per_bag=ids_per_bag, id_capacity=id_capacity
            )
            self._ranges = dict(zip(configs, map(starting.drawn_range, given), strict=True))
            made = self._place_tables()
            for number, (name, table) in enumerate(made.items()):
                table.fill_random(*self._ranges[name], seed=(seed + number) % 2**64)
            self._give_mappings(made, keys, mapping, unknown, checkpoint)
            self.embedding_bags = nn.ModuleDict(
                {name: TrainedTable(table, self.communicator) for name, table in made.items()}
            )
            remainders = by_table(remainder_rows, configs, "remainder_rows")
        features = [configs[route.table] for route in self.routes]
        self._dims = [config.embedding_dim for config in features]
        lookup = embq.Lookup(
            [made[config.name] for config in features],
            [config.pooling for config in features],
            [config.padding_idx for config in features],
            tolerate_bad_ids=tolerate_bad_ids,
            communicator=self.communicator,
            plan=self.plan,
            weighted=bool(self.is_weighted),
        )
        lookup._warns = False  # TorchRec leaves ids out of bags in silence
        self.optimizer = embq.Optimizer(
            lookup,
            optimizer,
            lr,
            eps,
            seed,
            remainder_rows=[remainders.get(one.name) for one in features]
            if isinstance(remainder_rows, Mapping)
            else remainder_rows,
            gradient_wire=gradient_wire,
            tolerate_bad_gradients=tolerate_bad_gradients,
        )
        self.fused_optimizer = fuse(self.optimizer)
        ranks = self.communicator.ranks if self.communicator else 1
        self._stepping = Stepping(
            lookup, self.optimizer, self.fused_optimizer, ranks, gradient_division
        )
        self._takes_steps = True
        with together(self.communicator):
            for number, (config, holder) in enumerate(
                zip(given, self._holders().values(), strict=True)
            ):
                holder.optimizer = self.optimizer
                if checkpoint is None and starting.has_own_start(config):
                    starting.run_own_start(holder, config.init_fn, seed + number)
        if checkpoint is not None:
            self.load(checkpoint, resume=resume, grow=grow, truncate=truncate)
            with together(self.communicator):
                self._give_rules(unknown)

    def _make_plan(
        self, plan: embq.Plan | None, planning: Mapping[str, Any], **of_tables: Any
    ) -> embq.Plan | None:
        """None on one rank, whose settings are checked all the same."""
        if plan and (
            planning or of_tables != {"kind": "auto", "ids_per_bag": 1, "id_capacity": None}
        ):
            raise embq.ArgumentError("a plan does not go with the settings for making one")
        ranks = self.communicator.ranks if self.communicator else 1
        if plan and (planned := plan.to_dict()["ranks"]) != ranks:
            raise embq.ArgumentError(f"the plan is for {planned} ranks, but there are {ranks}")
        specs: dict[str, dict[str, Any]] = {
            name: {
                "name": name,
                "rows": one.num_embeddings,
                "dim": one.embedding_dim,
                "format": one.format,
                "features": len(one.feature_names),
            }
            for name, one in self._configs.items()
        }
        for key, values in of_tables.items():
            for name, value in by_table(values, specs, key).items():
                specs[name][key] = value
        settings = {"weighted": bool(self.is_weighted), "device": self._device.type, **planning}
        made = plan or embq.Plan(list(specs.values()), ranks, training=True, **settings)
        return made if self.communicator else None

    def _place_tables(self) -> dict[str, embq.Table]:
        place = "meta" if self.plan else self._device
        tables = {
            name: embq.Table.empty(
                one.num_embeddings, one.embedding_dim, one.format, place, name=name
            )
            for name, one in self._configs.items()
        }
        if self.plan and self.communicator:
            tables = embq.place(tables, self.plan, self.communicator.rank, self._device)
        return {name: embq.Table(one._handle, Family.TORCH) for name, one in tables.items()}

    def _give_mappings(
        self, tables: dict[str, embq.Table], keys: Any, mapping: Any, unknown: Any, checkpoint: Any
    ) -> None:
        """A lookup fixes its tables' kinds of mapping, so a checkpoint's comes first."""
        if not isinstance(keys, Mapping | None):
            raise embq.DtypeError("keys is a dict, with a vector for each table's name")
        keys, modulos = by_table(keys, tables, "keys"), by_table(mapping, tables, "mapping")
        rules = by_table(
            unknown, tables if isinstance(unknown, Mapping) or not keys else keys, "unknown"
        )
        if files.is_checkpoint(checkpoint):  # it may bring the keys, and the rules then follow
            rules = {name: rule for name, rule in rules.items() if name in keys}
        for name, table in tables.items():
            table._given(
                mappings.from_options(keys.get(name), None, modulos.get(name), rules.get(name))
            )
        if files.is_checkpoint(checkpoint):
            stored = embq.load(checkpoint, "meta")
            wanted = {f"embedding_bags.{name}.weight": one for name, one in tables.items()}
            for name, saved in match_collections(list(wanted), stored).items():
                wanted[name]._given(files.stored_mapping(checkpoint, saved, stored[saved]))

    def _give_rules(self, unknown: Any) -> None:
        """They take the place of a checkpoint's."""
        tables = self.tables()
        keyed = {name: one for name, one in tables.items() if one.mapping in ("keys", "array")}
        named = tables if isinstance(unknown, Mapping) or not keyed else keyed
        for name, rule in by_table(unknown, named, "unknown").items():
            if rule is not None and (name in keyed or rule != "error"):
                tables[name].set_mapping(unknown=rule)

    def _holders(self, prefix: str = "") -> dict[str, TrainedTable]:
        holders: Any = self.embedding_bags
        return {f"{prefix}embedding_bags.{name}.weight": one for name, one in holders.items()}

    @property
    def device(self) -> torch.device:
        """Where this rank's shards lie."""
        return self._device

    def embedding_bag_configs(self) -> list[TableConfig]:
        """A config for each whole table."""
        return list(self._configs.values())

    def tables(self) -> dict[str, embq.Table]:
        """Each whole table by its name, not copied, with the shards of other ranks on meta."""
        return dict(
            zip(self._configs, (one.table() for one in self._holders().values()), strict=True)
        )

    @eager
    def forward(
        self,
        features: Any,
        values: Tensor | None = None,
        lengths: Tensor | None = None,
        weights: Tensor | None = None,
    ) -> KeyedOutput:
        """Takes a KeyedJaggedTensor, or its keys and the rest, and gives float32."""
        if self.communicator:
            follow_started(self.communicator._lane)
        try:
            _write_back.apply_changes()
            wanted = [route.key for route in self.routes]
            batch = read_bags(wanted, bool(self.is_weighted), features, values, lengths, weights)
            if torch.is_grad_enabled():
                refuse_gradient_of(batch.weights)
        except Exception:
            serve_other_ranks(self._stepping.lookup)
            raise
        anchor = torch.empty(0, device=self._device, requires_grad=self._takes_steps)
        output = TrainedLookup.apply(anchor, self._stepping, batch)  # type: ignore[no-untyped-call]
        names = [route.output for route in self.routes]
        return keyed_output(names, self._dims, output, batch.is_torchrecs)  # type: ignore[no-any-return]

    def requires_grad_(self, requires_grad: bool = True) -> "TrainableEmbeddingBagCollection":
        """With False it takes no steps. Call it on this module, which has no parameters."""
        self._takes_steps = requires_grad
        return self

    def add_keys(self, keys: Any) -> int:
        """Collective. Gives a row to each of the ranks' keys that is new, and counts those.

        `keys` is the coming KeyedJaggedTensor, or a dict with a vector for some tables' names. The
        rows start at random in their config's range, and their optimizer's state at zero.
        """
        holders: Any = self.embedding_bags
        keyed = [name for name, table in self.tables().items() if table.mapping == "keys"]
        with together(self.communicator):
            given = new_keys.by_table(keys, keyed, self.routes)
            new = [
                new_keys.lacking(
                    holders[name].table(), given.get(name, ()), self._configs[name].padding_idx
                )
                for name in keyed
            ]
        if self.communicator:
            new = new_keys.unite(new, self.communicator)
        if not any(map(len, new)):
            return 0
        with together(self.communicator):
            for name, own in zip(keyed, new, strict=True):
                holders[name].add_keys(own, *self._ranges[name])
        return sum(map(len, new))

    def check(self) -> embq.Faults:
        """As `embq.torch.check`, for its lookups and its steps. Each of the two counts a bad id."""
        try:
            forward = self._stepping.lookup.check()
        finally:
            backward = self.optimizer.check()
        return sum_faults([forward, backward])

    def save(self, path: str | os.PathLike[str]) -> None:
        """Collective. Writes the tables with their optimizer's state, for `load` on any ranks."""
        tables = {name: one.table() for name, one in self._holders().items()}
        embq.save(path, tables, optimizer=self.optimizer, communicator=self.communicator)

    def load(
        self,
        source: Any,
        *,
        resume: bool | None = None,
        grow: bool = False,
        truncate: bool = False,
        fill: str = "zero",
    ) -> None:
        """Collective. Resumes from what `save` wrote, or starts from any source of `embq.convert`.

        Floats such as TorchRec's checkpoints are quantized, and keep their remainders and any sums
        of rowwise Adagrad. With `resume=False` an embq checkpoint gives only its tables, and with
        True it must have the optimizer's state. The other keywords are as in `embq.load_into`.
        """
        files.load_trained(self._holders(), source, resume, grow=grow, truncate=truncate, fill=fill)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Any:
        device, _ = probe(fn, self._device, torch.float32)
        if device != self._device:
            raise embq.ArgumentError(
                f"trained tables cannot move; make the module with device='{device}'"
            )
        return self

    def __getstate__(self) -> Any:
        raise TypeError("trained tables cannot be pickled or copied; use their state_dict, or save")


def trainables_of(model: nn.Module) -> dict[str, TrainableEmbeddingBagCollection]:
    """By what comes before the names of their weights."""
    return {
        f"{name}.".lstrip("."): one
        for name, one in model.named_modules()
        if isinstance(one, TrainableEmbeddingBagCollection)
    }
