"""The pictures on the page."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from scipy.special import softmax

_COLUMNS = 10


def draw_examples(
    examples: np.ndarray, originals: np.ndarray, labels: list[int], logits: np.ndarray, path: Path
) -> None:
    """The first example of each class, over its change at full contrast. Images are uint8 NCHW."""
    rows = np.unique(labels, return_index=True)[1][:_COLUMNS]
    figure = Figure((0.95 * len(rows), 2.3), layout="constrained")
    for column, row in zip(figure.subplots(2, len(rows), squeeze=False).T, rows, strict=True):
        change = examples[row].astype(float) - originals[row]
        for axes, picture in zip(column, (examples[row] / 255, 0.5 + change / 2 / np.abs(change).max()), strict=True):
            axes.imshow(picture.transpose(1, 2, 0), cmap="gray", vmin=0, vmax=1, interpolation="nearest")
            axes.set_axis_off()
        column[0].set_title(f"{labels[row]} → {logits[row].argmax()}\np = {softmax(logits[row]).max():.2f}", fontsize=9)
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=90)


def draw_rounds(curves: dict[str, dict[str, list[dict]]], path: Path) -> None:
    """A row of charts for each data set, with a line for each augmentation."""
    figure = Figure((10, 2.7 * len(curves)), layout="constrained")
    for row, (data, lines) in zip(figure.subplots(len(curves), 3, squeeze=False), curves.items(), strict=True):
        for axes, metric in zip(row, ("queries", "seconds", "accuracy"), strict=True):
            for name, points in lines.items():
                known = [point for point in points if metric in point]
                axes.plot([point["step"] for point in known], [point[metric] for point in known], ".-", label=name)
            axes.set(xlabel="round", title=f"{data}: {metric}", ylim=(0, 1 if metric == "accuracy" else None))
            axes.locator_params(axis="x", integer=True)
            axes.grid(alpha=0.3)
        row[0].legend()
    figure.savefig(path, dpi=90)
