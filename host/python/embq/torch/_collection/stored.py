"""Finding a model's tables in a checkpoint that another model may have written."""

import sys
from collections import defaultdict
from collections.abc import Collection

import embq
from embq.torch._collection.torchrec import WRAPPED


def _steps(name: str) -> list[str]:
    """From its end, without those that only a float model has."""
    return [step for step in reversed(name.split(".")) if step not in WRAPPED]


def match_names(wanted: list[str], stored: Collection[str], least: int) -> dict[str, str]:
    """The stored name whose end is most like each wanted one's, as a trainer's has a prefix.

    At least `least` steps must match, or all of the shorter name. One with no match is left out.
    """
    by_ending, whole = defaultdict(list), defaultdict(list)
    for name in stored:
        steps = tuple(_steps(name))
        whole[steps].append(name)
        for length in range(1, len(steps) + 1):
            by_ending[steps[:length]].append(name)
    found = {}
    for name in wanted:
        steps = tuple(_steps(name))
        endings = (
            (by_ending if length >= min(least, len(steps)) else whole).get(steps[:length])
            for length in range(len(steps), min(len(steps) - 1, 1), -1)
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


def match_whole_names(wanted: list[str], stored: Collection[str]) -> dict[str, str]:
    """One of the two names is the other with a prefix."""
    return _distinct(match_names(wanted, stored, sys.maxsize))


def _distinct(found: dict[str, str]) -> dict[str, str]:
    owners: dict[str, str] = {}
    for name, saved in found.items():
        if (owner := owners.setdefault(saved, name)) != name:
            raise embq.ArgumentError(
                f"the checkpoint has only '{saved}' for both '{owner}' and '{name}'"
            )
    return found


def match_collections(wanted: list[str], stored: Collection[str]) -> dict[str, str]:
    """For names such as COLLECTION.embedding_bags.TABLE.weight. One may also be stored as TABLE."""
    found = match_names(wanted, stored, 4)
    for name in wanted:
        table = name.split(".")[-2]
        if table in stored and name not in stored:
            found[name] = table
        if name not in found:
            raise embq.ArgumentError(
                f"the checkpoint has no table '{table}', and none whose name ends with "
                f"'{'.'.join(reversed(_steps(name)[:4]))}'"
            )
    return _distinct(found)
