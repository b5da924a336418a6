"""Plotting Figures 3 and 4 of Wen et al. for the user's own runs."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from paracap.data_shards.common.files import replacing
from paracap.trainer.evaluation.output_files import PICTURE_MARK, picture_format
from paracap.trainer.evaluation.pointing import BUCKET_WIDTH, BUCKETS

Curve = list[tuple[float, float]]

_MARK_BY_FORMAT: dict[str, dict[str, Any]] = {
    "png": {"metadata": {"Software": PICTURE_MARK}},
    "pdf": {"metadata": {"Creator": PICTURE_MARK}},
    "jpeg": {"pil_kwargs": {"comment": PICTURE_MARK}},
}


def save_figure(figure: Figure, path: Path, writer: str = "") -> None:
    kind = picture_format(path)
    with replacing(path, writer) as temporary:
        figure.savefig(temporary, format=kind, dpi=130, **_MARK_BY_FORMAT[kind])


def plot_pixels(pixels_by_model: Mapping[str, Sequence[int]], path: Path) -> None:
    figure = Figure((7, 4), layout="constrained")
    axes, width = figure.subplots(), BUCKET_WIDTH * 0.9 / len(pixels_by_model)
    for number, (name, pixels) in enumerate(pixels_by_model.items()):
        starts = np.arange(BUCKETS) * BUCKET_WIDTH + number * width
        axes.bar(starts, pixels, width, align="edge", label=name)
    axes.set(xlabel="total weight of a caption's nouns on a pixel", ylabel="pixels", yscale="log")
    axes.legend()
    save_figure(figure, path)


def constraint_curves(lines: Sequence[Mapping[str, Any]]) -> dict[str, Curve]:
    """Return the curves by epoch of the last stage with the constraint, or none without one."""
    stages = [line["stage"] for line in lines if "loss/partial_order" in line]
    return {
        name: [
            (line["epoch"], line[key]) for line in lines if line["stage"] == stage and key in line
        ]
        for stage in stages[-1:]
        for name, key in (("partial_order", "loss/partial_order"), ("CIDEr", "val/CIDEr"))
    }


def plot_curves(curves_by_run: Mapping[str, Mapping[str, Curve]], path: Path) -> None:
    figure = Figure((9, 3.6), layout="constrained")
    labels = {"partial_order": "partial-order loss", "CIDEr": "validation CIDEr-D"}
    for axes, (key, label) in zip(figure.subplots(1, 2), labels.items(), strict=True):
        for name, curves in curves_by_run.items():
            axes.plot(*zip(*curves[key], strict=True), marker=".", label=name)
        axes.set(xlabel="epoch", ylabel=label)
    figure.axes[0].legend()
    save_figure(figure, path)
