"""Writing a study as Markdown, CSV, LaTeX and a plot. Scores are shown times 100, as in papers."""

import csv
import io
import re
from collections.abc import Sequence
from pathlib import Path

from paracap.data_shards.common.files import write_text
from paracap.trainer.studies.plots import save_figure
from paracap.trainer.studies.study_plot import plot_study
from paracap.trainer.studies.summary import TITLES, Row, Spread
from paracap.trainer.studies.sweeps import spelt

FILES = ("table.md", "table.csv", "table.tex", "plot.png")
_LATEX = {"±": r"$\pm$", "\\": r"\textbackslash{}", "~": r"\~{}", "^": r"\^{}"}
_LATEX |= {letter: f"\\{letter}" for letter in "%&_#${}"}


def write_tables(rows: Sequence[Row], folder: Path, writer: str) -> str:
    """Write all the files and return the Markdown. Concurrent jobs each give their own `writer`."""
    grid = _grid(rows)
    lines = ["| " + " | ".join(map(_markdown, line)) + " |" for line in grid]
    lines.insert(1, "|---" * len(grid[0]) + "|")
    if len(ways := {row.decoding for row in rows}) == 1:
        lines += ["", f"Decoding: {ways.pop()}."]
    markdown = "\n".join(lines)
    for name, text in zip(FILES, (markdown + "\n", _csv(rows), _latex(grid)), strict=False):
        write_text(folder / name, text, writer)
    save_figure(plot_study(rows), folder / FILES[-1], writer)
    return markdown


def _markdown(text: str) -> str:
    return re.sub(r"([\\|<*`\[])", r"\\\1", " ".join(text.split()))


def _swept_keys(rows: Sequence[Row]) -> list[str]:
    return list(dict.fromkeys(key for row in rows for key in row.values))


def _value(row: Row, key: str) -> str:
    return spelt(row.values[key]) if key in row.values else ""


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

    columns = {"cell": [row.cell for row in rows]}
    columns |= {key: [_value(row, key) for row in rows] for key in _swept_keys(rows)}
    columns["seeds"] = list(map(seeds, rows))
    if len({row.decoding for row in rows}) > 1:
        columns["decoding"] = [row.decoding for row in rows]
    for key, title in TITLES.items():
        columns[title] = [_format_spread(row.scores.get(key)) for row in rows]
        papers = (Spread(row.paper[key], None) if key in row.paper else None for row in rows)
        columns[f"paper's {title.replace('val recon', 'recon')}"] = list(
            map(_format_spread, papers)
        )
    columns["gain in CIDEr-D (95% interval)"] = list(map(gain, rows))
    filled = [[title, *cells] for title, cells in columns.items() if any(cells)]
    return [list(line) for line in zip(*filled, strict=True)]


def _latex(grid: list[list[str]]) -> str:
    escapes = str.maketrans(_LATEX)
    lines = [" & ".join(text.translate(escapes) for text in line) + r" \\" for line in grid]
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
    keys = _swept_keys(rows)
    writer.writerow([*fields, "decoding", *keys])
    for row in rows:
        # A spreadsheet would take such text for a formula.
        values = [re.sub(r"^(?=[=+@\t\r]|-\D)", "'", _value(row, key)) for key in keys]
        for name, spread in row.scores.items():
            gain = row.gain if name == "CIDEr" else None
            paired = [row.against, gain.difference, gain.low, gain.high] if gain else [None] * 4
            own = [spread.mean, spread.deviation, row.paper.get(name)]
            writer.writerow([row.cell, len(row.seeds), name, *own, *paired, row.decoding, *values])
    return stream.getvalue()
