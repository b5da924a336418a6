"""Writing a study as Markdown, CSV, LaTeX and a plot. Scores are shown times 100, as in papers."""

import csv
import io
from collections.abc import Sequence
from pathlib import Path

from matplotlib.figure import Figure

from paracap.data_shards.common.files import write_text
from paracap.trainer.studies.plots import save_figure
from paracap.trainer.studies.summary import Row, Spread

FILES = ("table.md", "table.csv", "table.tex", "plot.png")
_TITLES = {
    "val/reconstruction": "val reconstruction",
    "val/CIDEr": "val CIDEr-D",
    "Bleu_4": "BLEU-4",
    "METEOR": "METEOR",
    "ROUGE_L": "ROUGE-L",
    "CIDEr": "CIDEr-D",
    "SPICE": "SPICE",
    "pointing": "pointing",
    "constraint_pointing": "constraint's pointing",
}


def write_tables(rows: Sequence[Row], folder: Path, writer: str) -> str:
    """Write all the files and return the Markdown. Concurrent jobs each give their own `writer`."""
    grid = _grid(rows)
    lines = ["| " + " | ".join(line) + " |" for line in grid]
    markdown = "\n".join([lines[0], "|---" * len(grid[0]) + "|", *lines[1:]])
    for name, text in zip(FILES, (markdown + "\n", _csv(rows), _latex(grid)), strict=False):
        write_text(folder / name, text, writer)
    save_figure(_plot(rows), folder / FILES[-1], writer)
    return markdown


def _format_spread(spread: Spread | None) -> str:
    if spread is None:
        return ""
    return f"{100 * spread.mean:.1f}" + (
        "" if spread.deviation is None else f" ± {100 * spread.deviation:.1f}"
    )


def _grid(rows: Sequence[Row]) -> list[list[str]]:
    def seeds(row: Row) -> str:
        done, planned = len(row.seeds), len(row.planned_seeds)
        return str(done) if done == planned else f"{done} of {planned}"

    def gain(row: Row) -> str:
        if (found := row.gain) is None:
            return ""
        mean, low, high = (f"{100 * v:+z.1f}" for v in (found.difference, found.low, found.high))
        return f"{mean} ({low} to {high}) over {row.against}"

    columns = {"cell": [row.cell for row in rows], "seeds": list(map(seeds, rows))}
    for key, title in _TITLES.items():
        columns[title] = [_format_spread(row.scores.get(key)) for row in rows]
        papers = (Spread(row.paper[key], None) if key in row.paper else None for row in rows)
        columns[f"paper's {title.replace('val recon', 'recon')}"] = list(
            map(_format_spread, papers)
        )
    columns["gain in CIDEr-D (95% interval)"] = list(map(gain, rows))
    filled = [[title, *cells] for title, cells in columns.items() if any(cells)]
    return [list(line) for line in zip(*filled, strict=True)]


def _latex(grid: list[list[str]]) -> str:
    lines = [" & ".join(line).replace("%", r"\%").replace("±", r"$\pm$") + r" \\" for line in grid]
    begin = rf"\begin{{tabular}}{{l{'r' * (len(grid[0]) - 1)}}}"
    parts = [begin, r"\hline", lines[0], r"\hline", *lines[1:], r"\hline", r"\end{tabular}"]
    return "\n".join(parts) + "\n"


def _csv(rows: Sequence[Row]) -> str:
    """Return a line for each score of each cell, unrounded and on pycocoevalcap's scale."""
    stream = io.StringIO()
    writer = csv.writer(stream, lineterminator="\n")
    fields = [
        "cell",
        "seeds",
        "score",
        "mean",
        "deviation",
        "paper",
        "against",
        "gain",
        "low",
        "high",
    ]
    writer.writerow(fields)
    for row in rows:
        for name, spread in row.scores.items():
            gain = row.gain if name == "CIDEr" else None
            paired = [row.against, gain.difference, gain.low, gain.high] if gain else [None] * 4
            own = [spread.mean, spread.deviation, row.paper.get(name)]
            writer.writerow([row.cell, len(row.seeds), name, *own, *paired])
    return stream.getvalue()


def _plot(rows: Sequence[Row]) -> Figure:
    key = "CIDEr" if any("CIDEr" in row.scores for row in rows) else "val/reconstruction"
    panels = {
        "ours, with the deviation over seeds": [row.scores.get(key) for row in rows],
        "the paper's": [Spread(row.paper[key], None) if key in row.paper else None for row in rows],
    }
    panels = {
        title: spreads for title, spreads in panels.items() if any(spreads) or "ours" in title
    }
    figure = Figure((2 + 3.5 * len(panels), 1.2 + 0.3 * len(rows)), layout="constrained")
    (all_axes,) = figure.subplots(1, len(panels), sharey=True, squeeze=False)
    for axes, (title, spreads) in zip(all_axes, panels.items(), strict=True):
        for place, spread in enumerate(spreads):
            if spread:
                width = 100 * spread.deviation if spread.deviation else None
                axes.errorbar(100 * spread.mean, place, xerr=width, fmt="o", color="C0", capsize=3)
        axes.set(title=title, xlabel=_TITLES[key], ylim=(len(rows) - 0.5, -0.5))
        axes.set_yticks(range(len(rows)), [row.cell for row in rows])
        axes.grid(alpha=0.3)
    return figure
