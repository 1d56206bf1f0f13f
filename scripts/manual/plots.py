"""Draws docs/measurements/NAME.json as docs/pictures/NAME.svg. scripts/update-manual runs it."""

import hashlib
import json
import statistics
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.figure import Figure

DOCS = Path(__file__).parents[2] / "docs"
COLORS = ("#0072b2", "#d55e00", "#009e73", "#000000")
MARKERS = "os^D"
TITLES = {
    "cached": "Lookup, table in cache",
    "large": "Lookup, 512 MiB table",
    "quantize": "Quantize 256 MiB",
}


def speed(record: dict[str, Any]) -> Figure:
    figure = Figure((9, 6), layout="constrained")
    grid = figure.subplots(2, len(TITLES), sharex=True, sharey=True)
    for peer, row in zip(("PyTorch", "FBGEMM"), grid, strict=True):
        row[0].set_ylabel(f"{peer}'s time ÷ embq's")
        for (group, title), axes in zip(TITLES.items(), row, strict=True):
            axes.set_title(title)
            axes.axhline(1, color="0.3", linewidth=1, linestyle="--", label="same speed")
            for format, color, marker in zip(
                ("int8", "int4", "int2"), COLORS, MARKERS, strict=False
            ):
                runs = {
                    one["dim"]: one["ratios"]
                    for one in record["results"]
                    if (one["peer"], one["group"], one["format"]) == (peer, group, format)
                }
                dims = [str(dim) for dim in runs]
                least, middle, most = (
                    list(map(pick, runs.values())) for pick in (min, statistics.median, max)
                )
                axes.plot(dims, middle, color=color, marker=marker, label=format)
                axes.fill_between(dims, least, most, color=color, alpha=0.15, linewidth=0)
    for axes in grid[1]:
        axes.set_xlabel("dim")
    grid[0, 0].set_ylim(bottom=0)
    grid[0, 0].legend(loc="upper left", ncols=2, frameon=False)
    figure.suptitle(
        "Speed on a CPU: above 1, embq is faster. Lines are medians, and bands span the runs.\n"
        f"{record['machine']['cpu']}; {record['setting']}"
    )
    return figure


Points = dict[tuple[str, str], tuple[float, float]]  # by format and method


def series_of(format: str, method: str) -> str:
    if format.startswith("int"):
        return f"method {method}"
    return "trellis formats" if format.startswith("tq") else "float formats"


def scatter(axes: Any, points: Points, value: str = "") -> None:
    """`value` formats a label's figures, which are those of minmax and then of mse."""
    labels = ("method minmax", "method mse", "float formats", "trellis formats")
    for label, color, marker in zip(labels, COLORS, MARKERS, strict=True):
        if places := [place for key, place in points.items() if series_of(*key) == label]:
            style = {"color": color, "fillstyle": "none", "markeredgewidth": 1.5}
            axes.plot(*zip(*places, strict=True), marker, label=label, **style)
    for format in dict.fromkeys(format for format, _ in points):
        values = [value.format(y) for (name, _), (_, y) in points.items() if name == format]
        is_left = format == "int8h" or format.startswith("tq")  # it lies almost on a larger one
        axes.annotate(
            f"{format}: {' → '.join(values)}" if value else format,
            points[format, "minmax"],
            xytext=(-8 if is_left else 10, -3),
            textcoords="offset points",
            horizontalalignment="right" if is_left else "left",
            fontsize=9,
        )


def error(record: dict[str, Any]) -> Figure:
    figure = Figure((8, 4.6), layout="constrained")
    axes = figure.subplots()
    results = {(one["format"], one["method"]): one for one in record["results"]}
    points = {
        key: (one["bytes"] / 2**20, 100 * one["mean_error"])
        for key, one in results.items()
        if one["mean_error"]  # a logarithmic axis has no place for fp32's
    }
    scatter(axes, points, "{:.3g}%")
    whole = results["fp32", "minmax"]["bytes"] / 2**20
    axes.set(yscale="log", xlim=(-0.02 * whole, 0.65 * whole), ylim=(0.01, 100))
    axes.set_xlabel(f"size of the table in MiB (in fp32 it takes {whole:.1f})")
    axes.set_ylabel("mean relative L2 error of a row")
    axes.yaxis.set_major_formatter("{x:g}%")
    axes.set_title(f"Error against size: {record['table']}, {record['rows']:,} x {record['dim']}")
    axes.legend(loc="upper right")
    return figure


def quality(record: dict[str, Any]) -> Figure:
    models = dict.fromkeys(one["model"] for one in record["results"])
    figure = Figure((10, 4.2), layout="constrained")
    for model, axes in zip(models, figure.subplots(1, len(models)), strict=True):
        own = [one for one in record["results"] if one["model"] == model]
        field = "mean_change" if model == "MiniLM" else "log_loss"
        exact = next(one[field] for one in own if one["format"] == "fp32")
        points = {
            (one["format"], one["method"]): (one["row_bytes"], one[field] - exact)
            for one in own
            if one["format"] in ("int4", "tq4", "int2", "tq2") and one.get("trained") != "in place"
        }
        scatter(axes, points)
        axes.set(title=model, xlabel="bytes a row", xlim=(0, 1.3 * max(points.values())[0]))
        axes.set(yscale="log", ylim=(0.0005, 0.1))
        axes.yaxis.set_major_formatter("{x:g}")
        axes.set_ylabel("mean change of a similarity" if model == "MiniLM" else "added log loss")
    figure.axes[0].legend(loc="lower left")
    figure.suptitle(
        "Error against size, in the models' own results: lower and further left is better"
    )
    return figure


def main() -> None:
    # A fixed salt and no date, so that the same measurements give the same file.
    matplotlib.rcParams.update({"svg.hashsalt": "embq", "svg.fonttype": "none", "axes.grid": True})
    matplotlib.rcParams.update({"grid.color": "0.92", "figure.titlesize": 11, "axes.titlesize": 11})
    for draw in (speed, error, quality):
        measured = (DOCS / f"measurements/{draw.__name__}.json").read_bytes()
        # With this digest a test sees a stale plot, and needs no matplotlib.
        source = f"sha256:{hashlib.sha256(measured).hexdigest()}"
        metadata = {"Source": source, "Date": None, "Creator": None}
        path = DOCS / f"pictures/{draw.__name__}.svg"
        draw(json.loads(measured)).savefig(path, facecolor="white", metadata=metadata)


if __name__ == "__main__":
    main()
