"""The counts that a check gives."""

from collections.abc import Iterable
from typing import NamedTuple

from embq import _structs

_MORE = ("unknown_keys", "kept_rows")


class _Counts(NamedTuple):
    bad_ids: int
    bad_bags: int
    dropped_bags: int
    wire_overflows: int


class Faults(_Counts):
    """What was met since the last check, and was no error or has been raised already.

    `bad_bags` also counts the inverse indices that named no bag. The attribute `unknown_keys`
    counts the keys that a table lacked and the ids that were pruned. `kept_rows` counts those that
    a step left as they were, for a bad gradient. Those two are not among the tuple's four items.
    """

    unknown_keys: int = 0
    kept_rows: int = 0

    def __repr__(self) -> str:
        more = (f", {name}={getattr(self, name)}" for name in _MORE if getattr(self, name))
        return f"{super().__repr__()[:-1]}{''.join(more)})"


def read_faults(counts: _structs.Faults) -> Faults:
    faults = Faults(counts.bad_ids, counts.bad_bags, counts.dropped_bags, counts.wire_overflows)
    faults.unknown_keys, faults.kept_rows = counts.unknown_keys, counts.kept_rows
    return faults


def sum_faults(each: Iterable[Faults]) -> Faults:
    listed = [Faults(0, 0, 0, 0), *each]
    total = Faults(*map(sum, zip(*listed, strict=True)))
    for name in _MORE:
        setattr(total, name, sum(getattr(one, name) for one in listed))
    return total
