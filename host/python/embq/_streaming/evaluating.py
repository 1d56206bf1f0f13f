"""Measuring what each format would do to a source's tables."""

from typing import Any, NamedTuple

from embq import _structs
from embq._errors import ArgumentError
from embq._formats import METHODS, format_name
from embq._formats import formats as all_formats
from embq._library import c, whole
from embq._streaming.converting import Patterns, format_choice, table_patterns
from embq._streaming.sources import Shapes, SourceLike, open_source, texts
from embq._streaming.watching import Progress, Watch


class Score(NamedTuple):
    """What one format and method do to a table.

    A row's error is the L2 norm of its change over its own norm. If the format cannot hold the
    table, `refusal` says why, and the errors and the cosine are None.
    """

    format: str
    method: str
    bytes: int
    refusal: str | None
    mean_error: float | None
    worst_error: float | None
    worst_row: int | None
    cosine: float | None
    is_larger_than_fp16: bool
    loses_values: bool

    def __str__(self) -> str:
        method = self.method if all_formats()[self.format].has_methods else ""
        lead = f"{self.format:6}  {method:6}  {self.bytes:>15,}"
        if self.refusal:
            return f"{lead}  cannot hold the values: {self.refusal}"
        remarks = "  larger than fp16" * self.is_larger_than_fp16
        remarks += "  the values are mostly lost" * self.loses_values
        errors = f"{self.mean_error:10.3e}  {self.worst_error:11.3e}"
        return f"{lead}  {errors}  {self.cosine:8.6f}{remarks}"


class TableReport(NamedTuple):
    """One table's scores, from the largest format to the smallest. Print it to see them all.

    The errors come from `sampled_rows` rows, and `checked_rows` were tried for whether the formats
    hold them.
    """

    name: str
    rows: int
    dim: int
    sampled_rows: int
    checked_rows: int
    scores: list[Score]

    def score(self, format: str, method: str = "minmax") -> Score:
        """That of one format and method. A float or trellis format has only minmax's."""
        for score in self.scores:
            if (score.format, score.method) == (format, method):
                return score
        raise ArgumentError(
            f"there is no score for the format {format!r} with the method {method!r}"
        )

    def __str__(self) -> str:
        title = f"{self.name!r}: {self.rows} x {self.dim}, errors from {self.sampled_rows} rows"
        heading = f"format  method  {'bytes':>15}  mean error  worst error    cosine"
        return "\n  ".join([title, heading, *map(str, self.scores)])


def _score(score: _structs.Score) -> Score:
    errors = (score.mean_error, score.worst_error, score.worst_row, score.cosine)
    mean, worst, row, cosine = (None,) * 4 if score.refusal else errors
    return Score(
        format_name(score.format),
        METHODS[score.method],
        score.bytes,
        score.refusal.decode(errors="replace") if score.refusal else None,
        mean,
        worst,
        row,
        cosine,
        score.is_larger_than_fp16,
        score.loses_values,
    )


def evaluate(
    source: SourceLike,
    tables: Patterns = None,
    *,
    sample: int | None = 8192,
    seed: int = 1,
    progress: Progress = None,
    expect: Shapes = None,
    ranks: int | None = None,
    formats: Patterns = None,
    gpu_bytes: bool = False,
) -> dict[str, TableReport]:
    """Each float table's size and error in every format and method, as `embq eval` gives them.

    `source`, `progress`, `expect` and `ranks` are as in `convert`. `tables` are globs of the
    names to measure. The errors come from a `sample` of each table's rows, or with None from all.
    `formats` lists the only ones to measure. With `gpu_bytes`, sizes are those that a GPU takes.
    """
    if sample is not None and whole(sample, "sample") < 1:
        raise ArgumentError(f"sample is {sample}, and must be at least 1 row, or None for all")
    reports: dict[str, TableReport] = {}

    def add(pointer: Any) -> bool:
        table = pointer.contents
        name = table.name.decode()
        scores = [_score(score.contents) for score in table.scores[: table.score_count]]
        reports[name] = TableReport(
            name, table.rows, table.dim, table.sampled_rows, table.checked_rows, scores
        )
        return True

    watch, patterns = Watch(progress), table_patterns(tables)
    options = _structs.EvaluateOptions(
        texts(patterns, "a table's pattern"),
        len(patterns),
        sample or 2**63 - 1,
        True,
        whole(seed, "seed"),
        watch.address,
        *format_choice(formats, gpu_bytes),
    )
    handler = _structs.ON_REPORT(watch.guarded(add, False))
    watch.run(c.evaluate, open_source(source, watch, expect, ranks), handler, None, options)
    return reports
