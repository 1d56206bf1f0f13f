"""Resharding, resizing and verifying checkpoints."""

import ctypes
from typing import Any

from embq import _structs
from embq._checkpoint import DISCARD_STORED_ROWS, FILLS, Path, open_checkpoint
from embq._errors import ArgumentError, FileError
from embq._library import c, c_text, choice, whole
from embq._plan import Plan
from embq._streaming.watching import Progress, Watch

_SHARD_KINDS = {"row": 0, "column": 1, "table": 2}


def reshard(
    path: Path,
    out: Path,
    shards: int | None = None,
    kind: str = "row",
    *,
    plan: Plan | None = None,
    discard_stored_rows: bool = False,
    progress: Progress = None,
) -> None:
    """Stores a checkpoint in `shards` files. Their `kind` is "row", "column" or "table".

    A `plan` may give the shards instead. The rows keep their bytes, and `out` may be `path`.
    `progress` is as in `convert`.
    """
    if (shards is None) == (plan is None):
        raise ArgumentError("reshard needs either a number of shards or a plan")
    watch = Watch(progress)
    sharding = _structs.Sharding(choice(kind, _SHARD_KINDS, "kind"), whole(shards or 0, "shards"))
    options = _structs.SaveOptions(
        DISCARD_STORED_ROWS * bool(discard_stored_rows),
        sharding=None if plan else ctypes.addressof(sharding),
        plan=plan._handle.address if plan else None,
        progress=watch.address,
    )
    watch.run(c.checkpoint_reshard, c_text(out, "out"), open_checkpoint(path, None), options)


def resize(
    path: Path,
    out: Path,
    table: str,
    rows: int,
    *,
    fill: str = "zero",
    truncate: bool = False,
    discard_stored_rows: bool = False,
    progress: Progress = None,
) -> None:
    """Gives one table of a checkpoint that many rows. The new ones hold `fill`: "zero" or "mean".

    Dropping rows needs `truncate`. `out` may be `path`. `progress` is as in `convert`.
    """
    watch = Watch(progress)
    options = _structs.ResizeOptions(
        DISCARD_STORED_ROWS * bool(discard_stored_rows),
        choice(fill, FILLS, "fill"),
        bool(truncate),
        watch.address,
    )
    name, source = c_text(table, "the table's name"), open_checkpoint(path, None)
    watch.run(c.checkpoint_resize, c_text(out, "out"), source, name, whole(rows, "rows"), options)


def verify(path: Path, *, progress: Progress = None) -> dict[str, str]:
    """Reads every row of a checkpoint, and checks it against its checksums.

    It returns "ok" or "meta" for each table, or raises a `FileError` that names each damaged one.
    `progress` is as in `convert`.
    """
    states: dict[str, str] = {}
    damages: list[str] = []

    def add(entry: Any, damage: bytes | None) -> None:
        states[entry.contents.name.decode()] = "meta" if entry.contents.is_meta else "ok"
        if damage:
            damages.append(damage.decode(errors="replace"))

    watch = Watch(progress)
    options = _structs.VerifyOptions(
        watch.address, None, _structs.ON_TABLE(watch.guarded(add, None))
    )
    try:
        watch.run(c.verify, c_text(path, "the path"), options)
    except FileError as error:
        raise FileError("\n  ".join([str(error), *damages])) from None
    return states
