"""Running groups of cases, and printing their table."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import torch

import embq
from racing.cases import Subject
from racing.targets import Group, mean_ratio
from racing.timing import DisagreementError, Times, check, race

HEADING = f"{'group':15}{'format':7}{'peer':13}{'dim or batch: ratio, and embq in µs':80}mean"


def _times(name: str, group: Group, place: str, subject: Subject) -> dict[str, Times]:
    embq.set_num_threads(1)
    torch.set_num_threads(1)
    torch.manual_seed(0)
    pairs = list(group.case(subject))
    for pair in pairs:
        try:
            check(pair)
        except DisagreementError as error:
            raise DisagreementError(f"{name}, {subject.format}, {place}: {error}") from None
    if not pairs:
        return {}
    if subject.is_tiny:
        print(f"{name:15}{subject.format:7}{place:8}", *(p.peer for p in pairs), "agree")
        return {}
    return race(pairs, subject.device, sample_seconds=group.sample_seconds)


def run_group(
    name: str, group: Group, format: str, device: torch.device, is_tiny: bool, equal_pages: bool
) -> Iterator[dict[str, Any]]:
    """Prints a line for each peer, and gives the same for the JSON."""
    rows: dict[str, dict[int, Times]] = defaultdict(dict)
    for at, subject in group.subjects(format, device, is_tiny).items():
        with torch.inference_mode():
            for peer, times in _times(name, group, f"{group.axis} {at}", subject).items():
                rows[peer][at] = times
    for peer, row in rows.items():
        misses = list(group.misses(format, peer, row, equal_pages))
        cells = "".join(f"{at:4}:{t.ratio:5.2f}{t.ours * 1e6:9.2f} " for at, t in row.items())
        verdict = "  MISSED: " + "; ".join(misses) if misses else ""
        print(f"{name:15}{format:7}{peer:13}{cells:80}{mean_ratio(row):.2f}{verdict}", flush=True)
        yield {
            "group": name,
            "format": format,
            "peer": peer,
            "mean_ratio": mean_ratio(row),
            "misses": misses,
            "seconds": {at: times._asdict() for at, times in row.items()},
        }
