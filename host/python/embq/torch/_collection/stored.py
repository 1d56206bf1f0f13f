"""Finding a model's tables in a checkpoint that another model may have written."""

from collections import defaultdict
from collections.abc import Mapping

import embq
from embq.torch._collection.torchrec import WRAPPED


def _steps(name: str) -> list[str]:
    """From its end, without those that only a float model has."""
    return [step for step in reversed(name.split(".")) if step not in WRAPPED]


def match_names(wanted: list[str], stored: Mapping[str, embq.Table], least: int) -> dict[str, str]:
    """The stored name whose end is most like each wanted one's, as a trainer's has a prefix.

    At least `least` steps must match, or all of a shorter name. One with no match is left out.
    """
    by_ending = defaultdict(list)
    for name in stored:
        steps = _steps(name)
        for length in range(1, len(steps) + 1):
            by_ending[tuple(steps[:length])].append(name)
    found = {}
    for name in wanted:
        steps = _steps(name)
        endings = (
            by_ending.get(tuple(steps[:length]))
            for length in range(len(steps), min(least, len(steps)) - 1, -1)
        )
        matches = [name] if name in stored else next(filter(None, endings), [])
        if len(matches) > 1:
            raise embq.ArgumentError(
                f"the checkpoint has no table '{name}', and both '{matches[0]}' and '{matches[1]}' "
                "end as that does"
            )
        if matches:
            found[name] = matches[0]
    return found


def match_collections(wanted: list[str], stored: Mapping[str, embq.Table]) -> dict[str, str]:
    """For names such as PREFIX.embedding_bags.TABLE.weight. One may also be stored as TABLE."""
    found = match_names(wanted, stored, 3)
    owners: dict[str, str] = {}
    for name in wanted:
        container, table, _ = name.split(".")[-3:]
        if table in stored and name not in stored:
            found[name] = table
        if name not in found:
            raise embq.ArgumentError(
                f"the checkpoint has no table '{table}', and none whose name ends with "
                f"'{container}.{table}.weight'"
            )
        if (owner := owners.setdefault(found[name], name)) != name:
            raise embq.ArgumentError(
                f"the checkpoint has only '{found[name]}' for both '{owner}' and '{name}'"
            )
    return found
