"""A study's plot: each cell's score, and for each sweep the score against the value."""

from collections.abc import Sequence
from typing import Any

from matplotlib.figure import Figure, FigureBase

from paracap.trainer.studies.summary import TITLES, Row, Spread
from paracap.trainer.studies.sweeps import spelt

_SWEEP_HEIGHT = 3.2
_RATIO_FOR_A_LOG_AXIS = 9


def plot_study(rows: Sequence[Row]) -> Figure:
    key = "CIDEr" if any("CIDEr" in row.scores for row in rows) else "val/reconstruction"
    families = dict.fromkeys(row.family for row in rows if row.values)
    heights = [1.2 + 0.3 * len(rows), *(_SWEEP_HEIGHT for _ in families)]
    is_wide = bool(families) or any(key in row.paper for row in rows)
    figure = Figure((9 if is_wide else 5.5, sum(heights)), layout="constrained")
    first, *others = figure.subfigures(len(heights), height_ratios=heights, squeeze=False)[:, 0]
    _plot_cells(first, rows, key)
    for part, family in zip(others, families, strict=True):
        swept = [row for row in rows if row.family == family and row.values]
        _plot_sweep(part, swept, ["val/CIDEr", key] if key == "CIDEr" else [key])
    return figure


def _plot_cells(part: FigureBase, rows: Sequence[Row], key: str) -> None:
    panels = {"ours, with the deviation over seeds": [row.scores.get(key) for row in rows]}
    papers = [Spread(row.paper[key], None) if key in row.paper else None for row in rows]
    panels |= {"the paper's": papers} if any(papers) else {}
    (all_axes,) = part.subplots(1, len(panels), sharey=True, squeeze=False)
    for axes, (title, spreads) in zip(all_axes, panels.items(), strict=True):
        for place, spread in enumerate(spreads):
            if spread:
                width = 100 * spread.deviation if spread.deviation else None
                axes.errorbar(100 * spread.mean, place, xerr=width, fmt="o", color="C0", capsize=3)
        axes.set(title=title, xlabel=TITLES[key], ylim=(len(rows) - 0.5, -0.5))
        axes.set_yticks(range(len(rows)), [row.cell for row in rows])
        axes.grid(alpha=0.3)


def _plot_sweep(part: FigureBase, rows: Sequence[Row], scores: Sequence[str]) -> None:
    """The sweep's first key is on the axis, and each combination of the others gets a line."""
    swept, *others = rows[0].values
    values = {spelt(row.values[swept]): row.values[swept] for row in rows}
    are_numbers = all(type(value) in (int, float) for value in values.values())
    places: dict[str, Any] = values if are_numbers else {text: n for n, text in enumerate(values)}
    lines: dict[str, list[Row]] = {}
    for row in sorted(rows, key=lambda row: places[spelt(row.values[swept])]):
        label = ", ".join(f"{key} {spelt(row.values[key])}" for key in others)
        lines.setdefault(label, []).append(row)
    (all_axes,) = part.subplots(1, len(scores), sharey=True, squeeze=False)
    for axes, score in zip(all_axes, scores, strict=True):
        for label, line in lines.items():
            done = [row for row in line if score in row.scores]
            axes.errorbar(
                [places[spelt(row.values[swept])] for row in done],
                [100 * row.scores[score].mean for row in done],
                [100 * (row.scores[score].deviation or 0) for row in done],
                fmt="o-" if are_numbers else "o",
                capsize=3,
                label=_plain(label),
            )
        least, most = min(places.values()), max(places.values())
        if least > 0 and most >= _RATIO_FOR_A_LOG_AXIS * least:
            axes.set_xscale("log")
            axes.minorticks_off()
        axes.set_xticks(list(places.values()), list(map(_plain, places)))
        axes.set(title=rows[0].family, xlabel=_plain(swept), ylabel=TITLES[score])
        axes.grid(alpha=0.3)
    if others:
        all_axes[0].legend()


def _plain(text: str) -> str:
    """Keep matplotlib from reading the user's text as a formula."""
    return text[:60].replace("$", r"\$")
